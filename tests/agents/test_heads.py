"""From outputs to a distribution, for every kind of action space."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax.agents import PPO, ActionHead, ActorCritic
from plrjax.envs import Continuous, Discrete, MultiDiscrete, Simplex
from tests.helpers import KEY

STEER = Continuous((2,), (-1, 0), (1, 50))
NEST = {"steer": STEER, "arm": (Discrete(2), {"mix": Simplex(3)}), "keys": MultiDiscrete((2, 3))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "continuous", "extremes"),
    [
        (MultiDiscrete((1, 2)), "gaussian", [[0, 0], [0, 1]]),
        (Simplex(3), "gaussian", [[1.0, 0, 0], [0, 0.5, 0.5]]),
        (STEER, "gaussian", STEER.corners),
        (STEER, "squashed", STEER.corners),
        (STEER, "beta", STEER.corners),
    ],
)
def test_values_and_gradients_are_finite_for_huge_outputs_and_on_bounds(
    space, continuous, extremes
):
    head = ActionHead(space, continuous)
    n, shape = head.num_outputs, head.log_std_shape
    sizes = [-1e6, -30, 0, 30, 1e6]
    rows = np.float32(list(itertools.product(sizes, repeat=n + (shape[0] if shape else 0))))

    @jax.jit
    def results(rows):
        def make(rows):
            return head.distribution(rows[:, :n], rows[:, n:] if shape else None)

        mode, sample = make(rows).mode(), make(rows).sample(KEY)
        # Other rows' samples too, which may be as unlikely as can be.
        actions = [mode, sample, sample[::-1], *(jnp.zeros_like(mode) + x for x in extremes)]

        def objective(rows):
            terms = jax.vmap(make(rows).log_prob)(jnp.stack(actions))
            return (terms + make(rows).estimate_entropy(KEY)).sum(), terms

        return mode, sample, jax.value_and_grad(objective, has_aux=True)(rows)

    extremes = np.asarray(extremes)
    mode, sample, rest = jax.device_get(results(rows))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((mode, sample, rest)))
    if continuous != "gaussian":
        assert ((extremes[0] <= sample) & (sample <= extremes[1])).all()


def test_each_part_gets_its_own_outputs():
    head = ActionHead(NEST)
    assert (head.num_outputs, head.log_std_shape) == (12, (3,))
    outputs = np.float32([0, 1, *np.log([1, 2, 5]), 1, 0, 0, 0, 1, -1, 0.5])
    joint = jax.jit(head.distribution)(outputs, np.float32([1, 2, 3]))
    expected = {"arm": (1, {"mix": np.array([1, 2, 5]) / 8}), "keys": [0, 2], "steer": [-1, 37.5]}
    expected |= {name: np.array(expected[name]) for name in ("keys", "steer")}
    chex.assert_trees_all_close(jax.jit(type(joint).mode)(joint), expected)
    assert joint.parts["arm"][1]["mix"].temperature == pytest.approx(np.exp(-1))
    np.testing.assert_allclose(joint.parts["steer"].log_std, [2, 3 + np.log(25)])


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("continuous", ["gaussian", "squashed", "beta"])
def test_shapes_and_dtypes(continuous, x64):
    space = NEST, Continuous((), 0, 1), Continuous((2, 3), 0, 1)
    agent = PPO(ActorCritic(space, (), continuous=continuous))

    def decide():
        policy = agent.policy(agent.init(KEY, jnp.zeros(3)).params)
        return policy.act(KEY, None, jnp.zeros((4, 3)))[1]

    with jax.enable_x64(x64):
        decision = jax.eval_shape(decide)
    found = [f"{x.dtype}{list(x.shape)}" for x in jax.tree.leaves(decision)]
    assert found == [
        *("int32[4]", "float32[4, 3]", "int32[4, 2]", "float32[4, 2]"),
        *("float32[4]", "float32[4, 2, 3]", "float32[4]", "float32[4]"),
    ]


@pytest.mark.parametrize(
    ("space", "more"), [(Discrete(6), {}), (Continuous((2, 3)), {"log_std": (2, 3)})]
)
def test_parameters_have_the_names_that_checkpoints_know(space, more):
    state = jax.eval_shape(PPO(ActorCritic(space, ())).init, KEY, jnp.zeros(4))
    assert jax.tree.map(jnp.shape, state.params["params"]) == more | {
        "policy_out": {"kernel": (4, 6), "bias": (6,)},
        "value_out": {"kernel": (4, 1), "bias": (1,)},
    }


def test_a_network_of_a_nested_space_can_be_static():
    network, reordered = ActorCritic(NEST), ActorCritic(dict(reversed(NEST.items())))
    assert network.action_space == NEST
    assert len({network, reordered, ActorCritic(NEST | {"steer": Discrete(2)})}) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ActorCritic(STEER, continuous="squash"), "did you mean 'squashed'"),
        (lambda: ActionHead({"a": Continuous((1,), 0)}, "beta"), r"bound, as in action_space\['a'"),
        (lambda: ActionHead(STEER).distribution(np.zeros(3)), r"outputs must have shape \(2,\)"),
        (lambda: ActionHead(STEER).distribution(np.zeros(2)), r"log_std must have shape \(2,\)"),
        (lambda: ActionHead(STEER).distribution(np.zeros(2), np.zeros(1)), "log_std must have"),
        (lambda: ActionHead(Discrete(2)).distribution(*np.zeros((2, 2))), "log_std must be None"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
