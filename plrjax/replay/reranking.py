"""The schedule on which a buffer that ranks its items ranks them all again."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from plrjax._core.control import when

Order = TypeVar("Order")


def due_next(every: int) -> Int[Array, ""]:
    """Returns the count of writes to start from, so that the first priorities cause a ranking."""
    return jnp.int32(every - 1)


def rerank_if_due(
    every: int, writes: Int[Array, ""], has_priorities: bool, fresh: Callable[[], Order], old: Order
) -> tuple[Int[Array, ""], Order]:
    """Counts one call of ``add`` or ``update``, and returns the new count and the order to keep.

    With ``every=1`` the order is always fresh. Otherwise only calls that give priorities count, so
    a plain ``add`` never pays for a pass over the buffer.
    """
    if every == 1:
        return writes, fresh()
    if not has_priorities:
        return writes, old
    due: jax.Array = writes + 1 >= every
    return jnp.where(due, 0, writes + 1), when(due, lambda _: fresh(), old)
