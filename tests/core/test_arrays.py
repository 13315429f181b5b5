import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from plrjax._core.arrays import TrueIndex, count_at_most, set_last
from plrjax._core.control import when
from plrjax._core.counters import Counter, tally
from tests.helpers import rngs


@given(rng=rngs)
def test_set_last_writes_as_a_loop_would(rng):
    array, index, values = (
        rng.random(9, np.float32),
        rng.integers(0, 12, 20),
        rng.random(20, np.float32),
    )
    result = jax.jit(set_last)(array, index, values)
    expected = array.copy()
    for i, value in zip(index, values, strict=True):
        if i < 9:
            expected[i] = value
    np.testing.assert_array_equal(result, expected)


@pytest.mark.both_platforms
@pytest.mark.parametrize("size", [1, 2, 7, 64])
@given(rng=rngs)
def test_count_at_most_is_searchsorted(size, rng):
    table, queries = np.sort(rng.integers(0, 20, size)), np.arange(-1, 22)
    expected = np.searchsorted(table, queries, side="right")
    np.testing.assert_array_equal(jax.jit(count_at_most)(table, queries), expected)


def nth_of(mask):
    index = TrueIndex.of(mask)
    return index.count, index.nth(jnp.arange(len(mask)))


@given(rng=rngs)
def test_true_index_is_nonzero(rng):
    mask = rng.random(131) < rng.choice([0, 0.02, 0.5, 1])
    count, positions = jax.jit(nth_of)(mask)
    np.testing.assert_array_equal(np.asarray(positions)[: int(count)], np.flatnonzero(mask))


def test_counter_carries_and_borrows():
    near = Counter(jnp.uint32(0), jnp.uint32(2**32 - 2))
    assert int(near + 5) == 2**32 + 3
    assert int(near + 5 - near) == 5
    assert (near + 2).as_float() == 2.0**32


def test_tally_passes_2_to_the_31_and_never_wraps():
    assert int(tally(jnp.uint32(2**31 - 1), jnp.ones(3, bool))) == 2**31 + 2
    assert int(tally(jnp.uint32(2**32 - 2), jnp.ones(3, bool))) == 2**32 - 1


def test_when_skips_work_that_no_lane_needs():
    calls = []

    def change(x):
        jax.debug.callback(lambda: calls.append(1))
        return x + 1

    run = jax.jit(jax.vmap(jax.vmap(lambda needed, x: when(needed, change, x))))
    assert not run(jnp.zeros((2, 2), bool), jnp.zeros((2, 2))).any()
    jax.effects_barrier()
    assert not calls
    np.testing.assert_array_equal(run(jnp.eye(2, dtype=bool), jnp.zeros((2, 2))), np.eye(2))
    jax.effects_barrier()
    assert calls


@pytest.mark.parametrize("inner", [0, None])
@pytest.mark.parametrize("outer", [0, None])
def test_when_changes_only_the_needed_rows_whichever_axes_the_flag_has(outer, inner):
    needed = np.array([[True, False], [False, True]])
    needed = needed[tuple(slice(None) if axis == 0 else 0 for axis in (outer, inner))]

    def run(needed, x):
        return when(needed, lambda old: (old[0] + 1, old[1]), (x, x))

    for flags in (needed, ~needed):
        changed, same = jax.vmap(jax.vmap(run, (inner, 0)), (outer, 0))(flags, jnp.zeros((2, 2)))
        expected = np.reshape(flags, [2 if axis == 0 else 1 for axis in (outer, inner)])
        np.testing.assert_array_equal(changed, np.broadcast_to(expected, (2, 2)))
        assert not same.any()
