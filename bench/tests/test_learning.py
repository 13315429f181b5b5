"""The learning benchmark's sums, and the fairness of its tuning."""

import math

import numpy as np
import pytest

from bench.learning.bundled import job, report, tuning
from bench.learning.bundled.tasks import BASELINE, TASKS
from plrjax.runs.reporting.estimates import Estimate
from plrjax.runs.reporting.variants import Variant


@pytest.mark.parametrize("task", TASKS)
def test_no_method_was_tuned_more_than_uniform_or_on_reported_seeds(task):
    efforts = {method: tuning.effort(task, method) for method in TASKS[task].methods}
    assert efforts[BASELINE] == max(efforts.values())
    for method in efforts:
        if TASKS[task].methods[method].tuned:
            assert len(tuning.settings(task, method)[0].scores) > 1
        config = job.config_of(task, method)
        assert config.first_seed + config.seeds <= tuning.FIRST_SEED
        assert config.level_seed != tuning.LEVEL_SEED


def test_a_win_needs_intervals_apart_and_half_the_steps():
    curve = {"env_steps": np.array([0, 100, 200]), "eval/success": np.array([0, 0.8, 0.6])}
    result = report.Result({}, Variant({}, [], {0: curve}))
    assert [result.reaches(x, "env_steps") for x in (0.4, 0.7, 0.9)] == [50, 88, math.inf]
    low, middle, high = (Estimate(x, x - 0.1, x + 0.1) for x in (0.3, 0.45, 0.6))
    cases = (high, low, 100), (high, low, 101), (middle, low, 1), (low, high, 1)
    assert [report.verdict(*case, 200) for case in cases] == ["**wins**", "higher", "ties", "loses"]
