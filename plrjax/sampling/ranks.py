"""Exact average ranks, kept up to date without sorting every score again."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from plrjax._core.arrays import TrueIndex, count_at_most, gather
from plrjax._core.control import when

_ABSENT = -(2**31) + 1  # The key of an entry that is not ranked: below that of any float.
_MIN_MOVES = 512


class Ranks(struct.PyTreeNode):
    """A cache of ranks: 1 is the highest score, and ties share their average rank.

    It remembers the scores that it ranked, so ``refresh`` finds what has changed by itself and
    the cache cannot fall out of step with its owner.

    Attributes:
        keys: The ranked scores, as integers in the same order.
        rivals: For entry i, the sum over all j of ``(keys[j] > keys[i]) + (keys[j] >= keys[i])``.
            That is twice its rank less 1. Being a sum, it can be corrected term by term.
    """

    keys: Int[Array, "N"]
    rivals: Int[Array, "N"]

    @classmethod
    def empty(cls, size: int) -> "Ranks":
        """Ranks with no entry present."""
        return cls(jnp.full(size, _ABSENT, jnp.int32), jnp.full(size, size, jnp.int32))

    @classmethod
    def of(cls, scores: Float[Array, "N"], present: Bool[Array, "N"]) -> "Ranks":
        """Ranks the present scores from scratch."""
        return _sort(_keys(scores, present))

    @property
    def values(self) -> Float[Array, "N"]:
        """Each entry's rank. Absent entries rank below all the others."""
        return (self.rivals.astype(jnp.float32) + 1) / 2

    def refresh(self, scores: Float[Array, "N"], present: Bool[Array, "N"]) -> "Ranks":
        """Equals ``Ranks.of(scores, present)``, in O(N log K) if only K scores have changed."""
        keys = _keys(scores, present)
        changed = keys != self.keys
        max_moves = max(_MIN_MOVES, len(keys) // 128)
        if len(keys) <= 4 * max_moves:  # A move would sort as many keys as there are.
            return when(changed.any(), lambda _: _sort(keys), self)
        moved = TrueIndex.of(changed)
        few = (moved.count > 0) & (moved.count <= max_moves)
        ranks = when(few, lambda ranks: _move(ranks, keys, moved, max_moves), self)
        return when(moved.count > max_moves, lambda _: _sort(keys), ranks)


def _keys(scores: jax.Array, present: jax.Array) -> jax.Array:
    """Integers ordered as the scores are. XLA sorts them several times faster than floats."""
    bits = jax.lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.int32)
    magnitude = bits & 0x7FFFFFFF
    return jnp.where(present, jnp.where(bits < 0, -magnitude, magnitude), _ABSENT)


def _sort(keys: jax.Array) -> Ranks:
    table = jax.lax.sort(keys, is_stable=False)
    at_most = count_at_most(table, jnp.stack([keys, keys - 1]))
    return Ranks(keys, 2 * len(keys) - at_most[0] - at_most[1])


def _move(ranks: Ranks, keys: jax.Array, moved: TrueIndex, max_moves: int) -> Ranks:
    """Corrects the ranks for at most ``max_moves`` changed keys."""
    row = jnp.arange(max_moves, dtype=jnp.int32)
    slot = jnp.where(row < moved.count, moved.nth(row), len(keys))
    # A padding row moves from absent to absent, which cancels.
    old, new = (k.at[slot].get(mode="fill", fill_value=_ABSENT) for k in (ranks.keys, keys))

    # k >= x is k + 1 > x, so one search in a table of k and k + 1 counts both terms of `rivals`.
    old_table, new_table = (
        jax.lax.sort(jnp.concatenate([k, k + 1]), is_stable=False) for k in (old, new)
    )
    place = count_at_most(new_table, keys)
    rivals = ranks.rivals + count_at_most(old_table, keys) - place

    # The moved entries need their own counts, which a histogram of the places gives.
    histogram = jnp.zeros(len(new_table) + 1, jnp.int32).at[place].add(1)
    at_or_past = jax.lax.cumsum(histogram, reverse=True)
    above, at_or_above = gather(at_or_past, count_at_most(new_table, jnp.stack([new + 1, new])))
    return Ranks(keys, rivals.at[slot].set(above + at_or_above, mode="drop"))
