"""The fields that ``Forecast``, ``Forecaster``, ``TaskForecast`` and their model share."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from plrjax._core import checks, rules
from plrjax._core.config import static
from plrjax._core.types import PyTree
from plrjax.curricula.settings import OutcomeSettings

Features: TypeAlias = Callable[[PyTree], PyTree] | Any  # Or a linen module.


class Settings(OutcomeSettings):
    """The fields of every method that chooses levels by a learned model of their outcomes.

    Attributes:
        features: What the model sees of a level: a function from one level to any pytree of
            numbers, or a linen module from [n] levels to [n, features], which is trained too. With
            ``None``, the model sees all the level's numbers.
        hardness: How strongly low outcomes are favoured. For right-or-wrong outcomes, the weight
            peaks at a success rate of 1 / (1 + hardness).
        sharpness: How strongly the forecasts decide among the candidates. At 0 they have no say.
        uniform_prob: The share of new levels that are plain draws from the space, whatever the
            model says.
        num_candidates: The number of candidates for each level that is chosen. A call makes at
            least 128.
        history_size: The number of latest draws that the model is fitted to.
        hidden_sizes: The widths of the model's hidden layers.
        learning_rate: Adam's learning rate for the model.
    """

    features: Features | None = static(default=None)
    _: dataclasses.KW_ONLY
    hardness: rules.NonNegative = 2.0
    sharpness: rules.NonNegative = 2.0
    uniform_prob: rules.Fraction = 0.15
    num_candidates: Annotated[int, rules.size(minimum=2, maximum=1024)] = static(default=8)
    history_size: Annotated[int, rules.size(maximum=2**24)] = static(default=4096)
    hidden_sizes: rules.Sizes = static(default=(64, 64))
    learning_rate: rules.NonNegative = 3e-3

    def __post_init__(self) -> None:
        if isinstance(self.features, type):
            name = self.features.__name__
            raise TypeError(f"features must be an instance, such as {name}(), and not a class")
        if self.features is not None:
            checks.function("features", self.features, "level -> numbers, or a linen module")
        super().__post_init__()


class LevelSettings(Settings):
    """The fields that ``Forecast`` and ``Forecaster`` share.

    Attributes:
        num_edits: The most random edits between a replayed level and a candidate that is
            made from it. With 0, or a space that cannot mutate, all candidates are fresh.
    """

    _: dataclasses.KW_ONLY
    num_edits: Annotated[int, rules.size(minimum=0, maximum=1024)] = static(default=16)
