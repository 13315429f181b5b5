"""Runs the seeds that a file of results lacks, and prints a table of all that it has.

Each seed's result is a line of the file, so the work can be stopped at any time and goes on from
there. Two commands may share a file, if they name different tasks or methods.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from bench import timing
from bench.learning.rewind import job
from bench.learning.rewind.tasks import BONUS_SIZES, METHODS, TASKS
from plrjax.runs.reporting.differences import difference
from plrjax.runs.reporting.estimates import estimate

TUNING_SEEDS = range(job.FIRST_TUNING_SEED, job.FIRST_TUNING_SEED + 2)


def scores(path, task, method, seeds):
    """Returns the last score of each of the seeds that the file has."""
    rows = map(json.loads, path.read_text().splitlines())
    own = (row for row in rows if (row["task"], row["method"]) == (task, method))
    return {row["seed"]: row["curve"][-1][1] for row in own if row["seed"] in seeds}


def run(path, task, method, seeds):
    if left := sorted({*seeds} - scores(path, task, method, seeds).keys()):
        for seed, curve in job.train(TASKS[task], METHODS[method], left):
            row = {"task": task, "method": method, "seed": seed, "curve": curve}
            with path.open("a") as file:
                file.write(json.dumps(row) + "\n")


def resolved(path, task, method):
    """Returns the method, or for the bonus its best size on the tuning seeds."""
    if method != "bonus":
        return method
    task, sizes = TASKS[task].bonus_from, [f"bonus-{size:g}" for size in BONUS_SIZES]
    for size in sizes:
        run(path, task, size, TUNING_SEEDS)
    return max(sizes, key=lambda size: sum(scores(path, task, size, TUNING_SEEDS).values()))


def print_table(path, tasks, methods):
    """A verdict is against the task's first method."""
    timing.heading("Task", "Method", "Seeds", "Interquartile mean", "Mean", "Range", "Verdict")
    for task in tasks:
        names, seeds = TASKS[task].methods, range(TASKS[task].num_seeds)
        baseline = list(scores(path, task, names[0], seeds).values())
        for method in (resolved(path, task, name) for name in methods or names):
            if found := list(scores(path, task, method, seeds).values()):
                is_rate = TASKS[task].measure == "success"
                middle = estimate(np.array(found), (0, 1 if is_rate else np.inf))
                numbers = *middle, np.mean(found), min(found), max(found)
                value, low, high, mean, least, most = (f"{x:.{1 + is_rate}f}" for x in numbers)
                cells = f"{value} ({low}-{high})", mean, f"{least}-{most}"
                verdict = difference(found, baseline, len(names) - 1).verdict
                timing.row(task, method, str(len(found)), *cells, verdict * (method != names[0]))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.learning rewind", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"some of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--methods", nargs="+", choices=["bonus", *METHODS], help="(default: all)")
    parser.add_argument("--seeds", type=int, default=20, help="the most seeds to run")
    parser.add_argument(
        "--out", type=Path, default="runs/rewind.jsonl", help="(default: %(default)s)"
    )
    arguments = parser.parse_args()
    path, tasks = arguments.out, arguments.tasks or list(TASKS)
    if unknown := set(tasks) - TASKS.keys():
        parser.error(f"unknown task {min(unknown)!r}; the tasks are {', '.join(TASKS)}")

    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    for task in tasks:
        seeds = range(min(TASKS[task].num_seeds, arguments.seeds))
        for method in arguments.methods or TASKS[task].methods:
            run(path, task, resolved(path, task, method), seeds)
    print_table(path, tasks, arguments.methods)


if __name__ == "__main__":
    main()
