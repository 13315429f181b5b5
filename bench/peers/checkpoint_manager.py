"""Tries orbax's CheckpointManager on what plrjax's own checkpoints must survive."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

from bench import timing
from plrjax import runs

NOISE = np.random.default_rng(0).random(10**5)


def flip_a_bit(newest):
    path = max(newest.rglob("*"), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def lose_the_data(newest):
    shutil.rmtree(next(newest.rglob("ocdbt.process_0")))


def with_orbax(folder, array, damage):
    with ocp.CheckpointManager(folder) as manager:
        for step in (1, 2):
            manager.save(step, args=ocp.args.PyTreeSave({"x": array}))
        manager.wait_until_finished()
        damage(folder / "2")
        return manager.restore(None, args=ocp.args.PyTreeRestore())["x"]


def with_plrjax(folder, array, damage):
    for _ in range(2):
        runs.save(folder, None, array)
    damage(max(folder.glob("checkpoint-*")))
    return runs.restore(folder, None, array)


def outcome(round_trip, name, array, damage):
    # After a save has failed, a thread of orbax's may still be writing in the folder.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        try:
            back = round_trip(Path(root, name), array, damage)
        except (ValueError, RuntimeError):
            return "an error"
    return "the right values" if np.array_equal(back, array) else "wrong values, in silence"


CASES = {
    "One bit of the newest is flipped": ("run", NOISE, flip_a_bit),
    "The newest has lost a file": ("run", NOISE, lose_the_data),
    "A folder named `run[1]`": ("run[1]", NOISE, id),
    "An empty array": ("run", np.zeros(0), id),
}

if __name__ == "__main__":
    print("orbax", ocp.__version__)
    timing.heading("With two checkpoints", "`CheckpointManager`", "plrjax")
    for title, case in CASES.items():
        timing.row(title, *(outcome(way, *case) for way in (with_orbax, with_plrjax)))
