"""A sweep's settings. Floats share one ``vmap``, and each value of another option gets a run."""

import dataclasses
import itertools
import math
import urllib.parse
import zlib
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from plrjax.runs.options import dotted
from plrjax.runs.options.changes import changed
from plrjax.runs.options.config import RunConfig

_MAX_SETTINGS, _MAX_NAME = 1024, 200

Setting = dict[str, Any]


class Replica(NamedTuple):
    """What sets one agent of a ``vmap`` apart. In a stack, the seeds of a setting are together.

    Attributes:
        seed: The agent's seed.
        setting: The value of each swept float.
        params: The parameters of a trained agent to start from, if any.
    """

    seed: Any
    setting: dict[str, Any]
    params: Any = None

    @classmethod
    def stacked(cls, config: RunConfig) -> Self:
        grid = settings(config)
        seeds = np.arange(config.seeds, dtype=np.int32) + config.first_seed
        columns = {name: np.array([s[name] for s in grid], np.float32) for name in config.sweep}
        columns = {name: column.repeat(config.seeds) for name, column in columns.items()}
        return cls(np.tile(seeds, len(grid)), columns)

    @classmethod
    def shapes(cls, config: RunConfig) -> Self:
        """Returns the shapes of ``stacked``, which may itself be too large to make."""
        shape = (num_replicas(config),)
        column = jax.ShapeDtypeStruct(shape, np.float32)
        return cls(jax.ShapeDtypeStruct(shape, np.int32), dict.fromkeys(config.sweep, column))


def num_replicas(config: RunConfig) -> int:
    return config.seeds * math.prod(map(len, config.sweep.values()))


def settings(config: RunConfig) -> list[Setting]:
    """Returns all combinations of swept values, the last name changing fastest."""
    names = sorted(config.sweep)
    if (count := math.prod(map(len, config.sweep.values()))) > _MAX_SETTINGS:
        raise ValueError(f"sweep can have at most {_MAX_SETTINGS:,} settings, got {count:,}")
    for name, values in config.sweep.items():
        if not values or len({*map(repr, values)}) < len(values):
            raise ValueError(f"sweep: {name} needs values that differ, got {list(values)}")
    grid = itertools.product(*(config.sweep[name] for name in names))
    return [dict(zip(names, values, strict=True)) for values in grid]


def static_settings(config: RunConfig) -> list[Setting]:
    """Returns the combinations of the swept options that change the program, such as sizes.

    Each combination needs a run of its own. A sweep of floats alone has one, which is empty.
    """
    known = dotted.options(config)
    floats = [
        name
        for name, values in config.sweep.items()
        if known[name].kind in (float, float | None) and None not in values
        if known[name].metadata.get("pytree_node", True)
    ]
    settings(config)  # It checks the whole sweep.
    return settings(without(config, floats))


def fixed_at(config: RunConfig, setting: Setting) -> RunConfig:
    """Returns the config of the run for one static setting, with only its own methods' sections."""
    return changed(dotted.assign(without(config, setting), setting), {}) if setting else config


def folder_name(setting: Setting) -> str:
    """Returns the name of a static setting's folder, which every file system can hold."""
    name = describe(setting).replace(", ", ",").replace(":", "@").replace(" ", "+")
    if len(name := urllib.parse.quote(name, safe="=,+@")) > _MAX_NAME:
        return f"{name[:_MAX_NAME]}-{zlib.crc32(name.encode()):08x}"
    return name


def served_by(setting: Setting, names: Collection[str]) -> Setting | None:
    """Returns the part of a static setting that one of some folders is named after, if any is.

    A folder's name leaves out the options that have no effect on its run, so that one run serves
    all of their values. Only the options in sections can have no effect.
    """
    optional = [name for name in setting if "." in name]
    for count in range(len(optional) + 1) if names else ():
        for left_out in itertools.combinations(optional, count):
            rest = {name: x for name, x in setting.items() if name not in left_out}
            if folder_name(rest) in names:
                return rest
    return None


def without(config: RunConfig, names: Collection[str]) -> RunConfig:
    """Returns a config that no longer sweeps these options."""
    kept = {name: values for name, values in config.sweep.items() if name not in names}
    return dataclasses.replace(config, sweep=kept)


def labels(config: RunConfig) -> list[dict[str, Any]]:
    """Returns, for each replica, the keys that tell its rows in the logs from the others'."""
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    if not config.sweep:
        return [{"seed": seed} for seed in seeds]
    return [
        {"seed": seed, "setting": i} | {f"sweep/{name}": x for name, x in setting.items()}
        for i, setting in enumerate(settings(config))
        for seed in seeds
    ]


def describe(setting: Setting) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in setting.items())


def setting_of(row: dict[str, Any]) -> Setting:
    return {k.removeprefix("sweep/"): x for k, x in row.items() if k.startswith("sweep/")}


def name_of(row: dict[str, Any]) -> str:
    """Says which replica a row of metrics is from, for a message."""
    setting = setting_of(row)
    return f"seed {row['seed']}" + (f" with {describe(setting)}" if setting else "")


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_text, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)
