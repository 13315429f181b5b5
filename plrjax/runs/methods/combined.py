"""The entries of ``Mixture`` and ``Stages``."""

import dataclasses
from typing import Any

from plrjax import Mixture, Stages, Until
from plrjax._core import checks
from plrjax._core.errors import refusing
from plrjax.curricula.combined import distinct
from plrjax.runs import imports
from plrjax.runs.methods.base import Method, Setup, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Parts:
    curricula: tuple[str, ...] = option((), "its parts, named as curriculum is", names="curriculum")
    spaces: tuple[str, ...] = option(
        (), "a module:attribute for each part, or - for the run's own space", caseless=False
    )

    def built(self, setup: Setup, own_name: str) -> dict[str, Any]:
        spaces = self.spaces or ("-",) * len(self.curricula)
        if not self.curricula or {own_name, "stages"} & {*self.curricula}:
            raise ValueError(
                f"{own_name}.curricula must name curricula other than stages and itself"
            )
        if len(spaces) != len(self.curricula):
            raise ValueError(f"{own_name}.spaces must have one for each curriculum, or be empty")
        parts = []
        for name, path in zip(self.curricula, spaces, strict=True):
            own = setup
            if path != "-":
                own = dataclasses.replace(
                    setup, space=(space := imports.space(path)), endless=space
                )
            parts.append(own.make("curriculum", name))
        names = distinct([name.rpartition(":")[2] for name in self.curricula])
        return {"curricula": parts, "names": names}


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixtureOptions(_Parts):
    """The options of ``plrjax.Mixture``. Its parts read their own sections."""

    weights: tuple[float, ...] = option((), "one for each part; none: equal")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StagesOptions(_Parts):
    """The options of ``plrjax.Stages``. Its parts read their own sections."""

    until: tuple[str, ...] = option(
        (),
        "what ends each stage but the last: steps=N, episodes=N, mean_return=X or success=X, "
        "or the first of several, as in success=0.8,steps=1e6",
    )
    window: int = option(100, "episodes that a recent return or success is the mean of")


def _mixture(setup: Setup, options: MixtureOptions) -> Mixture:
    parts = options.built(setup, "mixture")
    with refusing("mixture."):
        return Mixture(**parts, weights=options.weights or None)


def _stages(setup: Setup, options: StagesOptions) -> Stages:
    parts = options.built(setup, "stages")
    with refusing("stages."):
        return Stages(**parts, until=list(map(_until, options.until)), window=options.window)


@refusing("until: ")
def _until(text: str) -> Until:
    goals = {}
    for name, _, number in (part.partition("=") for part in text.split(",")):
        checks.one_of("each name", name := name.strip(), Until.__dataclass_fields__)
        try:
            goals[name] = float(number)
        except ValueError:
            raise ValueError(f"each must be NAME=NUMBER, got {text!r}") from None
    return Until(**goals)


MIXTURE = Method(_mixture, {"mixture": MixtureOptions})
STAGES = Method(_stages, {"stages": StagesOptions})
