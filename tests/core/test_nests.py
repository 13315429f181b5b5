import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import nests


def test_as_matrix_joins_the_leaves_and_leaves_out_keys():
    keys = jax.random.split(jax.random.key(0))
    tree = {"b": jnp.arange(4).reshape(2, 1, 2), "a": jnp.array([True, False]), "key": keys}
    matrix = nests.as_matrix(tree)
    assert matrix.dtype == jnp.float32
    np.testing.assert_array_equal(matrix, [[1, 0, 1], [0, 2, 3]])


def test_as_matrix_takes_one_item_or_no_numbers():
    np.testing.assert_array_equal(nests.as_matrix((0.5, jnp.ones((1, 2))), 1), [[0.5, 1, 1]])
    assert nests.as_matrix(None, 3).shape == (3, 0)
