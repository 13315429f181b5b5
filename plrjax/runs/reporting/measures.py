"""The number that a run is judged by, and which others are worth showing beside it."""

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
    """Without a flag, "success" only means a return above 0, which may always or never be so.

    Attributes:
        measure: One of ``TITLES``.
    """

    measure: str
    has_success: bool

    @classmethod
    def of(cls, measure: str, has_success: bool) -> Self:
        """``measure`` may be ``"auto"``."""
        usual = "success" if has_success else "return"
        return cls(usual if measure == "auto" else measure, has_success)

    @classmethod
    def of_row(cls, config: RunConfig, row: Row) -> Self:
        return cls.of(config.measure, row.get(HAS_SUCCESS, True))

    @classmethod
    def of_runs(cls, runs: Sequence[Logs], measure: str = "auto") -> Self:
        """By this measure, or else by the first that any of them names."""
        named = (x for x in (measure, *(run.config.measure for run in runs)) if x != "auto")
        marked = (logs.read(run.folder / logs.METRICS, HAS_SUCCESS.encode()) for run in runs)
        return cls.of(next(named, "auto"), not any(next(rows, None) for rows in marked))

    @property
    def base(self) -> str:
        """``"success"`` or ``"return"``."""
        return self.measure.removeprefix("worst_decile_")

    @property
    def pair(self) -> tuple[str, str]:
        """The base over all levels, and over the worst."""
        return self.base, f"worst_decile_{self.base}"

    @property
    def shown(self) -> list[str]:
        """The pair, and then the other pair if it means anything."""
        others = [name for name in TITLES if name not in self.pair]
        return [*self.pair, *(others if self.has_success or self.base == "success" else ())]


def number(value: float, measure: str) -> str:
    """With two decimals, unless ``measure`` is a return, and this one would then read as 0."""
    return f"{value:.2g}" if "return" in measure and 0 < abs(value) < 0.005 else f"{value:.2f}"
