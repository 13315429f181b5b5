"""Keeps the old names of moved modules importable, since a pickle names a class by its module."""

import importlib
import sys

CORE = {
    "curricula.finite": "curricula.tasks.base",
    "curricula.sequential": "curricula.tasks.sequential",
    **{f"curricula.task_{x}": f"curricula.tasks.{x}" for x in ("plr", "sampler", "state")},
    **{f"curricula.level_{x}": f"curricula.levels.{x}" for x in ("buffer", "state")},
    "curricula.level_credit": "curricula.levels.scoring",
    **{f"curricula.{x}": f"curricula.levels.{x}" for x in ("plr", "accel", "sfl")},
    "curricula.teacher": "curricula.teachers.base",
    **{
        f"curricula.{x}": f"curricula.teachers.{x}"
        for x in ("adr", "adr_queues", "alp_gmm", "alp_history")
    },
    "mixtures": "curricula.teachers.gmm",
    "mixtures.gaussians": "curricula.teachers.gmm.gaussians",
    "envs.gymnax_adapter": "envs.adapters.gymnax",
    **{f"envs.{x}": f"envs.wrappers.{x}" for x in ("difficulty", "pixels")},
    **{
        f"envs.{x}": f"envs.tasks.{x}"
        for x in ("bit_flipping", "continuous_grid", "crossed_controls", "hypercube", "imagination")
    },
}
RUNS = {"runs.config": "runs", "runs.run": "runs.storage.run"}


def keep_importable(moved: dict[str, str]) -> None:
    """Makes each old module name an alias of the module's new name, both without ``plrjax.``."""
    for old, new in moved.items():
        sys.modules[f"plrjax.{old}"] = importlib.import_module(f"plrjax.{new}")
