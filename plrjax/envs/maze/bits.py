"""A grid packed into bits: a small state, from which a view is cut with shifts and no gather."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, UInt32

from plrjax._core.arrays import positions
from plrjax._core.nodes import Node


class PackedGrid(Node):
    """Each row in words of 32 columns, the leftmost in the lowest bit."""

    words: UInt32[Array, "*batch height words"]
    width: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, grid: Bool[Array, "height width"]) -> "PackedGrid":
        height, width = grid.shape
        per_word = min(width, 32)
        runs = jnp.pad(grid, ((0, 0), (0, -width % per_word))).reshape(height, -1, per_word)
        bits = runs.astype(jnp.uint32) << positions(runs, jnp.uint32)
        return cls(bits.sum(axis=-1, dtype=jnp.uint32), width)

    def unpacked(self) -> Bool[Array, "*batch height width"]:
        word, bit = jnp.divmod(jnp.arange(self.width, dtype=jnp.uint32), 32)
        words = self.words[..., word]
        return (words >> jnp.broadcast_to(bit, words.shape)) & 1 == 1

    def square(self, top: jax.Array, left: jax.Array) -> UInt32[Array, ""]:
        """Five rows of five cells, as 25 bits in reading order. Cells outside the grid are 0."""
        height, num_words = self.words.shape
        row = jnp.arange(height, dtype=jnp.int32)[:, None] - top
        offset = left - 32 * jnp.arange(num_words, dtype=jnp.int32)[None]
        drop, lift = (shift.clip(0, 31).astype(jnp.uint32) for shift in (offset, -offset))
        five = (self.words >> drop << lift) & jnp.where(offset < 32, jnp.uint32(31), 0)
        placed = jnp.where((row >= 0) & (row < 5), five << (5 * row).astype(jnp.uint32), 0)
        return placed.sum(dtype=jnp.uint32)
