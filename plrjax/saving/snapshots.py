"""A pytree as plain arrays on the host, which can be put back on any devices."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from plrjax._core.nests import by_path
from plrjax._core.types import PyTree
from plrjax.saving import migrations

_PYTHON = "python"
_SCALARS = (bool, int, float, complex)


class Leaf(NamedTuple):
    """The path, shape and type of one leaf.

    ``kind`` is a dtype's name, ``key<fry>`` for a random key, or ``python`` for a Python scalar.
    """

    name: str
    shape: tuple[int, ...]
    kind: str


class Snapshot(NamedTuple):
    """A pytree's leaves as NumPy arrays, with random keys held as their data.

    ``version`` is the format that the leaves' names belong to.
    """

    leaves: list[Leaf]
    arrays: list[np.ndarray]
    version: int = migrations.FORMAT_VERSION

    def to_tree(self, like: PyTree) -> PyTree:
        """Rebuilds the pytree, with each leaf of the type and on the devices of ``like``'s.

        Raises:
            ValueError: If a leaf is missing or left over, or has another shape or dtype.
        """
        stored = {leaf.name: (leaf, x) for leaf, x in zip(self.leaves, self.arrays, strict=True)}

        def rebuild(path: Any, model: Any) -> Any:
            wanted = _leaf(path, model)
            source = migrations.source_of(wanted.name, stored, self.version)
            if not isinstance(source, str):
                return _like(np.full(wanted.shape, source), model)
            if source not in stored:
                raise ValueError(f"{wanted.name} was not saved")
            leaf, array = stored.pop(source)
            kinds = {leaf.kind, wanted.kind}
            if leaf.shape != wanted.shape or (len(kinds) > 1 and _PYTHON not in kinds):
                raise ValueError(
                    f"{leaf.name} was saved as {leaf.kind}{list(leaf.shape)}, and is now "
                    f"{wanted.kind}{list(wanted.shape)}"
                )
            if leaf.kind == _PYTHON != wanted.kind and not _fits(array, model.dtype):
                raise ValueError(f"{leaf.name} was saved as {array}, which no {wanted.kind} holds")
            return _like(array, model)

        tree = jax.tree_util.tree_map_with_path(rebuild, like)
        if stored:
            raise ValueError(f"{next(iter(stored))} was saved, and now has no place in the state")
        return tree


def take(tree: PyTree, share_from: float = math.inf) -> Snapshot:
    """Copies a pytree to the host, after which the pytree may be donated.

    All processes that hold a part of the pytree must call this.

    Args:
        tree: Arrays, random keys and Python numbers.
        share_from: An array of at least this many bytes is not copied if it is on the host. A view
            of a JAX array is read-only, and JAX copies the array if it is then donated.
    """
    found = jax.tree_util.tree_leaves_with_path(tree)
    leaves = [_leaf(path, x) for path, x in found]
    arrays = map(_to_host, without_keys([x for _, x in found]))
    return Snapshot(leaves, [x if x.nbytes >= share_from else x.copy() for x in arrays])


def leaves_of(tree: PyTree) -> list[str]:
    """Describes each leaf's name, dtype and shape, for a message. The leaves may be traced."""
    return [f"{name} ({x.dtype}{list(x.shape)})" for name, x in by_path(tree, "state").items()]


def is_key(leaf: Any) -> bool:
    dtype: Any = getattr(leaf, "dtype", None)
    is_plain = dtype is None or isinstance(dtype, np.dtype)  # This is far quicker to ask.
    return not is_plain and jnp.issubdtype(dtype, jax.dtypes.prng_key)


def without_keys(tree: PyTree) -> PyTree:
    """Replaces each typed random key in a pytree by its raw data."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)


def with_key_of(data: Any, model: Any) -> Any:
    """Reverses ``without_keys`` for one leaf, if ``model`` is a key or the shape of one."""
    if not is_key(model):
        return data
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(jnp.zeros((), model.dtype)))


def _leaf(path: Any, x: Any) -> Leaf:
    name = "state" + jax.tree_util.keystr(path)
    if isinstance(x, jax.core.Tracer):
        raise TypeError(f"{name} is traced; save and restore outside jit, scan and vmap")
    if type(x) in _SCALARS and np.asarray(x).dtype != object:
        return Leaf(name, (), _PYTHON)
    if not is_key(x) and not (hasattr(x, "dtype") and _is_numeric(x.dtype)):
        raise TypeError(f"{name} must be a number or an array of them, got a {type(x).__name__}")
    return Leaf(name, tuple(x.shape), str(x.dtype))


def _is_numeric(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.number) or dtype == np.bool_


def _fits(number: np.ndarray, dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact) or (
        _is_numeric(dtype) and number.astype(dtype) == number
    )


def _to_host(x: Any) -> np.ndarray:
    if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
        x = multihost_utils.process_allgather(x, tiled=True)
    return np.asarray(x)


def _like(array: np.ndarray, model: Any) -> Any:
    """Converts a host array to the type, dtype and devices of the leaf ``model``."""
    if type(model) in _SCALARS:
        return array.item()
    if isinstance(model, np.ndarray | np.generic):
        array = array.astype(model.dtype)
        return array if isinstance(model, np.ndarray) else array[()]
    if not is_key(model):
        array = np.asarray(array, model.dtype)
    if model.sharding is None or not getattr(model, "committed", True):
        placed = jnp.array(array)
    else:
        placed = jax.make_array_from_callback(array.shape, model.sharding, array.__getitem__)
    if is_key(model):
        return with_key_of(placed, model)
    return _weakly_typed(placed) if model.weak_type else placed  # Or jit would trace again.


@jax.jit
def _weakly_typed(array: jax.Array) -> jax.Array:
    """Returns a weakly typed copy, by overwriting an array that was made of a Python number."""
    return jnp.full(array.shape, np.zeros((), array.dtype).item()).at[...].set(array)
