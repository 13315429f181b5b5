"""The partitions that EM starts from: k-means, for every size of a family at once."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from plrjax._core.arrays import squared_distances
from plrjax._core.types import Key
from plrjax.curricula.teachers.gmm.family import Family
from plrjax.curricula.teachers.gmm.gaussians import EXACT
from plrjax.sampling import noise

_NUM_ROUNDS = 8  # Rounds of Lloyd's algorithm. More did not raise the likelihood that EM ends at.


def partition(
    key: Key, family: Family, data: Float[Array, "D N"], valid: Bool[Array, "N"]
) -> Float[Array, "C N"]:
    """Assigns each valid row to one component of each mixture, by a 1. A component may get none."""

    def move(_: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        centres, _ = carry
        shares = (family.is_least(squared_distances(centres, data)) & valid[None]).astype(
            jnp.float32
        )
        mass = shares.sum(axis=1, keepdims=True)
        means = jnp.matmul(shares, data.T, precision=EXACT) / mass
        return jnp.where(mass > 0, means, centres), shares

    centres = _seeds(key, family.largest, data, valid)[family.position]
    blank = jnp.zeros((len(centres), len(valid)), jnp.float32)
    return jax.lax.fori_loop(0, _NUM_ROUNDS, move, (centres, blank))[1]


def _seeds(key: Key, n: int, data: Float[Array, "D N"], valid: Bool[Array, "N"]) -> jax.Array:
    """Picks n centres by greedy k-means++. The first k of them seed k clusters.

    The method is from Arthur and Vassilvitskii 2007.
    """
    num_tries = 4 + int(math.log(n))
    waits = noise.waits(key, (n, num_tries, len(valid)))

    def add(distances: jax.Array, waits: jax.Array) -> tuple[jax.Array, jax.Array]:
        rates = jnp.where(valid, jnp.where(distances < jnp.inf, distances, 1)[None] / waits, -1)
        tries = data.T[rates.argmax(axis=1)]
        after = jnp.minimum(distances[None], squared_distances(tries, data))
        best = jnp.where(valid, after, 0).sum(axis=1).argmin()
        return after[best], tries[best]

    return jax.lax.scan(add, jnp.full(len(valid), jnp.inf, jnp.float32), waits)[1]
