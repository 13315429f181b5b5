"""Runs every method on every task, one on each core, and prints the tables.

Stop it at any time. The same command goes on from the last checkpoints.
"""

import argparse
import json
import os
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.learning.bundled import job, report, wall_follower
from bench.learning.bundled.tasks import TASKS
from plrjax import runs


def is_done(folder, config):
    return (folder / job.RESULTS).exists() and runs.read_config(folder / "config.toml") == config


def run_all(out, jobs):
    """Returns whether all finished. On its own core, a run is as fast as it is alone on two."""
    can_pin = hasattr(os, "sched_setaffinity")
    cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0) if can_pin else [None]:
        cores.put(core)

    def run_one(names):
        core = cores.get()
        try:
            if can_pin:
                os.sched_setaffinity(0, {core})  # Of this thread, and so of its child.
            sys.stderr.write(f"Training {', '.join(names)}\n")
            return subprocess.call([sys.executable, "-m", job.__name__, out, *names]) == 0
        finally:
            cores.put(core)

    pool = ThreadPoolExecutor(cores.qsize())
    try:
        return all(list(pool.map(run_one, jobs)))
    finally:
        pool.shutdown(cancel_futures=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.learning bundled", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"some of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--out", type=Path, default="runs/learning", help="(default: %(default)s)")
    arguments = parser.parse_args()
    out, tasks = arguments.out, arguments.tasks or list(TASKS)
    if unknown := set(tasks) - TASKS.keys():
        parser.error(f"unknown task {min(unknown)!r}; the tasks are {', '.join(TASKS)}")

    out.mkdir(parents=True, exist_ok=True)
    if has_mazes := any(TASKS[task].preset.startswith("maze") for task in tasks):
        from bench.peers.libraries.jaxued_peer import published_text

        (out / job.PUBLISHED).write_text(published_text())
    jobs = [(task, method) for task in tasks for method in TASKS[task].methods]
    left = [names for names in jobs if not is_done(out.joinpath(*names), job.config_of(*names))]
    if not run_all(out, left):
        sys.exit("Some runs did not finish.")
    curves = {task: report.curves_of(out, task) for task in tasks}
    results = {task: list(report.records(out, task, curves[task])) for task in tasks}
    for task, records in results.items():
        report.print_table(task, records)
    lines = (json.dumps(record) + "\n" for records in results.values() for record in records)
    (out / "results.jsonl").write_text("".join(lines))
    if has_mazes:
        print(f"\nA wall follower solves {wall_follower.success():.2f} of the held-out mazes.")
    report.plot(curves, out / "learning.png")
    print(f"\nCurves: {out / 'learning.png'}\nEach seed: {out / 'results.jsonl'}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")
