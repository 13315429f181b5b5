"""A TaskSampler's draws, against their exact probabilities."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import TaskSampler
from plrjax._core.counters import Counter
from tests.helpers import KEY, assert_drawn_from

SAMPLER = TaskSampler(6, temperature=1.0, staleness_coef=0.0)
MANY = 20_000


def scored(sampler, scores):
    """A state in which the first tasks are seen. It is one compilation for any number of them."""
    tasks = np.arange(sampler.num_tasks)
    padded = np.pad(np.float32(scores), (0, sampler.num_tasks - len(scores)))
    return sampler.update_scores(sampler.init(), tasks, padded, where=tasks < len(scores))


def only(*tasks):
    return np.isin(np.arange(6), tasks)


@pytest.mark.parametrize(
    ("temperature", "expected"),
    [(1.0, np.array([6, 3, 2]) / 11), (0.5, np.array([36, 9, 4]) / 49), (0.01, [1, 0, 0])],
)
def test_rank_formula_over_the_seen_tasks(temperature, expected):
    sampler = SAMPLER.replace(temperature=temperature)
    weights = sampler.sample_weights(scored(sampler, [3, 2, 1]))
    np.testing.assert_allclose(weights, [*expected, 0, 0, 0], atol=1e-6)


def test_tied_tasks_get_equal_weights():
    sampler = TaskSampler(4000)
    scores = np.random.default_rng(0).random(4000)
    scores[::100] = 2
    weights = np.asarray(sampler.sample_weights(scored(sampler, scores)))
    assert set(weights[::100]) == {weights.max()}
    np.testing.assert_allclose(weights.sum(), 1, rtol=1e-5)


def test_ranks_follow_scores_that_the_user_writes():
    state, _ = SAMPLER.sample(KEY, scored(SAMPLER, [3, 2, 1]), MANY)
    state = state.replace(scores=state.scores.at[2].set(9))
    np.testing.assert_allclose(11 * SAMPLER.sample_weights(state)[:3], [3, 2, 6], rtol=1e-5)


@pytest.mark.parametrize(
    ("schedule", "rho", "nu", "replayed"),
    [
        ("proportionate", 0.5, 0.2, 0.5),
        ("proportionate", 0.51, 0.2, 0.0),
        ("fixed", 0.5, 0.2, 0.8),
        ("fixed", 1.0, 0.2, 0.0),
    ],
)
def test_schedules(schedule, rho, nu, replayed):
    sampler = SAMPLER.replace(replay_schedule=schedule, rho=rho, nu=nu)
    _, tasks = sampler.sample(KEY, scored(SAMPLER, [3, 2, 1]), MANY)
    assert_drawn_from(tasks, [*(replayed * np.array([6, 3, 2]) / 11), *[(1 - replayed) / 3] * 3])


def test_nothing_seen_never_replays_and_everything_seen_always_does():
    sampler = SAMPLER.replace(replay_schedule="fixed", rho=0.0, nu=0.0)
    assert_drawn_from(sampler.sample(KEY, sampler.init(), MANY)[1], np.full(6, 1 / 6))
    state = scored(SAMPLER, [6, 5, 4, 3, 2, 1])
    assert_drawn_from(
        sampler.replace(nu=1.0).sample(KEY, state, MANY)[1], 1 / np.arange(1, 7) / 2.45
    )


def test_staleness_moves_as_if_the_draws_came_in_order():
    sampler = SAMPLER.replace(staleness_coef=0.5)
    state, expected = scored(sampler, [6, 5, 4, 3, 2, 1]), np.zeros(6)
    # The clock starts just short of 2**32 draws.
    late = Counter(jnp.uint32(0), jnp.uint32(2**32 - 7))
    since = jax.tree.map(lambda word: jnp.full(6, word), late)
    state = state.replace(clock=state.clock.replace(now=late, last_drawn=since))
    for key, where in zip(
        jax.random.split(KEY, 4), [[1] * 5, [0] * 5, [0, 1, 0, 1, 1], [1] * 5], strict=True
    ):
        state, tasks = sampler.sample(key, state, 5, where=np.array(where, bool))
        assert (tasks >= 0).tolist() == where
        for task in tasks[tasks >= 0].tolist():
            expected += 1
            expected[task] = 0
        np.testing.assert_array_equal(state.staleness, expected)
    mixed = (1 / np.arange(1, 7) / 2.45 + expected / expected.sum()) / 2
    assert_drawn_from(sampler.sample(KEY, state, MANY)[1], mixed)


def test_a_task_left_for_more_than_2_to_the_32_draws_is_that_stale():
    state = SAMPLER.init()
    state = state.replace(clock=state.clock.replace(now=Counter(jnp.uint32(3), jnp.uint32(0))))
    assert state.staleness.tolist() == [3 * 2**32] * 6


def test_without_replacement_is_successive_sampling():
    sampler = SAMPLER.replace(replay_schedule="fixed", rho=0.0, nu=0.3)
    state = scored(SAMPLER, [4, 3, 2, 1])
    draw = jax.vmap(lambda key: sampler.sample(key, state, 3, replace=False)[1])
    tasks = np.asarray(draw(jax.random.split(KEY, 4 * MANY)))

    expected = np.zeros((6, 6, 6))
    for order in itertools.permutations(range(6), 3):
        left, probability = np.array([1, 1 / 2, 1 / 3, 1 / 4, 1, 1]), 1.0
        for task in order:
            share = (0.7 if left[4:].any() else 1.0) if task < 4 else 0.3
            probability *= share * left[task] / (left[:4] if task < 4 else left[4:]).sum()
            left[task] = 0
        expected[order] = probability
    assert_drawn_from(tasks @ [36, 6, 1], expected.ravel())


def test_without_replacement_orders_tasks_whose_weight_underflows_then_pads():
    sampler = SAMPLER.replace(temperature=0.005, replay_schedule="fixed", rho=0.0, nu=0.0)
    state = scored(SAMPLER, [1, 2, 3, 4, 5])
    _, tasks = sampler.sample(KEY, state, 8, replace=False, exclude=only(2))
    assert tasks.tolist() == [4, 3, 1, 0, 5, -1, -1, -1]


def test_exclude():
    state = scored(SAMPLER, [6, 5, 4, 3, 2, 1])
    _, tasks = SAMPLER.sample(KEY, state, MANY, exclude=only(0, 3, 4, 5))
    assert_drawn_from(tasks, [0, 0.6, 0.4, 0, 0, 0])
    after, tasks = SAMPLER.sample(KEY, state, MANY, exclude=~only())
    assert (tasks == -1).all()
    assert not after.staleness.any()
    # Before rho is reached, with every unseen task excluded, the seen ones are what is left.
    _, tasks = SAMPLER.sample(KEY, scored(SAMPLER, [2, 1]), MANY, exclude=~only(0, 1))
    assert_drawn_from(tasks, [2 / 3, 1 / 3, 0, 0, 0, 0])


def test_excluding_all_the_mass_leaves_a_uniform_draw():
    sampler = SAMPLER.replace(score_transform="max")
    _, tasks = sampler.sample(KEY, scored(sampler, [6, 5, 4, 3, 2, 1]), MANY, exclude=only(0))
    assert_drawn_from(tasks, [0] + [0.2] * 5)


def test_random_draws_leave_the_state_alone():
    state = scored(SAMPLER, [3, 2, 1])
    after, tasks = SAMPLER.sample(KEY, state, MANY, exclude=only(1), strategy="random")
    assert_drawn_from(tasks, [0.2, 0, 0.2, 0.2, 0.2, 0.2])
    chex.assert_trees_all_equal(after, state)
    _, tasks = SAMPLER.sample(KEY, state, 7, replace=False, strategy="random")
    assert sorted(tasks.tolist()) == list(range(-1, 6))


def test_sequential():
    sampler = TaskSampler(6, strategy="sequential")
    state, tasks = sampler.sample(KEY, sampler.init(), 8)
    assert tasks.tolist() == [0, 1, 2, 3, 4, 5, 0, 1]
    state, tasks = sampler.sample(KEY, state, 3, where=[True, False, True])
    assert tasks.tolist() == [2, -1, 3]
    state, tasks = sampler.sample(KEY, state, 4, replace=False, exclude=only(0, 3, 4))
    assert tasks.tolist() == [5, 1, 2, -1]
    assert sampler.sample(KEY, state, 8)[1][0] == 3


def test_metrics():
    state = scored(SAMPLER, [3, 2, 1])
    state = state.replace(clock=state.clock.tick(jnp.array([0, 1, 5]), jnp.ones(3, bool)))
    p = np.array([6, 3, 2]) / 11
    assert SAMPLER.metrics(state) == pytest.approx(
        {
            "share_seen": 0.5,
            "last_score": 1,
            "mean_score": 2,
            "top_score": 3,
            "mean_staleness": (2 + 1 + 3) / 3,
            "entropy": -(p * np.log(p)).sum(),
            "effective_size": 121 / 49,
            "num_rejected": 0,
        },
        rel=1e-5,
    )
    assert not any(SAMPLER.metrics(SAMPLER.init()).values())
