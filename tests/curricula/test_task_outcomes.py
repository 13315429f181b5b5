"""TaskForecast, MoPPS and LearningProgress, and what they share."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from plrjax import Finite, LearningProgress, MoPPS, TaskForecast, TaskTicket, Trajectory
from plrjax.sampling import noise
from plrjax.sampling.candidates import Candidates
from tests.helpers import KEY, assert_drawn_from

FIVE = Finite(np.arange(5))
KEYS = jax.random.split(KEY, 4000)


def ticket(tasks, first_serial=1):
    tasks = np.array(tasks, np.int32)
    serial = np.arange(tasks.size, dtype=np.uint32).reshape(tasks.shape) + first_serial
    return TaskTicket(tasks, serial, tasks >= 0, tasks)


def after(curriculum, *rounds, tasks=range(5), **named):
    state = curriculum.init(KEY, len(tasks))
    for i, returns in enumerate(rounds):
        played = Trajectory.from_episodes(np.array(returns, np.float32), **named)
        state = curriculum.update(state, ticket(tasks, 100 * i), played)
    return state


def draws(curriculum, state, n, where=None):
    return np.asarray(
        jax.jit(jax.vmap(lambda k: curriculum.sample(k, state, n, where)[1].task))(KEYS)
    )


@pytest.mark.parametrize(("a", "b"), [(1, 1), (1, 9), (2.5, 1.2), (300, 700)])
def test_beta_draws(a, b):
    found = jax.jit(noise.beta)(KEY, jnp.full(20_000, float(a)), jnp.full(20_000, float(b)))
    assert scipy.stats.kstest(found, scipy.stats.beta(a, b).cdf).pvalue > 1e-3


@pytest.mark.parametrize("size", [3, 11, 50])
def test_candidates_are_distinct_and_even_and_the_best_are_kept(size):
    where = jnp.array([True, False, True, True, False, True])

    @jax.vmap
    def draw(key):
        candidates = Candidates.of(key, size, where, 2)
        return candidates.entries, candidates.best(jnp.float32(candidates.entries))[
            np.array([0, 2, 3, 5])
        ]

    entries, best = jax.device_get(jax.jit(draw)(KEYS))
    in_play = np.sort(entries[:, : min(8, size)], axis=1)
    assert (np.diff(in_play, axis=1) > 0).all()
    assert_drawn_from(entries[:, 0], np.full(size, 1 / size))
    kept = min(4, size)
    np.testing.assert_array_equal(np.sort(best[:, :kept], axis=1), in_play[:, -kept:])
    np.testing.assert_array_equal(best[:, kept:], best[:, : 4 - kept])


def test_tied_and_undefined_merits_come_after_better_ones():
    candidates = Candidates(jnp.arange(7), jnp.int32(6), jnp.ones(4, bool))
    merits = jnp.array([jnp.nan, -jnp.inf, -3, -jnp.inf, 0.5, -2, 9])
    assert sorted(candidates.best(merits).tolist()) == [0, 2, 4, 5]


def test_mopps_posteriors_by_hand():
    first, second = [[1, 0, 1, 0, 0], [1, 0, 0, 0, 0]], [[0, 0, 1, 1, 0], [1, 0, 1, 1, 0]]
    mopps = MoPPS(FIVE, decay=0.5)
    # Task 0: Beta(3, 1), then (1.5 + 0.5 + 1, 0.5 + 0.5 + 1).
    expected = [3 / 5, 1 / 5, 3.5 / 5, 3 / 5, 1 / 5]
    assert mopps.predict(after(mopps, first, second), range(5)) == pytest.approx(np.array(expected))


def test_mopps_keeps_the_sampled_rate_nearest_to_the_target():
    mopps = MoPPS(FIVE, target=0.3)
    successes = np.array([0, 1, 3, 5, 6])
    state = after(mopps, np.arange(6)[:, None] < successes)
    rates = np.random.default_rng(0).beta(1 + successes, 7 - successes, (400_000, 5))
    expected = np.bincount(abs(rates - 0.3).argmin(axis=1)) / len(rates)
    assert_drawn_from(draws(mopps, state, 1), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "named", "outcomes"),
    [
        ({}, {}, [0, 0.25, 0.5, 1, 1]),
        ({"return_range": (0, 2)}, {}, [0, 0, 0.5, 1, 1]),
        ({}, {"success": [1, 1, 1, 0, 0.5]}, [0, 0.25, 0.5, 0, 0.5]),
        ({"outcome": "return"}, {"success": [1, 1, 1, 0, 0.5]}, [0, 0.25, 0.5, 1, 1]),
        ({"outcome": "success"}, {"success": [1, 0, 1, 0, 0.5]}, [1, 0, 1, 0, 0.5]),
    ],
)
def test_continuous_returns_and_flags_become_outcomes(options, named, outcomes):
    mopps = MoPPS(FIVE, **options)
    state = after(mopps, [-1, 0, 1, 3, 3], **named)
    assert 3 * mopps.predict(state, range(5)) - 1 == pytest.approx(np.array(outcomes), abs=1e-6)


@pytest.mark.parametrize("value", [0, 1])
def test_first_returns_that_are_all_equal_count_as_they_stand(value):
    mopps = MoPPS(FIVE)
    assert mopps.predict(after(mopps, [value] * 5), [0])[0] == pytest.approx((1 + value) / 3)


@pytest.mark.slow
@pytest.mark.both_platforms
def test_a_repeated_task_is_one_group_and_bad_or_masked_episodes_are_left_out():
    mopps = MoPPS(FIVE, decay=0.5)
    state = after(mopps, [[1, 1, 0, 9, 1], [1, 0, np.nan, 9, 1]], tasks=[2, 2, 4, -1, 2])
    expected = [0.5, 0.5, 6 / 8, 0.5, 1 / 3, np.nan, np.nan]
    np.testing.assert_allclose(mopps.predict(state, [0, 1, 2, 3, 4, 5, -1]), expected, rtol=1e-6)
    assert (state.num_rejected, state.num_seen, state.extremes.tolist()) == (1, 2, [0, 1])
    assert mopps.scored_levels(state).present.tolist() == [False, False, True, False, True]


def test_an_episode_may_outlast_a_rollout_and_each_step_have_its_ticket():
    mopps = MoPPS(FIVE, return_range=(0, 4))
    state, no = mopps.init(KEY, 1), np.zeros((2, 1), bool)
    for tasks, done in (([3, 3], [0, 0]), ([3, 1], [1, 1])):
        tasks = np.array(tasks, np.int32)[:, None]
        drawn = TaskTicket(tasks, tasks.astype(np.uint32), ~no, tasks)
        played = Trajectory(np.ones((2, 1)), np.array(done, bool)[:, None], no)
        state = mopps.update(state, drawn, played)
    assert 3 * mopps.predict(state, [3, 1]) - 1 == pytest.approx(np.array([0.75, 0.25]))


def test_learning_progress_has_the_weights_of_syllabus_and_draws_by_them():
    """The numbers are those of syllabus-rl 0.7, from bench/peers/progress_agreement.py."""
    rates = (
        [0, 1, 0.5, 0, 0],
        [0.25, 0.75, 0.5, 0, 0],
        [0.75, 0.25, 0.5, 0, 0.25],
        [1, 0, 0.5, 0, 0.5],
    )
    expected = np.array([0.394032, 0.143233, 0.132312, 0.0, 0.330423])
    for share in (0.0, 0.5):
        progress = LearningProgress(FIVE, uniform_prob=share, return_range=(0, 1))
        state, weights = after(progress, *rates), share / 5 + (1 - share) * expected
        np.testing.assert_allclose(progress.sample_weights(state), weights, atol=2e-6)
        assert_drawn_from(draws(progress, state, 4), weights)


@pytest.mark.slow
def test_learning_progress_tries_unseen_tasks_and_is_uniform_if_all_have_failed():
    progress = LearningProgress(FIVE, uniform_prob=0.0)
    state = after(progress, [0, 0, 0, 0, 0], tasks=[0, 1, 2, -1, -1])
    assert progress.sample_weights(state).tolist() == [0, 0, 0, 0.5, 0.5]
    np.testing.assert_array_equal(progress.predict(state, [0, 4]), [0, np.nan])
    state = after(progress, [0] * 5)
    np.testing.assert_allclose(progress.sample_weights(state), 0.2)
    assert_drawn_from(draws(progress, state, 4), [0.2] * 5)


NUM_TASKS, KIND = 600, np.arange(600) % 3
RATE, BASE = (jnp.array(x, jnp.float32) for x in ([0, 0.4, 1], [0, 0, 0]))


@functools.partial(jax.jit, static_argnums=3)
def trained(forecast, rates, bases, num_updates):
    """An answer earns its task's base, and 1 more at its task's rate."""

    def step(state, key):
        draw_key, luck_key = jax.random.split(key)
        state, drawn = forecast.sample(draw_key, state, 16)
        right = jax.random.uniform(luck_key, (8, 16)) < rates[drawn.task]
        played = Trajectory.from_episodes(bases[drawn.task] + right)
        return forecast.update(state, drawn, played), drawn.task

    return jax.lax.scan(step, forecast.init(KEY, 16), KEYS[:num_updates])


def forecast_with(features, novelty=0.0):
    space = Finite(np.float32(features))
    return TaskForecast(space, novelty=novelty, history_size=512, hidden_sizes=(16,))


@pytest.mark.slow
def test_forecast_finds_the_tasks_that_teach_before_it_has_drawn_them():
    forecast = forecast_with(KIND)
    state, drawn = jax.device_get(trained(forecast, RATE[KIND], BASE[KIND], 100))
    assert 0.7 < np.mean(KIND[drawn[30:]] == 1) < 0.95  # Uniform draws would give a third.
    assert all(len(set(row)) == 16 for row in drawn)
    unseen = np.setdiff1d(np.arange(NUM_TASKS), drawn)
    assert len(unseen) == NUM_TASKS - state.num_seen > 100
    np.testing.assert_allclose(forecast.predict(state, unseen), RATE[KIND[unseen]], atol=0.12)


@pytest.mark.slow
def test_forecast_is_not_drawn_to_a_middling_reward_that_never_varies():
    """As when one reward pays for the format, and another for the answer."""
    rates, bases = jnp.array([0, 0, 0.5]), jnp.array([0.0, 1, 1])
    _, drawn = trained(forecast_with(KIND), rates[KIND], bases[KIND], 100)
    assert np.mean(KIND[drawn[30:]] == 2) > 0.7


def test_forecast_with_blind_features_goes_by_each_tasks_own_outcomes():
    forecast = forecast_with(np.zeros(NUM_TASKS))
    state, drawn = jax.device_get(trained(forecast, RATE[KIND], BASE[KIND], 100))
    assert np.mean(KIND[drawn[:5]] == 1) < 0.5 < 0.65 < np.mean(KIND[drawn[70:]] == 1)
    seen = np.unique(drawn)
    assert np.corrcoef(forecast.predict(state, seen), RATE[KIND[seen]])[0, 1] > 0.9


@pytest.mark.slow
def test_novelty_spreads_the_draws_over_equal_tasks_and_still_spares_useless_ones():
    def times_drawn(rates, novelty):
        noisy = forecast_with(np.random.default_rng(0).normal(size=NUM_TASKS), novelty)
        return np.bincount(trained(noisy, rates, BASE[KIND], 100)[1].ravel(), minlength=NUM_TASKS)

    equal = jnp.full(NUM_TASKS, 0.4)
    independent = np.sqrt(1600 / NUM_TASKS)  # The deviation under uniform draws.
    assert times_drawn(equal, 8.0).std() < 0.7 * independent < times_drawn(equal, 0.0).std()
    mixed = times_drawn(RATE[KIND], 8.0)
    assert mixed[KIND == 1].mean() > 1.8 * mixed[KIND != 1].mean()


@pytest.mark.device
@pytest.mark.slow
@pytest.mark.parametrize("kind", [TaskForecast, MoPPS, LearningProgress])
def test_a_draw_and_an_update_need_no_copy_of_the_list(kind):
    size = 2**21

    def step(space, state):
        state, drawn = kind(space).sample(KEY, state, 8)
        return kind(space).update(state, drawn, Trajectory.from_episodes(drawn.task % 2))

    space = jax.eval_shape(lambda: Finite(jnp.zeros(size)))
    state = jax.eval_shape(lambda space: kind(space).init(KEY, 8), space)
    compiled = jax.jit(step, donate_argnums=1).lower(space, state).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < size


def test_what_is_refused():
    with pytest.raises(TypeError, match=r"state must come from MoPPS\.init"):
        MoPPS(FIVE).metrics(jax.eval_shape(lambda: LearningProgress(FIVE).init(KEY, 2)))
    with pytest.raises(ValueError, match="state has 5 tasks, and the space 3"):
        MoPPS(Finite(np.arange(3))).metrics(MoPPS(FIVE).init(KEY, 2))
    for kind, options, cause in (
        (MoPPS, {"decay": 2.0}, "decay must be between"),
        (MoPPS, {"outcome": "reward"}, "outcome must be one of"),
        (LearningProgress, {"theta": 0.0}, "theta must be at least"),
        (TaskForecast, {"return_range": (1, 1)}, "from low to high"),
        (TaskForecast, {"hardness": -1.0}, "hardness must be"),
    ):
        with pytest.raises(ValueError, match=cause):
            kind(FIVE, **options)
