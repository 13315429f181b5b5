"""Command-line flags, made from the options' types and descriptions."""

import argparse
import collections
import typing
from collections.abc import Callable, Sequence
from typing import Any

from plrjax.runs import dotted
from plrjax.runs.presets import PRESETS


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add(parser: Any, name: str, kind: Any, description: str) -> None:
    """Adds a flag that is absent from the result unless it is given."""
    container, parts = typing.get_origin(kind), typing.get_args(kind)
    read, word = _WORDS[parts[0] if container is tuple else kind]
    extras: dict[str, Any] = {"nargs": "*"} if container else {}
    if container is dict:
        extras["action"] = _AddToTable
    if kind is bool:
        extras = {"nargs": "?", "const": True}
    parser.add_argument(
        flag(name),
        dest=name,
        type=read,
        default=argparse.SUPPRESS,
        metavar=word,
        help=description,
        **extras,
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """One for each option of a run, in a group for each section, with the presets' defaults."""
    versions = [dotted.options(preset.config) for preset in PRESETS.values()]
    groups: dict[str, Any] = {"": parser}
    for name, option in versions[0].items():
        if "help" in option.metadata:
            section = name.rpartition(".")[0]
            if section not in groups:
                groups[section] = parser.add_argument_group(f"[{section}]")
            defaults = _defaults([version[name].value for version in versions])
            description = f"{option.metadata['help']} (default: {defaults})"
            add(groups[section], name, option.kind, description)


class _AddToTable(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        table = vars(namespace).setdefault(self.dest, {})
        for name, value in values:
            if name in table:
                raise argparse.ArgumentError(self, f"{name} is given twice")
            table[name] = value


def _whole(text: str) -> int:
    """An integer, which may be written as 2.5e8."""
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a whole number, got {text!r}")


def _truth(text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"must be true or false, got {text!r}")
    return word == "true"


def _named_number(text: str) -> tuple[str, float]:
    name, _, number = text.partition("=")
    try:
        return name.strip(), float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be NAME=NUMBER, got {text!r}") from None


def _named_numbers(text: str) -> tuple[str, list[float]]:
    name, _, numbers = text.partition("=")
    try:
        return name.strip(), list(map(float, numbers.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be NAME=X,Y,..., got {text!r}") from None


# By type: what reads one word of an option, and what --help calls that.
_WORDS: dict[Any, tuple[Callable[[str], Any], str]] = {
    int: (_whole, "N"),
    float: (float, "X"),
    str: (str, "NAME"),
    bool: (_truth, "true|false"),
    dict[str, float]: (_named_number, "NAME=X"),
    dict[str, tuple[float, ...]]: (_named_numbers, "NAME=X,Y"),
}


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        value = tuple(f"{name}={number}" for name, number in value.items())
    return (" ".join(map(str, value)) if isinstance(value, tuple) else str(value)).lower() or "none"


def _defaults(values: Sequence[Any]) -> str:
    """An option's value in each preset: the commonest, then the exceptions."""
    presets = collections.defaultdict(list)
    for value, preset in zip(values, PRESETS, strict=True):
        presets[_as_typed(value)].append(preset)
    usual, *others = sorted(presets, key=lambda value: -len(presets[value]))
    return "; ".join([usual, *(f"{value} for {', '.join(presets[value])}" for value in others)])
