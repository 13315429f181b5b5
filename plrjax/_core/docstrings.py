"""Reads what a docstring says about each field of a class, or each argument of a function."""

import inspect
import re
from typing import Any

_SECTION = re.compile(r"^(?:Attributes|Args):\n((?:(?: .*)?\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n .*)*)", re.MULTILINE)


def attributes(owner: Any) -> dict[str, str]:
    """Returns the entries under ``Attributes:`` or ``Args:``, also of a class's bases, as text."""
    found = {}
    for each in reversed(getattr(owner, "__mro__", [owner])):
        for section in _SECTION.findall(inspect.cleandoc(each.__doc__ or "") + "\n"):
            for name, text in _ENTRY.findall(inspect.cleandoc("\n" + section)):
                found[name] = " ".join(text.replace("`", "").split())
    return found
