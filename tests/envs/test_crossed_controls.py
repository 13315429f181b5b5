import jax
import numpy as np
import pytest

from plrjax.envs import CrossedControls
from plrjax.envs.tasks.crossed_controls import ControlsState
from tests.helpers import KEY, assert_drawn_from


def test_one_action_goes_another_way_in_each_task():
    env = CrossedControls(size=3, max_steps=2)

    def up(task, time):
        return env.step(KEY, ControlsState(task, np.array([1, 1]), np.array([2, 1]), time), 0)

    step = jax.device_get(jax.jit(jax.vmap(up))(np.arange(5), np.array([0, 0, 0, 0, 1])))
    assert step.observation["features"][:, :2].tolist() == [
        [0, 1],
        [1, 0],
        [0, -1],
        [-1, 0],
        [0, 1],
    ]
    np.testing.assert_allclose(step.reward, [-0.1, 0.1, -0.1, -0.1, -0.1])
    assert step.terminated.tolist() == step.info["success"].tolist() == [0, 1, 0, 0, 0]
    assert step.truncated.tolist() == [0, 0, 0, 0, 1]


def test_start_and_goal_are_any_two_cells():
    reset = jax.vmap(lambda key: CrossedControls(size=2).reset(key, {"task": 0})[1])
    state = jax.device_get(jax.jit(lambda: reset(jax.random.split(KEY, 2000)))())
    pairs = np.hstack([state.position, state.goal]) @ [8, 4, 2, 1]
    assert_drawn_from(pairs, (1 - np.eye(4)).ravel() / 12)
    with pytest.raises(ValueError, match="a dict with only a task"):
        CrossedControls().reset(KEY, {"tasks": 0})
