import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from plrjax import MaxTree, MinTree, SumTree
from tests.helpers import KEY, assert_drawn_from, rngs

TREES = [(SumTree, np.sum, 0.0), (MinTree, np.min, np.inf), (MaxTree, np.max, -np.inf)]


class TestUnderEveryVariant(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_prefix_search(self):
        find = self.variant(lambda leaves, prefix: SumTree.from_values(leaves).find(prefix))
        found = find(jnp.array([0, 0, 1, 3.0]), jnp.array([0, 0.5, 0.99, 1.01, 3, 4]))
        assert found.tolist() == [2, 2, 2, 3, 3, 3]
        found = find(jnp.array([0.5, 1, 1, 3]), jnp.array([0, 0.55, 0.99, 1.51, 3, 5.5]))
        assert found.tolist() == [0, 1, 1, 2, 3, 3]

    @chex.variants(with_jit=True, without_jit=True)
    def test_the_last_of_a_repeated_index_wins(self):
        tree = self.variant(SumTree.set)(
            SumTree.empty(4), jnp.array([1, 2, 1]), jnp.array([3, 4, 2])
        )
        assert tree.values.tolist() == [0, 2, 4, 0]
        assert tree.total() == 6


def test_ranges():
    tree = SumTree.from_values([0, 0, 1, 3])
    ranges = [(0, 2), (0, 3), (2, 3), (2, -1), (2, 4)]
    assert [tree.reduce(start, end) for start, end in ranges] == [0, 1, 1, 1, 4]


@pytest.mark.parametrize(("cls", "_", "identity"), TREES)
def test_an_empty_range_gives_the_identity(cls, _, identity):
    assert cls.from_values([0, 0, 1, 3]).reduce(2, 2) == identity
    assert cls.empty(4).reduce() == identity


def test_no_drift():
    assert SumTree.from_values([1, 1]).set(0, 1e8).set(0, 1).total() == 2


def test_empty_slots_are_never_found():
    edges = np.float32([0, 1])
    prefixes = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9), [np.nan]])
    assert SumTree.from_values([0, 1, 0, 0]).find(prefixes).tolist() == [1] * 7


def test_bad_values_are_skipped_and_counted():
    priorities = [1, np.nan, np.inf, -0.5]
    for tree in (SumTree.empty(4).set([0, 1, 2, 3], priorities), SumTree.from_values(priorities)):
        assert tree.values.tolist() == [1, 0, 0, 0]
        assert (tree.num_rejected, tree.total()) == (3, 1)


def test_bad_indices_are_counted_and_masked_rows_are_not():
    index = np.array([-1, 4, 2**32 + 1, 0, 9, 2, 2])
    values = [5, 5, 5, 5, 5, 1, np.nan]
    tree = SumTree.empty(4).set(index, values, where=np.array([1, 1, 1, 0, 0, 1, 1], bool))
    assert tree.values.tolist() == [0, 0, 1, 0]
    assert tree.num_rejected == 4


def test_the_identity_empties_a_slot_of_a_min_tree():
    tree = MinTree.from_values([-1.0, 2.0]).set([0, 1], [np.inf, -np.inf])
    assert (tree.reduce(), tree.num_rejected) == (2, 1)


@pytest.mark.slow
@pytest.mark.both_platforms
@pytest.mark.parametrize(
    ("cls", "combine", "identity", "capacity"),
    [(*TREES[0], capacity) for capacity in (1, 8, 9, 600)] + [(*tree, 70) for tree in TREES[1:]],
)
@given(rng=rngs)
def test_agrees_with_numpy_and_with_a_fresh_build(cls, combine, identity, capacity, rng):
    tree, plain = cls.empty(capacity), np.full(capacity, identity, np.float32)
    for _ in range(5):
        index, values = rng.integers(0, capacity, 30), np.float32(10 ** rng.uniform(-6, 6, 30))
        tree = tree.set(index, values)
        for i, value in zip(index, values, strict=True):
            plain[i] = value
    chex.assert_trees_all_equal(tree, cls.from_values(plain))
    starts, ends = rng.integers(-capacity - 2, capacity + 3, (2, 20))
    expected = [combine(plain[a:b], initial=identity) for a, b in zip(starts, ends, strict=True)]
    np.testing.assert_allclose(tree.reduce(starts, ends), expected, rtol=1e-5)


@pytest.mark.both_platforms
@given(rng=rngs)
def test_find_agrees_with_a_cumulative_sum(rng):
    values = rng.integers(1, 5, 600) * (rng.random(600) < 0.2)
    prefixes = rng.integers(0, 2 * values.sum(), 50) / 2
    expected = np.searchsorted(np.cumsum(values), prefixes, side="right")
    np.testing.assert_array_equal(SumTree.from_values(values).find(prefixes), expected)


@pytest.mark.both_platforms
@pytest.mark.parametrize("stratified", [False, True])
def test_draws_follow_the_values(stratified):
    values = np.random.default_rng(0).integers(0, 5, 100)
    tree = SumTree.from_values(values)
    draws = jax.vmap(lambda key: tree.sample(key, 7, stratified))(jax.random.split(KEY, 10_000))
    assert_drawn_from(draws, values / values.sum())
    if stratified:  # Each draw follows its own slice's overlap with the slots.
        ends = np.cumsum(values) / values.sum() * 7
        for i in range(7):
            assert_drawn_from(draws[:, i], np.diff(np.clip(ends - i, 0, 1), prepend=0))


def test_small_slots_after_a_large_one_get_their_share():
    # The last 4,096 slots are each narrower than a float32 step of the running total.
    values = np.zeros(8192)
    values[0], values[4096:] = 1.0, 2e-8
    draws = np.asarray(SumTree.from_values(values).sample(KEY, 100_000, stratified=True))
    assert set(draws) - {0} <= set(range(4096, 8192))
    assert abs((draws > 0).sum() - 100_000 * 4096 * 2e-8) < 1.5


def test_float64_is_kept_in_64_bit_mode():
    with jax.enable_x64():
        tree = SumTree.from_values(np.array([1.0, 1e-12])).set(0, 2.0)
        assert float(tree.total()) == 2.0 + 1e-12
        assert tree.sample(KEY, 3, stratified=True).dtype == jnp.int32
        assert SumTree.empty(3).set(0, 1.0).values.dtype == jnp.float32


@pytest.mark.parametrize("batched", [False, True])
def test_a_write_in_a_scan_makes_no_copy(batched):
    def writes(tree, indices):
        step = lambda tree, index: (tree.set(index, 1.0, where=index > 3), None)  # noqa: E731
        return jax.lax.scan(step, tree, indices)[0]

    arguments = SumTree.empty(1_000_000), jnp.zeros((5, 16), jnp.int32)
    if batched:
        writes, arguments = jax.vmap(writes), jax.tree.map(lambda x: jnp.stack([x, x]), arguments)
    compiled = jax.jit(writes, donate_argnums=0).lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100_000


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SumTree.empty(0), ValueError, "capacity must be at least 1"),
        (lambda: SumTree.empty(2.0), TypeError, "capacity must be an integer"),
        (lambda: SumTree.from_values([[1.0]]), ValueError, r"vector, got shape \(1, 1\)"),
        (lambda: SumTree.empty(5).set(np.arange(5), np.ones((5, 1))), ValueError, r"got \(5, 1\)"),
        (lambda: SumTree.empty(5).set(0.5, 1.0), TypeError, "index must hold integers"),
        (lambda: jax.jit(SumTree.empty(5).sample)(KEY, 3), TypeError, "n sets a shape"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.slow
@pytest.mark.both_platforms
def test_the_last_row_wins_in_a_write_large_enough_to_be_shared_among_threads():
    index = np.random.default_rng(0).integers(1000, size=(2, 300_000)) * 1000
    rows, expected = np.arange(300_000, dtype=np.float32), np.zeros((2, 10**6), np.float32)
    np.maximum.at(expected, (np.arange(2)[:, None], index), rows)
    write = jax.jit(lambda index: SumTree.empty(10**6).set(index, rows).values)
    np.testing.assert_array_equal(write(index[0]), expected[0])
    np.testing.assert_array_equal(jax.vmap(write)(index), expected)
