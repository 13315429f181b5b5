"""The entries of ``Mixture`` and ``Stages``."""

import dataclasses
from typing import Any

from plrjax import Mixture, Stages, Until
from plrjax._core import checks
from plrjax._core.errors import refusing
from plrjax.curricula.combined import distinct
from plrjax.runs import imports
from plrjax.runs.methods.base import Setup, entry
from plrjax.runs.methods.fields import Options, option


class MixtureOptions(Options, section="mixture", of=[Mixture], without=["names"]):
    """The options of the curriculum mixture, which draws from several others at once.

    Attributes:
        curricula: The parts, each named as for the option curriculum. They read their own sections.
        spaces: A space for each part, as module:attribute, or - for the run's own space.
    """

    curricula: tuple[str, ...] = option((), names="curriculum")
    spaces: tuple[str, ...] = option((), caseless=False)


class StagesOptions(Options, section="stages", of=[Stages], without=["names"]):
    """The options of the curriculum stages, which draws from several others in turn.

    Attributes:
        curricula: The parts, each named as for the option curriculum. They read their own sections.
        spaces: A space for each part, as module:attribute, or - for the run's own space.
        until: What ends each stage but the last: steps=N, episodes=N, mean_return=X or success=X,
            or the first of several, as in success=0.8,steps=1e6.
    """

    curricula: tuple[str, ...] = option((), names="curriculum")
    spaces: tuple[str, ...] = option((), caseless=False)
    until: tuple[str, ...] = ()


def _parts(setup: Setup, options: Options, section: str) -> dict[str, Any]:
    """Builds the parts of a combination, and returns them with their names."""
    spaces = options.spaces or ("-",) * len(options.curricula)
    if not options.curricula or {section, "stages"} & {*options.curricula}:
        raise ValueError(f"{section}.curricula must name curricula other than stages and itself")
    if "rewind" in options.curricula:
        raise ValueError(f"rewind goes around the whole; use rewind.curriculum {section}")
    if len(spaces) != len(options.curricula):
        raise ValueError(f"{section}.spaces must have one for each curriculum, or be empty")
    parts = []
    for name, path in zip(options.curricula, spaces, strict=True):
        own = setup
        if path != "-":
            own = dataclasses.replace(setup, space=(space := imports.space(path)), endless=space)
        parts.append(own.make("curriculum", name))
    names = distinct([name.rpartition(":")[2] for name in options.curricula])
    return {"curricula": parts, "names": names}


def _mixture(setup: Setup, options: MixtureOptions) -> Mixture:
    parts = _parts(setup, options, "mixture")
    with refusing("mixture."):
        return Mixture(**parts, weights=options.weights or None)


def _stages(setup: Setup, options: StagesOptions) -> Stages:
    parts = _parts(setup, options, "stages")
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


MIXTURE = entry(_mixture, MixtureOptions)
STAGES = entry(_stages, StagesOptions)
