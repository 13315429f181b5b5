"""Tunes each method's learning rate on some seeds, runs it on fresh ones, and prints a table.

Each run's result is a file, so the work can be stopped at any time and goes on from there. A curve
is a list of [cost, score]. The first method is the baseline.
"""

import itertools
import json
from pathlib import Path

import numpy as np

from bench import timing
from plrjax.runs.reporting.differences import difference

FRESH_SEEDS = range(5)


def label(rate, separator="-"):
    """Of a learning rate, or of a tuple of it and other options."""
    parts = rate if isinstance(rate, tuple) else (rate,)
    return separator.join(x if isinstance(x, str) else f"{x:g}" for x in parts)


def results(folder, run, method, rate, seeds):
    for seed in seeds:
        path = Path("runs", folder, f"{method}-{label(rate)}-{seed}.json")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".partial").write_text(json.dumps(run(method, rate, seed)))
            path.with_suffix(".partial").replace(path)
        yield json.loads(path.read_text())


def curves(found):
    return np.array([result["curve"] for result in found])


def tuned(folder, run, method, rates, seeds):
    """The rate with the best mean score over the second half of training."""

    def merit(rate):
        scores = curves(results(folder, run, method, rate, seeds))[..., 1]
        return scores[:, scores.shape[1] // 2 :].mean()

    return max(rates, key=merit)


def cost_to_reach(curve, goal):
    """Where the mean curve first does, between its marks; or None."""
    for (cost, score), (next_cost, next_score) in itertools.pairwise(curve):
        if score < goal <= next_score:
            return cost + (next_cost - cost) * (goal - score) / (next_score - score)
    return curve[0, 0] if curve[0, 1] >= goal else None


def compare(folder, run, rates, more=None, seeds=FRESH_SEEDS):
    """``rates`` has each method's. ``more`` has further columns, as functions of a result."""
    more = more or {}
    found = {k: list(results(folder, run, k, rate, seeds)) for k, rate in rates.items()}
    base = curves(next(iter(found.values())))
    budget, goal = base.mean(axis=0)[-1]
    columns = "Rate", "At half", "Final", "Gain", "Seeds ahead", "Cost to the baseline's final"
    timing.heading(folder, *columns, "Verdict", *more)
    for method, own in found.items():
        all_curves = curves(own)
        mean, finals = all_curves.mean(axis=0), all_curves[:, -1, 1]
        gains, cost = finals - base[:, -1, 1], cost_to_reach(mean, goal)
        told = difference(finals, base[:, -1, 1], max(len(found) - 1, 1))
        timing.row(
            method,
            label(rates[method], ", "),
            f"{np.interp(budget / 2, *mean.T):.3f}",
            f"{finals.mean():.3f} ({finals.min():.2f}-{finals.max():.2f})",
            f"{gains.mean():+.3f} ± {gains.std(ddof=1) / np.sqrt(len(gains)):.3f}",
            str((gains > 0).sum()),
            "never" if cost is None else f"{cost / budget:.0%}",
            f"{told.verdict} ({told.low:+.3f} to {told.high:+.3f})" if gains.any() else "",
            *(f"{np.mean(list(map(read, own))):.2f}" for read in more.values()),
        )
