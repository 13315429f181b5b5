"""Reads what a docstring says about each field of a class, or each argument of a function."""

import inspect
import re
from typing import Any

_NUMPY = re.compile(r"^(\w+) : .*\n((?: .*\n)+)", re.MULTILINE)
_SECTION = re.compile(r"^(?:Attributes|Args):\n((?:(?: .*)?\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n .*)*)", re.MULTILINE)


def attributes(owner: Any) -> dict[str, str]:
    """Returns the entries under ``Attributes:`` or ``Args:``, also of a class's bases, as text."""
    found = {}
    for each in reversed(getattr(owner, "__mro__", [owner])):
        text = inspect.cleandoc(each.__doc__ or "") + "\n"
        entries = [_ENTRY.findall(inspect.cleandoc("\n" + x)) for x in _SECTION.findall(text)]
        for name, about in sum(entries, _NUMPY.findall(text)):
            found[name] = " ".join(about.replace("`", "").split())
    return found
