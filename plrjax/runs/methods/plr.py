"""The entries of PLR, Robust PLR and ACCEL."""

import dataclasses
from functools import partial

import plrjax
from plrjax._core import checks
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.curricula.levels.edits import check_can_mutate
from plrjax.runs.methods.base import Setup, entry
from plrjax.runs.methods.fields import Options, option

_OF_PLR = {field.name for field in dataclasses.fields(plrjax.PLR)} - {"robust"}


class PLROptions(
    Options,
    section="plr",
    of={plrjax.PLR: "if num_tasks is 0", plrjax.TaskPLR: "if num_tasks is above 0"},
    without=["robust"],
):
    """The options of plr, robust-plr and accel, which are fields of ``PLR`` or ``TaskPLR``.

    Attributes:
        score: How a level is scored.
        robust_rho: The share of the fixed tasks that robust-plr scouts before it trains. It takes
            the place of plr.rho. By default a few batches are scouted.
    """

    score: str = option("value_l1", names="score")
    learnability_decay = 0.8
    robust_rho: float | None = option(None, field="rho")


class ACCELOptions(Options, section="accel", of=[plrjax.ACCEL], without=_OF_PLR):
    """The options of the curriculum accel, beyond those of plr.

    Attributes:
        num_parents: How many of the best levels just replayed get children. With 0, all of them do.
    """

    num_parents: int = 0


def _plr(setup: Setup, options: PLROptions, robust: bool) -> plrjax.Curriculum:
    shared = {"space": setup.space, "robust": robust, "score": setup.make("score", options.score)}
    shared["return_range"] = setup.return_range
    with refusing("plr."):
        if not isinstance(setup.space, plrjax.Finite):
            return part(options, plrjax.PLR, **shared)
        if robust and options.robust_rho is not None:
            checks.fraction("robust_rho", options.robust_rho)
        rho = options.robust_rho if robust else options.rho
        return part(options, plrjax.TaskPLR, rho=rho, **shared)


def _accel(setup: Setup, options: PLROptions, own: ACCELOptions) -> plrjax.ACCEL:
    shared = {"score": setup.make("score", options.score), "return_range": setup.return_range}
    with refusing("plr."):
        plr = part(options, plrjax.PLR, space=setup.endless, **shared)
    check_can_mutate("accel", setup.endless)
    with refusing("accel."):
        checks.size("num_parents", own.num_parents, minimum=0)
        inherited = {name: getattr(plr, name) for name in _OF_PLR}
        return part(own, plrjax.ACCEL, **inherited, num_parents=own.num_parents or None)


PLR = entry(partial(_plr, robust=False), PLROptions)
ROBUST_PLR = entry(partial(_plr, robust=True), PLROptions)
ACCEL = entry(_accel, PLROptions, ACCELOptions)
