"""Checks that TaskSampler and Syllabus agree, outside the differences listed in docs/."""

import itertools

import jax
import numpy as np
import scipy.stats

from bench.peers.libraries import syllabus_peer
from plrjax import TaskSampler

NUM_TASKS, NUM_STEPS, NUM_ACTORS = 30, 16, 4

# one_step_td_error is left out: Syllabus has another formula for it.
CASES = [
    {},
    {"alpha": 0.3, "temperature": 0.7, "staleness_coef": 0.5, "staleness_temperature": 0.5},
    {"staleness_coef": 0.0, "score_transform": "power", "temperature": 0.5},
    {"strategy": "gae", "score_transform": "softmax", "temperature": 0.5},
    {"strategy": "policy_entropy", "score_transform": "power", "staleness_transform": "constant"},
    {"strategy": "least_confidence", "score_transform": "eps_greedy", "eps": 0.2},
    {"strategy": "min_margin", "staleness_transform": "softmax", "staleness_temperature": 9.0},
    {"score_transform": "max"},
    {"score_transform": "constant"},
]


def pair(options):
    ours = TaskSampler(NUM_TASKS, NUM_ACTORS, **options)
    return ours, syllabus_peer.make(NUM_TASKS, NUM_STEPS, NUM_ACTORS, **options)


def stream():
    return syllabus_peer.rollouts(np.random.default_rng(0), NUM_TASKS, NUM_STEPS, NUM_ACTORS, 0.1)


def check_scores_and_weights(options):
    """Feeds both one stream of rollouts and single draws. Returns the weight vectors compared."""
    ours, theirs = pair(options)
    state, compared = ours.init(), 0
    # Syllabus lets unseen tasks into these two, so they agree only once every task is seen.
    needs_all = ours.score_transform in ("max", "eps_greedy")
    keys = iter(jax.random.split(jax.random.key(0), 120))
    for i, (tasks, trajectory) in enumerate(itertools.islice(stream(), 40)):
        state = ours.update_with_rollouts(state, tasks, trajectory)
        theirs.update_with_rollouts(syllabus_peer.storage(tasks, trajectory))
        if i % 3 == 0:  # Otherwise open episodes carry over.
            state = ours.after_update(state)
            theirs.after_update()
        np.testing.assert_allclose(state.scores, theirs.task_scores, atol=1e-5)
        np.testing.assert_array_equal(state.unseen, theirs.unseen_task_weights)
        for _ in range(3):
            state, task = ours.sample(next(keys), state, 1)
            theirs._update_staleness(int(task[0]))  # The two cannot share random numbers.
            if ours.staleness_coef:  # Syllabus does not track it otherwise.
                np.testing.assert_array_equal(state.staleness, theirs.task_staleness)
            if not (needs_all and state.unseen.any()):
                weights = ours.sample_weights(state)
                np.testing.assert_allclose(weights, theirs.sample_weights(), rtol=1e-3, atol=1e-7)
                compared += 1
    assert compared > 30, options
    return compared


def check_draws(options):
    """Single draws, with only some tasks seen, come from the same distribution."""
    ours, theirs = pair({"temperature": 1.0, "staleness_coef": 0.0, **options})
    state = ours.init()
    for tasks, trajectory in itertools.islice(stream(), 3):
        state = ours.update_with_rollouts(state, tasks, trajectory)
        theirs.update_with_rollouts(syllabus_peer.storage(tasks, trajectory))
    np.random.seed(0)
    keys = jax.random.split(jax.random.key(0), 5000)
    draws = (
        jax.vmap(lambda key: ours.sample(key, state, 1)[1][0])(keys),
        [theirs.sample() for _ in keys],
    )
    counts = np.array([np.bincount(tasks, minlength=NUM_TASKS) for tasks in draws])
    assert scipy.stats.chi2_contingency(counts[:, counts.any(axis=0)]).pvalue > 1e-3, options


def check():
    compared = sum(map(check_scores_and_weights, CASES))
    schedules = [
        {"rho": 1.0},
        {"rho": 0.2},
        {"rho": 0.2, "replay_schedule": "fixed", "nu": 0.3},
        {"strategy": "random"},
    ]
    for options in schedules:
        check_draws(options)
    print(
        f"Agrees with Syllabus: scores and {compared} weight vectors in {len(CASES)} settings, "
        f"and draws under {len(schedules)} schedules.\n"
    )
