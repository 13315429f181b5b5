"""Gives a restored state new random keys, so that two restarts from it need not go alike."""

import re

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from plrjax._core.types import Key, PyTree


def keys_in(env_state: PyTree) -> dict[int, jax.Array]:
    """Returns the random keys of some states, as raw data, by their index among the leaves.

    A key is typed, or is a pair of uint32 with ``key`` or ``rng`` in its name.
    """
    found = {}
    for i, (path, leaf) in enumerate(jax.tree.leaves_with_path(env_state)):
        is_named = re.search("key|rng", jax.tree_util.keystr(path), re.IGNORECASE)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            found[i] = jax.random.key_data(leaf)
        elif is_named and leaf.dtype == jnp.uint32 and leaf.shape[-1:] == (2,):
            found[i] = leaf
    return found


def changing(env_state: PyTree, follows: Bool[Array, "S-1 B"]) -> Bool[Array, "keys"]:
    """Returns which keys of [S, B] states change from one row to the next within an episode.

    Only such a key is a source of chance. One that never changes may define the level.
    """
    changes = (
        (data[1:] != data[:-1]).any(axis=range(2, data.ndim))
        for data in keys_in(env_state).values()
    )
    return jnp.array([(x & follows).any() for x in changes], bool)


def rekeyed(key: Key, env_state: PyTree, where: Bool[Array, "keys"]) -> PyTree:
    """Replaces the keys in a mask by new ones."""
    leaves, structure = jax.tree.flatten(env_state)
    for k, (i, data) in enumerate(keys_in(env_state).items()):
        bits = jax.random.bits(jax.random.fold_in(key, k), data.shape, data.dtype)
        new = jnp.where(where[k], bits, data)
        if leaves[i].dtype != data.dtype:
            new = jax.random.wrap_key_data(new, impl=jax.random.key_impl(leaves[i]))
        leaves[i] = new
    return jax.tree.unflatten(structure, leaves)
