"""The entries of the scores that have options."""

import dataclasses

from plrjax import MNA, Regret, Spread
from plrjax._core.errors import refusing
from plrjax.runs import imports
from plrjax.runs.methods.base import Method, Setup, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class MNAOptions:
    """The options of ``plrjax.MNA``."""

    gamma: float = option(0.99, "discount; give it the agent's")
    gae_lambda: float = option(0.95, "how far ahead of each step a shortfall is sought")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegretOptions:
    """The options of ``plrjax.Regret``."""

    solver: str = option(
        "", "module:attribute from a level to its best return; none: the maze's own", caseless=False
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpreadOptions:
    """The options of ``plrjax.Spread``."""

    decay: float = option(0.9, "what remains of a level's earlier episodes after each new one")


@refusing("mna.")
def _mna(setup: Setup, options: MNAOptions) -> MNA:
    return MNA(**vars(options))


@refusing("spread.")
def _spread(setup: Setup, options: SpreadOptions) -> Spread:
    return Spread(**vars(options))


def _regret(setup: Setup, options: RegretOptions) -> Regret:
    if options.solver:
        return Regret(imports.find("regret.solver", options.solver))
    if not hasattr(setup.env, "best_return"):
        raise ValueError("the score regret needs regret.solver, as this env has no best_return")
    return Regret(setup.env.best_return)


SCORES = {
    "mna": Method(_mna, {"mna": MNAOptions}),
    "regret": Method(_regret, {"regret": RegretOptions}),
    "spread": Method(_spread, {"spread": SpreadOptions}),
}
