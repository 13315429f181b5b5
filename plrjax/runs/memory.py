"""Refuses a run that cannot fit in memory: roughly before compiling, and exactly after it."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.sharding import Mesh

from plrjax._core.types import PyTree
from plrjax.runs.errors import ConfigError
from plrjax.runs.experiment import Experiment
from plrjax.training import TrainState

_CGROUPS = Path("/sys/fs/cgroup")


def check_shapes(experiment: Experiment, state: TrainState, mesh: Mesh) -> None:
    """By a lower bound: what is stored, and the observations of one rollout."""
    parts = {
        "the agents and any replay buffers": _bytes(state.agent),
        "the curricula": _bytes((state.curriculum, state.drawn)),
        "the actors": _bytes(state.actors),
        "a rollout": _bytes(state.actors.observation) * experiment.config.num_steps,
        "the tasks and held-out levels": _bytes(experiment.level_shapes),
    }
    largest = max(parts, key=parts.__getitem__)
    detail = f"of which {_gigabytes(parts[largest])} for {largest}"
    _check(sum(parts.values()), state, mesh, "at least", detail)


def check_compiled(programs: Sequence[Any], state: TrainState, mesh: Mesh) -> None:
    """By XLA's own plan, which has the networks' activations too."""
    plans = [plan for program in programs if (plan := program.memory_analysis()) is not None]
    peaks = [
        plan.argument_size_in_bytes
        + plan.output_size_in_bytes
        + plan.temp_size_in_bytes
        - plan.alias_size_in_bytes
        for plan in plans
    ]
    _check(max(peaks, default=0), state, mesh, "about", "by the compiler's plan")


def _check(each_device: int, state: TrainState, mesh: Mesh, how: str, detail: str) -> None:
    device, copy = mesh.local_devices[0], _bytes(state, whole=True)  # A checkpoint is one copy.
    needs = {"this machine": (copy, host_limit())}
    if device.platform == "cpu":
        needs["this machine"] = copy + each_device * len(mesh.local_devices), host_limit()
    elif limit := (device.memory_stats() or {}).get("bytes_limit"):
        needs = {f"one {device.device_kind}": (each_device, limit)} | needs
    for place, (needed, limit) in needs.items():
        if needed > limit:
            raise ConfigError(
                f"the run needs {how} {_gigabytes(needed)} of memory, {detail}, and {place} has "
                f"{_gigabytes(limit)}; lower seeds, num_actors, num_steps or a capacity"
            )


def host_limit() -> int:
    """The machine's memory, or less where a container or a Slurm job sets a limit."""
    files = [_CGROUPS / "memory.max", _CGROUPS / "memory/memory.limit_in_bytes"]
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            for group in (own, *own.parents):
                files += [file.parent / group / file.name for file in files[:2]]
    limits = [psutil.virtual_memory().total]
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # A file that sets no limit says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _bytes(shapes: PyTree, whole: bool = False) -> int:
    """On one device, unless ``whole``."""
    return sum(
        math.prod(x.shape if whole or x.sharding is None else x.sharding.shard_shape(x.shape))
        * x.dtype.itemsize
        for x in jax.tree.leaves(shapes)
    )


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB"
