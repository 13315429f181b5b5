"""The lanes of a run's vmap: every setting of the swept options, with every seed."""

import itertools
import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from plrjax.runs.config import RunConfig

_MAX_SETTINGS = 1024

Setting = dict[str, float]


class Lane(NamedTuple):
    """What sets one agent apart from the others. Stacked, the seeds of a setting are together."""

    seed: Any
    setting: dict[str, Any]

    @classmethod
    def stacked(cls, config: RunConfig) -> Self:
        grid = settings(config)
        seeds = np.arange(config.seeds, dtype=np.int32) + config.first_seed
        columns = {name: np.array([s[name] for s in grid], np.float32) for name in config.sweep}
        columns = {name: column.repeat(config.seeds) for name, column in columns.items()}
        return cls(np.tile(seeds, len(grid)), columns)

    @classmethod
    def shapes(cls, config: RunConfig) -> Self:
        """Of ``stacked``, which is too large to make if the run is."""
        shape = (num_lanes(config),)
        column = jax.ShapeDtypeStruct(shape, np.float32)
        return cls(jax.ShapeDtypeStruct(shape, np.int32), dict.fromkeys(config.sweep, column))


def num_lanes(config: RunConfig) -> int:
    return config.seeds * math.prod(map(len, config.sweep.values()))


def settings(config: RunConfig) -> list[Setting]:
    """All combinations, with the alphabetically last option changing fastest."""
    names = sorted(config.sweep)
    for name, values in config.sweep.items():
        if not values or len(set(values)) < len(values):
            raise ValueError(f"sweep: {name} needs values that differ, got {list(values)}")
    if (count := math.prod(map(len, config.sweep.values()))) > _MAX_SETTINGS:
        raise ValueError(f"sweep can have at most {_MAX_SETTINGS:,} settings, got {count:,}")
    grid = itertools.product(*(config.sweep[name] for name in names))
    return [dict(zip(names, values, strict=True)) for values in grid]


def labels(config: RunConfig) -> list[dict[str, Any]]:
    """For each lane, the keys that tell its rows in the logs from the others'."""
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    if not config.sweep:
        return [{"seed": seed} for seed in seeds]
    return [
        {"seed": seed, "setting": i} | {f"sweep/{name}": x for name, x in setting.items()}
        for i, setting in enumerate(settings(config))
        for seed in seeds
    ]


def describe(setting: Setting) -> str:
    return ", ".join(f"{name}={value:.10g}" for name, value in setting.items())


def setting_of(row: dict[str, Any]) -> Setting:
    return {k.removeprefix("sweep/"): x for k, x in row.items() if k.startswith("sweep/")}


def name_of(row: dict[str, Any]) -> str:
    """Which lane a row of metrics is from, for a message."""
    setting = setting_of(row)
    return f"seed {row['seed']}" + (f" with {describe(setting)}" if setting else "")
