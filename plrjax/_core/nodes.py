"""``Node``, the base class of states and results, and how it and ``Config`` become pytrees."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
from flax import serialization, struct

_IS_CHILD = ...  # Stands among the static values for a field whose value is among the children.


class Node(struct.PyTreeNode):
    """A frozen dataclass and pytree, like flax's, whose class is part of its tree structure.

    flax registers with ``jax.tree_util.register_dataclass``, whose structures compare equal
    whatever their classes are. Only their hashes differ, so ``jit`` now and then finds the program
    of a ``SumTree`` in its cache, and runs it on a ``MaxTree``.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        dataclasses.dataclass(**{"frozen": True} | options)(cls)
        cls._flax_dataclass = True  # type: ignore[attr-defined]  # `struct.dataclass` then skips it.
        cls.replace = dataclasses.replace  # type: ignore[method-assign, assignment]
        register_pytree(cls, calls_init=hasattr(cls, "__post_init__"))
        serialization.register_serialization_state(cls, _to_state_dict, _from_state_dict)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(upgraded(self, fields))


@functools.singledispatch
def upgraded(target: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Converts the fields that any release stored of a state or a config to today's fields.

    ``saving.old_fields`` registers the classes whose fields have changed.
    """
    return fields


def field_names(cls: Any, *, static: bool) -> list[str]:
    """Returns the names of a dataclass's static fields, or else of its other fields."""
    return [
        x.name for x in dataclasses.fields(cls) if x.metadata.get("pytree_node", True) != static
    ]


def register_pytree(cls: Any, *, calls_init: bool) -> None:
    """Registers a dataclass as a pytree, whose structure holds the class and its static fields.

    A static field whose metadata has a class under ``child_if`` is a child instead while its value
    is of that class. Such children come last.

    Args:
        cls: The dataclass.
        calls_init: Whether unflattening calls the constructor, and so ``__post_init__``. Setting
            the fields directly is several times faster.
    """
    leaves, statics = field_names(cls, static=False), field_names(cls, static=True)
    child_if = {
        x.name: kind for x in dataclasses.fields(cls) if (kind := x.metadata.get("child_if"))
    }

    def child_names(values: tuple[Any, ...]) -> list[str]:
        return leaves + [x for x in child_if if values[statics.index(x)] is _IS_CHILD]

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = tuple([getattr(node, x) for x in statics])
        if child_if:
            pairs = zip(statics, values, strict=True)
            values = tuple(_IS_CHILD if isinstance(v, child_if.get(x, ())) else v for x, v in pairs)
        return [getattr(node, x) for x in (child_names(values) if child_if else leaves)], values

    def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children, values = flatten(node)
        keys = map(jax.tree_util.GetAttrKey, child_names(values))
        return list(zip(keys, children, strict=True)), values

    def unflatten(values: tuple[Any, ...], children: Iterable[Any]) -> Any:
        names = statics + (child_names(values) if child_if else leaves)
        fields = dict(zip(names, (*values, *children), strict=True))
        if calls_init:
            return cls(**fields)
        node = object.__new__(cls)
        node.__dict__.update(fields)
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def _children(node: Node) -> dict[str, Any]:
    return {name: getattr(node, name) for name in field_names(node, static=False)}


def _to_state_dict(node: Node) -> dict[str, Any]:
    return serialization.to_state_dict(_children(node))


def _from_state_dict(node: Node, saved: dict[str, Any]) -> Node:
    """Restores what flax saved. A field that is ``None`` may be newer, and so missing there."""
    saved = serialization.to_state_dict(upgraded(node, saved))
    fields = {k: x for k, x in _children(node).items() if x is not None or k in saved}
    return node.replace(**serialization.from_state_dict(fields, saved))
