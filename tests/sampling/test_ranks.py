import jax
import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings

from plrjax.sampling.ranks import Ranks
from tests.helpers import rngs

refresh, set_ranks = jax.jit(Ranks.refresh), jax.jit(Ranks.set)


# The larger size moves up to 512 ranks by counting, and sorts for more.
@pytest.mark.both_platforms
@pytest.mark.parametrize("size", [1, 50, 3000])
@settings(max_examples=10)
@given(rng=rngs)
def test_refresh_agrees_with_scipy(size, rng):
    pool = np.float32(
        [0.0, -0.0, 1, np.nextafter(np.float32(1), 2), -3e38, 3e38, *rng.normal(size=size)]
    )
    scores, present = np.zeros(size, np.float32), np.zeros(size, bool)
    ranks = Ranks.empty(size)
    for changes in (3, size, 0, 1, 40, 511, 512, 513, 100):
        slots = rng.permutation(size)[:changes]
        scores[slots] = rng.choice(pool[: rng.choice([6, len(pool)])], len(slots))
        present[slots] = rng.random(len(slots)) < 0.9
        ranks = refresh(ranks, scores.copy(), present.copy())
        expected = scipy.stats.rankdata(np.where(present, -scores, np.inf))
        np.testing.assert_array_equal(ranks.values, expected)


# Rows are compared pair by pair, found by binary search, or sorted with all the rest.
@pytest.mark.parametrize(("size", "rows"), [(5, 1), (300, 40), (900, 200), (300, 200)])
@settings(max_examples=5)
@given(rng=rngs)
def test_set_agrees_with_scipy(size, rows, rng):
    scores, ranks = np.full(size + rows, -np.inf, np.float32), Ranks.empty(size)
    for _ in range(8):
        slots = np.int32(rng.permutation(size + rows)[:rows])  # Some are past the end.
        scores[slots] = rng.integers(-20, 20, rows) / 4
        ranks = set_ranks(ranks, slots, scores[slots])
        np.testing.assert_array_equal(ranks.values, scipy.stats.rankdata(-scores[:size]))
    np.testing.assert_allclose(ranks.log_values, np.log(ranks.values), rtol=1e-6)
