"""Command-line flags, made from the options' types and descriptions."""

import argparse
import re
import textwrap
import typing
from collections.abc import Sequence
from typing import Any

from plrjax.runs.options import dotted

_METAVARS: dict[Any, str] = {int: "N", float: "X", str: "NAME", bool: "true|false", dict: "NAME=X"}
_METAVARS |= {"init_from": "DIR", "out": "PATH", "coordinator": "HOST:PORT", "box": "NAME=LOW,HIGH"}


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
    is_switch = kind in (bool, bool | None)
    parser.add_argument(
        flag(name),
        dest=name,
        action=_Collect,
        const=(container is dict, may_be_empty),
        nargs="*" if container in (tuple, dict) or kind is Any else "?" if is_switch else 1,
        default=argparse.SUPPRESS,
        metavar="|".join(parts) if container is typing.Literal else next(filter(None, hints), None),
        help=description.replace("%", "%%"),
    )


class _Collect(argparse.Action):
    """Keeps a flag's words. The words of a flag that sets a table add up if it is repeated."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        words = values if isinstance(values, list) else [values] * isinstance(values, str)
        is_table, may_be_empty = self.const
        words = [] if may_be_empty and dotted.is_nothing(words) else words
        earlier = getattr(namespace, self.dest, []) if is_table else []
        setattr(namespace, self.dest, dotted.Words(earlier + words))
