import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from plrjax import ACCEL, Box, Finite, Generated, Nested, Trajectory
from tests.helpers import KEY

BOX = Box({"mass": (1.0, 3.0), "fixed": (0.5, 0.5), "length": (-10, 10)})


def test_finite_indexes_every_leaf():
    space = Finite({"a": np.arange(3), "b": (np.eye(3),)})
    chex.assert_trees_all_equal(space[1], {"a": 1, "b": (np.array([0, 1, 0]),)})
    assert [int(level["a"]) for level in space] == [0, 1, 2]


def test_box_is_uniform_and_the_same_under_jit():
    levels = BOX.sample_batch(KEY, 2000)
    assert scipy.stats.kstest(levels["mass"], "uniform", (1, 2)).pvalue > 1e-3
    assert abs(np.corrcoef(levels["mass"], levels["length"])[0, 1]) < 0.1
    assert (levels["fixed"] == 0.5).all()
    jitted = jax.jit(lambda box: box.sample_batch(KEY, 2000))(BOX)
    chex.assert_trees_all_close(jitted, levels, atol=1e-5)


def test_box_mutates_by_a_share_of_each_width_and_clips():
    level = {"mass": 3.0, "fixed": 0.5, "length": 0.0}
    children = jax.vmap(lambda key: BOX.mutate(key, level))(jax.random.split(KEY, 2000))
    assert scipy.stats.kstest(children["length"], scipy.stats.norm(0, 2).cdf).pvalue > 1e-3
    assert children["mass"].max() == 3
    assert (children["mass"] == 3).mean() == pytest.approx(0.5, abs=0.05)
    assert (children["fixed"] == 0.5).all()


def test_grid():
    grid = Box({"a": (0, 1), "b": (2, 4)}).grid({"a": 2, "b": 3})
    assert (grid["a"].tolist(), grid["b"].tolist()) == ([0, 0, 0, 1, 1, 1], [2, 3, 4] * 2)
    assert BOX.grid(1)["mass"].tolist() == [2]


def test_generated_calls_the_users_functions():
    space = Generated(lambda key: {"n": 1}, lambda key, level: {"n": level["n"] + 1})
    assert space.mutate(KEY, space.sample(KEY))["n"] == 2
    assert space.sample_batch(KEY, 3)["n"].tolist() == [1, 1, 1]
    assert space.replace(mutate=lambda key, level: 7).mutate(KEY, 0) == 7


UNIT = Box({"x": (0.0, 1.0)})
NESTED = Nested({"pair": (UNIT, Nested({"inner": UNIT})), "goal": Finite(np.arange(1000))})


@pytest.mark.slow
def test_nested_parts_are_independent_and_the_same_under_jit():
    def sample(space):
        return space.sample_batch(KEY, 2000)

    levels = sample(NESTED)
    columns = [levels["goal"], levels["pair"][0]["x"], levels["pair"][1]["inner"]["x"]]
    np.testing.assert_allclose(np.corrcoef(columns), np.eye(3), atol=0.1)
    chex.assert_trees_all_close(jax.jit(sample)(NESTED), levels, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_a_nested_part_depends_on_its_own_key_alone(make_key):
    @jax.jit
    def pairs(a, b, c):
        goal, keys = NESTED.parts["goal"], {"goal": a, "pair": (b, {"inner": c})}
        alone = {"goal": goal.sample(a), "pair": (UNIT.sample(b), {"inner": UNIT.sample(c)})}
        return [
            (NESTED.sample(keys), alone),
            (NESTED.sample_batch(keys, 3)["goal"], goal.sample_batch(a, 3)),
            [NESTED.sample({"goal": key, "pair": b})["pair"] for key in (a, c)],
            (NESTED.mutate(keys, alone)["pair"][0], UNIT.mutate(b, alone["pair"][0])),
        ]

    for pair in pairs(*map(make_key, range(3))):
        chex.assert_trees_all_close(*pair)


@pytest.mark.slow
def test_nested_mutates_the_parts_that_can():
    level = {"goal": 7, "pair": ({"x": 0.5}, {"inner": {"x": 0.5}})}
    goal, first, second = jax.tree.leaves(jax.jit(NESTED.mutate)(KEY, level))
    assert goal == 7
    assert len({0.5, float(first), float(second)}) == 3
    assert not Nested((Finite(np.arange(2)),)).can_mutate

    def scout(accel):
        def play(key, levels):
            return Trajectory.from_episodes(levels["goal"]).replace(value=jnp.zeros((1, 4)))

        return accel.scout(KEY, accel.init(KEY, 4), play)

    state = jax.eval_shape(scout, ACCEL(NESTED, capacity=8))
    assert state.buffer.levels["pair"][1]["inner"]["x"].shape == (8,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Finite({"a": jnp.ones(3), "b": jnp.ones(2)}), ValueError, r"\['b'\]: \(2,\)"),
        (lambda: Finite({"a": 1.0}), ValueError, "stacked on one non-empty leading"),
        (lambda: Finite([np.zeros((13, 13))] * 3), TypeError, "got a list; stack it"),
        (lambda: Finite(jnp.ones(0)), ValueError, "non-empty"),
        (lambda: Finite(jnp.ones(3))[3], IndexError, "task 3 is out of range"),
        (lambda: Finite(jnp.ones(3))[np.array([0, 9])], IndexError, "task 9 is out of range"),
        (lambda: Box({"a": (2, 1)}), ValueError, r"bounds\['a'\] must be finite with low <= high"),
        (lambda: Box({"a": (0, np.inf)}), ValueError, "must be finite"),
        (lambda: Box({"a": 1.0}), TypeError, r"bounds\['a'\] must be two numbers"),
        (lambda: Box({}), TypeError, "bounds must map names"),
        (lambda: BOX.mutate(KEY, {"mas": 1.0}), ValueError, "did you mean 'mass'"),
        (lambda: BOX.grid({"mass": 2}), ValueError, "lacks the dimension 'fixed'"),
        (lambda: BOX.grid(10_000), ValueError, "number of grid points must be at most"),
        (lambda: Generated(3), TypeError, "sample must be a function"),
        (lambda: Generated(jax.random.bits).mutate(KEY, 1), ValueError, "cannot mutate"),
        (lambda: Nested(UNIT), TypeError, "parts must be a dict or tuple of spaces, got a Box"),
        (lambda: Nested({"a": (0, 1)}), TypeError, r"parts\['a'\]\[0\] must be a plrjax Space"),
        (lambda: Nested({}), ValueError, "parts must have at least one part"),
        (lambda: NESTED.sample({"goal": KEY}), ValueError, "key must be one key, or keys built as"),
        (lambda: NESTED.mutate(KEY, {"goal": 1}), ValueError, "level must be built as"),
        (lambda: Nested((Finite(np.ones(2)),)).mutate(KEY, (1,)), ValueError, "cannot mutate"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
