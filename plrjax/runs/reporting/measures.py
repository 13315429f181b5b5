"""The number that a run is judged by, and which others are worth showing beside it."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

from plrjax.runs.options.config import RunConfig
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Logs, Row

TITLES = {
    "success": "success",
    "worst_decile_success": "success, worst 10%",
    "return": "return",
    "worst_decile_return": "return, worst 10%",
}

HAS_SUCCESS = "has_success"
"""A key of an evaluation's row, which is false where the environment flags no success."""


class Judging(NamedTuple):
    """The measure that a run is judged by, which is a return where no success is flagged.

    Attributes:
        measure: A key of ``TITLES``.
        has_success: Whether the environment flags success.
    """

    measure: str
    has_success: bool

    @classmethod
    def of(cls, measure: str, has_success: bool) -> Self:
        """Resolves the option ``measure``, which may be ``"auto"``, for an environment."""
        measure = "success" if measure == "auto" else measure
        return cls(measure if has_success else measure.replace("success", "return"), has_success)

    @classmethod
    def of_row(cls, config: RunConfig, row: Row) -> Self:
        """Resolves a run's measure, given a row of one of its evaluations."""
        return cls.of(config.measure, row.get(HAS_SUCCESS, True))

    @classmethod
    def of_runs(cls, runs: Sequence[Logs], measure: str = "auto") -> Self:
        """Resolves ``measure``, or if that is ``"auto"``, the first one that a run names."""
        named = (x for x in (measure, *(run.config.measure for run in runs)) if x != "auto")
        marked = (logs.read(run.folder / logs.METRICS, HAS_SUCCESS.encode()) for run in runs)
        return cls.of(next(named, "auto"), not any(next(rows, None) for rows in marked))

    @property
    def base(self) -> str:
        """The quantity that the measure averages: ``"success"`` or ``"return"``."""
        return self.measure.removeprefix("worst_decile_")

    @property
    def pair(self) -> tuple[str, str]:
        """The names of that quantity's mean over all levels, and over the worst tenth."""
        return self.base, f"worst_decile_{self.base}"

    @property
    def shown(self) -> list[str]:
        """The measures to show: ``pair``, and then the other two if success is flagged."""
        others = [name for name in TITLES if name not in self.pair]
        return [*self.pair, *(others if self.has_success else ())]

    def warn_unless(self, asked: str) -> None:
        """Warns if the user asked for another measure, which the environment cannot give."""
        if asked not in ("auto", self.measure):
            warnings.warn(
                f"the environment flags no success, so the measure is {self.measure} and not "
                f"{asked}; to judge by success, give info['success'] in its steps",
                stacklevel=1,
            )


def without_unflagged_success(row: Row) -> Row:
    """Blanks the success in an evaluation's row if the environment flags none.

    Older logs have a number for success even then.
    """
    if row.get(HAS_SUCCESS, True):
        return row
    return row | dict.fromkeys(("eval/success", "eval/worst_decile_success"))


def number(value: float, measure: str) -> str:
    """Formats a value with two decimals, or a small or huge return in significant digits."""
    if math.isnan(value):
        return "none"
    if abs(value) >= 1e7:
        return f"{value:.4g}"
    return f"{value:.2g}" if "return" in measure and 0 < abs(value) < 0.1 else f"{value:.2f}"
