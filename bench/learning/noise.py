"""Features that say nothing, to show what Forecast does when it is given useless ones."""

import jax
import jax.numpy as jnp

from plrjax.sampling.noise import mix


def features(level):
    """Eight numbers from a hash of the level, so that a model can only learn them by heart."""
    numbers = jnp.concatenate([jnp.float32(x).ravel() for x in jax.tree.leaves(level)])
    places = mix(jnp.arange(1, len(numbers) + 1, dtype=jnp.uint32))
    digest = mix(jax.lax.bitcast_convert_type(numbers, jnp.uint32) + places).sum()
    return mix(digest + jnp.arange(8, dtype=jnp.uint32)) >> 8
