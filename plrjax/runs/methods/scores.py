"""The entries of the scores that have options."""

from plrjax import MNA, Regret, Spread
from plrjax.runs import imports
from plrjax.runs.methods.base import Setup, entry, of_class
from plrjax.runs.methods.fields import Options, option, options_of

# Pickles find these two by name.
MNAOptions, SpreadOptions = options_of(MNA, "mna"), options_of(Spread, "spread")


class RegretOptions(Options, section="regret"):
    """The options of the score regret, which ``plr.score`` can name.

    Attributes:
        solver: A function from a level to its best return, as module:attribute. By default it is
            the environment's best_return, which the maze has.
    """

    solver: str = option("", caseless=False)


def _regret(setup: Setup, options: RegretOptions) -> Regret:
    if options.solver:
        return Regret(imports.find("regret.solver", options.solver))
    if not hasattr(setup.env, "best_return"):
        raise ValueError("the score regret needs regret.solver, as this env has no best_return")
    return Regret(setup.env.best_return)


SCORES = {
    "mna": of_class(MNA, MNAOptions),
    "regret": entry(_regret, RegretOptions),
    "spread": of_class(Spread, SpreadOptions),
}
