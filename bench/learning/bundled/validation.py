"""Mazes to tune on, of kinds that are neither in the held-out suite nor among the published.

Run as a module, it prints them as a file for `plrjax eval --levels`.
"""

import numpy as np

from plrjax.envs import maze

SIDES, PER_SIDE = (13, 15, 19), 48
_TRIES = 2048


def scatter(rng, side):
    """Single walls, nearly enough to cut the floor into pieces."""
    return rng.random((side, side)) < 0.36


def bars(rng, side):
    """Straight walls, which may cross."""
    walls = np.zeros((side, side), bool)
    while walls.mean() < 0.3:
        line, first = rng.integers(side, size=2)
        (walls.T if rng.integers(2) else walls)[line, first : first + rng.integers(3, side)] = True
    return walls


def tunnels(rng, side):
    """Straight runs that a random walk has dug in rock. They have loops."""
    walls, at = np.ones((side, side), bool), 2 * rng.integers(side // 2 + 1, size=2)
    while walls.mean() > 0.55:
        to = at.copy()
        to[rng.integers(2)] += rng.choice([-6, -4, -2, 2, 4, 6])
        to = to.clip(0, side - 1)
        (top, left), (bottom, right) = np.minimum(at, to), np.maximum(at, to)
        walls[top : bottom + 1, left : right + 1], at = False, to
    return walls


def mazes():
    """By kind. The shortest path of each is at least one and a half times its side."""
    rng = np.random.default_rng(0)
    return {
        make.__name__: maze.concatenate(_long(rng, make, side) for side in SIDES)
        for make in (scatter, bars, tunnels)
    }


def _long(rng, make, side):
    walls = np.stack([make(rng, side) for _ in range(_TRIES)])
    ends = np.stack([rng.choice(np.argwhere(~grid), 2, replace=False) for grid in walls])
    levels = maze.MazeLevel(walls, ends[:, 0], rng.integers(4, size=_TRIES), ends[:, 1])
    return levels[np.flatnonzero(maze.shortest_path(levels) >= 1.5 * side)[:PER_SIDE]]


if __name__ == "__main__":
    print(maze.to_text(maze.concatenate(mazes().values())))
