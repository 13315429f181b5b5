"""A mass for each slot, in a sum tree for the draws and a min tree for the importance weights."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from plrjax._core.arrays import as_rows, gather
from plrjax._core.control import select, when_or_masked
from plrjax._core.nodes import Node
from plrjax._core.types import Key
from plrjax.replay.odds import Odds, draw_evenly, even_odds
from plrjax.replay.ring import Ring
from plrjax.sampling import trees
from plrjax.sampling.strata import Rows
from plrjax.sampling.trees import ShallowMinTree, SumTree


class Masses(Node):
    """Each slot's unnormalised probability, or mass, which is finite and at least 0.

    Attributes:
        sums: A sum tree with a leaf for each slot.
        minima: A min tree with a leaf for each row of the sum tree's leaves, since a write has just
            read that row anyway. Only masses above 0 count, as no others can be drawn.
    """

    sums: SumTree
    minima: ShallowMinTree

    @classmethod
    def of(cls, values: Float[Array, "N"]) -> Self:
        values = jax.lax.optimization_barrier(values)  # XLA takes seconds to fold constants.
        sums = SumTree.from_values(values)
        return cls(sums, ShallowMinTree.from_values(_least(as_rows(values, sums.rows.shape[1], 0))))

    def set(self, slots: Int[Array, "K"], values: Float[Array, "K"], distinct: bool) -> Self:
        """Sets masses, and ignores slots of N or more.

        Unless the caller promises that the slots are ``distinct``, the last of a repeated slot
        wins.
        """
        # The min tree's last write read the sums, so this write must wait for it to be in place.
        where = (slots < self.sums.capacity) & trees.once_written(self.minima)
        slots = jnp.where(where, slots, self.sums.rows.size)
        sums = (trees.assign if distinct else trees.assign_last)(self.sums, slots, values)
        rows = slots // sums.rows.shape[1]
        minima = trees.assign(self.minima, rows, _least(gather(sums.rows, rows)))
        return self.replace(sums=sums, minima=minima)

    def draw(
        self, key: Key, ring: Ring, rows: Rows, stratified: bool
    ) -> tuple[Int[Array, "n"], Odds]:
        """Draws slots in proportion to their masses, or uniformly if all masses are 0."""
        slots, masses = trees.draw(self.sums, key, *rows, stratified)
        odds = self._odds(masses)
        # The slots then depend on every read of the trees, so their update can be in place.
        return when_or_masked(
            odds.total == 0, lambda _: draw_evenly(key, ring, rows, stratified), (slots, odds)
        )

    def odds(self, ring: Ring, slots: Int[Array, "K"]) -> Odds:
        odds = self._odds(gather(self.sums.values, slots))
        return select(odds.total == 0, even_odds(ring, slots), odds)

    def _odds(self, masses: jax.Array) -> Odds:
        return Odds(masses, self.sums.total(), self.minima.least())


def _least(rows: jax.Array) -> jax.Array:
    """Returns each row's smallest mass above 0.

    Positive floats are ordered as their bits are, and a minimum of integers is several times
    faster.
    """
    bits = jax.lax.bitcast_convert_type(jnp.where(rows > 0, rows, jnp.inf), jnp.int32)
    return jax.lax.bitcast_convert_type(bits.min(axis=1), jnp.float32)
