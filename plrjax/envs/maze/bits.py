"""A grid packed into bits: a small state, from which a view is cut with shifts and no gather."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, UInt32

from plrjax._core.arrays import pack_bits
from plrjax._core.nodes import Node


class PackedGrid(Node):
    """A grid of flags, with each row in words of 32 columns. The leftmost is the lowest bit."""

    words: UInt32[Array, "*batch height words"]
    width: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, grid: Bool[Array, "*batch height width"]) -> "PackedGrid":
        *rows, width = grid.shape
        per_word = min(width, 32)
        padded = jnp.pad(grid, [(0, 0)] * len(rows) + [(0, -width % per_word)])
        runs = padded.reshape(*rows, padded.shape[-1] // per_word, per_word)
        return cls(pack_bits(runs), width)

    def unpacked(self) -> Bool[Array, "*batch height width"]:
        word, bit = jnp.divmod(jnp.arange(self.width, dtype=jnp.uint32), 32)
        words = self.words[..., word]
        return (words >> jnp.broadcast_to(bit, words.shape)) & 1 == 1

    def neighbours(self) -> UInt32[Array, "*batch height words"]:
        """Returns the cells next to a true cell. Some may lie beyond the last column."""
        above, below, left, right = (
            _moved(self.words, by, axis) for axis in (-2, -1) for by in (1, -1)
        )
        return above | below | self.words << 1 | left >> 31 | self.words >> 1 | right << 31

    def square(self, top: jax.Array, left: jax.Array) -> UInt32[Array, ""]:
        """Returns 5 by 5 cells as 25 bits, in reading order. Cells outside the grid are 0."""
        height, num_words = self.words.shape
        row = jnp.arange(height, dtype=jnp.int32)[:, None] - top
        offset = left - 32 * jnp.arange(num_words, dtype=jnp.int32)[None]
        drop, lift = (shift.clip(0, 31).astype(jnp.uint32) for shift in (offset, -offset))
        five = (self.words >> drop << lift) & jnp.where(offset < 32, jnp.uint32(31), 0)
        placed = jnp.where((row >= 0) & (row < 5), five << (5 * row).astype(jnp.uint32), 0)
        return placed.sum(dtype=jnp.uint32)


def _moved(words: jax.Array, by: int, axis: int) -> jax.Array:
    """Shifts words along an axis, and fills with 0. It uses a roll, as XLA does not fuse a pad."""
    place = jax.lax.broadcasted_iota(jnp.int32, words.shape, words.ndim + axis) - by
    return jnp.where((place >= 0) & (place < words.shape[axis]), jnp.roll(words, by, axis), 0)
