"""Reads and changes nested options by their dotted names, and checks their types."""

import dataclasses
import difflib
import numbers
import reprlib
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

Options = TypeVar("Options")

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}


class Option(NamedTuple):
    value: Any
    kind: Any
    metadata: Mapping[str, Any]


def options(config: Any, prefix: str = "") -> dict[str, Option]:
    found: dict[str, Option] = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            found |= options(value, f"{prefix}{field.name}.")
        else:
            found[prefix + field.name] = Option(value, field.type, field.metadata)
    return found


def values(config: Any) -> dict[str, Any]:
    return {name: option.value for name, option in options(config).items()}


def tidy(name: Any) -> str:
    """An option's name as the code spells it."""
    return ".".join(part.strip() for part in str(name).lower().replace("-", "_").split("."))


def nearest(name: str, names: Collection[str]) -> str:
    """The likeliest meaning of a misspelt name, which may also lack its section."""

    def likeness(other: str) -> tuple[float, ...]:
        pairs = (name, other), (name.rpartition(".")[2], other.rpartition(".")[2])
        whole, last = (difflib.SequenceMatcher(None, a[:100], b).ratio() for a, b in pairs)
        return last, whole

    return max(names, key=likeness)


def flatten(changes: Mapping[str, Any], leaves: Collection[str]) -> dict[str, Any]:
    """Gives nested changes their dotted names, each of which must be one of ``leaves``."""
    flat: dict[str, Any] = {}
    for name, value in _walk(changes, leaves, ""):
        if name in flat:
            raise ValueError(f"{name} is given twice")
        flat[name] = value
    return flat


def _walk(changes: Mapping, leaves: Collection[str], prefix: str) -> Iterator[tuple[str, Any]]:
    sections = {leaf.partition(".")[0] for leaf in leaves if "." in leaf}
    for key, value in changes.items():
        name = prefix + tidy(key)
        if name in leaves:
            yield name, value
        elif name not in sections:
            known = [*leaves, *sorted(sections)]
            raise ValueError(f"unknown option {name!r}; did you mean {nearest(name, known)!r}?")
        elif isinstance(value, Mapping) or dataclasses.is_dataclass(value):
            yield from _walk(
                value if isinstance(value, Mapping) else vars(value), leaves, name + "."
            )
        else:
            raise TypeError(f"{name} is a section, and takes a table of options; got {value!r}")


def convert(name: str, value: Any, kind: Any) -> Any:
    """Returns the value as the annotated type, if nothing is lost by that."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    container, parts = typing.get_origin(kind), typing.get_args(kind)
    if container is tuple and isinstance(value, list | tuple | range):
        return tuple(convert(f"each of {name}", item, parts[0]) for item in value)
    if container is dict and isinstance(value, Mapping):
        return {str(k).strip(): convert(f"{name}.{k}", x, parts[1]) for k, x in value.items()}
    if kind in (bool, str) and isinstance(value, kind):
        return value.strip() if kind is str else value
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and (kind is int and value % 1 == 0):
        return int(value)
    if is_number and kind is float and not (isinstance(value, int) and abs(value) > 1e308):
        return float(value)
    needed = {tuple: "a list", dict: "a table"}.get(container) or _WORDS[kind]
    raise TypeError(f"{name} must be {needed}, got {reprlib.repr(value)}")


def assign(config: Options, flat: Mapping[str, Any]) -> Options:
    """A copy with these values, unchecked, so that they may be traced."""
    changed: dict[str, Any] = {}
    for name, value in flat.items():
        section, _, option = name.partition(".")
        if option:
            value = assign(changed.get(section, getattr(config, section)), {option: value})
        changed[section] = value
    return dataclasses.replace(config, **changed)  # type: ignore[type-var]
