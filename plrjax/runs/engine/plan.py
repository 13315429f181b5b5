"""Checks a config, and builds the program of each run that it stands for."""

import warnings
from collections.abc import Collection
from typing import NamedTuple

from plrjax._core.errors import refusing
from plrjax.runs.engine import trackers
from plrjax.runs.engine.program import Program
from plrjax.runs.options import sweeps
from plrjax.runs.options.config import RunConfig


class Plan(NamedTuple):
    """What a call of ``train`` is to do.

    Attributes:
        config: The options to store, which sweep nothing that no run reads.
        programs: The runs of a sweep of names or sizes, by their folders' names. A single run has
            the name ``""``.
    """

    config: RunConfig
    programs: dict[str, Program]


def plan(config: RunConfig, begun: Collection[str] = (), swept: Collection[str] = ()) -> Plan:
    """Builds each run once. Settings that differ only in options that it ignores share a run.

    Args:
        begun: The folders that the sweep has already, whose names are kept.
        swept: The options that its stored config sweeps, which stay in the sweep.
    """
    programs: dict[str, Program] = {}
    with refusing():
        settings = sweeps.static_settings(config)
    for setting in settings:
        named = sweeps.served_by(setting, {*begun, *programs})
        if named is not None and sweeps.folder_name(named) in programs:
            continue
        with refusing(f"with {sweeps.folder_name(setting)}: " if setting else ""):
            program = Program(sweeps.fixed_at(config, setting))
        if named is None:
            ignores = program.experiment.ignores
            named = {k: x for k, x in setting.items() if not (ignores(k) and config.sweep[k][1:])}
            if not named and setting.keys() & swept:  # A stored sweep must stay a sweep.
                named = setting
        programs[sweeps.folder_name(named)] = program

    with refusing():
        trackers.check(config)
    experiments = [program.experiment for program in programs.values()]
    idle = [k for k, x in config.sweep.items() if x[1:] and all(e.ignores(k) for e in experiments)]
    for name in idle:
        methods = " or ".join(dict.fromkeys(x.config.curriculum for x in experiments))
        warnings.warn(f"{name} is not swept, as it has no effect on {methods}", stacklevel=1)
    return Plan(sweeps.without(config, {*idle} - {*swept}), programs)
