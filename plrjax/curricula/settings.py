"""The fields that several curricula share. Each is declared, described and checked here once."""

import dataclasses
from typing import Annotated

from plrjax._core import rules
from plrjax._core.config import Config, static
from plrjax._core.description import Described, Needs
from plrjax.curricula.tracker import EpisodeTracker
from plrjax.scoring.outcomes import OUTCOMES


class RangeSettings(Config, Described):
    """The field of every method that turns returns into outcomes, as ``EpisodeTracker`` does.

    Attributes:
        return_range: (low, high), the returns that count as outcomes of 0 and 1, if the method
            reads outcomes. With ``None``, a return counts by its place among the recent returns.
    """

    return_range: rules.Range | None = dataclasses.field(default=None, kw_only=True)

    def needs(self) -> Needs:
        return Needs(return_range=self.return_range)

    @property
    def _tracker(self) -> EpisodeTracker:
        return EpisodeTracker(self.return_range)


class OutcomeSettings(RangeSettings):
    """The fields of the methods that learn from an episode's return, its success flag, or both.

    Attributes:
        outcome: What is learned from: ``"return"``, scaled to [0, 1]; ``"success"``, the flag; or
            ``"both"``, which is the smaller of the two, or the return if there is no flag.
    """

    outcome: Annotated[str, rules.one_of(OUTCOMES)] = static(default="both", kw_only=True)


class ScoreSettings(RangeSettings):
    """The fields that tune the scores of ``PLR``, ``TaskPLR`` and ``TaskSampler``.

    Attributes:
        learnability_decay: For the score ``"learnability"``, the share of a level's counts of
            successes and trials that remains after each new episode.
        learnability_prior: For the score ``"learnability"``, the number of successes, and of
            failures, that is added to every level's counts.
    """

    _: dataclasses.KW_ONLY
    learnability_decay: rules.Fraction = 1.0
    learnability_prior: rules.NonNegative = 0.0
