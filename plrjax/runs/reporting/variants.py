"""What a report compares: each setting of each run, pooling runs that differ only in seed."""

import collections
import dataclasses
import json
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plrjax._core.errors import ConfigError, refusing
from plrjax.runs.options import dotted, sweeps
from plrjax.runs.options.changes import HOUSEKEEPING
from plrjax.runs.reporting.estimates import Estimate, estimate
from plrjax.runs.reporting.measures import TITLES, Judging, without_unflagged_success
from plrjax.runs.storage import folder, logs
from plrjax.runs.storage.logs import Logs

MEASURES = {f"eval/{name}": title for name, title in TITLES.items()}
_IGNORED = ("seeds", "first_seed", "sweep", *HOUSEKEEPING)
_EXTREMES = "eval/lowest_return", "eval/highest_return"
_COLUMNS, _NUM_POINTS = (*MEASURES, *_EXTREMES), 60

Curve = dict[str, np.ndarray]  # One seed's env_steps, seconds and measures, at each evaluation.


class Source(NamedTuple):
    run: Logs
    setting: int


@dataclasses.dataclass
class Variant:
    """One way to train, and the curve of each of its seeds.

    Attributes:
        num_rejected: The most held-out levels that a seed's last evaluation left out.
        place: Its place in the order in which the runs were given.
        return_bounds: The returns that its intervals are kept within.
        has_namesake: Whether its folder's own name would not tell it from another variant.
    """

    options: dict[str, Any]
    sources: list[Source]
    curves: dict[int, Curve]
    num_rejected: int = 0
    place: int = 0
    return_bounds: tuple[float, float] = (-np.inf, np.inf)
    has_namesake: bool = False

    @property
    def name(self) -> str:
        run = self.sources[0].run
        more = f" and {len(self.sources) - 1} more" if len(self.sources) > 1 else ""
        swept = sweeps.describe({name: self.options[name] for name in sorted(run.config.sweep)})
        path = run.folder if self.has_namesake else run.folder.resolve().name
        return f"{path}{more}" + (f", {swept}" if swept else "")

    @property
    def is_finished(self) -> bool:
        return all((run.folder / folder.SUMMARY).exists() for run, _ in self.sources)

    def reach(self, axis: str) -> float:
        """How far all its seeds have got, in ``env_steps`` or ``seconds``."""
        return min(curve[axis][-1] for curve in self.curves.values()).item()

    def bounds(self, measure: str) -> tuple[float, float]:
        return (0, 1) if "success" in measure else self.return_bounds

    def final(self, measure: str) -> Estimate:
        finals = [curve[measure][-1] for curve in self.curves.values()]
        return estimate(np.array(finals), self.bounds(measure))

    def by_seed(self, measure: str, axis: str, points: Any) -> np.ndarray:
        """Seeds scout different amounts, so each is interpolated between its own evaluations.

        It is NaN beyond the point that all seeds have reached.
        """
        rows = [np.interp(points, c[axis], c[measure]) for c in self.curves.values()]
        return np.where(np.less_equal(points, self.reach(axis)), rows, np.nan)

    def at(self, measure: str, axis: str, points: Any) -> Estimate:
        return estimate(self.by_seed(measure, axis, points), self.bounds(measure))

    def points(self, axis: str) -> np.ndarray:
        """Where to draw its curve: at the first seed's evaluations, or fewer of them."""
        own, reach = next(iter(self.curves.values()))[axis], self.reach(axis)
        points = np.append(own[own < reach], reach)
        return points[np.unique(np.linspace(0, len(points) - 1, _NUM_POINTS).round().astype(int))]


class Comparison(NamedTuple):
    """The variants that were evaluated on the same levels, best first.

    Attributes:
        steps: The most that all finished ones have reached, and what they are ranked at.
    """

    title: str
    variants: list[Variant]
    steps: float
    judging: Judging

    @property
    def shown(self) -> list[str]:
        """Up to three of ``MEASURES``: the pair that it is judged by, and the other mean."""
        return [f"eval/{name}" for name in self.judging.shown[:3]]

    def differences(self) -> list[dict[str, Any]]:
        """For each variant, its values of the options that are not the same in all."""
        tables = [variant.options for variant in self.variants]
        merged = collections.ChainMap(*tables)
        differ = {k for k, x in merged.items() if any(other.get(k, x) != x for other in tables)}
        return [{k: x for k, x in table.items() if k in differ} for table in tables]


def compare(folders: Sequence[Path], measure: str = "auto") -> list[Comparison]:
    pools: dict[str, list[Variant]] = collections.defaultdict(list)
    paths = {x.resolve(): x for each in folders for x in folder.members(each)}.values()
    for place, variant in enumerate(variant for path in paths for variant in _read(path)):
        variant.place = place
        _pool(pools[json.dumps(variant.options, sort_keys=True)], variant)
    tasks = collections.defaultdict(list)
    for variant in (variant for pool in pools.values() for variant in pool):
        tasks[_task(variant.options)].append(variant)
    if not tasks:
        raise ConfigError("no run has been evaluated since it began to train")
    return [_ranked(title, variants, measure) for title, variants in tasks.items()]


def _task(options: dict[str, Any]) -> str:
    """All that sets the held-out levels and their episodes."""
    name, limit = options["preset"], options["eval_max_steps"]
    if name.startswith("maze"):  # They share the suite.
        name, limit = "maze", limit or options["maze.max_steps"]
    elif name == "bit-flipping":
        name += f", {options['bits.num_bits']} bits"
    elif name == "multi-task":
        name += f", {options['num_tasks']} tasks"
    title = ", ".join(filter(None, (name, options["env"], options["space"])))
    title += f": {options['eval_levels']:,} held-out levels"
    title += f" of level_seed {options['level_seed']}" if options["level_seed"] else ""
    box = " ".join(f"{k}={x[0]:.10g},{x[-1]:.10g}" for k, x in sorted(options["box"].items()))
    title += f" from {box}" if box else ""
    limit = limit or options["max_steps"]
    title += ", success at any step" if options["success_at"] == "any" else ""
    return title + (f", up to {limit:,} steps" if limit else "")


def _read(path: Path) -> Iterator[Variant]:
    run = Logs(folder.stored_config(path, imports=False), path)
    with refusing(f"{path / folder.CONFIG}: "):
        settings = sweeps.settings(run.config)
    rows: dict[int, dict[int, list[list[Any]]]] = collections.defaultdict(dict)
    last: dict[int, dict[int, logs.Row]] = collections.defaultdict(dict)
    try:
        clock = {row["update"]: row["seconds"] for row in logs.read(path / logs.CLOCK)}
        for row in map(without_unflagged_success, run.evaluations()):
            values = [row["env_steps"], clock.get(row["update"]), *map(row.get, _COLUMNS)]
            rows[row.get("setting", 0)].setdefault(row["seed"], []).append(values)
            last[row.get("setting", 0)][row["seed"]] = row
    except KeyError as error:
        raise ConfigError(f"{path}: a row of its logs has no {error}") from error
    if len(rows) < len(settings) or len(clock) < 2:
        warnings.warn(f"{path} is left out, as it has no results of training yet", stacklevel=1)
        return
    options = {k: x for k, x in dotted.values(run.config).items() if k not in _IGNORED}
    for i, setting in enumerate(settings):
        curves = {seed: _curve(values) for seed, values in rows[i].items()}
        rejected = max(_num_rejected(run, row) for row in last[i].values())
        yield Variant(options | setting, [Source(run, i)], curves, rejected)


def _num_rejected(run: Logs, row: logs.Row) -> int:
    """A row without a mean return counts for none of its levels."""
    if row.get("eval/return") is None:
        return run.config.eval_levels
    return row.get("eval/num_rejected", 0)


def _curve(rows: list[list[float]]) -> Curve:
    table = np.array(rows, float)
    if len(table) > 1 and np.isnan(table[-1, 1]) and not np.isnan(table[-2, 1]):
        table = table[:-1]  # A live run has not yet written the time of this one.
    return dict(zip(("env_steps", "seconds", *_COLUMNS), table.T, strict=True))


def _pool(pool: list[Variant], new: Variant) -> None:
    """A seed that was run twice is no new evidence, so such runs stay apart, as do live ones."""
    for old in pool:
        if old.is_finished and new.is_finished and not old.curves.keys() & new.curves.keys():
            old.sources += new.sources
            old.curves |= new.curves
            old.num_rejected = max(old.num_rejected, new.num_rejected)
            return
    pool.append(new)


def left_out(num_rejected: int) -> str:
    return f"up to {num_rejected:,} held-out levels a seed are left out for NaN or infinite results"


def _return_bounds(variants: list[Variant]) -> tuple[float, float]:
    """Returns the lowest and highest return that any level had in any evaluation.

    An environment seldom states which returns are possible. Logs of 0.1.0 have only means, so
    there the bounds are any ``return_range``, widened to hold those means.
    """
    curves = [curve for variant in variants for curve in variant.curves.values()]
    seen = np.concatenate([x for c in curves for name, x in c.items() if "return" in name])
    if not any(np.isfinite(curve[_EXTREMES[0]]).any() for curve in curves):
        stated = [x for variant in variants for x in variant.options["return_range"]]
        seen = np.append(seen, stated or (-np.inf, np.inf))
    return np.nanmin(seen).item(), np.nanmax(seen).item()


def _ranked(title: str, variants: list[Variant], measure: str) -> Comparison:
    judging = Judging.of_runs([run for x in variants for run, _ in x.sources], measure)
    judging.warn_unless(measure)
    for variant in (variant for variant in variants if variant.num_rejected):
        warnings.warn(f"{variant.name}: {left_out(variant.num_rejected)}", stacklevel=1)
    bounds = _return_bounds(variants)
    counts = collections.Counter(variant.name for variant in variants)
    for variant in variants:
        variant.return_bounds, variant.has_namesake = bounds, counts[variant.name] > 1
    finished = [variant for variant in variants if variant.is_finished]
    steps = min(variant.reach("env_steps") for variant in finished or variants)
    order = judging.measure, *judging.shown

    def standing(variant: Variant) -> list[float]:
        means = [variant.at(f"eval/{name}", "env_steps", steps).value for name in order]
        return np.nan_to_num(means, nan=-np.inf).tolist()

    return Comparison(title, sorted(variants, key=standing, reverse=True), steps, judging)
