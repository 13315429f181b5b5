import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

from plrjax.envs.maze import RandomMazes
from plrjax.sampling.duplicates import Hashed
from tests.helpers import KEY, rngs


@pytest.mark.both_platforms
@pytest.mark.parametrize("num_wanted", [7, 200])  # Pair by pair, and by binary search.
@settings(max_examples=15)
@given(rng=rngs)
def test_finds_the_first_equal_row_however_bad_the_hash(num_wanted, rng):
    num_hashes = rng.choice([1, 3, 1000])

    def hashed(n):
        rows = np.int32(rng.integers(40, size=n))
        return Hashed(rows, np.uint32(rows % num_hashes), rng.random(n) < 0.8)

    stored, wanted = hashed(50), hashed(num_wanted)
    equal = (wanted.rows[:, None] == stored.rows) & stored.present & wanted.present[:, None]
    same = (wanted.rows[:, None] == wanted.rows) & wanted.present & wanted.present[:, None]
    for found, matches in zip(wanted.find_in(stored, wanted), (equal, same), strict=True):
        expected = np.where(matches.any(1), matches.argmax(1), matches.shape[1])
        np.testing.assert_array_equal(found, expected)


LEAVES = {
    "bool": lambda: np.eye(3, dtype=bool),
    "int8": lambda: np.int8([-1, 1, 127]),
    "bfloat16": lambda: jnp.array([0.0, -0.0, 1.0], jnp.bfloat16),
    "float64": lambda: 1 + np.arange(3) * 2.0**-52,
    "int64": lambda: np.arange(3) << 32,
    "complex": lambda: np.complex64([1, 1j, 1 + 1j]),
    "keys": lambda: jax.random.split(KEY, 3),
    "swapped": lambda: np.int32([[1, 2], [2, 1], [3, 0]]),
}


@pytest.mark.parametrize("name", LEAVES)
def test_every_bit_of_every_dtype_counts(name):
    @jax.jit
    def leaders(leaf):
        rows = Hashed.of((leaf[jnp.array([0, 1, 2, 1])], jnp.zeros((4, 0))), jnp.ones(4, bool))
        return rows.find_in(rows)[0], rows.hashes

    with jax.enable_x64():
        found, hashes = leaders(LEAVES[name]())
    assert (found.tolist(), len(set(hashes.tolist()))) == ([0, 1, 2, 1], 3)


@pytest.mark.slow
def test_sparse_mazes_get_hashes_of_their_own():
    levels = RandomMazes(num_walls=2).sample_batch(KEY, 5000)
    assert len(np.unique(Hashed.of(levels, jnp.ones(5000, bool)).hashes)) == 5000
