"""Refuses a run that cannot fit in memory: roughly before compiling, and exactly after it."""

import collections
import contextlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.sharding import Mesh

from plrjax._core.errors import ConfigError
from plrjax._core.types import PyTree
from plrjax.runs.engine.experiment import Experiment

_CGROUPS = Path("/sys/fs/cgroup")

# What takes up memory, and the options that set its size. A Trainer's state has these fields.
_LEVELS = "the tasks and held-out levels", "num_tasks, eval_levels"
_ROLLOUT = "a rollout", "num_actors, num_steps"
_REST = "the state", "a size"
_PARTS = {
    ".agent": ("the agents and any replay buffers", "hidden_sizes, memory_size, replay.capacity"),
    ".curriculum": ("the curricula", "num_tasks, a capacity"),
    ".actors": ("the actors", "num_actors"),
}


def check_shapes(experiment: Experiment, state: PyTree, mesh: Mesh, sharers: int = 1) -> None:
    """Refuses a run if even its state, its levels and one rollout's observations do not fit.

    Args:
        experiment: The run.
        state: The shapes of its state, with their shardings.
        mesh: The devices that it trains on.
        sharers: The run's processes on this machine, each of which needs as much as this one.
    """
    parts = collections.Counter({_LEVELS: num_bytes(experiment.level_shapes)})
    for path, leaf in jax.tree_util.tree_leaves_with_path(state):
        parts[_PARTS.get(jax.tree_util.keystr(path[:1]), _REST)] += num_bytes(leaf)
        if jax.tree_util.keystr(path[:2]) == ".actors.observation":
            parts[_ROLLOUT] += num_bytes(leaf) * experiment.config.num_steps
    (largest, options), size = parts.most_common(1)[0]
    need = f"at least {{}} of memory, of which {_gigabytes(size)} for {largest}"
    _check(parts.total(), state, mesh, sharers, need, options)


def check_compiled(programs: Sequence[Any], state: PyTree, mesh: Mesh, sharers: int = 1) -> None:
    """Refuses a run if XLA's memory plan for a program, activations included, does not fit."""
    plans = [plan for program in programs if (plan := program.memory_analysis()) is not None]
    peaks = [
        plan.argument_size_in_bytes
        + plan.output_size_in_bytes
        + plan.temp_size_in_bytes
        - plan.alias_size_in_bytes
        for plan in plans
    ]
    options = "num_actors, num_steps, eval_levels, a network's or a batch's size"
    need = "about {} of memory, by the compiler's plan"
    _check(max(peaks, default=0), state, mesh, sharers, need, options)


def check_levels(count: int, each: int) -> None:
    """Refuses to draw more levels, of ``each`` bytes, than the host can hold."""
    if (needed := 2 * count * each) > (limit := host_limit()):  # Joining the batches copies them.
        raise ConfigError(
            f"{count:,} random levels need {_gigabytes(needed)} of memory, and this machine has "
            f"{_gigabytes(limit)}; ask for fewer"
        )


def _check(size: int, state: PyTree, mesh: Mesh, sharers: int, need: str, options: str) -> None:
    """Raises unless each device can hold ``size`` bytes, and the host a checkpoint too.

    In the message, the amount fills the ``{}`` of ``need``, and ``options`` are what to lower.
    """
    device = mesh.local_devices[0]
    on_host = num_bytes(state, whole=True)  # A checkpoint is one copy.
    needs = {}
    if device.platform == "cpu":
        on_host += size * len(mesh.local_devices)
    elif limit := (device.memory_stats() or {}).get("bytes_limit"):
        needs[f"one {device.device_kind}"] = size, limit
    if sharers > 1:
        place = f"this machine, which {sharers} of its processes share,"
        needs[place] = on_host * sharers, host_limit(shared=True)
    needs["this machine"] = on_host, host_limit()
    for place, (needed, limit) in needs.items():
        if needed > limit:
            raise ConfigError(
                f"the run needs {need.format(_gigabytes(needed))}, and {place} has "
                f"{_gigabytes(limit)}; lower {options} or seeds"
            )


def host_limit(shared: bool = False) -> int:
    """Returns the machine's memory in bytes, or less if a container or a Slurm job limits it.

    Args:
        shared: Whether the limit is for all the run's processes on this machine. The limit of a
            control group that has this process alone, as Slurm can give each task, then does not
            apply.
    """
    files = [_CGROUPS / "memory.max", _CGROUPS / "memory/memory.limit_in_bytes"]
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            for group in (own, *own.parents):
                files += [file.parent / group / file.name for file in files[:2]]
    limits = [psutil.virtual_memory().total]
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # A file that sets no limit says "max".
            limit = int(file.read_text())
            if not (shared and _has_only_this_process(file.parent)):
                limits.append(limit)
    return min(limits)


def _has_only_this_process(group: Path) -> bool:
    members = {pid for file in group.rglob("cgroup.procs") for pid in file.read_text().split()}
    return members == {str(os.getpid())}


def num_bytes(shapes: PyTree, whole: bool = False) -> int:
    """Returns the bytes that arrays take on one device, or with ``whole``, on all together."""
    return sum(
        math.prod(x.shape if whole or x.sharding is None else x.sharding.shard_shape(x.shape))
        * x.dtype.itemsize
        for x in jax.tree.leaves(shapes)
    )


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB"
