import jax
import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings

from plrjax.sampling.ranks import Ranks
from tests.helpers import rngs

refresh = jax.jit(Ranks.refresh)


# The larger size moves up to 512 ranks by counting, and sorts for more.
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
