"""The held-out suite: structured mazes, of kinds that ``RandomMazes`` almost never makes.

Results on the suite are compared between versions, so it must not change. That is why it draws from
``RandomState``, whose streams NumPy has frozen, and why a test pins its checksum.
"""

from collections.abc import Callable, Container, Iterable

import numpy as np
from numpy.random import RandomState

from plrjax._core import checks
from plrjax.envs.maze.level import MazeLevel
from plrjax.envs.maze.text import Grid, stack

SIZES = (9, 13, 15, 19)
MAX_STEPS = 250  # Even the longest spiral of 19 can be walked in this many.
_PER_SIZE = 32

_Cell = tuple[int, int]
_Layout = tuple[np.ndarray, _Cell, _Cell]  # Walls, start and goal.
_Maker = Callable[[RandomState, int], _Layout]


def held_out(seed: int = 0) -> dict[str, MazeLevel]:
    """Makes 512 different mazes to evaluate on. All can be solved in 250 steps.

    Args:
        seed: 0 gives the suite to report results on. Any other seed gives mazes of the same kinds
            to tune on, none of which is in that suite.

    Returns:
        A stack of 128 mazes for each of the families ``perfect``, ``rooms``, ``corridors`` and
        ``spirals``. A stack has 32 mazes of each of the sides 9, 13, 15 and 19, in that order, all
        padded to 19.
    """
    checks.size("seed", seed, minimum=0)
    families = {"perfect": _perfect, "rooms": _rooms, "corridors": _corridors, "spirals": _spiral}

    def grids(make: _Maker, family: int, size: int) -> Iterable[Grid]:
        suite = _distinct(make, RandomState([family, size]), size, taken=())
        own = _distinct(make, RandomState([family, size, seed]), size, suite) if seed else suite
        return own.values()

    return {
        name: stack([grid for size in SIZES for grid in grids(make, family, size)])
        for family, (name, make) in enumerate(families.items())
    }


def _distinct(make: _Maker, rng: RandomState, size: int, taken: Container) -> dict[tuple, Grid]:
    """Makes 32 mazes of one size, whose layouts differ from each other and from ``taken``."""
    grids: dict[tuple, Grid] = {}
    while len(grids) < _PER_SIZE:
        walls, agent, goal = _turned(rng, *make(rng, size))
        if (layout := (walls.tobytes(), agent, goal)) not in taken:
            grids.setdefault(layout, Grid(walls, agent, rng.randint(4), goal))
    return grids


def _turned(rng: RandomState, walls: np.ndarray, agent: _Cell, goal: _Cell) -> _Layout:
    """Applies one of the square's eight symmetries, at random."""
    marks = walls.astype(int)
    marks[agent], marks[goal] = 2, 3
    marks = np.rot90(marks.T if rng.randint(2) else marks, rng.randint(4))
    return marks == 1, _cells(marks == 2)[0], _cells(marks == 3)[0]


def _perfect(rng: RandomState, size: int) -> _Layout:
    """Makes a maze with exactly one path between any two cells."""
    walls = np.ones((size, size), bool)
    walls[::2, ::2] = False
    for (row, column), (next_row, next_column) in _spanning_tree(rng, size // 2 + 1):
        walls[row + next_row, column + next_column] = False
    return walls, *_far_apart(rng, walls)


def _rooms(rng: RandomState, size: int) -> _Layout:
    """Makes a grid of rooms. Doors connect them all, and half of the other walls get one too."""
    count = rng.randint(2, (size + 3) // 4 + 1)
    edges = np.linspace(-1, size, count + 1).round().astype(int)  # The walls around the rooms.
    walls = np.zeros((size, size), bool)
    walls[edges[1:-1], :] = walls[:, edges[1:-1]] = True
    needed = {frozenset(pair) for pair in _spanning_tree(rng, count)}
    for i, j in np.ndindex(count - 1, count):
        for grid, pair in ((walls, {(i, j), (i + 1, j)}), (walls.T, {(j, i), (j, i + 1)})):
            if rng.randint(2) or pair in needed:
                grid[edges[i + 1], rng.randint(edges[j] + 1, edges[j + 1])] = False
    return walls, *_far_apart(rng, walls)


def _corridors(rng: RandomState, size: int) -> _Layout:
    """Makes a hall with dead ends on both sides. The goal is at the end of one of them."""
    hall = rng.randint(size // 2 - 1, size // 2 + 2)
    walls = np.ones((size, size), bool)
    walls[hall, :] = walls[:, ::2] = False
    goal = (size - 1) * rng.randint(2), 2 * rng.randint(size // 2 + 1)
    return walls, (hall, rng.randint(size)), goal


def _spiral(rng: RandomState, size: int) -> _Layout:
    """Makes one winding path, to be walked inwards or outwards for at least half of its length."""
    path = [(0, 0)]
    lengths = [size - 1, *np.repeat(range(size - 1, 0, -2), 2)]
    for leg, length in enumerate(lengths):
        down, right = ((0, 1), (1, 0), (0, -1), (-1, 0))[leg % 4]
        row, column = path[-1]
        path += [(row + down * i, column + right * i) for i in range(1, length + 1)]
    walls = np.ones((size, size), bool)
    walls[*np.transpose(path)] = False
    outer, inner = path[rng.randint(len(path) // 4)], path[-1 - rng.randint(len(path) // 4)]
    return (walls, outer, inner) if rng.randint(2) else (walls, inner, outer)


def _spanning_tree(rng: RandomState, side: int) -> list[tuple[_Cell, _Cell]]:
    """Returns the edges that a random depth-first walk takes through a square of nodes."""
    trail = [(rng.randint(side), rng.randint(side))]
    unvisited = set(np.ndindex(side, side)) - set(trail)
    edges = []
    while unvisited:
        row, column = trail[-1]
        beside = (row, column + 1), (row + 1, column), (row, column - 1), (row - 1, column)
        if options := [node for node in beside if node in unvisited]:
            trail.append(options[rng.randint(len(options))])
            unvisited.remove(trail[-1])
            edges.append((trail[-2], trail[-1]))
        else:
            trail.pop()
    return edges


def _far_apart(rng: RandomState, walls: np.ndarray) -> tuple[_Cell, _Cell]:
    """Draws two floor cells whose Manhattan distance is at least the maze's side."""
    floor = _cells(~walls)
    while True:
        first, second = (floor[i] for i in rng.randint(len(floor), size=2))
        if abs(first[0] - second[0]) + abs(first[1] - second[1]) >= len(walls):
            return first, second


def _cells(mask: np.ndarray) -> list[_Cell]:
    return [(row, column) for row, column in np.argwhere(mask).tolist()]
