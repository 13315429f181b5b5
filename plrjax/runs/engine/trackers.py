"""Copies of a run's metrics for TensorBoard and Weights & Biases. Each is an extra."""

import collections
import contextlib
import importlib.util
import io
import math
import os
import statistics
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plrjax._core.errors import ConfigError
from plrjax.runs.options import dotted, sweeps
from plrjax.runs.options.config import RunConfig
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Row
from plrjax.saving import files

_EVERY = 10  # Trackers get every evaluation, and one in this many of the other updates.


def check(config: RunConfig) -> None:
    """Checks the option ``wandb``, and that each tracker in use is installed."""
    for name, is_used in (("tensorboard", config.tensorboard), ("wandb", config.wandb != "off")):
        if is_used and importlib.util.find_spec(name) is None:
            raise ValueError(f"{name} is not installed; pip install 'plrjax[{name}]' adds it")


class TensorBoard:
    """A writer of one TensorBoard run for each replica, rebuilt from the logs at each start."""

    def __init__(self, folder: Path) -> None:
        self._root = folder / "tensorboard"
        self._name = f"events.out.tfevents.{int(time.time())}.plrjax"
        for earlier in list(self._root.rglob("events.out.tfevents.*.plrjax")):
            earlier.unlink()
        for row in logs.read(folder / logs.METRICS):
            self.log([row])

    def log(self, rows: list[Row]) -> None:
        if not _is_shown(rows[0]):
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        for row in rows:
            swept = [f"{name}={value}" for name, value in sweeps.setting_of(row).items()]
            path = self._root.joinpath(*swept, f"seed-{row['seed']}", self._name)
            record = io.BytesIO()
            writer = RecordWriter(record)
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                header = Event(wall_time=time.time(), file_version="brain.Event:2")
                writer.write(header.SerializeToString())
            event = Event(wall_time=time.time(), step=row["env_steps"])
            for name, value in _scalars(row):
                event.summary.value.add(tag=name, simple_value=value)
            writer.write(event.SerializeToString())
            files.append(path, record.getvalue())


class WandB:
    """A writer of means over the seeds to Weights & Biases.

    W&B cannot take rows back, so a run starts a new W&B run each time that it is resumed.
    """

    def __init__(self, config: RunConfig, folder: Path) -> None:
        if config.wandb == "offline":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        try:
            self._run = wandb.init(
                mode="offline" if config.wandb == "offline" else "online",
                reinit="create_new",  # Otherwise this would be any run that the user has open.
                id=None if wandb.run is None else uuid.uuid4().hex[:8],  # Not WANDB_RUN_ID twice.
                dir=str(folder),
                project=config.wandb_project,
                group=folder.resolve().name,
                config=dotted.tables(config),
                settings=wandb.Settings(console="off", silent=config.wandb == "offline"),
            )
        except wandb.Error as error:
            raise ConfigError(f"wandb: {error}") from error
        self._run.define_metric("*", step_metric="env_steps")

    def log(self, rows: list[Row]) -> None:
        if not _is_shown(rows[0]):
            return
        columns = collections.defaultdict(list)
        for row in rows:
            columns["env_steps"].append(row["env_steps"])
            for name, value in _scalars(row):
                suffix = f"/setting-{row['setting']}" if "setting" in row else ""
                columns[name + suffix].append(value)
        means = {name: statistics.fmean(values) for name, values in columns.items()}
        self._run.log(means, step=rows[0]["update"])

    def close(self) -> None:
        self._run.finish()


@contextlib.contextmanager
def opened(config: RunConfig, folder: Path) -> Iterator[list[TensorBoard | WandB]]:
    """Yields the trackers that the config turns on, and closes them at the end."""
    trackers: list[TensorBoard | WandB] = [TensorBoard(folder)] if config.tensorboard else []
    if config.wandb == "off":
        yield trackers
        return
    with contextlib.closing(WandB(config, folder)) as remote:
        yield [*trackers, remote]


def _is_shown(row: Row) -> bool:
    return row["update"] % _EVERY == 0 or "eval/return" in row


def _scalars(row: Row) -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if "/" in name and not name.startswith("sweep/") and math.isfinite(logs.number(value)):
            yield name, value
