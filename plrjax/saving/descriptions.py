"""Describes a config as flat text, by which a checkpoint knows the config that it belongs to."""

import argparse
import dataclasses
import hashlib
import numbers
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from plrjax.saving import migrations, snapshots

Description = dict[str, str]


def describe(config: Any) -> Description:
    """Returns the text of each of a config's fields, static ones included, by its path.

    A function is described by its name, and an object that is no dataclass or container by its
    type.
    """
    return dict(_fields("config", config))


def check_same(
    stored: Description,
    given: Description,
    version: int = migrations.FORMAT_VERSION,
    subject: str = "it",
) -> None:
    """Raises ``ValueError``, with the field's name, if two configs differ.

    A field that only one config has is passed over, so that a release may add one. So is a field
    that is ``None`` now, if ``stored`` is of format 1 or 2: its default may have been a
    number then. The message calls what was stored ``subject``.
    """
    if version < 3:
        given = {name: value for name, value in given.items() if value != "None"}
    if stored and not stored.keys() & given.keys():
        raise ValueError(f"{subject} was saved with a config of another kind")
    for name, value in stored.items():
        if given.get(name, value) != value:
            raise ValueError(f"{subject} was saved with {name} = {value}, not {given[name]}")


def _fields(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield name, _name(type(value))
        for field in dataclasses.fields(value):
            if field.name != "mesh":  # A state may move to other devices.
                yield from _fields(f"{name}.{field.name}", getattr(value, field.name, None))
    elif isinstance(value, argparse.Namespace | types.SimpleNamespace):
        yield from _fields(name, vars(value))
    elif isinstance(value, Mapping):
        yield name, f"the keys {sorted(map(str, value))}"
        for key, item in value.items():
            yield from _fields(f"{name}[{key!r}]", item)
    elif isinstance(value, list | tuple):
        yield name, f"{len(value)} items"
        for label, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from _fields(f"{name}[{label!r}]", item)
    else:
        yield name, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        (array,) = snapshots.take(value, share_from=0).arrays
        if array.ndim:
            digest = hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()
            return f"{array.dtype}{list(array.shape)} with checksum {digest[:16]}"
        value = array.item()
    if value is None or isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, float):  # A number is the same after a trip through jit, and 1.0 is 1.
        with np.errstate(over="ignore"):
            return str(int(value)) if value.is_integer() else str(np.float32(value))
    return _name(value if hasattr(value, "__name__") else type(value))


def _name(thing: Any) -> str:
    """Returns a class's or function's name, but hides plrjax's private ones, which may change."""
    is_own = str(getattr(thing, "__module__", "")).startswith("plrjax.")
    return "built in" if is_own and thing.__name__.startswith("_") else thing.__name__
