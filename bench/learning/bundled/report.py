"""The learning benchmark's tables and its picture. Verdicts are those of `plrjax report`."""

import json
import math

import numpy as np
from matplotlib.figure import Figure

from bench import timing
from bench.learning.bundled import job, tuning
from bench.learning.bundled.tasks import BASELINE, TASKS
from plrjax.runs.reporting.curves import style_against_steps
from plrjax.runs.reporting.differences import difference
from plrjax.runs.reporting.variants import compare

_SETS = {
    "held-out": "Held-out",
    "worst": "Their worst 10%",
    "published": "Eight published",
    "published, 450": "The same in 450 steps",
    "random, worst": "Worst 10% of random",
}


def curves_of(out, task):
    """Each method's `Variant`, which has its seeds' curves."""
    return {name: compare([out / task / name])[0].variants[0] for name in TASKS[task].methods}


def reaches(curves, success):
    """The steps after which the seeds' mean first gets that high, or None if it never does."""
    points = np.linspace(0, curves.reach("env_steps"), 201)
    is_there = curves.by_seed("eval/success", "env_steps", points).mean(axis=0) >= success - 1e-9
    return points[is_there.argmax()] if is_there.any() else None


def records(out, task, curves):
    """Yields each method's result: its seeds' final success on each set, and its pace."""
    base, budget = curves[BASELINE], job.config_of(task, BASELINE).env_steps
    goal = base.by_seed("eval/success", "env_steps", base.reach("env_steps")).mean()
    for method, own in curves.items():
        final, steps = (
            json.loads((out / task / method / job.RESULTS).read_text()),
            reaches(own, goal),
        )
        record = {"task": task, "method": method}
        record["share_of_steps"] = None if steps is None else round(steps / budget, 3)
        yield record | {name: np.round(x, 4).tolist() for name, x in final.items()}


def table(results):
    """Returns the heading and the rows of a table, from one task's records."""
    baseline = next(x for x in results if x["method"] == BASELINE)
    others = [name for name in _SETS if name in baseline and name != "held-out"]
    last = "Steps to Uniform's", "Tuning runs"
    rows = [["Method", "Held-out", "Against Uniform", *map(_SETS.get, others), *last]]
    for result in results:
        own, share = result["held-out"], result["share_of_steps"]
        told = difference(own, baseline["held-out"], len(results) - 1, widest=1)
        verdict = "**better**" if told.verdict == "better" else told.verdict
        gap = f"{verdict}: {told.value:+.2f} ({told.low:+.2f} to {told.high:+.2f})"
        rows.append(
            [
                f"`{result['method']}`",
                f"{np.mean(own):.2f} ({min(own):.2f}–{max(own):.2f})",  # noqa: RUF001
                "" if result is baseline else gap.replace("-", "−"),  # noqa: RUF001
                *(f"{np.mean(result[name]):.2f}" for name in others),
                "never" if share is None else f"{share:.0%}",
                str(tuning.effort(result["task"], result["method"])),
            ]
        )
    return rows


def print_table(task, results):
    print(f"\n### {TASKS[task].title}: {job.config_of(task, BASELINE).env_steps:,} steps")
    heading, *rows = table(results)
    timing.heading(*heading)
    for row in rows:
        timing.row(*row)


def plot(results, path):
    num_rows, num_columns = math.ceil(len(results) / 3), min(len(results), 3)
    figure = Figure(figsize=(4.6 * num_columns, 3.3 * num_rows), layout="constrained")
    for i, (task, methods) in enumerate(results.items(), 1):
        axis = figure.add_subplot(num_rows, num_columns, i)
        for j, (method, curves) in enumerate(methods.items()):
            points = curves.points("env_steps")
            middle, low, high = curves.at("eval/success", "env_steps", points)
            colour = "black" if method == BASELINE else f"C{j - 1}"
            axis.plot(points, middle, color=colour, label=method, linewidth=1.6)
            axis.fill_between(points, low, high, color=colour, alpha=0.1, linewidth=0)
        style_against_steps(axis, TASKS[task].title)
        axis.set(ylim=(-0.02, 1.02), ylabel="held-out success")
        axis.legend(frameon=False, fontsize="small", ncols=1 + len(methods) // 6)
    figure.savefig(path, dpi=110)
