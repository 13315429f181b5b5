"""The files of a run folder."""

import dataclasses
import itertools
import json
import math
import os
import textwrap
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomli_w
from flax import serialization

from plrjax._core import checks
from plrjax._core.types import PyTree
from plrjax.runs.config import TEACHERS, ConfigError, RunConfig
from plrjax.runs.presets import preset
from plrjax.training import TrainState

FORMAT_VERSION = 1
METRICS, LEVELS, PARAMS = "metrics.jsonl", "levels.jsonl", "params.msgpack"
LESSONS = "lessons.jsonl"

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
        return _read(self.folder / METRICS)

    def levels(self) -> Iterator[Row]:
        """The rows of ``levels.jsonl``: each seed's top levels at each evaluation."""
        return _read(self.folder / LEVELS)

    def lessons(self) -> Iterator[Row]:
        """The rows of ``lessons.jsonl``, which runs of ALP-GMM and ADR have: what they drew."""
        return _read(self.folder / LESSONS) if self.config.curriculum in TEACHERS else iter(())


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


def read_config(folder: Path) -> RunConfig:
    """The options that a run was made with."""
    path = folder / "config.toml"
    if not path.is_file():
        raise ConfigError(f"{folder} is not a run folder: it has no config.toml")
    try:
        options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if (version := options.pop("format_version", None)) != FORMAT_VERSION:
            raise ValueError(f"format_version is {version}, and this plrjax reads {FORMAT_VERSION}")
        return preset(options.get("preset", "")).replace(**options)
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"{path}: {error}") from error


def write_params(folder: Path, params: PyTree) -> None:
    (folder / PARAMS).write_bytes(serialization.to_bytes(params))


def read_params(folder: Path, like: PyTree) -> PyTree:
    """The final parameters of all seeds, if they have the shapes of ``like``."""
    path = folder / PARAMS
    if not path.is_file():
        raise ConfigError(f"{folder} has no {PARAMS}, which a run writes when it finishes")
    try:
        params = serialization.msgpack_restore(path.read_bytes())
        plain, seeds = serialization.to_state_dict(like), checks.batch_size("params", like)
        return serialization.from_state_dict(like, checks.rows_like("params", params, plain, seeds))
    except (OSError, ValueError, TypeError) as error:
        cause = textwrap.shorten(str(error), 160)
        raise ConfigError(f"{path} is damaged, or does not fit config.toml: {cause}") from error


def _read(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def append(path: Path, rows: Iterable[Row]) -> None:
    with path.open("a", encoding="utf-8") as file:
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
