"""Mazes as text: ``#`` wall, ``.`` floor, ``G`` the goal, and one of ``> v < ^`` the agent."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks
from plrjax.envs.maze.level import MazeLevel, checked

MAX_SIDE = 128
MAX_MAZES = 10_000

_AGENT = ">v<^"
# Blanks, and what editors and joined files leave unseen: zero-width spaces, byte-order marks,
# and the end-of-file mark of DOS.
_IGNORED = re.compile(r"[\s\u200b\ufeff\x1a]")


class _Row(NamedTuple):
    line: int
    cells: str
    text: str


class Grid(NamedTuple):
    """A maze on the host, before it is padded and stacked."""

    walls: np.ndarray
    agent: tuple[int, int]
    heading: int
    goal: tuple[int, int]


def from_text(text: str) -> MazeLevel:
    """Reads mazes from text.

    Line endings, letter case and spaces do not matter.

    >>> levels = from_text('''
    ...     >.#
    ...     ..G
    ... ''')
    >>> levels.walls.shape, levels.goal.tolist()
    ((1, 2, 3), [[1, 2]])

    Args:
        text: Mazes with blank lines between them. ``#`` is a wall, ``.`` floor, ``G`` the goal, and
            one of ``> v < ^`` the agent.

    Returns:
        One stack of all the mazes. Smaller mazes are padded with walls.

    Raises:
        ValueError: If the text is malformed, or has more than 128 cells a side or 10,000 mazes. The
            message names the line and the cause.
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, got {type(text).__name__}")
    grids: list[Grid] = []
    for rows in _blocks(text):
        if len(grids) == MAX_MAZES:
            raise ValueError(f"line {rows[0].line}: more than {MAX_MAZES:,} mazes")
        grids.append(_parse(rows))
    if not grids:
        raise ValueError("line 1: there is no maze, only blank lines or nothing")
    return stack(grids)


def to_text(level: MazeLevel) -> str:
    """Writes mazes as the text that ``from_text`` reads.

    Args:
        level: One maze, or a stack of them.

    Returns:
        A line for each row, with a blank line between two mazes.

    Raises:
        ValueError: If an agent or a goal is not on a free cell.
    """
    level = jax.device_get(checked(level))
    mazes: list[str] = []
    for index in np.ndindex(level.heading.shape):
        cells = np.where(level.walls[index], "#", ".")
        marks = {"goal": "G", "agent": _AGENT[level.heading[index] % 4]}
        for name, mark in marks.items():
            position = getattr(level, name)[index]
            inside = np.all((position >= 0) & (position < cells.shape))
            if not inside or cells[*position] != ".":
                raise ValueError(
                    f"maze {len(mazes)}: the {name} at {position.tolist()} is not on a free cell"
                )
            cells[*position] = mark
        mazes.append("".join("".join(row) + "\n" for row in cells))
    return "\n".join(mazes)


def stack(grids: list[Grid]) -> MazeLevel:
    """Pads mazes with walls and stacks them. NumPy does it, as JAX would compile for each shape."""
    all_walls, *others = zip(*grids, strict=True)
    walls = np.ones((len(grids), *np.max([w.shape for w in all_walls], axis=0)), bool)
    for padded, own in zip(walls, all_walls, strict=True):
        padded[: own.shape[0], : own.shape[1]] = own
    return MazeLevel(jnp.asarray(walls), *(jnp.asarray(np.int32(field)) for field in others))


def _blocks(text: str) -> Iterator[list[_Row]]:
    # Converting a Windows file to Windows endings again leaves \r\r\n, which is still one ending.
    lines = re.split(r"\r{0,2}\n|[\r\x85\u2028]", text)
    rows = (
        _Row(number, _IGNORED.sub("", line), line) for number, line in enumerate(lines, start=1)
    )
    for has_cells, block in itertools.groupby(rows, key=lambda row: bool(row.cells)):
        if has_cells:
            yield list(itertools.islice(block, MAX_SIDE + 1))


def _parse(rows: list[_Row]) -> Grid:
    first = rows[0]
    for number, row in enumerate(rows):
        if other := re.search(r"[^#.gG>vV<^]", row.cells):
            raise ValueError(
                f"line {row.line}: {other[0]!r} is not a cell; use # for a wall, . for floor, "
                "G for the goal, and > v < or ^ for the agent"
            )
        if number == MAX_SIDE or len(row.cells) > MAX_SIDE:
            raise ValueError(f"line {row.line}: a maze has at most {MAX_SIDE} cells a side")
        if len(row.cells) != len(first.cells):
            _refuse_unusual_space(row, first)
            raise ValueError(
                f"line {row.line}: this row has {len(row.cells)} cells, but line {first.line} has "
                f"{len(first.cells)} (a space is not a cell, and a blank line ends a maze)"
            )
    _refuse_spaces_as_floor(rows)
    cells = np.array([list(row.cells.lower()) for row in rows])
    agent = _only(cells, _AGENT, "agent (> v < or ^)", rows)
    return Grid(
        cells == "#", agent, _AGENT.index(cells[agent]), _only(cells, "g", "goal (G)", rows)
    )


def _refuse_spaces_as_floor(rows: list[_Row]) -> None:
    """Refuses a maze whose floor is drawn with spaces, since dropping them would make it narrower.

    Spaces in the same columns of every row are allowed as mere spacing, if they stand between all
    the cells, or if the floor is drawn with dots.
    """
    has_floor = any("." in row.cells for row in rows)
    for ends in (None, " \t"):  # A no-break space may be the first or the last cell of a row.
        drawn = [row._replace(text=row.text.strip(ends)) for row in rows]
        if len({len(row.text) for row in drawn}) > 1:
            continue  # The blanks are stray.
        gaps = [[found.start() for found in re.finditer(r"\s", row.text)] for row in drawn]
        if any(odd := [each != gaps[0] for each in gaps]):
            _refuse_unusual_space(row := drawn[odd.index(True)], drawn[0])
            raise ValueError(f"line {row.line}: a space is not a cell; use . for floor")
        if ends is not None or not gaps[0]:
            continue
        is_spaced_out = len(drawn[0].text.split()) == len(drawn[0].cells)
        if not has_floor or (len(rows) > 1 and not is_spaced_out):
            _refuse_unusual_space(*drawn)
        if not (has_floor or is_spaced_out):
            raise ValueError(f"line {rows[0].line}: a space is not a cell; use . for floor")


def _refuse_unusual_space(*rows: _Row) -> None:
    """Refuses, by its name, any blank character in these rows other than a space or a tab."""
    for row in rows:
        if found := re.search(r"[^\S \t]", row.text):
            blank = checks.describe_character(found[0])
            raise ValueError(f"line {row.line}: {blank} is not a cell; use . for floor")


def _only(cells: np.ndarray, marks: str, name: str, rows: list[_Row]) -> tuple[int, int]:
    """Returns the position of the one cell that has any of the marks. None, or two, are refused."""
    found = np.argwhere(np.isin(cells, list(marks))).tolist()
    if not found:
        raise ValueError(
            f"line {rows[0].line}: the maze from here to line {rows[-1].line} has no {name}"
        )
    if len(found) > 1:
        first, second = (rows[row].line for row, _ in found[:2])
        raise ValueError(
            f"line {second}: a second {name}, after the one on line {first} "
            "(put a blank line between two mazes)"
        )
    return found[0][0], found[0][1]
