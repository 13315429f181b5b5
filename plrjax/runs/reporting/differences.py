"""The rule that says whether one method's seeds are better than another's."""

import bisect
import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plrjax.runs.reporting.estimates import MIN_SEEDS

FALSE_RATE = 0.05
MAX_SEEDS = 100  # No more seeds than this are ever suggested.
_POWER = 0.8  # The chance that the suggested seeds tell.
_ROUNDING = 1e-6  # Results are float32, so a smaller share of their size is no difference.


class Difference(NamedTuple):
    """A method's mean over seeds minus the baseline's.

    Attributes:
        low: The lower end of the interval. Both ends are NaN for too few seeds.
        seeds_to_tell: If the verdict is "cannot tell", about how many seeds of each method would
            tell a difference of this size; or ``None`` if ``MAX_SEEDS`` would not.
    """

    value: float
    low: float
    high: float
    verdict: Literal["better", "worse", "cannot tell"]
    seeds_to_tell: int | None = None


def difference(
    own: ArrayLike, baseline: ArrayLike, num_compared: int = 1, widest: float = math.inf
) -> Difference:
    """Compares two methods by their means, which unlike interquartile means count failed seeds.

    The interval is the wider of Welch's and Student's. Welch's alone trusts a few seeds that happen
    to agree, although the other method's seeds show that results split. Student's alone is too
    narrow where the method with fewer seeds varies more.

    Args:
        own: [n] each seed's result. A NaN is left out, but may be a seed that diverged. So a side
            that has one is never found to be ahead.
        baseline: [m] the same for the baseline.
        num_compared: How many such comparisons are made together. Each interval is widened by
            Bonferroni's rule, so that ``FALSE_RATE`` holds for all of them together.
        widest: The largest difference that is possible, at which the interval is cut off.
    """
    a, b = (x[~np.isnan(x)] for x in (np.asarray(own, float), np.asarray(baseline, float)))
    value = float(a.mean() - b.mean()) if len(a) and len(b) else math.nan
    if min(len(a), len(b)) < MIN_SEEDS:
        return Difference(value, math.nan, math.nan, "cannot tell", MIN_SEEDS)
    level = 1 - FALSE_RATE / 2 / num_compared
    variances = np.array([a.var(ddof=1), b.var(ddof=1)])
    margin = _margin(variances, np.array([len(a), len(b)]), level)
    value = value if abs(value) > _ROUNDING * abs(b).max() else 0.0
    low, high = max(value - margin, -widest), min(value + margin, widest)
    if np.isnan(np.asarray(own if value > 0 else baseline, float)).any():
        return Difference(value, low, high, "cannot tell")
    if abs(value) > margin:
        return Difference(value, low, high, "better" if value > 0 else "worse")
    counts = range(min(len(a), len(b)) + 1, MAX_SEEDS + 1)

    def would_tell(count: int) -> bool:
        sizes = np.full(2, count)
        return _margin(variances, sizes, level) + _margin(variances, sizes, _POWER) < abs(value)

    needed = next(iter(counts[bisect.bisect_left(counts, True, key=would_tell) :]), None)
    return Difference(value, low, high, "cannot tell", needed)


def _margin(variances: np.ndarray, sizes: np.ndarray, level: float) -> float:
    """Returns a quantile of the error in a difference of two means, by the more careful rule."""
    from scipy.special import stdtrit  # Loaded late, as it is slow.

    if not variances.any():
        return 0.0
    shares, freedoms = variances / sizes, sizes - 1
    welch_freedom = 1 / ((shares / shares.sum()) ** 2 / freedoms).sum()
    welch = stdtrit(welch_freedom, level) * math.sqrt(shares.sum())
    pooled = np.average(variances, weights=freedoms) * (1 / sizes).sum()
    return float(max(welch, stdtrit(freedoms.sum(), level) * math.sqrt(pooled)))


def num_that_learn(results: ArrayLike, untrained: float, best: float) -> int | None:
    """Returns how many seeds learn, if the seeds split into those that do and those that do not.

    On a scale from an untrained agent's result to the best seed's, they split if the widest gap
    between them is at least 0.4, and the seeds below it are all under a third.

    Args:
        results: [n] each seed's result. A NaN is left out.
        untrained: The result before any training.
        best: The best result of a seed of any method.
    """
    values = np.asarray(results, float)
    if best <= untrained or len(values := np.sort(values[~np.isnan(values)])) < 2:
        return None
    gains = (values - untrained) / (best - untrained)
    below = int(np.diff(gains).argmax())
    is_split = gains[below + 1] - gains[below] >= 0.4 and gains[below] < 1 / 3
    return len(gains) - below - 1 if is_split else None
