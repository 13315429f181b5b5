"""References to drawn entries of a store, which can tell when an entry has been overwritten."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from plrjax._core import checks
from plrjax._core.arrays import gather
from plrjax._core.nodes import Node


class Handle(Node):
    """A reference to the entries that were drawn, which tells an update where to write.

    Attributes:
        slot: [K] The slot of each entry, or -1 for no entry.
        generation: [K] How often that slot had been filled at the draw. An update for an entry that
            has been replaced since is recognised by this.
    """

    slot: Int[Array, "K"]
    generation: UInt32[Array, "K"]


def none(n: int) -> Handle:
    """Returns n handles that refer to no entry, so that an update with them changes nothing."""
    return Handle(jnp.full(n, -1, jnp.int32), jnp.zeros(n, jnp.uint32))


def issue(generations: UInt32[Array, "N"], slots: Int[Array, "K"]) -> Handle:
    """Returns handles to the entries now in the slots. A slot out of range refers to no entry."""
    valid = (slots >= 0) & (slots < len(generations))
    return Handle(jnp.where(valid, slots, -1), jnp.where(valid, gather(generations, slots), 0))


def is_current(handle: Handle, generations: UInt32[Array, "N"]) -> Bool[Array, "K"]:
    """Returns whether each handle's slot is in range and still holds what was drawn."""
    now = issue(generations, handle.slot)
    return (now.generation > 0) & (now.generation == handle.generation)


def checked(handle: Handle) -> Handle:
    """Checks that a handle's fields are vectors of one length, and returns them as JAX arrays."""
    if not isinstance(handle, Handle):
        raise TypeError(f"handle must be the Handle of a draw, got {type(handle).__name__}")
    slot = checks.integers("handle.slot", handle.slot)
    if slot.ndim != 1:
        raise ValueError(f"handle.slot must be a vector, got shape {slot.shape}")
    checks.shape("handle.generation", handle.generation, slot.shape)
    return Handle(slot, jnp.asarray(handle.generation, jnp.uint32))
