"""Whole runs: one that must learn, and one that must resume bit for bit.

A CPU is made to use the routines for accelerators.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from bench.accelerator.results import emit, failing_as
from plrjax import runs
from plrjax._core.platforms import as_accelerator
from plrjax.saving.snapshots import without_keys

WANTED_RETURN = 4.0  # The preset pays 0.01 a step, so this is 400 steps of the 500 allowed.


def learning(folder):
    """Robust PLR on gymnax's CartPole, over endless physics, judged on held-out levels."""
    config = runs.preset("cartpole").replace(curriculum="robust-plr", num_tasks=0)
    run = runs.train(config, folder / "run", progress=False)
    first = np.mean([row["eval/return"] for row in run.evaluations() if row["update"] == 0])
    last = run.summary["mean"]["eval/return"]
    emit(
        "learning",
        "passed" if first < WANTED_RETURN <= last else "failed",
        untrained_return=first,
        trained_return=last,
        wanted_return=WANTED_RETURN,
        by_seed=[row["eval/return"] for row in run.summary["by_seed"]],
    )


def resuming(folder):
    """Many actors share few levels, so a sum whose order was not fixed would show."""
    config = runs.preset("maze").replace(
        curriculum="plr",
        updates=16,
        checkpoint_every=8,
        num_actors=256,
        num_steps=32,
        pool_size=8,
        eval_levels=16,
        plr={"score": "max_mc", "capacity": 32},
        maze={"size": 5, "num_walls": 3, "max_steps": 12},
    )
    whole = runs.train(config, folder / "whole", progress=False)
    cut = shutil.copytree(whole.folder, folder / "cut")
    shutil.rmtree(max((cut / "checkpoints").glob("checkpoint-*")))
    (cut / "summary.json").unlink()
    resumed = runs.resume(cut, progress=False)
    same = jax.tree.map(np.array_equal, *(without_keys(run.state) for run in (whole, resumed)))
    paths = jax.tree.leaves_with_path(same)
    differing = [jax.tree_util.keystr(path) for path, is_same in paths if not is_same]
    emit("resuming", "failed" if differing else "passed", leaves=len(paths), differing=differing)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path, failing_as(sys.argv[1]):
        jax.config.update("jax_compilation_cache_dir", f"{path}/compiled")
        as_accelerator.set_global(jax.default_backend() == "cpu")
        {"learning": learning, "resuming": resuming}[sys.argv[1]](Path(path))
