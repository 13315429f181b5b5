"""The probabilities that a buffer reports with a draw, and the uniform draw that all can make."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core.types import Key
from plrjax.replay.ring import Ring
from plrjax.sampling import strata
from plrjax.sampling.strata import Rows


class Odds(NamedTuple):
    """The unnormalised probabilities, or masses, of some slots.

    Attributes:
        masses: [K] the slots' masses. A slot's probability is its mass over ``total``.
        total: The sum of the masses of all slots.
        least: The smallest mass above 0, which has the largest importance weight.
    """

    masses: Float[Array, "K"]
    total: Float[Array, ""]
    least: Float[Array, ""]


def even_odds(ring: Ring, slots: jax.Array) -> Odds:
    """Returns the odds of the given slots under a uniform draw."""
    return Odds(jnp.ones(slots.shape, jnp.float32), ring.size.astype(jnp.float32), jnp.float32(1))


def draw_evenly(key: Key, ring: Ring, rows: Rows, stratified: bool) -> tuple[jax.Array, Odds]:
    """Draws filled slots uniformly, and returns them with their odds."""
    slots = ring.nth_filled(strata.from_one(key, rows, ring.size, stratified))
    return slots, even_odds(ring, slots)
