"""Nests: dicts and tuples, to any depth, of parts such as spaces. A lone part is a nest too."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax.core import FrozenDict
from jaxtyping import Array, Float

from plrjax._core.types import Key, PyTree


def plain(nest: PyTree) -> PyTree:
    """Returns the nest with every mapping a dict, so that equal names give equal structures."""
    return _rebuilt(nest, dict)


def frozen(nest: PyTree) -> PyTree:
    """Returns the nest with every mapping hashable, so that the nest can be static under jit."""
    return _rebuilt(nest, FrozenDict)


def by_path(tree: PyTree, name: str = "", is_leaf: Any = None) -> dict[str, Any]:
    """Returns a pytree's leaves in JAX's order, by labels such as ``name['arm'][0]``."""
    found = jax.tree_util.tree_leaves_with_path(tree, is_leaf)
    return {name + jax.tree_util.keystr(path): leaf for path, leaf in found}


def parts(nest: PyTree, name: str = "") -> dict[str, Any]:
    """Returns the parts of a nest, labelled as ``by_path`` labels leaves."""
    return by_path(plain(nest), name, _is_part)


def build(nest: PyTree, values: list[Any]) -> PyTree:
    """Returns a plain nest of the same form, filled with values in the order of ``parts``."""
    return _structure(nest).unflatten(values)


def each(function: Callable[..., Any], nest: PyTree, **others: PyTree) -> PyTree:
    """Calls a function on each part, and on what the other nests hold in its place.

    The other nests' values are passed by position. Their keywords only name them in the error that
    is raised if one has another form.
    """
    structure, columns = _structure(nest), [list(parts(nest).values())]
    for name, other in others.items():
        try:
            columns.append(structure.flatten_up_to(other))
        except ValueError:
            raise ValueError(f"{name} must be built as {form(nest)}, got {form(other)}") from None
    return structure.unflatten([function(*row) for row in zip(*columns, strict=True)])


def split(key: Key, nest: PyTree) -> PyTree:
    """Splits a key into a nest with one key for each part. A lone part gets the key itself."""
    return key if _is_part(nest) else build(nest, list(jax.random.split(key, len(parts(nest)))))


def form(nest: PyTree) -> str:
    """Describes a nest's structure for a message, as in ``{'a': *, 'b': (*, *)}``."""
    return str(_structure(nest)).removeprefix("PyTreeDef(").removesuffix(")")


def check(name: str, nest: PyTree, kind: Any, needed: str) -> None:
    """Requires parts of one kind, names that are strings, and no empty dict or tuple."""
    if _is_part(nest):
        if not isinstance(nest, kind):
            raise TypeError(f"{name} must be {needed}, or a dict or tuple of them; got {nest!r}")
        return
    if not nest:
        raise ValueError(f"{name} must have at least one part, got {nest!r}")
    if isinstance(nest, Mapping) and not all(isinstance(label, str) for label in nest):
        raise TypeError(f"{name} must name its parts with strings, got {list(nest)}")
    for label, part in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
        check(f"{name}[{label!r}]", part, kind, needed)


def field(record: PyTree, name: str) -> PyTree:
    """Returns a mapping's item or an object's attribute, or ``None`` if it has no such name."""
    return record.get(name) if isinstance(record, Mapping) else getattr(record, name, None)


def with_fields(record: PyTree, changes: dict[str, PyTree]) -> PyTree:
    """Returns a copy of a mapping, a named tuple or a dataclass, with some fields changed."""
    if isinstance(record, Mapping):
        return type(record)({**record, **changes})  # type: ignore[call-arg]
    if dataclasses.is_dataclass(record):
        return dataclasses.replace(record, **changes)  # type: ignore[type-var]
    return record._replace(**changes)


def as_matrix(tree: PyTree, num_rows: int | None = None) -> Float[Array, "rows features"]:
    """Flattens a batch into one float32 matrix, with the leaves side by side in JAX's order.

    Leaves that are random keys are left out.

    Args:
        tree: A pytree whose leaves have a leading axis of ``num_rows``.
        num_rows: By default the length of the first leaf. Pass 1 for a tree with no batch axis.
    """
    leaves = [jnp.asarray(x) for x in jax.tree.leaves(tree)]
    n = len(leaves[0]) if num_rows is None else num_rows
    numbers = [x for x in leaves if not jnp.issubdtype(x.dtype, jax.dtypes.prng_key)]
    columns = [x.reshape(n, x.size // n).astype(jnp.float32) for x in numbers]
    return jnp.concatenate(columns, axis=1) if columns else jnp.zeros((n, 0), jnp.float32)


def _is_part(value: Any) -> bool:
    return not isinstance(value, Mapping | tuple)


def _structure(nest: PyTree) -> Any:
    return jax.tree.structure(plain(nest), _is_part)


def _rebuilt(nest: PyTree, mapping: Callable[[dict[str, Any]], Any]) -> PyTree:
    def rebuild(value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        return mapping({name: _rebuilt(value[name], mapping) for name in sorted(value)})

    return jax.tree.map(rebuild, nest, is_leaf=lambda value: not isinstance(value, tuple))
