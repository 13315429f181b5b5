"""The learning benchmark's sums, and the fairness of its tuning."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from bench.learning.bundled import job, report, tuning
from bench.learning.bundled.tasks import BASELINE, TASKS
from plrjax.runs.reporting.variants import Variant

ROOT = Path(__file__).parents[2]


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


def test_the_pace_is_that_of_the_seeds_mean():
    steps = np.array([0, 100, 200])
    successes = np.array([[0, 0.6, 0.4], [0, 1.0, 0.8]])
    seeds = {i: {"env_steps": steps, "eval/success": x} for i, x in enumerate(successes)}
    along = report.along_the_run(Variant({}, [], seeds), 200)
    assert [report.share_to_reach(along, x) for x in (0.4, 0.7, 0.9)] == [0.25, 0.44, None]


def test_a_cell_has_the_verdict_and_students_interval():
    # With 4 degrees of freedom t is 2.776, and the standard error is 0.0816.
    low, high = {"x": [0.1, 0.2, 0.3]}, {"x": [0.4, 0.5, 0.6]}
    assert report.against(high, low, "x", 1) == "**better**, +0.30 ± 0.23"
    assert report.against(low, high, "x", 1) == "worse, \N{MINUS SIGN}0.30 ± 0.23"
    assert report.against(high, low, "x", 4).startswith("cannot tell")


def test_the_docs_have_the_tables_of_the_kept_seeds():
    page = (ROOT / "docs/reference/learning.md").read_text(encoding="utf-8")
    kept = (ROOT / "bench/learning/bundled/results.jsonl").read_text().splitlines()
    for task, records in itertools.groupby(map(json.loads, kept), lambda x: x["task"]):
        for row in (
            report.table(list(records)) if task != "mountain-car" else ()
        ):  # It has no table.
            assert f"| {' | '.join(row)} |" in page, task
