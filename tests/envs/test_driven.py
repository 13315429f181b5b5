import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import ADR, PLR, Box, Finite, Sequential
from plrjax.envs import Discrete, Driven, EnvStep
from tests.helpers import KEY


@dataclasses.dataclass(frozen=True)
class Countdown:
    """Shows the steps left, and at the end pays 1 if there were fewer than 5."""

    action_space = Discrete(1)

    def reset(self, key, level):
        return jnp.ceil(level["steps"]), (jnp.ceil(level["steps"]), level["steps"])

    def step(self, key, state, action):
        left, first = state[0] - 1, state[1]
        return EnvStep(left, (left, first), (left <= 0) & (first < 5), left <= 0, False, {})


def played(driven, n, num_steps):
    def one(state, key):
        step = driven.step(key, state, jnp.zeros(n, int))
        return step.state, step._replace(state=None)

    first, state = driven.reset(KEY, n)
    return first, *jax.lax.scan(one, state, jax.random.split(KEY, num_steps))


def test_each_ending_takes_the_next_draw_and_none_is_wasted():
    """More episodes end on one step than are reset in one turn."""
    levels = Finite({"steps": np.append(np.full(20, 2.0), np.arange(10.0, 40.0))})
    first, state, steps = played(Driven(Countdown(), Sequential(levels)), 20, 3)
    assert first.tolist() == [2] * 20
    assert steps.terminated.sum(axis=1).tolist() == [0, 20, 0]
    assert steps.observation[1].tolist() == list(range(10, 30))
    assert steps.info["final_observation"][1].tolist() == [0] * 20
    assert int(state.curriculum.num_draws) == 40


def test_a_teacher_learns_from_the_steps_alone():
    teacher = ADR(Box({"steps": (1.0, 11.0)}), {"steps": 1.0}, step_size=0.1, return_range=(0, 1))
    driven = Driven(Countdown(), teacher, update_every=8)
    _, state, steps = played(driven, 32, 400)
    assert driven.metrics(state)["high/steps"] in (4, 5)
    assert int(state.curriculum.num_outcomes) == steps.terminated.sum()


def test_curricula_that_need_the_policy_are_refused():
    box = Box({"steps": (1.0, 3.0)})
    with pytest.raises(ValueError, match="plays levels of its own"):
        Driven(Countdown(), PLR(box, robust=True, score="learnability")).reset(KEY, 2)
    with pytest.raises(ValueError, match=r"needs trajectory[\s\S]*has no policy"):
        played(Driven(Countdown(), PLR(box, score="value_l1")), 2, 1)


def test_an_environment_may_have_no_state():
    class Bandit(Countdown):
        def reset(self, key, level):
            return level["steps"], None

        def step(self, key, state, action):
            return EnvStep(0.0, None, 1.0, True, False, {})

    _, _, steps = played(Driven(Bandit(), Sequential(Finite({"steps": np.arange(9.0)}))), 2, 2)
    assert steps.observation.tolist() == [[2, 3], [4, 5]]


class Costly(Countdown):
    """Every step costs 1, and nothing is flagged."""

    def step(self, key, state, action):
        return super().step(key, state, action)._replace(reward=-1.0)


@pytest.mark.slow
def test_learnability_tells_levels_apart_by_dense_rewards_with_no_flag():
    levels = Finite({"steps": np.arange(1.0, 6.0)})
    driven = Driven(Costly(), PLR(levels, score="learnability", capacity=5), update_every=32)
    buffer = played(driven, 16, 64)[1].curriculum.buffer
    scores = buffer.scores[np.argsort(buffer.levels["steps"])]
    assert scores[1:4].min() > max(scores[0], scores[4])  # The middling levels come first.
