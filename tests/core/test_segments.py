import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

from plrjax._core.segments import accumulate, decayed
from plrjax.scoring.totals import Totals
from tests.helpers import rngs

pytestmark = pytest.mark.both_platforms
running = jax.jit(accumulate, static_argnums=(0, 3))


def test_a_nan_stays_in_its_segment():
    values, follows = np.float32([1, 2, np.nan, 4, 5]), np.array([1, 1, 0, 0, 1], bool)
    np.testing.assert_array_equal(running(jnp.add, values, follows), [1, 3, np.nan, 4, 9])


@pytest.mark.parametrize(("length", "reverse"), [(1, False), (8, True), (17, False), (17, True)])
@settings(max_examples=10)
@given(rng=rngs)
def test_agrees_with_a_loop(length, reverse, rng):
    factors, amounts = rng.uniform(0.8, 1, (2, length, 3)).astype(np.float32)
    follows = rng.random((length, 3)) < rng.choice([0.5, 1])
    expected, total = np.zeros((length, 3)), 0
    for t in range(length)[:: -1 if reverse else 1]:
        expected[t] = total = amounts[t] + np.where(follows[t], factors[t] * total, 0)
    _, totals = running(decayed, (factors, amounts), follows, reverse)
    np.testing.assert_allclose(totals, expected, rtol=1e-5)


def test_totals_by_group():
    totals = Totals(*[jnp.array([1.0, 2.0, 4.0, 8.0, 16.0])] * 9)
    grouped = jax.jit(Totals._by_group)(totals, jnp.array([3, 0, 5, 3, 3]))
    assert grouped.signal.tolist() == [2, 0, 0, 25, 0]
    assert grouped.best_return.tolist() == [2, -np.inf, -np.inf, 16, -np.inf]
