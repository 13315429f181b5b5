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
    """The ends of the interval are NaN for too few seeds."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(values: np.ndarray, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Estimate:
    """Over the leading axis, the seeds. The same values always give the same interval.

    Args:
        bounds: Of the possible values, to cut the interval off at.
    """
    from scipy import stats  # Loaded late, as it is slow.

    def middle(sample: np.ndarray, axis: int) -> np.ndarray:
        return stats.trim_mean(sample, 0.25, axis)

    count, values = len(values), np.sort(values, axis=0)  # The seeds' order is no matter.
    value = np.where(np.isnan(values).any(axis=0), np.nan, middle(values, axis=0))[()]
    if count < MIN_SEEDS:
        return Estimate(value, value * np.nan, value * np.nan)
    error = stats.bootstrap(
        (np.nan_to_num(values),), middle, n_resamples=NUM_RESAMPLES, method="basic", rng=0
    ).standard_error
    margin = stats.t.ppf(0.975, count - 1) * error * np.sqrt(count / (count - 1))
    return Estimate(value, np.clip(value - margin, *bounds), np.clip(value + margin, *bounds))
