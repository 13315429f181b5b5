"""Action spaces, and what the adapter and the wrappers do with nested actions."""

import collections
import dataclasses

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from flax import struct
from gymnax.environments import spaces

from plrjax.envs import (
    Continuous,
    Discrete,
    FrameSkip,
    Imagination,
    IrrelevantFeatures,
    MultiDiscrete,
    RewardDelay,
    Simplex,
    TransitionNoise,
    from_gymnax,
    random_action,
)
from tests.helpers import KEY, assert_drawn_from

NEST = {"steer": Continuous((), -1, 1), "hand": (Discrete(3), MultiDiscrete((2, 4)))}
ACTION = {"steer": np.float32(5), "hand": (np.int32(2), np.int32([0, 3]))}


@dataclasses.dataclass(frozen=True)
class Mirror:
    """Gives its action back as its info."""

    action_space: object

    def reset(self, key, level):
        return jnp.zeros(1), 0

    def step(self, key, state, action):
        return jnp.zeros(1), state, 0.0, False, False, {"action": action}


def many(function):
    return jax.device_get(jax.jit(lambda: jax.vmap(function)(jax.random.split(KEY, 3000)))())


def taken(env, key, action=ACTION):
    return env.step(key, env.reset(key, {})[1], action).info["action"]


def test_random_actions_are_uniform_and_their_parts_independent():
    actions = many(lambda key: random_action(key, NEST | {"mix": Simplex(3)}))
    one, (first, second) = actions["hand"][0], actions["hand"][1].T
    assert_drawn_from((one * 2 + first) * 4 + second, np.full(24, 1 / 24))
    assert scipy.stats.kstest(actions["steer"], "uniform", (-1, 2)).pvalue > 1e-3
    assert scipy.stats.kstest(actions["mix"][:, 0], "beta", (1, 2)).pvalue > 1e-3
    np.testing.assert_allclose(actions["mix"].sum(1), 1, rtol=1e-6)


def test_transition_noise_disturbs_each_part_and_element_on_its_own():
    env = TransitionNoise(Mirror(NEST), 0.3, lambda key, action: -jnp.ones(()))
    actions = many(lambda key: taken(env, key))
    one, (first, second) = actions["hand"][0], actions["hand"][1].T
    expected = np.einsum("i,j,k", [0.15, 0.15, 0.7], [0.7, 0.3], [0.1, 0.1, 0.1, 0.7])
    assert_drawn_from((one * 2 + first) * 4 + second, expected.ravel())
    np.testing.assert_allclose(actions["steer"], 0.7)


def test_wrappers_hand_a_nested_action_on():
    env = IrrelevantFeatures(TransitionNoise(Mirror(NEST), 0.0), Mirror(NEST))
    env = FrameSkip(RewardDelay(env, 1), 2)
    chex.assert_trees_all_equal(jax.jit(lambda: taken(env, KEY))(), ACTION)


def test_imagination_clips_the_continuous_parts():
    def predict(state, action):
        return (action["steer"] + action["hand"][0])[None], jnp.zeros(1)

    env = Imagination(predict, NEST, max_steps=1)
    step = jax.jit(lambda env: env.step(KEY, env.reset(KEY, 0.0)[1], ACTION), static_argnums=0)
    assert step(env).observation == 1 + 2


class Params(struct.PyTreeNode):
    reach: float = 1.0


class GymnaxMirror:
    default_params = Params()

    def action_space(self, params):
        hand = spaces.Tuple([spaces.Discrete(3), gymnasium.spaces.MultiDiscrete([2, 4])])
        return spaces.Dict({"steer": spaces.Box(-params.reach, params.reach, ()), "hand": hand})

    def reset(self, key, params):
        return jnp.zeros(1), 0

    def step(self, key, state, action, params):
        return jnp.zeros(1), state, 0.0, False, False, {"action": action}


def test_gymnax_dicts_and_tuples_are_clipped_to_the_levels_own_bounds():
    env = from_gymnax(GymnaxMirror())
    assert env.action_space == NEST
    step = jax.jit(lambda level, action: env.step(KEY, env.reset(KEY, level)[1], action))
    as_gymnax_samples = collections.OrderedDict(ACTION)
    action = step({"reach": 2.0}, as_gymnax_samples).info["action"]
    chex.assert_trees_all_equal(action, ACTION | {"steer": np.float32(2)})


def test_sizes_may_be_any_sequence_of_integers():
    assert len({MultiDiscrete(x) for x in ([2, 4], (2, 4), np.array([2, 4]))}) == 1
    assert MultiDiscrete(jnp.array([2, 4])).sizes == (2, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: MultiDiscrete(3), ValueError, "sizes must be a flat, non-empty sequence"),
        (lambda: MultiDiscrete(()), ValueError, "sizes must be a flat, non-empty sequence"),
        (lambda: MultiDiscrete((2, 0)), ValueError, "each of sizes must be at least 1"),
        (lambda: MultiDiscrete((2, 2.5)), TypeError, "each of sizes must be an integer"),
        (lambda: Simplex(0), ValueError, "n must be at least 1"),
        (lambda: random_action(KEY, {"a": (3,)}), TypeError, r"action_space\['a'\]\[0\] must be"),
        (lambda: random_action(KEY, [Discrete(2)]), TypeError, "or a dict or tuple of them"),
        (lambda: random_action(KEY, {"a": {}}), ValueError, "must have at least one part"),
        (lambda: random_action(KEY, {0: Discrete(2)}), TypeError, "name its parts with strings"),
        (lambda: TransitionNoise(Mirror(NEST), 2.0), ValueError, "amount must be between 0 and 1"),
        (lambda: TransitionNoise(Mirror((Simplex(2),)), 0.1), TypeError, r"space\[0\] must be"),
        (
            lambda: taken(from_gymnax(GymnaxMirror()), KEY, {"steer": 0.0}),
            ValueError,
            r"action must be built as \{'hand': \(\*, \*\), 'steer': \*\}, got \{'steer': \*\}",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
