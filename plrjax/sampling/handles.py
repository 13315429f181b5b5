"""References to what a store has drawn, which notice when it has been overwritten."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from plrjax._core import checks
from plrjax._core.arrays import gather
from plrjax._core.nodes import Node


class Handle(Node):
    """Says which entries an update is for.

    Attributes:
        slot: Where the entry is, or -1 for none.
        generation: How often that slot had been filled, which tells its occupants apart.
    """

    slot: Int[Array, "K"]
    generation: UInt32[Array, "K"]


def none(n: int) -> Handle:
    """Handles that change nothing."""
    return Handle(jnp.full(n, -1, jnp.int32), jnp.zeros(n, jnp.uint32))


def issue(generations: UInt32[Array, "N"], slots: Int[Array, "K"]) -> Handle:
    """Handles to the present occupants of the slots. A slot out of range gives none."""
    valid = (slots >= 0) & (slots < len(generations))
    return Handle(jnp.where(valid, slots, -1), jnp.where(valid, gather(generations, slots), 0))


def is_current(handle: Handle, generations: UInt32[Array, "N"]) -> Bool[Array, "K"]:
    """Whether each handle's slot is in range and still holds what was drawn."""
    now = issue(generations, handle.slot)
    return (now.generation > 0) & (now.generation == handle.generation)


def checked(handle: Handle) -> Handle:
    """Returns the handle as JAX arrays, once both are vectors of one length."""
    if not isinstance(handle, Handle):
        raise TypeError(f"handle must be the Handle of a draw, got {type(handle).__name__}")
    slot = checks.integers("handle.slot", handle.slot)
    if slot.ndim != 1:
        raise ValueError(f"handle.slot must be a vector, got shape {slot.shape}")
    checks.shape("handle.generation", handle.generation, slot.shape)
    return Handle(slot, jnp.asarray(handle.generation, jnp.uint32))
