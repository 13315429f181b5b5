import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax import BalancedReplay, PrioritizedReplay, Steps, Trajectory, UniformReplay
from plrjax.agents import DQN, Experience, QNetwork, Transition
from plrjax.envs import Continuous, Discrete
from plrjax.training import Trainer
from tests.helpers import KEY, Countdown, assert_drawn_from, countdowns


@dataclasses.dataclass(frozen=True)
class Table:
    """A row of Q-values for each observation."""

    def init(self, key, observation):
        return jnp.zeros((4, 2))

    def apply(self, table, observation):
        return table[observation]


REPLAY = PrioritizedReplay(8, alpha=1.0, eps=0.0, num_streams=1)
TABULAR = DQN(
    Table(),
    REPLAY,
    learning_rate=0.0,
    gamma=0.5,
    n_step=2,
    batch_size=32,
    num_batches=1,
    min_size=1,
    target_rate=0.0,
)
update = jax.jit(DQN.update)


def two_steps(terminated=False, truncated=False, at_start=True):
    """From 0 to 1 for a reward of 1, with the given ending; then from 2 to 3 for 2."""
    trajectory = Trajectory(
        np.float32([[1], [2]]), np.array([[terminated], [False]]), np.array([[truncated], [False]])
    )
    now, later, actions = np.int32([[[0], [2]], [[1], [3]], [[0], [1]]])
    return trajectory, Steps(now, actions, None, None, None, {}, None, later, np.array([at_start]))


def tabular_state(agent=TABULAR):
    online, target = np.float32(
        [[[0, 0], [1, 0], [0, 0], [0, 1]], [[0, 0], [6, 99], [0, 0], [99, 8]]]
    )
    return agent.init(KEY, np.int32(0)).replace(params={"network": online}, target=target)


def priorities(state):
    return state.replay.index.sums.values[: state.replay.size].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "target"),
    [({}, 1 + 0.5 * 2 + 0.25 * 8), ({"truncated": True}, 1 + 0.5 * 6), ({"terminated": True}, 1)],
)
def test_targets_take_the_online_networks_action_and_the_target_networks_value(ending, target):
    state, _ = update(TABULAR, KEY, tabular_state(), *two_steps(**ending))
    assert priorities(state) == [target, 2 + 0.5 * 8]  # The newest step has a short window.


@pytest.mark.parametrize(("at_start", "target"), [(False, 2 + 0.5 * 1 + 0.25 * 6), (True, 6)])
def test_a_target_runs_into_the_next_rollout_unless_the_actor_was_restarted(at_start, target):
    state, _ = update(TABULAR, KEY, tabular_state(), *two_steps())
    state, _ = update(TABULAR, KEY, state, *two_steps(at_start=at_start))
    assert priorities(state)[1] == target


def test_a_step_moves_only_the_actions_taken_and_the_target_follows():
    agent = TABULAR.replace(learning_rate=0.1, target_rate=0.25)
    before = tabular_state()
    after, _ = update(agent, KEY, before, *two_steps())
    moved = after.params["network"] - before.params["network"]
    np.testing.assert_allclose(moved, [[0.1, 0], [0, 0], [0, 0.1], [0, 0]], atol=1e-4)
    chex.assert_trees_all_close(after.target, 0.75 * before.target + 0.25 * after.params["network"])


def test_beta_is_annealed_and_weighs_the_loss():
    agent = TABULAR.replace(replay=REPLAY.replace(beta=0.0), final_beta=1.0, batch_size=2200)
    state, _ = update(agent, KEY, tabular_state(), *two_steps(), 0.0)
    # The priorities are now 4, 6, 6 and 6, and the Huber losses 3.5, 5.5, 3.5 and 5.5.
    for progress, weight in ((0.0, 1), (1.0, 4 / 6)):
        _, metrics = update(agent, KEY, state, *two_steps(), progress)
        assert metrics["loss"] == pytest.approx((4 * 3.5 + 6 * weight * 14.5) / 22, rel=1e-3)


def test_a_step_with_a_nan_gives_no_gradient_and_is_counted():
    (trajectory, steps), before = two_steps(terminated=True), tabular_state()
    trajectory = trajectory.replace(reward=np.float32([[np.nan], [2]]))
    after, metrics = update(TABULAR.replace(learning_rate=0.1), KEY, before, trajectory, steps)
    moved = after.params["network"] - before.params["network"]
    np.testing.assert_allclose(moved, [[0, 0], [0, 0], [0, 0.1], [0, 0]], atol=1e-4)
    assert metrics["replay_num_rejected"] == 16


def test_nothing_is_learned_before_min_size():
    agent, before = TABULAR.replace(learning_rate=0.1, min_size=3), tabular_state()
    after, _ = update(agent, KEY, before, *two_steps())
    chex.assert_trees_all_equal(*((s.params, s.target, s.optimizer) for s in (before, after)))
    assert priorities(after) == [1, 1]


def test_exploration_falls_and_values_are_in_the_rewards_units():
    agent = TABULAR.replace(epsilon=0.2, exploration_updates=4, scale_rewards=True)
    rewards = plrjax.RewardScaler(0.0).update(plrjax.RewardScaler().init(2), [0, 6], [False] * 2)
    state = tabular_state()
    state = state.replace(params=state.params | {"rewards": rewards})
    policies = [
        (agent.behavior(state.replace(num_updates=jnp.int32(n))), e)
        for n, e in ((0, 1), (2, 0.6), (9, 0.2))
    ]
    for policy, epsilon in [
        *policies,
        (agent.policy(state.params), 0.2),
        (agent.policy(state.params, greedy=True), 0),
    ]:
        _, decision = policy.act(KEY, None, np.full(5000, 3))
        assert_drawn_from(decision.action, [epsilon / 2, 1 - epsilon / 2])
        assert (decision.value == 3).all()


def test_demonstrations_and_modes_reach_a_balanced_buffer():
    agent = TABULAR.replace(replay=BalancedReplay(4, num_streams=1))
    ints, ended = np.zeros(3, np.int32), np.array([False, False, True])
    state = agent.init(KEY, np.int32(0), Transition(ints, ints, np.zeros(3), ended, ended, ints))
    assert agent.replay.probabilities(state.replay).tolist() == [0.25, 0.25, 0.5, 0]


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({"active_mode": [2, 2, 0]}, [1, 1, 2]),
        ({"active_mode": [2, 2, 0], "ground_truth_mode": [1, 0, 0]}, [2, 1, 1]),
        ({}, [1, 2, 1]),
    ],
)
def test_a_balanced_buffer_takes_the_environments_mode_or_else_terminations(info, expected):
    experience = Experience(BalancedReplay(3, 3, num_streams=1), min_size=1)
    ones, ended = np.ones((3, 1), np.float32), np.array([[False], [True], [False]])
    info = {name: np.int32(modes)[:, None] for name, modes in info.items()}
    steps = Steps(ones, ones, None, None, ones, info, None, ones, np.ones(1, bool))
    state = experience.add(experience.init(0.0, 0.0), Trajectory(ones, ended, ended), steps)
    assert (4 * experience.replay.probabilities(state)).tolist() == expected


FINITE = plrjax.Finite(countdowns([2, 3, 7], [1, 2, 3]))
BOX = plrjax.Box({"length": (2, 7), "pay": (1, 3)})


def trainer_of(curriculum, buffer):
    network, replay = QNetwork(Discrete(2), (4,)), buffer(1000, num_streams=2)
    agent = DQN(network, replay, min_size=8, normalize_observations=True, scale_rewards=True)
    return Trainer(Countdown(), curriculum, agent, num_actors=2, num_steps=5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("curriculum", "buffer"),
    [
        (plrjax.Uniform(BOX), plrjax.RankedReplay),
        (plrjax.Sequential(FINITE), plrjax.UnrealReplay),
        (plrjax.TaskPLR(FINITE, robust=True, score="min_margin"), BalancedReplay),
        (plrjax.ACCEL(BOX, capacity=4), UniformReplay),
        (plrjax.SFL(BOX, num_candidates=4, capacity=2), PrioritizedReplay),
    ],
)
def test_any_buffer_fits_any_curriculum_and_keeps_its_types(curriculum, buffer):
    with jax.enable_x64():
        trainer = trainer_of(curriculum, buffer)
        before = jax.eval_shape(trainer.init, KEY)
        assert jax.eval_shape(trainer.step, KEY, before)[0] == before


@pytest.mark.device
@pytest.mark.slow
def test_the_trainer_stores_whole_streams_and_no_copy_of_the_buffer():
    trainer = trainer_of(plrjax.Sequential(FINITE), UniformReplay)
    replay = trainer.agent.replay.replace(capacity=100_000)
    trainer = trainer.replace(agent=trainer.agent.replace(replay=replay))
    state = jax.jit(trainer.init)(KEY)
    step = jax.jit(trainer.step, donate_argnums=1).lower(KEY, state).compile()
    assert step.memory_analysis().temp_size_in_bytes < 100_000
    for key in jax.random.split(KEY, 8):
        state, _ = step(key, state)

    stored = state.agent.replay
    window, valid = jax.device_get(replay.window(stored, stored.ring.issue(np.arange(80)), 2))
    within = ~window.terminated[0]
    assert 2 < np.sum(within & ~valid[1]) < 16  # Some actors were restarted, and some played on.
    within &= valid[1]
    np.testing.assert_array_equal(window.next_observation[0, within], window.observation[1, within])
    assert (window.next_observation[0, :, 0] == window.observation[0, :, 0] + 1).all()


@pytest.mark.slow
def test_a_trainer_learns_from_the_agents_demonstrations_under_jit_and_vmap():
    """Three steps lead to a reward of 800, which no actor can earn."""
    shown, last = np.arange(12, dtype=np.float32).reshape(4, 3) / 12, np.arange(3) == 2
    demos = Transition(shown[:3], np.ones(3, int), 800.0 * last, last, last & False, shown[1:])
    replay = PrioritizedReplay(8, alpha=1.0, num_streams=2)
    agent = DQN(QNetwork(Discrete(2), ()), replay, gamma=0.5, min_size=1, num_batches=1)
    trainer = Trainer(Countdown(), plrjax.Uniform(BOX), agent.replace(demos=demos), 2, 5)

    def run(trainer, key):
        return trainer.step(key, trainer.init(key))[0].agent.replay

    states = jax.jit(jax.vmap(run, (None, 0)))(trainer, jax.random.split(KEY, 2))
    np.testing.assert_array_equal(states.items.observation[:, :3], [shown[:3]] * 2)
    np.testing.assert_allclose(
        states.index.sums.rows.reshape(2, -1)[:, :3], [[200, 400, 800]] * 2, atol=30
    )
    framed = trainer.agent.replace(replay=plrjax.FrameReplay(replay, 1))
    with pytest.raises(ValueError, match="FrameReplay takes no demos"):
        jax.eval_shape(trainer.replace(agent=framed).init, KEY)


@pytest.mark.slow
def test_a_buffer_that_is_short_of_frames_still_reaches_min_size():
    agent = TABULAR.replace(replay=plrjax.FrameReplay(REPLAY, 1), learning_rate=0.1, min_size=8)
    state = agent.init(KEY, np.int32(0))
    for _ in range(4):
        state, _ = update(agent, KEY, state, *two_steps())
    assert state.replay.size < 8
    assert state.params["network"].any()


def test_bad_arguments():
    for call, message in (
        (lambda: QNetwork(Continuous((1,))), "must be a plrjax Discrete, got Continuous"),
        (lambda: TABULAR.replace(replay=UniformReplay(8)), "replay needs num_streams"),
        (lambda: TABULAR.replace(min_size=9), "min_size must be at most 8"),
        (
            lambda: Trainer(Countdown(), plrjax.Uniform(BOX), TABULAR, 4),
            "number of actors, 4, got 1",
        ),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()
