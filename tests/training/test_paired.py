import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import Decision, Policy, rollout, start
from plrjax.agents import PPO, Agent, AgentState, MazeTeacherNetwork
from plrjax.envs import Discrete, EnvStep, maze
from plrjax.training import PAIRED
from tests.helpers import KEY, Countdown


@dataclasses.dataclass(frozen=True)
class Paying(Countdown):
    """An episode pays its level's pay, times the last action."""

    def step(self, key, state, action):
        step = EnvStep(*super().step(key, state, action))
        return step._replace(reward=step.reward * action)


@dataclasses.dataclass(frozen=True)
class Pricing:
    """Its second action is the pay of a level whose episodes last two steps."""

    action_space, num_steps = Discrete(9), 2

    def reset(self, key, level):
        return jnp.float32(0), (jnp.int32(0), jnp.float32(0))

    def step(self, key, state, action):
        state = state[0] + 1, jnp.float32(action)
        return EnvStep(jnp.float32(0), state, jnp.float32(0), state[0] == 2, False, {})

    def level(self, state):
        return {"length": jnp.int32(2), "pay": state[1]}


class Scripted(Agent):
    """Its parameters are each actor's action, and it keeps what it was last taught."""

    def init(self, key, observation):
        return AgentState(jnp.zeros(4), None, jnp.int32(0))

    def policy(self, params, greedy=False):
        def act(key, memory, observation):
            n = len(jax.tree.leaves(observation)[0])
            return memory, Decision(params[:n], value=jnp.ones(n))

        return Policy(act)

    def add_advantages(self, trajectory):
        return trajectory

    def update(self, key, state, trajectory, steps, progress=0.0):
        return state, {"reward": trajectory.reward, "next_value": trajectory.next_value}


def test_the_teacher_is_paid_the_antagonists_best_minus_the_protagonists_mean():
    paired = PAIRED(Paying(), Pricing(), Scripted(), Scripted(), num_actors=4, num_steps=5)
    state = paired.init(KEY)
    actions = {"agent": [1, 0, 1, 1], "antagonist": [0, 1, 0, 0], "teacher": [6, 3, 0, 0]}
    state = state.replace(
        **{k: getattr(state, k).replace(params=jnp.float32(x)) for k, x in actions.items()}
    )
    after, metrics = jax.jit(paired.step)(KEY, state)
    assert after.levels["pay"].tolist() == [6, 3]
    assert after.regrets.tolist() == [6 - 3, 0 - 3]
    assert metrics["teacher/reward"].tolist() == [[0, 0], [3, -3]]
    assert metrics["teacher/next_value"].tolist() == [[1, 1], [0, 0]]  # No bootstrap at the end.
    assert (metrics["train/return"], metrics["antagonist/return"]) == (3, 1.5)
    assert paired.steps_per_update == 40
    chex.assert_trees_all_equal_shapes_and_dtypes(after, state)
    with pytest.raises(ValueError, match="num_episodes must divide the 4 actors"):
        paired.replace(num_episodes=3)


def test_a_return_of_nan_is_left_out_of_the_regret_and_no_success_is_made_up():
    paired = PAIRED(Paying(), Pricing(), Scripted(), Scripted(), num_actors=4, num_steps=5)
    state, nan = paired.init(KEY), np.nan
    actions = {"agent": [nan, 1, nan, nan], "antagonist": [2, nan, 1, 1], "teacher": [6, 3, 0, 0]}
    state = state.replace(
        **{k: getattr(state, k).replace(params=jnp.float32(x)) for k, x in actions.items()}
    )
    after, metrics = jax.jit(paired.step)(KEY, state)
    assert after.regrets.tolist() == [12 - 6, 0]
    assert (metrics["train/return"], metrics["train/num_rejected"]) == (6, 3)
    assert np.isnan(metrics["train/success"])


def test_by_default_a_rollout_lasts_to_the_time_limit():
    parts = Pricing(), Scripted(), Scripted(), 4
    assert PAIRED(maze.Maze(max_steps=300), *parts).steps_per_update == 2 * 4 * 300
    assert PAIRED(Paying(), *parts).steps_per_update == 2 * 4 * 128


@pytest.mark.slow
def test_the_teacher_sees_noise_and_never_puts_the_goal_or_the_start_on_anything():
    designer, teacher = maze.MazeDesigner(2, 3, num_walls=4), PPO(MazeTeacherNetwork())

    @jax.jit
    def build():
        params = teacher.init(KEY, designer.reset(KEY, None)[0]).params
        policy = teacher.policy(jax.tree.map(lambda x: x + 0.05, params))
        actors = start(KEY, designer, policy, jnp.zeros(500))
        return rollout(KEY, designer, policy, actors, designer.num_steps)[1:]

    trajectory, steps = jax.device_get(build())
    *walls, goal, agent = steps.action
    assert not (np.array(walls) == goal).any()
    assert not (np.array([*walls, goal]) == agent).any()
    assert trajectory.terminated.all(axis=1).tolist() == [False] * 5 + [True]
    built = steps.next_observation["walls"][-1].reshape(500, 6)
    assert [{*np.flatnonzero(x)} for x in built] == [{*x} for x in np.transpose(walls)]
    assert steps.observation["noise"][0].std() == pytest.approx(3**-0.5, abs=0.02)
    assert len(np.unique(trajectory.value[0])) > 400
