"""Interquartile means with bootstrap intervals (Agarwal et al. 2021, arXiv 2108.13264)."""

from typing import NamedTuple

import numpy as np

NUM_RESAMPLES = 2000


class Estimate(NamedTuple):
    """The ends of the 95% interval are NaN for one seed."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(values: np.ndarray) -> Estimate:
    """Over the leading axis, the seeds. The same input always gives the same interval."""
    from scipy.stats import trim_mean  # Loaded late, as it is slow.

    count, middle = len(values), trim_mean(values, 0.25)
    if count < 2:
        return Estimate(middle, middle * np.nan, middle * np.nan)
    picks = np.random.default_rng(0).integers(count, size=(count, NUM_RESAMPLES))
    columns = np.sort(values.reshape(count, -1), axis=0).T  # So that the seeds' order is no matter.
    means = np.array([trim_mean(column[picks], 0.25) for column in columns])
    low, high = np.percentile(means, (2.5, 97.5), axis=1).reshape(2, *values.shape[1:])
    return Estimate(middle, low, high)
