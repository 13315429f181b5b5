"""Kills a run with SIGKILL 20 times, resumes it each time, and compares it with an unbroken one."""

import collections
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import chex

from plrjax import runs
from plrjax.saving import checkpoints, snapshots

OPTIONS = "cartpole-dqn --curriculum robust-plr --seeds 2 --updates 400 --checkpoint-every 7"


def start(folder):
    command = [sys.executable, "-m", "plrjax", "train", *OPTIONS.split(), "--resume", folder]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, "the run ended before it could be killed"
        time.sleep(0.001)


def kill_once(folder, moment, luck):
    """Returns whether a checkpoint was left half written."""
    partial, began = folder / "checkpoints/.partial", time.time()

    def is_new(path):
        try:
            return path.stat().st_mtime > began
        except FileNotFoundError:
            return False

    with start(folder) as process:
        try:
            if moment == "starting":
                time.sleep(luck.uniform(0, 8))
            elif moment == "training":
                wait_for(process, lambda: is_new(folder / "metrics.jsonl"))
                time.sleep(luck.uniform(0, 1.5))
            else:
                wait_for(process, lambda: is_new(partial))
                time.sleep(luck.uniform(0, 0.15))
            assert process.poll() is None, "the run ended before it could be killed"
        finally:
            process.kill()
    return is_new(partial)


def main(root):
    luck, killed, unbroken = random.Random(0), root / "killed", root / "unbroken"
    assert start(unbroken).wait() == 0
    moments = ["starting", *luck.choices(["starting", "training", "saving"], [1, 3, 2], k=19)]
    torn, reached = 0, []
    for moment in moments:
        torn += kill_once(killed, moment, luck)
        reached.append(max(checkpoints.numbers(killed / "checkpoints"), default=None))
    assert start(killed).wait() == 0

    states = (snapshots.take(runs.load(folder).state).arrays for folder in (killed, unbroken))
    chex.assert_trees_all_equal(*states)
    for name in ("metrics.jsonl", "levels.jsonl"):
        assert (killed / name).read_bytes() == (unbroken / name).read_bytes(), name
    print(f"{len(moments)} kills: {dict(collections.Counter(moments))}; {torn} cut a save short.")
    print("Last checkpoint after each:", *reached)
    print("The final state and the logs equal the unbroken run's, bit for bit.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path:
        main(Path(path))
