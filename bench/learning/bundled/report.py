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

_RUN = "over the run"
_SETS = {
    "worst": "Worst 10%",
    "published": "Eight published",
    "published, 450": "The same in 450 steps",
    "random, worst": "Worst 10% of random",
}


def curves_of(out, task):
    """Each method's `Variant`, which has its seeds' curves."""
    return {name: compare([out / task / name])[0].variants[0] for name in TASKS[task].methods}


def records(out, task, curves):
    """Yields each method's result: its seeds' final success on each set, and its pace.

    A seed's result "over the run" is the mean of its held-out success over the budget.
    """
    budget = job.config_of(task, BASELINE).env_steps
    along = {name: along_the_run(own, budget) for name, own in curves.items()}
    for method, own in along.items():
        final = json.loads((out / task / method / job.RESULTS).read_text())
        by_seed = {
            k: np.round(x, 4).tolist() for k, x in (final | {_RUN: own.mean(axis=1)}).items()
        }
        share = share_to_reach(own, along[BASELINE][:, -1].mean())
        yield {"task": task, "method": method, "share_of_steps": share} | by_seed


def along_the_run(curves, budget):
    """[seeds, 101] the held-out success at each hundredth of the budget."""
    points = np.linspace(0, budget, 101).clip(max=curves.reach("env_steps"))
    return curves.by_seed("eval/success", "env_steps", points)


def share_to_reach(along, success):
    """The share of the budget at which the seeds' mean first gets that high, or else None."""
    is_there = along.mean(axis=0) >= success - 1e-9
    return int(is_there.argmax()) / 100 if is_there.any() else None


def against(result, baseline, name, num_compared):
    if result is baseline:
        return ""
    told = difference(result[name], baseline[name], num_compared, widest=1)
    verdict = "**better**" if told.verdict == "better" else told.verdict
    margin = max(told.high - told.value, told.value - told.low)
    # Equal digits would hide whether the interval leaves out 0.
    digits = next((n for n in (2, 3) if round(abs(told.value), n) != round(margin, n)), 4)
    gap = f"{told.value:+.{digits}f} ± {margin:.{digits}f}"
    return f"{verdict}, {gap}".replace("-", "\N{MINUS SIGN}")


def table(results):
    """Returns the heading and the rows of a table, from one task's records."""
    baseline = next(x for x in results if x["method"] == BASELINE)
    others = [name for name in _SETS if name in baseline]
    verdicts, last = ("At the end", "Over the run"), ("Steps to Uniform's", "Tuning runs")
    rows = [["Method", "Success", *verdicts, *map(_SETS.get, others), *last]]
    for result in results:
        own, share = result["held-out"], result["share_of_steps"]
        rows.append(
            [
                f"`{result['method']}`",
                f"{np.mean(own):.2f} ({min(own):.2f}\N{EN DASH}{max(own):.2f})",
                *(against(result, baseline, x, len(results) - 1) for x in ("held-out", _RUN)),
                *(f"{np.mean(result[name]):.2f}" for name in others),
                "never" if share is None else f"{share:.0%}",
                str(tuning.effort(result["task"], result["method"])),
            ]
        )
    is_tuned = any(method.tuned for method in TASKS[baseline["task"]].methods.values())
    return rows if is_tuned else [row[:-1] for row in rows]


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
