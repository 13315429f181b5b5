import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax.sampling import noise
from tests.helpers import KEY, assert_drawn_from


@pytest.mark.parametrize("bits", [slice(0, 4), slice(20, 24)])
def test_neighbouring_numbers_layers_and_keys_are_independent(bits):
    keys = jax.vmap(jax.random.key)(jnp.arange(400))
    floats = np.asarray(jax.vmap(lambda key: noise.uniform(key, (8, 256)))(keys))
    assert 0 <= floats.min() < floats.max() < 1
    digits = (np.int32(floats * 2**24) >> bits.start) % 16
    for axis in range(3):
        pairs = np.moveaxis(digits, axis, 0)
        assert_drawn_from(16 * pairs[::2] + pairs[1::2], np.full(256, 1 / 256))


def test_a_large_bound_does_not_favour_small_results():
    bound = 2**33 // 9  # A plain remainder would give the lower half 5 chances in 9.
    draws = np.asarray(noise.below(KEY, (100_000,), jnp.int32(bound)))
    assert 0 <= draws.min() < draws.max() < bound
    assert_drawn_from(np.int32(draws < bound // 2), [0.5, 0.5])


@pytest.mark.parametrize("word", [0, 1])
def test_keys_that_differ_by_one_share_no_numbers(word):
    keys = np.zeros((64, 2), np.uint32)
    keys[:, word] = np.arange(64)
    floats = jax.vmap(lambda key: noise.uniform(key, (64,)))(keys)
    assert len(np.unique(floats)) > 4090  # Chance repeats half a number of 4,096.
    with pytest.raises(ValueError, match=r"a single key, got a batch of shape \(64,\)"):
        noise.uniform(keys, (2,))
