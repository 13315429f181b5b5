"""Reads and changes nested options by their dotted names, and checks their types."""

import contextlib
import copy
import dataclasses
import difflib
import functools
import numbers
import reprlib
import types
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import flax
import jax
import numpy as np

from plrjax._core import checks, docstrings
from plrjax._core.errors import blaming

SECTIONS = "sections"
"""The field of a config that has its sections, by their names."""

_NEEDED = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}


class Option(NamedTuple):
    """One option of a config: its value, its annotated type, and its field's metadata."""

    value: Any
    kind: Any
    metadata: Mapping[str, Any]


class Words(list[str]):
    """What followed a flag on the command line. Only the option's type says how to read it."""


@functools.cache
def kinds(cls: type) -> dict[str, tuple[Any, Mapping[str, Any]]]:
    """Returns the type and the metadata of each option in a dataclass.

    An option's help is its entry in the class's docstring, or else that in its metadata. The words
    of plrjax's own options may be in any letter case.
    """
    hints, texts = typing.get_type_hints(cls), docstrings.attributes(cls)
    found: dict[str, tuple[Any, Mapping[str, Any]]] = {}
    for field in dataclasses.fields(cls):
        metadata = {"caseless": cls.__module__.startswith("plrjax."), **field.metadata}
        metadata["help"] = texts.get(field.name) or metadata.get("help", "")
        found[field.name] = hints[field.name], metadata
    return found


def options(config: Any) -> dict[str, Option]:
    """Returns every option of a config, by its dotted name."""
    found: dict[str, Option] = {}
    for prefix, part in {"": config, **{f"{k}.": x for k, x in config.sections.items()}}.items():
        if isinstance(part, Mapping):  # The section of a method that has not been imported.
            found |= {prefix + name: Option(x, Any, {}) for name, x in part.items()}
        else:
            own = kinds(type(part)).items()  # type: ignore[arg-type]
            found |= {prefix + name: Option(getattr(part, name), *rest) for name, rest in own}
    del found[SECTIONS]
    return found


def values(config: Any) -> dict[str, Any]:
    """Returns the value of every option of a config, by its dotted name."""
    return {name: option.value for name, option in options(config).items()}


def tables(config: Any) -> dict[str, Any]:
    """Returns a config's values as TOML has them: a dict for each section, and "none"."""
    pairs = list(values(config).items())  # Unlike a dict, a list keeps its order.
    flat = jax.tree.map(lambda x: "none" if x is None else x, pairs, is_leaf=lambda x: x is None)
    return flax.traverse_util.unflatten_dict(dict(flat), sep=".")


def tidy(name: Any) -> str:
    """Returns an option's name as the code spells it."""
    return ".".join(part.strip() for part in str(name).lower().replace("-", "_").split("."))


def nearest(name: str, names: Collection[str]) -> str:
    """Returns the likeliest meaning of a misspelt name, which may also lack its section."""

    def likeness(other: str) -> tuple[float, ...]:
        pairs = (name, other), (name.rpartition(".")[2], other.rpartition(".")[2])
        whole, last = (difflib.SequenceMatcher(None, a[:100], b).ratio() for a, b in pairs)
        return last, whole

    return max(names, key=likeness)


def flatten(changes: Mapping[str, Any], config: Any) -> dict[str, Any]:
    """Gives nested changes their dotted names. A table that is no option of a run is a section."""

    def walk(table: Mapping) -> Iterator[tuple[str, Any]]:
        for name, value in zip(map(tidy, table), table.values(), strict=True):
            if dataclasses.is_dataclass(value):
                value = {x.name: getattr(value, x.name) for x in dataclasses.fields(value)}
            if name == SECTIONS and isinstance(value, Mapping):
                yield from walk(value)
            elif isinstance(value, Mapping) and "." not in name and name not in vars(config):
                yield from ((f"{name}.{tidy(key)}", x) for key, x in value.items())
            else:
                yield name, value

    flat: dict[str, Any] = {}
    for name, value in walk(changes):
        if name in flat:
            raise ValueError(f"{name} is given twice")
        flat[name] = value
    return flat


def convert(name: str, value: Any, kind: Any) -> Any:
    """Returns the value as the annotated type, if nothing is lost by that."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    container, parts = typing.get_origin(kind), typing.get_args(kind)
    if container is typing.Literal:
        checks.one_of(name, word := convert(name, value, str), parts)
        return word
    if container in (types.UnionType, typing.Union) and parts[1:] == (type(None),):
        word = value[0] if isinstance(value, Words) and len(value) == 1 else value
        return None if tidy(word) == "none" else convert(name, value, parts[0])
    if isinstance(value, Words) and kind is not Any:
        value = _read(name, value, container or kind)
    if container is tuple and isinstance(value, list | tuple | range):
        return tuple(convert(f"each of {name}", item, parts[0]) for item in value)
    if container is dict and isinstance(value, Mapping):
        # TOML reads the bare key pole.mass as a table within a table.
        if parts[1] is not Any and _is_nested(value):
            value = flax.traverse_util.flatten_dict(dict(value), sep=".")
        return {str(k).strip(): convert(f"{name}.{k}", x, parts[1]) for k, x in value.items()}
    if kind is Any or (kind in (bool, str) and isinstance(value, kind)):
        return value.strip() if kind is str else value
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and (kind is int and value % 1 == 0):
        return int(value)
    if is_number and kind is float and not (isinstance(value, int) and abs(value) > 1e308):
        return float(value)
    if needed := {tuple: "a list", dict: "a table"}.get(container) or _NEEDED.get(kind):
        raise TypeError(f"{name} must be {needed}, got {reprlib.repr(value)}")
    raise TypeError(f"{name} has the type {kind}, which no option can have; see plrjax.runs.Method")


def assign(config: Any, flat: Mapping[str, Any]) -> Any:
    """Returns a copy of a config with new values. They are not checked, and may be traced."""
    grouped: dict[str, dict[str, Any]] = {"": {}}
    for name, value in flat.items():
        section, _, key = name.rpartition(".")
        grouped.setdefault(section, {})[key] = value
    changes, sections = grouped.pop(""), dict(config.sections)
    for name, own in grouped.items():
        if isinstance(old := sections.get(name, {}), dict):
            sections[name] = old | own
        elif all(map(checks.is_concrete, own.values())):
            with blaming("the section", repr(name)):
                sections[name] = dataclasses.replace(old, **own)
        else:  # Any `__post_init__` has seen each swept value as a plain number.
            sections[name] = copy.copy(old)
            vars(sections[name]).update(own)
    return dataclasses.replace(config, **changes, sections=sections)


def is_nothing(words: list[str]) -> bool:
    """Returns whether the words are the one that ``--help`` prints for an empty value."""
    return list(map(tidy, words)) == ["none"]


def _is_nested(table: Mapping) -> bool:
    return any(isinstance(x, dict) and x for x in table.values())


def _read(name: str, words: Words, kind: Any) -> Any:
    """Reads words as a type. A word that cannot be read stays text, for ``convert`` to refuse."""
    if kind in (tuple, dict) and is_nothing(words):
        return kind()
    if kind is tuple:
        return [Words([word]) for word in words]
    if kind is dict:
        pairs = [word.partition("=") for word in words]
        table = {key.strip(): Words(rest.split(",")) for key, equals, rest in pairs if equals}
        if len(table) < len(words):
            raise ValueError(
                f"{name} takes NAME=VALUE, once for each name; got {' '.join(words)!r}"
            )
        return table
    word = " ".join(words)
    if kind is bool:
        return {"": True, "true": True, "false": False}.get(tidy(word), word)
    for read in (int, float) if kind in (int, float) else ():
        with contextlib.suppress(ValueError):
            return read(word)
    return word
