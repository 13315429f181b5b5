"""Conversions between the values that a NumPy loop has and the arrays that ``jit`` takes.

``jit`` silently narrows 64-bit values to 32 bits, so they are cast and checked here first.
"""

from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plrjax import Handle, Ticket, Trajectory
from plrjax._core import checks
from plrjax._core.types import PyTree
from plrjax.saving.snapshots import is_key

_FLOATS = ("scores", "priorities", "successes", "trials", "best_return", "beta")
_INTEGERS = ("tasks", "actors", "num_edits", "mode")
_MASKS = ("where", "exclude")


def as_numpy(tree: PyTree) -> PyTree:
    """Returns writable NumPy copies. A typed key has no NumPy form, and stays a JAX array."""
    return jax.tree.map(lambda x: jnp.copy(x) if is_key(x) else np.array(x), tree)


def to_numpy(value: Any, dtype: Any = None) -> np.ndarray:
    """Does as ``np.asarray``, and also reads tensors on a GPU, with a gradient, or of bfloat16."""
    try:
        return np.asarray(value, dtype)
    except (TypeError, RuntimeError):
        is_list = isinstance(value, list | tuple)
        return np.asarray([to_numpy(x) for x in value] if is_list else from_tensor(value), dtype)


def from_tensor(value: Any) -> Any:
    """Returns a PyTorch tensor as a NumPy array. Anything else stays as it is."""
    if not (hasattr(value, "detach") and hasattr(value, "is_floating_point")):
        return value
    value = value.detach().cpu()
    return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()


def as_arguments(given: dict[str, Any], stores: Mapping[str, PyTree]) -> dict[str, Any]:
    """Converts a method's arguments to arrays, and leaves out those that are ``None``.

    Args:
        given: The arguments, by name.
        stores: For each argument that the method will store, the shapes of what it is written to.
    """
    return {
        name: as_rows(name, x, stores[name]) if name in stores else _argument(name, x)
        for name, x in given.items()
        if x is not None
    }


def as_arrays(name: str, tree: PyTree) -> PyTree:
    """Converts a pytree's leaves to arrays. A list is one array, or dict rows to stack."""

    def convert(path: Any, value: Any) -> PyTree:
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            return as_arrays(name, jax.tree.map(lambda *rows: to_numpy(rows), *value))
        label = name + jax.tree_util.keystr(path)
        array = _array(label, value)
        return _cast(label, array, jax.dtypes.canonicalize_dtype(array.dtype, True))

    return jax.tree_util.tree_map_with_path(convert, tree, is_leaf=lambda x: isinstance(x, list))


def as_rows(name: str, given: PyTree, store: PyTree) -> PyTree:
    """Converts a batch to the containers and dtypes of the store that it will be written to.

    Any mapping serves for a dict, any sequence for an array, and a list of items for a batch. A
    batch that does not fit the store is passed on, so that the method can say how the two differ.
    """
    if _is_ready(given, store):
        return given
    if type(given) is dict is type(store) and given.keys() == store.keys():
        # The usual batch, for which the general way below would take five times as long.
        return {key: as_rows(f"{name}[{key!r}]", x, store[key]) for key, x in given.items()}
    given = _listed(name, given)
    if isinstance(store, jax.ShapeDtypeStruct):
        if isinstance(given, Mapping | None):
            return given
        array = _array(name, given)
        return _cast(
            name, array.reshape(0, *store.shape[1:]) if array.shape == (0,) else array, store.dtype
        )
    parts, structure = _branches(store)
    if _is_batch_of_items(given, store):
        rows = [_branches(row)[0] for row in given]
        if any(row.keys() != parts.keys() for row in rows):
            raise ValueError(f"each of {name} must be built as {jax.tree.structure(store)}")
        found = {key: _Items(row[key] for row in rows) for key in parts}
    else:
        found = _branches(given)[0]
    if found.keys() != parts.keys():
        return as_arrays(name, given)
    return structure.unflatten(as_rows(f"{name}{key}", found[key], x) for key, x in parts.items())


def _is_ready(given: Any, store: PyTree) -> bool:
    """Returns whether a batch has the store's containers, and NumPy arrays of its dtypes."""
    if type(given) is np.ndarray:
        return type(store) is jax.ShapeDtypeStruct and given.dtype == store.dtype and given.size > 0
    if type(given) is dict is type(store) and given.keys() == store.keys():
        return all(map(_is_ready, given.values(), map(store.get, given)))
    is_like = isinstance(given, tuple) and type(given) is type(store) and len(given) == len(store)
    return is_like and all(map(_is_ready, given, store))


class _Items(list):
    """The same part of each item of a batch. It is a batch even where the store has a list."""


def _is_batch_of_items(given: Any, store: PyTree) -> bool:
    if isinstance(given, _Items):
        return True
    if type(given) is tuple and hasattr(store, "_fields"):  # As `zip` gives named tuples.
        return all(type(row) is type(store) for row in given)
    is_branch = isinstance(given, tuple if isinstance(store, tuple) else type(store))
    return isinstance(given, Sequence) and not is_branch


def _branches(node: PyTree) -> tuple[dict[str, PyTree], Any]:
    """Returns a node's children, by labels such as ``['reward']``, and the node's structure."""
    children, structure = jax.tree_util.tree_flatten_with_path(node, lambda x: x is not node)
    if isinstance(node, tuple):  # Named or not.
        return {f"[{i}]": child for i, child in enumerate(node)}, structure
    if fields := getattr(getattr(node, "dtype", None), "names", None):  # A structured array.
        node = {field: node[field] for field in fields}
    if isinstance(node, Mapping) and not all(path for path, _ in children):  # Not a pytree to JAX.
        return {f"[{key!r}]": child for key, child in node.items()}, structure
    return {str(path[0]): child for path, child in children if path}, structure


def _listed(name: str, value: Any) -> Any:
    """Turns a set, a view or a generator into a list, and refuses masked entries.

    NumPy would take each of the three for a single object, and would drop the mask.
    """
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries; leave out their rows, or pass where=")
        return value.tolist() if value.dtype == object else value
    return list(value) if isinstance(value, Set | ValuesView | Iterator) else value


def _is_key(value: Any) -> bool:
    """Returns whether a value is a typed key. Unlike ``is_key``, this accepts pandas dtypes."""
    return isinstance(value, jax.Array) and is_key(value)


def _array(name: str, value: Any) -> Any:
    value = _listed(name, value)
    if _is_key(value) or (isinstance(value, list | tuple) and value and _is_key(value[0])):
        return jnp.asarray(value)
    try:
        array = to_numpy(value)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one shape: {error}") from None
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.number):
        raise TypeError(f"{name} must hold numbers of up to 64 bits, got dtype {array.dtype}")
    return array


def _cast(name: str, array: np.ndarray, dtype: Any) -> np.ndarray:
    """Casts an array to a dtype. A value may round to a float, and any other change is refused."""
    if array.dtype == dtype or is_key(array) or not isinstance(dtype, np.dtype):
        return array
    if array.dtype.kind == "c" and not jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(f"{name} has dtype {array.dtype}, which does not fit {dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(dtype)
    rounds = dtype.kind == "f" or (dtype.kind not in "biu" and jnp.issubdtype(dtype, jnp.inexact))
    is_lost = np.isfinite(array) & ~np.isfinite(cast) if rounds else cast != array
    if np.count_nonzero(is_lost):
        raise checks.does_not_fit(name, array[is_lost][0], dtype)
    return cast


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, Trajectory):
        return value  # Padding converts its fields.
    if type(value) is Handle and type(value.slot) is type(value.generation) is np.ndarray:
        return value
    if type(value) is Handle:  # Its two fields may be lists, which a tree map would open.
        return Handle(to_numpy(value.slot), to_numpy(value.generation))  # type: ignore[arg-type]
    if isinstance(value, Ticket | Handle):
        return jax.tree.map(lambda x: x if _is_key(x) else to_numpy(x), value)
    if name not in _FLOATS + _INTEGERS + _MASKS:
        return as_arrays(name, value)
    if name in _FLOATS:  # A missing value becomes NaN, which the method counts.
        return to_numpy(_listed(name, value), np.float32)
    array = _array(name, value)
    if name in _MASKS:
        return array if array.size else array.astype(bool)
    if not array.size:
        return array.astype(np.int32)
    if array.dtype.kind not in "iu":
        return array  # A mode may be given as flags. Otherwise the method says what is wrong.
    if array.dtype == np.int32:
        return array
    # A value that does not fit int32 must stay out of range. `jit` would wrap it around.
    return array.astype(np.int64).clip(-1, 2**31 - 1).astype(np.int32)
