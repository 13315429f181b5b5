"""Distinct draws from a long list, in a time that does not grow with it: the best of a few."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.arrays import gather, positions
from plrjax._core.types import Key
from plrjax.sampling import strata
from plrjax.sampling.draws import highest


class Candidates(NamedTuple):
    """Distinct entries of a list, of which the first ``num_in_play`` are in play.

    Attributes:
        where: The rows that are to be drawn.
    """

    entries: Int[Array, "C"]
    num_in_play: Int[Array, ""]
    where: Bool[Array, "n"]

    @classmethod
    def of(cls, key: Key, size: int, where: Bool[Array, "n"], per_row: int) -> Self:
        """One from each of as many stretches of the list as are needed, or else the whole list.

        The stretches start at a random place, so every entry has the same chance.
        """
        checks.size("num_candidates times the number of draws", per_row * len(where), maximum=2**24)
        count = (per_row * where.sum(dtype=jnp.int32)).clip(1, size)
        rows = strata.Rows(min(per_row * len(where), size), count)
        return cls(strata.from_one(key, rows, jnp.int32(size), stratified=True), count, where)

    @property
    def in_play(self) -> Bool[Array, "C"]:
        return positions(self.entries) < self.num_in_play

    def best(self, merits: Float[Array, "C"]) -> Int[Array, "n"]:
        """An entry for each row. They repeat only if the list is shorter than the draw."""
        ranked = highest(len(self.where), jnp.fmax(merits, -1e30), self.in_play)
        rank = (jnp.cumsum(self.where, dtype=jnp.int32) - 1).clip(0) % self.num_in_play
        return gather(self.entries, gather(ranked, rank))
