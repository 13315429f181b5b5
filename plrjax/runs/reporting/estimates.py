"""Interquartile means over seeds (Agarwal et al. 2021, arXiv 2108.13264), with 95% intervals.

An interval is Student's t times the bootstrap's standard error, to either side. The bootstrap's
percentiles would lie within the range of the seeds, which for three covers the truth 75% of the
time.
"""

from typing import NamedTuple

import numpy as np

NUM_RESAMPLES = 2000
MIN_SEEDS = 3  # With two, t is 12.7, and the interval hides the curves.


class Estimate(NamedTuple):
    """An interquartile mean, and the ends of its interval, which are NaN for too few seeds."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(values: np.ndarray, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Estimate:
    """Estimates the interquartile mean over seeds. The same values always give the same interval.

    Args:
        values: [seeds, ...] A seed whose value is NaN is left out of that estimate.
        bounds: The lowest and highest possible values, at which the interval is cut off.
    """
    columns = np.sort(values, axis=0).reshape(len(values), -1)  # Any NaN comes last.
    counts, found = (~np.isnan(columns)).sum(axis=0), np.full((3, columns.shape[1]), np.nan)
    for count in np.unique(counts[counts > 0]):
        found[:, counts == count] = _estimate_columns(columns[:count, counts == count], bounds)
    return Estimate(*found.reshape(3, *values.shape[1:]))


def _estimate_columns(values: np.ndarray, bounds: tuple[float, float]) -> Estimate:
    """Estimates each column of a [seeds, columns] matrix that has no NaN."""
    from scipy import stats  # Loaded late, as it is slow.

    def middle(sample: np.ndarray, axis: int) -> np.ndarray:
        return stats.trim_mean(sample, 0.25, axis)

    count, value = len(values), middle(values, axis=0)
    if count < MIN_SEEDS:
        return Estimate(value, value * np.nan, value * np.nan)
    error = stats.bootstrap(
        (values,), middle, n_resamples=NUM_RESAMPLES, method="basic", rng=0
    ).standard_error
    margin = stats.t.ppf(0.975, count - 1) * error * np.sqrt(count / (count - 1))
    return Estimate(value, np.clip(value - margin, *bounds), np.clip(value + margin, *bounds))
