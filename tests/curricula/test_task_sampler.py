"""A TaskSampler as a whole: its arguments, its size, and JAX's transformations."""

import itertools

import chex
import jax
import numpy as np
import pytest

from plrjax import TaskSampler
from plrjax.sampling.transforms import TRANSFORMS
from tests.helpers import KEY, assert_lowers_for_accelerators, column

SAMPLER = TaskSampler(5, strategy="given")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"num_tasks": 0}, ValueError, "num_tasks must be at least 1, got 0"),
        ({"num_tasks": [1, 2]}, TypeError, "num_tasks must be an integer"),
        ({"num_actors": 2**40}, ValueError, "num_actors must be at most"),
        ({"strategy": "value_L1"}, ValueError, "did you mean 'value_l1'"),
        ({"replay_schedule": "proportional"}, ValueError, "did you mean 'proportionate'"),
        ({"score_transform": "ranks"}, ValueError, "score_transform must be one of"),
        ({"staleness_transform": None}, ValueError, "staleness_transform must be one of"),
        ({"temperature": 0}, ValueError, "temperature must be positive"),
        ({"temperature": "0.1"}, TypeError, "temperature must be a number"),
        ({"staleness_temperature": np.nan}, ValueError, "staleness_temperature must be positive"),
        (
            {"learnability_prior": -1},
            ValueError,
            "learnability_prior must be finite and at least 0",
        ),
        ({"temprature": 1.0}, ValueError, "did you mean 'temperature'"),
        *(
            ({name: 1.5}, ValueError, f"{name} must be between 0 and 1, got 1.5")
            for name in ("eps", "rho", "nu", "alpha", "staleness_coef", "learnability_decay")
        ),
    ],
)
def test_bad_config(arguments, error, message):
    with pytest.raises(error, match=message):
        SAMPLER.replace(**arguments)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda s: SAMPLER.update_scores(s, np.arange(5), np.ones((5, 1))),
            ValueError,
            r"scores must have shape \(5,\), got \(5, 1\)",
        ),
        (lambda s: SAMPLER.update_scores(s, [0.0], [1.0]), TypeError, "tasks must hold integers"),
        (lambda s: SAMPLER.update_scores(s, [0], [1.0], [1]), TypeError, "where must be a boolean"),
        (lambda s: SAMPLER.update_outcomes(s, [0], [1], 1), ValueError, "strategy='learnability'"),
        (
            lambda s: SAMPLER.update_with_rollouts(s, [0, 1], column([0, 1], score=[1, 1])),
            ValueError,
            r"tasks must have shape \(2, 1\) or \(1,\), got \(2,\)",
        ),
        (
            lambda s: SAMPLER.update_with_rollouts(
                s, [0, 1], jax.tree.map(np.transpose, column([0, 1]))
            ),
            ValueError,
            "2 columns but num_actors is 1",
        ),
        (lambda s: SAMPLER.update_with_rollouts(s, [0], {}), TypeError, "a plrjax Trajectory"),
        (
            lambda s: SAMPLER.sample(KEY, s, 2, exclude=[0, 1]),
            TypeError,
            "exclude must be a boolean",
        ),
        (lambda s: SAMPLER.sample(KEY, s, 2, strategy="gae"), ValueError, "random, sequential"),
        (lambda s: SAMPLER.sample(s, KEY, 2), TypeError, "state must come from TaskSampler.init"),
        (
            lambda s: TaskSampler(6).sample(KEY, s, 2),
            ValueError,
            r"state.scores.*\(6,\), got \(5,\)",
        ),
        (lambda s: TaskSampler(5, 1, "max_mc").after_update(s), ValueError, "the score 'max_mc'"),
        (
            lambda s: SAMPLER.replace(temperature=np.ones(5)).sample_weights(s),
            ValueError,
            "temperature must be a scalar.*vmap",
        ),
    ],
)
def test_bad_calls_raise_at_trace_time(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, SAMPLER.init())


def test_unflattening_checks_nothing():
    axes = jax.tree.map(lambda _: None, SAMPLER)
    assert (axes.temperature, axes.num_tasks) == (None, 5)
    assert jax.tree.map(lambda _: -1, SAMPLER).rho == -1


@pytest.mark.parametrize("strategy", ["value_l1", "max_mc", "learnability"])
def test_a_million_tasks_fit_in_200_megabytes(strategy):
    state = jax.eval_shape(TaskSampler(1_000_000, 4096, strategy).init)
    assert sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) < 200e6


def everything(sampler, key, state):
    trajectory = column([0, 1], score=[1.0, 2.0], value=[0.0, 0.0])
    state = sampler.update_with_rollouts(state, [0], trajectory, actors=0, where=[True])
    state = sampler.update_scores(sampler.after_update(state), [1], [1.0])
    if sampler.strategy == "learnability":
        state = sampler.update_outcomes(state, [1], [1], 2)
    drawn = []
    for options in ({}, {"replace": False}, {"exclude": state.unseen, "where": [True, False]}):
        for strategy in (None, "random", "sequential"):
            state, tasks = sampler.sample(key, state, 2, strategy=strategy, **options)
            drawn.append(tasks)
    return state, drawn, sampler.sample_weights(state)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "strategy"),
    list(zip(TRANSFORMS, itertools.cycle(["given", "max_mc", "learnability"]))),
)
def test_every_method_keeps_its_dtypes_in_64_bit_mode_and_lowers(transform, strategy):
    sampler = TaskSampler(3000, 1, strategy, score_transform=transform, temperature=np.float64(0.5))
    with jax.enable_x64():
        before = jax.eval_shape(sampler.init)
        after, drawn, weights = jax.eval_shape(everything, sampler, KEY, before)
        chex.assert_trees_all_equal_shapes_and_dtypes(before, after)
        assert {tasks.dtype.name for tasks in drawn} == {"int32"}
        assert weights.dtype == np.float32
    if transform == "rank":
        assert_lowers_for_accelerators(lambda key: everything(sampler, key, sampler.init()))
