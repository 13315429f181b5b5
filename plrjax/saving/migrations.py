"""How the arrays of a state that an earlier release saved become those of today's state.

Arrays are known by their paths, such as ``state.curriculum.buffer.scores``. To rename or add a
field, raise ``FORMAT_VERSION`` if its number has been released, and list the change under it. A
field that is ``None`` has no array, and so needs no entry. ``old_fields`` applies the same renames
to pickles and to flax's bytes.
"""

import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

FORMAT_VERSION = 4
"""The format that checkpoints and a ``Stateful``'s ``state_dict`` are written in."""


class Renamed(NamedTuple):
    """A field that was renamed or moved. ``old`` and ``new`` are parts of its arrays' paths."""

    old: str
    new: str


class Added(NamedTuple):
    """A new field. ``path`` is a part of its arrays' paths, and ``fill`` is their first value."""

    path: str
    fill: float


CHANGES: dict[int, tuple[Renamed | Added, ...]] = {
    2: (Renamed(".parents", ".proposer.parents"), Renamed(".num_born", ".proposer.num_born")),
    3: (
        Added(".tracker.recent", 0),
        Added(".grading", 0),
        Added("['grading']", 0),
        Added(".ongoing", 0),  # For SFL, which had none.
        Renamed(".ongoing", ".tracker.ongoing"),
        Added(".scouts_cut_off", 0),
    ),
    4: (
        Renamed(".spoiled", ".has_nan"),
        Renamed(".is_stub", ".is_leftover"),
        Renamed(".credit", ".scout_batches_due"),
    ),
}


def check(version: Any) -> None:
    """Checks that this release can read a format."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"format_version is {version!r}; this plrjax reads 1 to {FORMAT_VERSION}")


def give_notice(what: str, version: int = 2) -> None:
    """Warns if the stored thing that ``what`` names was trained under an older release's rules."""
    if version < 3:
        warnings.warn(
            f"{what} is from an earlier release of plrjax. It goes on under the corrected rules "
            "that CHANGELOG.md lists, so its draws may differ from that release's",
            stacklevel=1,
        )


def source_of(path: str, saved: Mapping[str, Any], version: int) -> str | float:
    """Returns the path that one of today's arrays had in a format, or its fill if it is newer.

    A change counts only where the array is missing without it, so a user's own field that happens
    to have one of these names is left alone.
    """
    for number in range(FORMAT_VERSION, version, -1):
        for change in reversed(CHANGES[number]):
            if path in saved:
                return path
            if isinstance(change, Renamed):
                path = _swapped(path, change.new, change.old)
            elif _swapped(path, change.path, "") != path:
                return change.fill
    return path


def _swapped(path: str, part: str, other: str) -> str:
    """Replaces the first occurrence of ``part`` in a path, unless it only begins a longer name."""
    return re.sub(re.escape(part) + r"(?!\w)", lambda _: other, path, count=1)
