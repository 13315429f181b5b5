"""The maze's rules: what the agent sees, and what its actions do."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int, UInt8

from plrjax._core import checks
from plrjax._core.arrays import gather
from plrjax._core.types import Key
from plrjax.envs.base import Discrete, EnvStep
from plrjax.envs.maze.level import MazeLevel, checked

FLOOR, WALL, GOAL = range(3)
LEFT, RIGHT, FORWARD = range(3)

# How far each visible cell lies ahead of the agent, and to its right.
_AHEAD, _ASIDE = np.mgrid[4:-1:-1, -2:3].astype(np.int32)


class MazeObservation(struct.PyTreeNode):
    """What the agent sees. Walls hide nothing.

    Attributes:
        cells: 0 floor, 1 wall, 2 goal. The agent stands at [4, 2] and looks towards row 0.
        heading: As in ``MazeLevel``.
    """

    cells: UInt8[Array, "5 5"]
    heading: Int[Array, ""]


class MazeState(struct.PyTreeNode):
    """``level`` has the agent where it is now, so it can be drawn or searched like any other."""

    level: MazeLevel
    time: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class Maze:
    """Plays a ``MazeLevel`` of any size. The actions are 0 turn left, 1 turn right and 2 forward.

    Walking into the goal on step t, counted from 1, pays ``1 - 0.9 t / max_steps`` and ends the
    episode. As with a wall, the agent stays in front of it. Nothing is random.

    Attributes:
        max_steps: The time limit.
    """

    max_steps: int = 250

    def __post_init__(self) -> None:
        checks.size("max_steps", self.max_steps)

    @property
    def action_space(self) -> Discrete:
        return Discrete(3)

    def reset(self, key: Key, level: MazeLevel) -> tuple[MazeObservation, MazeState]:
        level = checked(level, batch=())
        return _observe(level), MazeState(level, jnp.int32(0))

    def step(self, key: Key, state: MazeState, action: jax.Array) -> EnvStep:
        checks.shape("action", action, ())
        level, time = state.level, state.time + 1
        ahead = level.agent + jnp.stack(_direction(level.heading))
        met = jnp.where(action == FORWARD, _cells(level, *ahead), WALL)
        turn = jnp.int32(action == RIGHT) - jnp.int32(action == LEFT)
        level = level.replace(
            agent=jnp.where(met == FLOOR, ahead, level.agent), heading=(level.heading + turn) & 3
        )
        solved = met == GOAL
        reward = jnp.where(solved, 1 - 0.9 * (time.astype(jnp.float32) / self.max_steps), 0)
        timed_out = time >= self.max_steps
        return EnvStep(_observe(level), MazeState(level, time), reward, solved, timed_out, {})


def _direction(heading: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The change of row and column of one move forward."""
    sign = 1 - (heading & 2)
    return sign * (heading & 1), sign * (~heading & 1)


def _observe(level: MazeLevel) -> MazeObservation:
    down, right = _direction(level.heading)
    row = level.agent[0] + _AHEAD * down + _ASIDE * right
    column = level.agent[1] + _AHEAD * right - _ASIDE * down
    return MazeObservation(_cells(level, row, column), level.heading)


def _cells(level: MazeLevel, row: jax.Array, column: jax.Array) -> jax.Array:
    height, width = level.walls.shape
    outside = (row < 0) | (row >= height) | (column < 0) | (column >= width)
    wall = outside | gather(level.walls.ravel(), row * width + column)
    goal = (row == level.goal[0]) & (column == level.goal[1])
    return jnp.where(wall, jnp.uint8(WALL), jnp.where(goal, jnp.uint8(GOAL), jnp.uint8(FLOOR)))
