"""What a run costs beyond training: its start, its logs and checkpoints, and the host's memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from bench import timing
from plrjax import runs
from plrjax.runs.engine import rows
from plrjax.runs.engine.loop import Loop
from plrjax.runs.engine.recorder import Recorder
from plrjax.saving import snapshots


def start_time(name, out, cache):
    """Seconds from the command to the first evaluation, and to the end of the first update."""
    command = [sys.executable, "-m", "plrjax", "train", name, "--out", out]
    env, began = os.environ | {"XDG_CACHE_HOME": str(cache)}, time.perf_counter()
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "update 0" in line)
        evaluated, log = time.perf_counter() - began, out / "metrics.jsonl"
        while process.poll() is None and not (log.exists() and '"update": 1,' in log.read_text()):
            time.sleep(0.05)
        process.kill()
        return evaluated, time.perf_counter() - began


def clocked(owner, name, times, clock=time.perf_counter):
    function = getattr(owner, name)

    def wrapper(*arguments):
        began = clock()
        result = function(*arguments)
        times.append(clock() - began)
        return result

    setattr(owner, name, wrapper)


def long_run(name, out):
    """Ten times the preset's length. All host work counts in full, though it overlaps training.

    Logging's elapsed time includes waiting for a core that is training, so its CPU time is judged.
    """
    logging, elapsed, saving, memory, process = [], [], [], [], psutil.Process()
    for owner, function in ((rows, "of"), (Recorder, "log")):
        clocked(owner, function, logging, time.thread_time)
        clocked(owner, function, elapsed)
    begin, check_in = Loop.begin, Loop._check_in

    def begun(self, *first):
        state = begin(self, *first)  # The first checkpoint loads orbax, which is part of the start.
        for owner, function in ((snapshots, "take"), (Recorder, "_save")):
            clocked(owner, function, saving)
        return state

    def checked_in(self, update, *rest):
        check_in(self, update, *rest)
        if update % 10 == 0:
            memory.append(process.memory_info().rss / 1e6)

    Loop.begin, Loop._check_in = begun, checked_in
    config = runs.preset(name)
    run = runs.train(config.replace(updates=10 * config.updates), out, progress=False)
    seconds = run.summary["seconds"]["train"]
    tenths = [np.median(part) for part in np.array_split(memory, 10)]
    share = (sum(logging) + sum(saving)) / seconds
    timing.row(
        f"{name}, {run.config.updates:,} updates",
        f"{seconds:.0f} s",
        f"{sum(logging) / seconds:.2%} ({sum(elapsed) / seconds:.2%})",
        f"{len(saving) // 2}, {sum(saving) / seconds:.2%}",
        f"3%, {'met' if share < 0.03 else 'MISSED'}",
        ", ".join(f"{tenths[i]:,.0f}" for i in (0, 2, 4, 6, 9)),
    )


def main(root):
    print(timing.machine())
    timing.heading("To the first evaluation (and update)", "First run", "Second run")
    for name in ("mountain-car", "cartpole-dqn", "maze"):
        times = (start_time(name, root / f"{name}-{i}", root / name) for i in range(2))
        timing.row(name, *(f"{first:.1f} s ({second:.1f} s)" for first, second in times))
    memory = "Memory in MB, in tenths 1, 3, 5, 7 and 10"
    timing.heading("Run", "Training", "Logging: CPU (elapsed)", "Checkpoints", "Limit", memory)
    for name in ("mountain-car", "cartpole-dqn", "pendulum"):
        subprocess.run([sys.executable, "-m", __spec__.name, name], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path:
        long_run(sys.argv[1], path) if sys.argv[1:] else main(Path(path))
