"""The fields that several curricula share. Each is declared, described and checked here once."""

import dataclasses

from plrjax._core import checks
from plrjax._core.config import Config, static
from plrjax._core.description import Described, Needs
from plrjax._core.types import Scalar
from plrjax.curricula.tracker import EpisodeTracker
from plrjax.scoring.outcomes import OUTCOMES


class RangeSettings(Config, Described):
    """The field of every method that turns returns into outcomes, as ``EpisodeTracker`` does.

    Attributes:
        return_range: (low, high), the returns that count as outcomes of 0 and 1, if the method
            reads outcomes. With ``None``, a return counts by its place among the recent returns.
    """

    return_range: tuple[Scalar, Scalar] | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "return_range", self._tracker.return_range)  # As a checked pair.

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

    outcome: str = static(default="both", kw_only=True)

    def __post_init__(self) -> None:
        checks.one_of("outcome", self.outcome, OUTCOMES)
        super().__post_init__()


class ScoreSettings(RangeSettings):
    """The fields that tune the scores of ``PLR``, ``TaskPLR`` and ``TaskSampler``.

    Attributes:
        learnability_decay: For the score ``"learnability"``, the share of a level's counts of
            successes and trials that remains after each new episode.
        learnability_prior: For the score ``"learnability"``, the number of successes, and of
            failures, that is added to every level's counts.
    """

    _: dataclasses.KW_ONLY
    learnability_decay: Scalar = 1.0
    learnability_prior: Scalar = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fraction("learnability_decay", self.learnability_decay)
        checks.non_negative("learnability_prior", self.learnability_prior)


class ReplaySettings(Config):
    """The fields that turn scores and staleness into a replay distribution.

    ``sampling.transforms.Prioritization`` checks and applies them.

    Attributes:
        temperature: How evenly the score transforms ``"rank"``, ``"power"`` and ``"softmax"``
            spread the replays. A lower value favours the top scores more.
        staleness_coef: The share of the replay distribution that goes by staleness, the time since
            a level was last drawn. The rest goes by score.
        score_transform: How scores become weights: ``"rank"``, ``"power"``, ``"softmax"``,
            ``"max"``, ``"eps_greedy"``, ``"topk"`` or ``"constant"``.
        top_k: How many of the highest values the transform ``"topk"`` takes a softmax of.
        eps: The share of the weight that the transform ``"eps_greedy"`` spreads evenly.
        staleness_transform: How staleness becomes weights, with the same choices as for scores.
            Here ``"rank"`` sorts on every call.
        staleness_temperature: The temperature of the staleness transform. A lower value favours
            the stalest levels more.
    """

    _: dataclasses.KW_ONLY
    temperature: Scalar = 1.0
    staleness_coef: Scalar = 0.3
    score_transform: str = static(default="rank")
    top_k: int = static(default=4)
    eps: Scalar = 0.05
    staleness_transform: str = static(default="power")
    staleness_temperature: Scalar = 1.0
