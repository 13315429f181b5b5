"""How each method of a comparison differs from the baseline, in numbers and in words."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from plrjax._core.errors import ConfigError
from plrjax.runs.reporting.differences import MAX_SEEDS, Difference, difference, num_that_learn
from plrjax.runs.reporting.estimates import MIN_SEEDS
from plrjax.runs.reporting.measures import TITLES, number
from plrjax.runs.reporting.variants import Comparison, Variant
from plrjax.runs.storage import logs

_LEAST_SUCCESS, _LEAST_DEVIATIONS = 0.1, 4  # A smaller gain over an untrained agent is no learning.


def named(comparison: Comparison, name: str) -> list[Variant]:
    """Returns the variants that have this name or folder, or else this curriculum, best first."""
    path, variants = Path(name).resolve(), comparison.variants

    def is_named(variant: Variant) -> bool:
        folders = (run.folder.resolve() for run, _ in variant.sources)
        return name == variant.name or any(x.is_relative_to(path) for x in folders)

    curriculum = name.strip().lower().replace("_", "-")
    by_curriculum = [x for x in variants if x.options["curriculum"] == curriculum]
    return list(filter(is_named, variants)) or by_curriculum


def check_baseline(comparisons: list[Comparison], name: str) -> None:
    if name and not any(named(each, name) for each in comparisons):
        names = "; ".join(variant.name for each in comparisons for variant in each.variants)
        raise ConfigError(f"baseline {name!r} is no run, folder or curriculum of these: {names}")


def verdicts(comparison: Comparison, baseline: str = "") -> list[dict[str, Any]]:
    """Returns each variant's part of the verdict, as ``report.json`` has it.

    Args:
        baseline: What to compare with, as for ``named``. If that is several variants, it is the
            best of them. By default it is ``uniform``, or else the first run that was given.
    """
    variants, measure = comparison.variants, f"eval/{comparison.judging.measure}"
    candidates = named(comparison, baseline) if baseline else []
    if not candidates:
        uniform = [x for x in variants if x.options["curriculum"] == "uniform"]
        first = min(variants, key=lambda variant: variant.place)
        candidates = uniform if 0 < len(uniform) < len(variants) else [first]
    base = candidates[0]
    by_seed = [x.by_seed(measure, "env_steps", comparison.steps) for x in variants]
    theirs = next(x for variant, x in zip(variants, by_seed, strict=True) if variant is base)
    # Any candidate might have come out best, and been compared with all the others.
    num_compared = len(candidates) * (len(variants) - 1)
    low, high = base.bounds(measure)
    untrained, best = _span_of_learning(comparison, measure, np.concatenate(by_seed))

    rows = []
    for variant, own in zip(variants, by_seed, strict=True):
        mean, num_learn = logs.mean(own.tolist()), num_that_learn(own, untrained, best)
        found = None if variant is base else difference(own, theirs, num_compared, high - low)
        if variant.reach("env_steps") < comparison.steps:
            words = f"{variant.name} has not got that far yet."
        elif found is None:
            role = "is the baseline:" if len(variants) > 1 else "has"
            words = f"{variant.name} {role} {_mean(comparison, mean, own)}."
        elif base.reach("env_steps") < comparison.steps:
            words = f"{variant.name} gets no verdict, as the baseline has no result there yet."
        else:
            words = _sentences(comparison, variant.name, found, own, theirs)
        if num_learn:
            verb = "learns" if num_learn == 1 else "learn"
            words += (
                f" Its seeds split: {num_learn} of {_count(own)} {verb}, and the rest gain little."
            )
        numbers = {"mean": mean, "difference": found and found._asdict()}
        rows.append(numbers | {"num_that_learn": num_learn, "words": words})
    return rows


def summary(results: dict[str, Any]) -> list[str]:
    """Returns the verdict's heading and its lines, from a comparison in ``report.json``."""
    parts = sorted((row["verdict"] for row in results["rows"]), key=lambda x: bool(x["difference"]))
    heading = f"Verdict after {results['equal_steps']:,} steps"
    return [heading, *(part["words"] for part in parts)]


def _span_of_learning(comparison: Comparison, measure: str, results: np.ndarray) -> list[float]:
    """Returns an untrained agent's result and the best seed's, or one twice if no seed learns."""
    curves = (curve for variant in comparison.variants for curve in variant.curves.values())
    first = np.array(logs.known([curve[measure][0] for curve in curves]) or [math.nan])
    best = max(logs.known(results.tolist()), default=math.nan)
    least = max(_LEAST_DEVIATIONS * first.std(), _LEAST_SUCCESS * ("success" in measure))
    return [first.mean(), best] if best - first.mean() > least else [0.0, 0.0]


def _count(results: np.ndarray) -> int:
    return int((~np.isnan(results)).sum())


def _seeds(count: int, kind: str = "") -> str:
    return f"{count} {kind}seed" + "s" * (count != 1)


def _mean(comparison: Comparison, mean: float, results: np.ndarray) -> str:
    measure = comparison.judging.measure
    lost = f", and NaN on {count} more" if (count := len(results) - _count(results)) else ""
    return f"mean {TITLES[measure]} {number(mean, measure)} on {_seeds(_count(results))}{lost}"


def _sentences(
    comparison: Comparison, name: str, found: Difference, own: np.ndarray, theirs: np.ndarray
) -> str:
    def signed(value: float) -> str:
        # An end that is rounded to 0.00 would hide which side of 0 it is on.
        if 0 < abs(value) < 0.01:
            return f"{value:+.2g}"
        return "+" * (value >= 0) + number(value + 0.0, "success")

    evidence = _mean(comparison, logs.mean(own.tolist()), own)
    if not math.isnan(found.value):
        evidence += f", a difference of {signed(found.value)}"
    if not math.isnan(found.low):
        evidence += f" ({signed(found.low)} to {signed(found.high)})"
    if found.verdict != "cannot tell":
        return f"{name} is {found.verdict}: {evidence}."
    fewest = min(_count(own), _count(theirs))
    if np.isnan(own).any() or np.isnan(theirs).any():
        advice = "Some seeds gave NaN, so find the cause of that first."
    elif fewest < MIN_SEEDS:
        advice = f"A verdict needs {MIN_SEEDS} seeds of each."
    elif found.low == found.high:
        advice = "All seeds of both have the same result, so try another budget."
    elif found.seeds_to_tell is None:
        advice = f"It would take over {max(MAX_SEEDS, fewest)} seeds of each to tell."
    else:
        more = _seeds(found.seeds_to_tell - fewest, "more ")
        advice = f"If that difference is real, about {more} of each would tell."
    return f"Cannot tell whether {name} is better or worse: {evidence}. {advice}"
