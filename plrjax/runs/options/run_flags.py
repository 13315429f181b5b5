"""A flag for each option of a run, and the choice of those that ``--help`` shows."""

import argparse
import collections
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from plrjax._core import checks
from plrjax.runs.methods import entries
from plrjax.runs.options import dotted
from plrjax.runs.options.config import RunConfig
from plrjax.runs.options.flags import add, flag
from plrjax.runs.options.presets import PRESETS, defaults

_HELP_ON = "--help-on"
# The options that a plain --help shows.
_COMMON = (
    *("env", "box", "curriculum", "seeds", "sweep", "updates", "env_steps", "num_actors"),
    *("num_steps", "ppo.learning_rate", "ppo.entropy_coef", "ppo.gamma"),
)


class Help(NamedTuple):
    """What a command's words ask its help to show.

    Attributes:
        presets: The options of the preset that the words name, or else of each preset.
        named: A config with the sections of the user's methods that the words name.
        own: The options of those sections.
        sections: The sections to show whole, where ``""`` is the run's own options. With none, the
            help has the common options and ``own``.
    """

    presets: list[dict[str, dotted.Option]]
    named: RunConfig
    own: dict[str, dotted.Option]
    sections: Collection[str] = ()

    @classmethod
    def asked_in(cls, words: Sequence[str]) -> "Help":
        """Reads a command's words.

        A user's method is imported only if they ask for help, as it may start JAX before the
        processes of a run have met.
        """
        presets, named = (
            [dotted.options(x.config) for x in PRESETS.values()],
            PRESETS["custom"].config,
        )
        if (topic := _topic(words)) is None:
            return cls(presets, named, {})
        naming = _naming_flags(words, presets[0])
        env, preset = " ".join(naming.pop("env", ())), dotted.tidy("".join(words[1:2]))
        if (preset := preset.replace("_", "-")) in PRESETS or env:
            presets = [dotted.options(defaults(preset if preset in PRESETS else "custom", env))]
        named = named.replace(**naming)
        own = {name: x for name, x in dotted.options(named).items() if name not in presets[0]}
        methods = entries.CURRICULA | entries.AGENTS
        topics: dict[str, Collection[str]] = {"all": ("", *named.sections), "run": ("",)}
        topics |= {dotted.tidy(name): x.options for name, x in methods.items() if x.options}
        topics |= {name: (name,) for name in named.sections}
        checks.one_of(f"the word after {_HELP_ON}", topic or "all", topics)
        return cls(presets, named, own, topics.get(topic, ()))

    def shows(self, name: str) -> bool:
        if self.sections:
            return name.rpartition(".")[0] in self.sections
        return name in _COMMON or name in self.own


def add_run_options(
    parser: argparse.ArgumentParser, words: Sequence[str] = (), changes: Mapping[str, Any] = {}
) -> Help:
    """Adds a flag for each option of a run, in a group for each section, with its defaults.

    Any other ``--section.name`` among the words is taken on trust, as a user's method may have it.

    Args:
        changes: How the command's defaults differ from every preset's.
    """
    asked = Help.asked_in(words)
    sections = ", ".join(flag(name)[2:] for name in asked.named.sections)
    about = f"Show more options: all, run (the run's other ones), a method's, or one of {sections}."
    parser.add_argument(
        _HELP_ON, action=_Help, nargs="?", default=argparse.SUPPRESS, metavar="NAME", help=about
    )

    groups: dict[str, Any] = {"": parser}
    everywhere = [dotted.values(x.config) for x in PRESETS.values()]
    for name, option in (asked.presets[0] | asked.own).items():
        if (section := name.rpartition(".")[0]) not in groups:
            groups[section] = parser.add_argument_group(f"[{section}]")
        if section and (section in asked.sections or (name in asked.own and asked.shows(name))):
            about = (asked.named.sections[section].__doc__ or "").partition("\n")[0]
            groups[section].description = about.replace("`", "").replace("%", "%%")
        if name not in ("preset", "earlier_budgets", "plrjax_version"):
            # A user's flag is read without its type, so only ours can take none for "".
            may_be_empty = any(x.get(name) == "" for x in everywhere)
            values = [changes.get(name, x.get(name, option).value) for x in asked.presets]
            values = [None if may_be_empty and x == "" else x for x in values]
            about = _description(option, _defaults(values, in_full=bool(asked.sections)))
            shown = about if asked.shows(name) else argparse.SUPPRESS
            add(groups[section], name, option.kind, shown, may_be_empty)
    for word in {x.partition("=")[0] for x in words} - {*map(flag, asked.presets[0])}:
        if re.fullmatch(r"--[a-z\d-]+\.[a-z\d-]+", word):
            add(parser, word[2:], Any, argparse.SUPPRESS)
    return asked


def _topic(words: Sequence[str]) -> str | None:
    """Returns the word after ``--help-on``, or ``""`` for a plain ``--help``, or else ``None``."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", dest="topic", action="store_const", const="")
    parser.add_argument(_HELP_ON, dest="topic", nargs="?", const="all")
    topic = parser.parse_known_args(words)[0].topic
    return topic and dotted.tidy(topic)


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


def _description(option: dotted.Option, default: str) -> str:
    table = option.kind is str and entries.TABLES.get(option.metadata.get("names", ""))
    names = f" The names are {', '.join(table)}, or module:attribute." if table else ""
    return f"{option.metadata['help']}{names} (default: {default})"


def _as_typed(value: Any, separator: str = " ") -> str:
    """Returns a value as it is typed after its flag in a shell."""
    if isinstance(value, dict):
        return " ".join(f"{_as_typed(k)}={_as_typed(x, ',')}" for k, x in value.items()) or "none"
    if isinstance(value, tuple):
        return separator.join(map(_as_typed, value)) or "none"
    return shlex.quote(value) if isinstance(value, str) else str(value).lower()


def _defaults(values: Sequence[Any], in_full: bool) -> str:
    """Describes an option's value in one preset, or in each: the commonest, then the exceptions."""
    presets = collections.defaultdict(list)
    for value, preset in zip(values, PRESETS, strict=False):
        presets[_as_typed(value)].append(preset)
    usual, *others = sorted(presets, key=lambda value: -len(presets[value]))
    if others and not in_full:
        return "the preset's"
    return "; ".join([usual, *(f"{value} for {', '.join(presets[value])}" for value in others)])
