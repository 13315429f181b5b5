"""The run folder: ``config.toml``, ``metrics.jsonl`` and ``summary.json``."""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomli_w

from plrjax.runs.config import ConfigError, RunConfig
from plrjax.training import TrainState

FORMAT_VERSION = 1

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        summary: As in ``summary.json``.
        state: The final state, with a leading axis over the seeds.
    """

    config: RunConfig
    folder: Path
    summary: dict[str, Any]
    state: TrainState = dataclasses.field(repr=False)

    def metrics(self) -> Iterator[Row]:
        """The rows of ``metrics.jsonl``."""
        with (self.folder / "metrics.jsonl").open(encoding="utf-8") as lines:
            yield from map(json.loads, lines)


def create(config: RunConfig, out: str | os.PathLike[str] | None) -> Path:
    """Makes a run folder with its ``config.toml``, and never writes over anything."""
    text = tomli_w.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(config)})
    folder = (
        _unused(Path("runs", f"{config.preset}-{config.curriculum}")) if out is None else Path(out)
    )
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ConfigError(f"{folder} exists and is not an empty folder; choose another")
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "config.toml").open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write to {folder}: {error.strerror}") from error
    return folder


def _unused(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}-{n}") for n in itertools.count(2))
    return next(p for p in itertools.chain([path], numbered) if not p.exists())


def append_metrics(folder: Path, rows: Iterable[Row]) -> None:
    with (folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(_strict(row)) + "\n" for row in rows)


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    text = json.dumps(_strict(summary), indent=2)
    (folder / "summary.json").write_text(text + "\n", encoding="utf-8")


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
