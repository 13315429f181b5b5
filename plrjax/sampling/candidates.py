"""Distinct draws from a long list in constant time, by taking the best of a few candidates."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.arrays import gather, positions
from plrjax._core.types import Key
from plrjax.sampling import strata
from plrjax.sampling.draws import highest


class Candidates(NamedTuple):
    """Distinct entries of a list, from which the best are then drawn.

    Attributes:
        entries: The candidates' indices in the list, padded to a static length.
        num_in_play: How many of the first ``entries`` are candidates, and not padding.
        where: The rows of the draw that need an entry.
    """

    entries: Int[Array, "C"]
    num_in_play: Int[Array, ""]
    where: Bool[Array, "n"]

    @classmethod
    def of(cls, key: Key, size: int, where: Bool[Array, "n"], per_row: int) -> Self:
        """Picks ``per_row`` candidates for each unmasked row, or the whole list if that is shorter.

        The list is cut into equal stretches, and each gives one candidate. The stretches start at a
        random place, so every entry has the same chance.
        """
        checks.size("num_candidates times the number of draws", per_row * len(where), maximum=2**24)
        count = (per_row * where.sum(dtype=jnp.int32)).clip(1, size)
        rows = strata.Rows(min(per_row * len(where), size), count)
        return cls(strata.from_one(key, rows, jnp.int32(size), stratified=True), count, where)

    @property
    def in_play(self) -> Bool[Array, "C"]:
        return positions(self.entries) < self.num_in_play

    def best(self, merits: Float[Array, "C"]) -> Int[Array, "n"]:
        """Gives each row one of the entries of highest merit. Only too short a list repeats any."""
        ranked = highest(len(self.where), jnp.fmax(merits, -1e30), self.in_play)
        rank = (jnp.cumsum(self.where, dtype=jnp.int32) - 1).clip(0) % self.num_in_play
        return gather(self.entries, gather(ranked, rank))
