"""Reads what a class's docstring says about each of its fields."""

import inspect
import re

_SECTION = re.compile(r"^(?:Attributes|Args):\n((?:(?: .*)?\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n .*)*)", re.MULTILINE)


def attributes(cls: type) -> dict[str, str]:
    """Returns each entry under ``Attributes:`` in the docstrings of a class and of its bases."""
    found = {}
    for base in reversed(cls.__mro__):
        for section in _SECTION.findall(inspect.cleandoc(base.__doc__ or "") + "\n"):
            for name, text in _ENTRY.findall(inspect.cleandoc("\n" + section)):
                found[name] = " ".join(text.split())
    return found
