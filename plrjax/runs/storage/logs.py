"""A run folder's logs: JSON Lines, in the order of the updates."""

import dataclasses
import itertools
import json
import math
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from plrjax._core.errors import ConfigError
from plrjax.runs.options.config import RunConfig
from plrjax.saving import files

METRICS, LEVELS, LESSONS, CLOCK = "metrics.jsonl", "levels.jsonl", "lessons.jsonl", "clock.jsonl"
SNAPSHOTS = "snapshots.jsonl"
ALL = (METRICS, LEVELS, LESSONS, SNAPSHOTS, CLOCK)

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Logs:
    """A reader of a run's logs, which may still be growing.

    Attributes:
        config: The run's options.
        folder: The run's folder.
    """

    config: RunConfig
    folder: Path

    def metrics(self) -> Iterator[Row]:
        """Reads ``metrics.jsonl``.

        Returns:
            A dict of scalars for each update and seed, in the order of the updates.
        """
        return read(self.folder / METRICS)

    def evaluations(self) -> Iterator[Row]:
        """Reads the rows of ``metrics.jsonl`` that have results on the held-out levels.

        Returns:
            A dict of scalars for each evaluation and seed.
        """
        return read(self.folder / METRICS, containing=b'"eval/')

    def levels(self) -> Iterator[Row]:
        """Reads ``levels.jsonl``.

        Returns:
            A dict for each evaluation and seed, whose ``top`` lists the levels that scored highest.
        """
        return read(self.folder / LEVELS)

    def lessons(self) -> Iterator[Row]:
        """Reads ``lessons.jsonl``, which the run of a teacher over a ``Box`` has.

        Returns:
            A dict for each update and seed, with the ``levels`` that the teacher drew.
        """
        return read(self.folder / LESSONS)

    def snapshots(self) -> Iterator[Row]:
        """Reads ``snapshots.jsonl``, which has the arrays that a method's ``snapshot`` shows.

        Returns:
            A dict for each evaluation and seed, whose ``arrays`` has them as lists, by name.
        """
        return read(self.folder / SNAPSHOTS)


def read(path: Path, containing: bytes = b"") -> Iterator[Row]:
    """Yields a log's rows, but no last line that is still being written. No file has no rows."""
    if not path.exists():
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if containing not in line or not line.strip():
                continue
            try:
                row = json.loads(line)
            except ValueError:
                row = None
            if isinstance(row, dict) and "update" in row:
                yield row
            elif line.endswith(b"\n"):
                raise ConfigError(f"{path}, line {number}: this is not a row of a plrjax log")


def thinned(rows: Iterable[Row], count: int) -> list[Row]:
    """Keeps the rows of ``count`` to twice as many evenly spaced updates, and of the last."""
    kept: list[list[Row]] = []
    stride, latest = 1, []
    for i, (_, same) in enumerate(itertools.groupby(rows, lambda row: row["update"])):
        latest = list(same)
        if i % stride == 0:
            kept.append(latest)
        if len(kept) == 2 * count:
            kept, stride = kept[::2], 2 * stride
    if kept and kept[-1] is not latest:
        kept.append(latest)
    return [row for same in kept for row in same]


def append(path: Path, rows: Iterable[Row]) -> None:
    if text := "".join(to_json(row) + "\n" for row in rows):
        files.append(path, text.encode())


def rewind(path: Path, update: int) -> int:
    """Cuts off the rows after an update, and a torn line. Returns the last update left, or -1."""
    last, size = -1, 0
    if path.exists():
        with path.open("r+b") as lines:
            for line in lines:
                found = re.search(rb'"update": ?(\d+)', line)
                if not line.endswith(b"\n") or (found and int(found[1]) > update):
                    break
                size += len(line)
                if found:
                    last, kept = int(found[1]), size
            lines.truncate(kept if last >= 0 else 0)
    return last


def to_json(value: Any, indent: int | None = None) -> str:
    """Returns a value as JSON text, in which NaN and infinity become null."""
    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except ValueError:
        return json.dumps(_strict(value), indent=indent)


def number(value: float | None) -> float:
    """Returns a number that was read from a log, with NaN in place of null."""
    return math.nan if value is None else value


def known(values: Iterable[float | None]) -> list[float]:
    """Returns the values without those that are null, NaN or infinite."""
    return [x for x in map(number, values) if math.isfinite(x)]


def mean(values: Iterable[float | None]) -> float:
    """Returns the mean of the ``known`` values, or NaN if there are none."""
    return statistics.fmean(known(values) or [math.nan])


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
