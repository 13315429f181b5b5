"""Takes over a state without copying its large arrays, unless their owner still needs them.

``Stateful(replay, replay.init(item))`` must not hold two buffers at once. Yet a state that the
caller keeps must stay theirs, and a write in place would destroy it. So a large array is borrowed
until the first write, which copies it only if something else still refers to it.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core.control import strongly_typed
from plrjax._core.types import PyTree
from plrjax.saving.snapshots import is_key

LARGE = 2**22
"""The size in bytes from which an array is shared. A smaller array is copied."""

Loans = dict[int, np.ndarray]
"""The borrowed leaves by their index, as views, which outlive an array that its owner donates."""


def borrow(state: PyTree) -> tuple[PyTree, Loans]:
    """Copies a state's small arrays and borrows its large ones. Returns it, and the loans."""
    leaves, structure = jax.tree.flatten(state)
    loans = {i: np.asarray(leaf) for i, leaf in enumerate(leaves) if _can_borrow(leaf)}
    copies = jax.block_until_ready(copy([None if i in loans else x for i, x in enumerate(leaves)]))
    own = [leaves[i] if i in loans else x for i, x in enumerate(copies)]
    return jax.tree.unflatten(structure, own), loans


def readable(state: PyTree, loans: Loans) -> PyTree:
    """Returns the state, with a copy of each borrowed array that its owner has since deleted."""
    leaves, structure = jax.tree.flatten(state)
    for i, view in loans.items():
        if leaves[i].is_deleted():
            leaves[i] = jnp.array(view)
    return jax.tree.unflatten(structure, leaves)


def settle(state: PyTree, loans: Loans) -> PyTree:
    """Ends the loans, and copies each borrowed array that something else still refers to.

    The caller must hold the leaves in no pytree but ``state``, or all of them would be copied.
    """
    borrowed = set(loans)
    loans.clear()
    leaves, structure = jax.tree.flatten(state)
    probe = [object()]  # Its item has the reference count of a leaf that only `state` holds.
    leaves.extend(probe)
    *counts, alone = map(sys.getrefcount, leaves)
    for i in borrowed:
        if counts[i] > alone:
            leaves[i] = jnp.copy(leaves[i])
    return jax.tree.unflatten(structure, leaves[:-1])


@jax.jit
def copy(state: PyTree) -> PyTree:
    return jax.tree.map(jnp.copy, strongly_typed(state))


def _can_borrow(leaf: object) -> bool:
    """Returns whether a leaf is large, and was not put on a device, where it may share memory."""
    if not isinstance(leaf, jax.Array) or is_key(leaf):
        return False
    return leaf.nbytes >= LARGE and not (leaf.committed or leaf.weak_type)
