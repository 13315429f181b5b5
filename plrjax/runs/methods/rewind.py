"""The entry of Rewind, around any other curriculum."""

from typing import Any

from plrjax import Curriculum, Rewind, Seeds
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.runs.methods.base import Setup, entry
from plrjax.runs.methods.fields import Options, option


class RewindOptions(Options, section="rewind", of=[Rewind], without=["gamma"]):
    """The options of the curriculum rewind, which restarts actors from visited states.

    Attributes:
        curriculum: What chooses the true starts, named as for the option curriculum. It reads its
            own section. By default it is forecast, or uniform where a level is only a seed.
        gamma: The discount of the regrets. By default it is the agent's.
    """

    curriculum: str | None = option(None, names="curriculum")
    gamma: float | None = None


def _build(setup: Setup, options: RewindOptions) -> Rewind:
    name = options.curriculum or ("uniform" if isinstance(setup.endless, Seeds) else "forecast")
    if name == "rewind":
        raise ValueError("rewind.curriculum must name a curriculum other than rewind")
    if not isinstance(inner := setup.make("curriculum", name), Curriculum):
        raise ValueError(f"rewind.curriculum cannot be {name}, which is a whole loop")
    gamma: Any = options.gamma
    if gamma is None:
        gamma = getattr(setup.make("agent"), "gamma", Rewind.gamma)
    with refusing("rewind."):
        return part(options, Rewind, env=setup.env, curriculum=inner, gamma=gamma)


REWIND = entry(_build, RewindOptions)
