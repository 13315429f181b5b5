"""The learning benchmark's tables and its picture."""

import json
import math
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from bench import timing
from bench.learning.bundled import job, tuning
from bench.learning.bundled.tasks import BASELINE, TASKS
from plrjax.runs.reporting.curves import style_against_steps
from plrjax.runs.reporting.estimates import NUM_RESAMPLES, Estimate
from plrjax.runs.reporting.variants import Variant, compare

_SETS = {
    "held-out": "Held-out",
    "worst": "Their worst 10%",
    "published": "Eight published",
    "published, 450": "The same in 450 steps",
    "random, worst": "Worst 10% of random",
}


def estimate(values):
    """The interquartile mean, with the percentile interval of Agarwal et al. 2021."""

    def middle(sample, axis=0):
        return scipy.stats.trim_mean(sample, 0.25, axis)

    if len(values) < 2:
        return Estimate(middle(values), math.nan, math.nan)
    options = {"n_resamples": NUM_RESAMPLES, "method": "percentile", "rng": 0}
    result = scipy.stats.bootstrap((np.sort(values, axis=0),), middle, **options)
    return Estimate(middle(values), *result.confidence_interval)


class Result(NamedTuple):
    final: dict[str, Estimate]
    curves: Variant

    def reaches(self, success, axis):
        """Where the seeds' interquartile mean first gets that high; infinite if it never does."""
        points = np.linspace(0, self.curves.reach(axis), 201)
        is_there = self.curves.at("eval/success", axis, points).value >= success - 1e-9
        return points[is_there.argmax()] if is_there.any() else math.inf


def read(out, task):
    def of(folder):
        final = json.loads((folder / job.RESULTS).read_text())
        (comparison,) = compare([folder])
        return Result({k: estimate(np.array(x)) for k, x in final.items()}, comparison.variants[0])

    return {method: of(out / task / method) for method in TASKS[task].methods}


def verdict(own, baseline, steps, budget):
    """Of two estimates, and the steps that the first took to reach the second."""
    if own.high < baseline.low:
        return "loses"
    if own.low <= baseline.high:
        return "ties"
    return "**wins**" if steps <= budget / 2 else "higher"


def print_table(task, results):
    baseline, budget = results[BASELINE].final["held-out"], job.config_of(task, BASELINE).env_steps
    goal = results[BASELINE].curves.final("eval/success").value  # From the curves' own episodes.
    sets = [name for name in _SETS if name in results[BASELINE].final]
    print(f"\n### {TASKS[task].title}: {budget:,} steps")
    columns = "Steps to Uniform's", "Seconds", "Tuning runs", "Verdict"
    timing.heading("Method", *(_SETS[name] for name in sets), *columns)
    for method, result in results.items():
        steps, seconds = (result.reaches(goal, x) for x in ("env_steps", "seconds"))
        outcome = verdict(result.final["held-out"], baseline, steps, budget)
        timing.row(
            f"`{method}`",
            *("{:.2f} ({:.2f}–{:.2f})".format(*result.final[name]) for name in sets),  # noqa: RUF001
            f"{steps / budget:.0%}" if steps < math.inf else "never",
            _two_digits(seconds / len(result.curves.curves)) if seconds < math.inf else "",
            str(tuning.effort(task, method) or ""),
            "" if method == BASELINE else outcome,
        )


def _two_digits(x):
    return np.format_float_positional(x, precision=2, fractional=False, trim="-")


def plot(results, path):
    num_rows, num_columns = math.ceil(len(results) / 3), min(len(results), 3)
    figure = Figure(figsize=(4.6 * num_columns, 3.3 * num_rows), layout="constrained")
    for i, (task, methods) in enumerate(results.items(), 1):
        axis = figure.add_subplot(num_rows, num_columns, i)
        for j, (method, result) in enumerate(methods.items()):
            points = result.curves.points("env_steps")
            middle, low, high = result.curves.at("eval/success", "env_steps", points)
            colour = "black" if method == BASELINE else f"C{j - 1}"
            axis.plot(points, middle, color=colour, label=method, linewidth=1.6)
            axis.fill_between(points, low, high, color=colour, alpha=0.1, linewidth=0)
        style_against_steps(axis, TASKS[task].title)
        axis.set(ylim=(-0.02, 1.02), ylabel="held-out success")
        axis.legend(frameon=False, fontsize="small", ncols=1 + len(methods) // 6)
    figure.savefig(path, dpi=110)
