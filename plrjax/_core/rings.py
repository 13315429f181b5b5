"""Writes to a ring: a pytree with a fixed number of rows, whose oldest rows are overwritten."""

from typing import TypeVar

import jax
import jax.numpy as jnp

from plrjax._core.control import put

Tree = TypeVar("Tree")


def append(
    ring: Tree, head: jax.Array, rows: Tree, count: jax.Array, offsets: jax.Array | None = None
) -> tuple[Tree, jax.Array]:
    """Writes ``count`` new rows to a ring.

    Args:
        ring: A pytree of [N, ...] arrays.
        head: The slot that is written next.
        rows: [K] the rows to take the new ones from.
        count: How many rows are new, and so how far the head moves.
        offsets: [K] each row's distance from the head, by default 0, 1, 2 and so on. A row whose
            offset is ``count`` or more is dropped. No two other rows may share a slot.

    Returns:
        The new ring and its new head.
    """
    capacity, num_rows = (len(jax.tree.leaves(x)[0]) for x in (ring, rows))
    offsets = jnp.arange(num_rows, dtype=jnp.int32) if offsets is None else offsets
    slots = jnp.where(offsets < count, (head + offsets) % capacity, capacity)
    return put(ring, slots, rows), (head + count) % capacity
