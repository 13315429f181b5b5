"""How a TaskSampler's scores follow its updates."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings

from plrjax import TaskSampler, Trajectory
from tests.helpers import column, rngs
from tests.reference.task_sampler import Scorer, random_rollout

pytestmark = pytest.mark.device

GIVEN = TaskSampler(3, strategy="given")


@pytest.mark.slow
@pytest.mark.both_platforms
@pytest.mark.parametrize("score", ["given", "max_mc", "learnability"])
@settings(max_examples=15)
@given(rng=rngs)
def test_agrees_with_the_reference(score, rng):
    alpha, decay, prior = rng.choice([1, 0.3]), rng.choice([1, 0.9]), rng.choice([0, 0.5])
    sampler = TaskSampler(
        40,
        8,
        score,
        alpha=alpha,
        learnability_decay=decay,
        learnability_prior=prior,
        return_range=(-1, 2),
    )
    state, reference = sampler.init(), Scorer(sampler, score, 40, 8)
    moves = np.zeros((1, 8), int)
    task_of_move = rng.integers(0, rng.choice([2, 42]), 1000)  # Some are out of range.
    for _ in range(4):  # At the highest rate, more episodes close than one chunk holds.
        trajectory = Trajectory(**random_rollout(rng, 40, 8, rng.choice([0.01, 0.1, 1.5])))
        moves = moves[-1] + np.cumsum(rng.random((40, 8)) < 0.05, axis=0)
        tasks = task_of_move[moves + 100 * np.arange(8)]
        valid = rng.random((40, 8)) < rng.choice([0, 0.7, 1, 1], 8)
        state = sampler.update_with_rollouts(state, tasks, trajectory, where=valid)
        reference.update(tasks, 0 * tasks, trajectory, valid)
        assert state.partial_steps.tolist() == list(map(len, reference.steps))
        if rng.random() < 0.3:
            state = sampler.after_update(state)
            reference.after_update()
        np.testing.assert_allclose(state.scores, reference.scores, atol=1e-4)
        np.testing.assert_array_equal(state.unseen, reference.unseen)
        assert state.num_rejected == reference.num_rejected
        assert np.isfinite(state.partial_scores).all()


@pytest.mark.both_platforms
def test_alpha_applies_to_each_row_in_order():
    sampler = GIVEN.replace(alpha=0.5)
    state = sampler.update_scores(sampler.init(), [0, 1, 0], [4.0, 2.0, 8.0])
    assert state.scores.tolist() == [5, 1, 0]
    assert state.unseen.tolist() == [False, False, True]
    assert state.last_score == 8


def test_a_partial_score_is_merged_by_step_count():
    state = GIVEN.update_with_rollouts(GIVEN.init(), [1], column([0, 0], score=[1, 3]))
    assert (state.partial_scores[0], state.partial_steps[0], state.unseen[1]) == (2, 2, True)
    state = GIVEN.update_with_rollouts(state, [1], column([1, 0], score=[8, 7]))
    assert (state.scores[1], state.partial_scores[0], state.partial_steps[0]) == (4, 7, 1)


def test_a_partial_closes_when_its_actor_turns_up_elsewhere():
    state = GIVEN.update_with_rollouts(GIVEN.init(), [1], column([0, 0], score=[1, 3]))
    state = GIVEN.update_with_rollouts(state, [2], column([0, 1], score=[9, 9]))
    assert state.scores.tolist() == [0, 2, 9]


def test_after_update_closes_a_score_of_exactly_zero():
    state = GIVEN.update_with_rollouts(GIVEN.init(), [1], column([0, 0], score=[0, 0]))
    chex.assert_trees_all_equal(GIVEN.after_update(state, where=[False]), state)
    state = GIVEN.after_update(state)
    assert state.unseen.tolist() == [True, False, True]
    assert state.partial_steps[0] == 0


def test_a_subset_of_actors():
    sampler = GIVEN.replace(num_actors=3)
    state = sampler.update_with_rollouts(
        sampler.init(), [1], column([0, 0], score=[1, 3]), actors=2
    )
    assert state.partial_steps.tolist() == [0, 0, 2]
    # Actor 0 is repeated, so its last column counts. There is no actor 3.
    outcomes = Trajectory.from_episodes(np.zeros(4), score=[7.0, 8.0, 5.0, 6.0])
    state = sampler.update_with_rollouts(state, [2, 1, 0, 2], outcomes, actors=[0, 2, 0, 3])
    assert state.scores.tolist() == [5, 4, 0]
    assert (state.partial_steps.sum(), state.num_rejected) == (0, 1)


@pytest.mark.both_platforms
def test_bad_scores_and_tasks_are_skipped_and_counted():
    tasks, scores = [0, 0, 1, 3, -1, 2], [1, np.nan, np.inf, 5, 5, np.nan]
    state = GIVEN.update_scores(GIVEN.init(), tasks, scores, where=np.arange(6) < 5)
    assert state.scores.tolist() == [1, 0, 0]
    assert state.unseen.tolist() == [False, True, True]
    assert state.num_rejected == 4


def test_max_mc_keeps_a_negative_best_return_of_finished_episodes_only():
    sampler = TaskSampler(3, strategy="max_mc")

    def play(state, done, reward):
        trajectory = column(done, reward=reward, value=[-10.0, -10.0])
        return sampler.after_update(sampler.update_with_rollouts(state, [0], trajectory))

    state = play(sampler.init(), [0, 0], [-1.0, -1.0])
    assert (state.scores[0], state.best_return[0]) == (8, -np.inf)
    state = play(state, [0, 1], [-3.0, -3.0])
    assert (state.scores[0], state.best_return[0]) == (4, -6)
    state = play(state, [0, 0], [-1.0, -1.0])
    assert (state.scores[0], state.best_return[0]) == (4, -6)


class TestLearnability:
    sampler = TaskSampler(5, 5, strategy="learnability", alpha=0.5)

    def test_from_success_rates(self):
        state = self.sampler.update_outcomes(self.sampler.init(), np.arange(5), [0, 4, 1, 3, 2], 4)
        assert state.scores.tolist() == [0, 0, 0.1875, 0.1875, 0.25]

    def test_with_no_success_at_all(self):
        state = self.sampler.update_outcomes(self.sampler.init(), np.arange(5), [0] * 5, 4)
        np.testing.assert_allclose(self.sampler.sample_weights(state), 0.2, rtol=1e-6)
        _, tasks = self.sampler.sample(jax.random.key(0), state, 100)
        assert set(tasks.tolist()) == set(range(5))

    def test_counts_add_up_and_bad_rows_do_not(self):
        state = self.sampler.update_outcomes(self.sampler.init(), np.arange(5), [1] * 5, 1)
        state = self.sampler.update_outcomes(
            state, np.arange(5), [0, 2, -1, np.nan, 0], [1, 1, 1, 1, 0]
        )
        assert state.scores.tolist() == [0.25, 0, 0, 0, 0]
        assert (state.trials.tolist(), state.num_rejected) == ([2, 1, 1, 1, 1], 3)

    def test_counts_go_on_moving_after_very_many_trials(self):
        state = self.sampler.update_outcomes(
            self.sampler.init(), np.arange(5), [2.0**32] * 5, 2.0**32
        )
        assert self.sampler.update_outcomes(state, np.arange(5), [0] * 5, 1).scores[0] > 0

    def test_a_success_may_be_a_fraction_but_no_other_number(self):
        outcomes = Trajectory.from_episodes(np.zeros(5), success=[0.25, 0.5, 2, -1, np.nan])
        state = self.sampler.update_with_rollouts(self.sampler.init(), np.arange(5), outcomes)
        assert (state.scores.tolist(), state.num_rejected) == ([0.1875, 0.25, 0, 0, 0], 3)

    def test_from_groups_of_episodes_with_a_success_flag(self):
        success = np.arange(4)[:, None] < [0, 4, 1, 3, 2]
        where = np.ones((4, 5), bool)
        where[2:, 2] = False
        outcomes = Trajectory.from_episodes(np.ones((4, 5)), success=success, where=where)
        state = self.sampler.update_with_rollouts(self.sampler.init(), np.arange(5), outcomes)
        assert state.scores.tolist() == [0, 0, 0.25, 0.1875, 0.25]


def test_the_users_own_score():
    sampler = TaskSampler(3, strategy=lambda trajectory: trajectory.reward**2)
    state = sampler.update_with_rollouts(sampler.init(), [2], column([0, 1], reward=[1, 3]))
    assert state.scores.tolist() == [0, 0, 5]


@pytest.mark.parametrize("strategy", ["random", "sequential"])
def test_unscored_strategies_ignore_updates(strategy):
    sampler = TaskSampler(3, strategy=strategy)
    state = sampler.update_with_rollouts(sampler.init(), [0], column([1]))
    state = sampler.update_outcomes(sampler.update_scores(state, [0], [1.0]), [0], [1], 2)
    chex.assert_trees_all_equal(sampler.after_update(state), sampler.init())


def test_an_empty_batch_changes_nothing():
    chex.assert_trees_all_equal(GIVEN.update_scores(GIVEN.init(), [], []), GIVEN.init())
