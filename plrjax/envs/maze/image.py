"""Mazes as pictures."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from plrjax._core import checks
from plrjax.envs.maze.level import MazeLevel, cell_mask, checked

_FLOOR, _WALL, _GOAL, _AGENT = (240, 238, 230), (60, 64, 75), (0, 158, 115), (213, 60, 0)


def render(level: MazeLevel, cell_size: int = 8) -> UInt8[Array, "*batch rows columns 3"]:
    """Draws a maze, with the walls dark, the goal green, and the agent as an arrow.

    This works under ``jit``. To draw an episode, pass each step's ``state.level``.

    Args:
        level: One maze, or a stack of them.
        cell_size: The side of a cell, in pixels. It must be static under ``jit``.

    Returns:
        [..., height * cell_size, width * cell_size, 3] an RGB image of each maze, as uint8.
    """
    cell_size = checks.count("cell_size", cell_size)
    level = checked(level)
    *batch, height, width = shape = level.walls.shape
    tile = jnp.where(cell_mask(level.goal, shape), 2, jnp.int32(level.walls))
    tile = jnp.where(cell_mask(level.agent, shape), 3 + (level.heading[..., None, None] & 3), tile)
    pixels = jnp.asarray(_tiles(cell_size))[tile].swapaxes(-4, -3)
    return pixels.reshape(*batch, height * cell_size, width * cell_size, 3)


def _tiles(size: int) -> np.ndarray:
    """Returns the images of floor, wall and goal, and of the agent in each heading."""
    y, x = (np.mgrid[:size, :size] + 0.5) / size
    arrow = np.where((abs(y - 0.5) <= (1 - x) / 2)[..., None], _AGENT, _FLOOR)
    plain = [np.broadcast_to(colour, arrow.shape) for colour in (_FLOOR, _WALL, _GOAL)]
    return np.array(plain + [np.rot90(arrow, -heading) for heading in range(4)], np.uint8)
