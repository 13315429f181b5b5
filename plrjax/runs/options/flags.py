"""Command-line flags, made from the options' types and descriptions."""

import argparse
import collections
import re
import shlex
import textwrap
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from plrjax._core import checks
from plrjax.runs.methods import entries
from plrjax.runs.options import dotted
from plrjax.runs.options.presets import PRESETS, defaults

_METAVARS: dict[Any, str] = {int: "N", float: "X", str: "NAME", bool: "true|false", dict: "NAME=X"}
_METAVARS |= {"init_from": "DIR", "out": "PATH", "coordinator": "HOST:PORT", "box": "NAME=LOW,HIGH"}
_HELP_ON = "--help-on"
# The options that a plain --help shows.
_COMMON: tuple[str, ...] = (
    "env",
    "box",
    "curriculum",
    "seeds",
    "sweep",
    "updates",
    "env_steps",
    "num_actors",
)
_COMMON += ("num_steps", "ppo.learning_rate", "ppo.entropy_coef", "ppo.gamma")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def respelt(words: Sequence[str]) -> list[str]:
    """Lets a flag be spelt as its option is in help texts and files, with underscores."""
    return [re.sub(r"^--[\w.-]+", lambda x: x[0].replace("_", "-"), word) for word in words]


class HelpFormatter(argparse.HelpFormatter):
    """Keeps a name such as ``robust-plr`` on one line, so that it can be copied."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)


def add(parser: Any, name: str, kind: Any, description: str, may_be_empty: bool = False) -> None:
    """Adds a flag that is absent from the result unless it is given, and is then ``Words``.

    Args:
        may_be_empty: Whether the word ``none`` stands for an empty string.
    """
    container, parts = typing.get_origin(kind), typing.get_args(kind)
    hints = map(_METAVARS.get, (name, container or kind, *parts))
    parser.add_argument(
        flag(name),
        dest=name,
        action=_Collect,
        const=(container is dict, may_be_empty),
        nargs="*" if container in (tuple, dict) or kind is Any else "?" if kind is bool else 1,
        default=argparse.SUPPRESS,
        metavar="|".join(parts) if container is typing.Literal else next(filter(None, hints), None),
        help=description.replace("%", "%%"),
    )


def help_topic(words: Sequence[str]) -> str | None:
    """Returns the word after ``--help-on``, or ``""`` for a plain ``--help``, or else ``None``."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", dest="topic", action="store_const", const="")
    parser.add_argument(_HELP_ON, dest="topic", nargs="?", const="all")
    topic = parser.parse_known_args(words)[0].topic
    return topic and dotted.tidy(topic).replace("-", "_")


def add_run_options(
    parser: argparse.ArgumentParser, words: Sequence[str] = (), changes: Mapping[str, Any] = {}
) -> None:
    """Adds a flag for each option of a run, in a group for each section, with its defaults.

    A user's method is imported here only for ``--help``, as it may start JAX before the processes
    of a run have met. So any other ``--section.name`` among the words is taken on trust.

    Args:
        changes: How the command's defaults differ from every preset's.
    """
    topic, named = help_topic(words), PRESETS["custom"].config
    everywhere = [dotted.options(x.config) for x in PRESETS.values()]
    versions, usual, own = everywhere, everywhere[0].keys(), {}
    if topic is not None:
        naming = _naming_flags(words, everywhere[0])
        env, preset = " ".join(naming.pop("env", ())), dotted.tidy("".join(words[1:2]))
        if preset in PRESETS or env:
            versions = [dotted.options(defaults(preset if preset in PRESETS else "custom", env))]
        named = named.replace(**naming)
        own = {name: option for name, option in dotted.options(named).items() if name not in usual}
        checks.one_of(f"the word after {_HELP_ON}", topic or "all", ("all", "run", *named.sections))
    sections = ", ".join(flag(name)[2:] for name in named.sections)
    about = f"Show more options: all, the run's other ones as run, or one section of {sections}."
    parser.add_argument(
        _HELP_ON, action=_Help, nargs="?", default=argparse.SUPPRESS, metavar="NAME", help=about
    )

    groups: dict[str, Any] = {"": parser}
    for name, option in (versions[0] | own).items():
        section, values = name.rpartition(".")[0], [x.get(name, option).value for x in everywhere]
        is_shown = topic in ("all", section or "run") if topic else name in (*_COMMON, *own)
        if section not in groups:
            groups[section] = parser.add_argument_group(f"[{section}]")
        if section and is_shown and (topic or name in own):
            about = (named.sections[section].__doc__ or "").partition("\n")[0].replace("`", "")
            groups[section].description = about.replace("%", "%%")
        if name not in ("preset", "earlier_budgets", "plrjax_version"):
            may_be_empty = name in usual and "" in values  # A user's flag is read without its type.
            values = [changes.get(name, x.get(name, option).value) for x in versions]
            default = _defaults([None if may_be_empty and x == "" else x for x in values], topic)
            table = option.kind is str and entries.TABLES.get(option.metadata.get("names", ""))
            names = f" The names are {', '.join(table)}, or module:attribute." if table else ""
            description = f"{option.metadata['help']}{names} (default: {default})"
            shown = description if is_shown else argparse.SUPPRESS
            add(groups[section], name, option.kind, shown, may_be_empty)
    for word in {x.partition("=")[0] for x in words} - {*map(flag, versions[0])}:
        if re.fullmatch(r"--[a-z\d-]+\.[a-z\d-]+", word):
            add(parser, word[2:], Any, argparse.SUPPRESS)


def _naming_flags(words: Sequence[str], known: dict[str, dotted.Option]) -> dict[str, dotted.Words]:
    """Picks out the flags that name methods or ``env``, and the part of any sweep that does."""
    naming = [name for name, option in known.items() if "names" in option.metadata]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in (*naming, "env", "sweep"):
        add(parser, name, dict[str, Any] if name == "sweep" else Any, "")
    given = vars(parser.parse_known_args(words)[0])
    swept = (x for x in given.pop("sweep", ()) if dotted.tidy(x.partition("=")[0]) in naming)
    for name in given:  # A flag that takes one word may be followed by the preset.
        if known[name].kind is str:
            del given[name][1:]
    return given | {"sweep": dotted.Words(swept)}


class _Help(argparse.Action):
    def __call__(self, parser: Any, *rest: Any, **more: Any) -> None:
        parser.print_help()
        parser.exit()


class _Collect(argparse.Action):
    """Keeps a flag's words. The words of a flag that sets a table add up if it is repeated."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        words = values if isinstance(values, list) else [values] * isinstance(values, str)
        is_table, may_be_empty = self.const
        words = [] if may_be_empty and dotted.is_nothing(words) else words
        earlier = getattr(namespace, self.dest, []) if is_table else []
        setattr(namespace, self.dest, dotted.Words(earlier + words))


def _as_typed(value: Any, separator: str = " ") -> str:
    """Returns a value as it is typed after its flag in a shell."""
    if isinstance(value, dict):
        return " ".join(f"{_as_typed(k)}={_as_typed(x, ',')}" for k, x in value.items()) or "none"
    if isinstance(value, tuple):
        return separator.join(map(_as_typed, value)) or "none"
    return shlex.quote(value) if isinstance(value, str) else str(value).lower()


def _defaults(values: Sequence[Any], topic: str | None) -> str:
    """Describes an option's value in one preset, or in each: the commonest, then the exceptions."""
    presets = collections.defaultdict(list)
    for value, preset in zip(values, PRESETS, strict=False):
        presets[_as_typed(value)].append(preset)
    usual, *others = sorted(presets, key=lambda value: -len(presets[value]))
    if others and not topic:
        return "the preset's"
    return "; ".join([usual, *(f"{value} for {', '.join(presets[value])}" for value in others)])
