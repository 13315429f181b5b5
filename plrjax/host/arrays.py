"""Between what a NumPy loop has and what ``jit`` takes."""

from typing import Any

import jax
import numpy as np

from plrjax import Trajectory
from plrjax._core.types import PyTree
from plrjax.runs.storage.snapshots import is_key

_FLOATS = ("scores", "priorities", "successes", "trials", "best_return", "beta")
_INTEGERS = ("tasks", "actors", "num_edits", "mode")
_MASKS = ("where", "exclude")


def as_numpy(tree: PyTree) -> PyTree:
    """Copies, which the caller may write to."""
    if any(map(is_key, jax.tree.leaves(tree))):
        raise TypeError("a typed key has no NumPy form; use a seed, as from jax.random.bits(key)")
    return jax.tree.map(np.array, tree)


def as_arguments(given: dict[str, Any]) -> dict[str, Any]:
    return {name: None if x is None else _argument(name, x) for name, x in given.items()}


def as_arrays(tree: PyTree) -> PyTree:
    """A list is one array, of numbers or of rows. Dicts and tuples are the tree's branches."""
    return jax.tree.map(np.asarray, tree, is_leaf=lambda x: isinstance(x, list))


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, Trajectory):
        return value  # Padding converts its fields.
    if name in _FLOATS:
        return np.asarray(value, np.float32)
    if name not in _INTEGERS + _MASKS:
        return as_arrays(value)
    array = np.asarray(value)
    if name in _MASKS:
        return array if array.size else array.astype(bool)
    if not array.size:
        return array.astype(np.int32)
    if array.dtype.kind not in "iu":
        return array  # Flags for a mode, or else the method says what is wrong.
    # What does not fit stays out of range, where `jit` would wrap it around.
    return array.astype(np.int64).clip(-1, 2**31 - 1).astype(np.int32)
