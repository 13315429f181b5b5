"""The maze's rules: what the agent sees, and what its actions do."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int, UInt8, UInt32

from plrjax._core import checks
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Private
from plrjax.envs.actions import Discrete
from plrjax.envs.base import EnvStep
from plrjax.envs.maze.bits import PackedGrid
from plrjax.envs.maze.image import render
from plrjax.envs.maze.level import MazeLevel, checked, fewest_steps

FLOOR, WALL, GOAL = range(3)
LEFT, RIGHT, FORWARD = range(3)

# How far each visible cell lies ahead of the middle one, and to its right.
_AHEAD, _ASIDE = np.mgrid[2:-3:-1, -2:3].reshape(2, 25).astype(np.int32)


class MazeObservation(Node):
    """What the agent sees. Walls hide nothing.

    Attributes:
        cells: 0 floor, 1 wall, 2 goal. The agent stands at [4, 2] and looks towards row 0.
        heading: As in ``MazeLevel``.
    """

    cells: UInt8[Array, "5 5"]
    heading: Int[Array, ""]


class MazeState(Node):
    """An episode in progress."""

    time: Int[Array, ""]
    floor: Private[PackedGrid]
    row: Private[Int[Array, ""]]
    column: Private[Int[Array, ""]]
    heading: Private[Int[Array, ""]]
    goal_row: Private[Int[Array, ""]]
    goal_column: Private[Int[Array, ""]]
    ahead: Private[UInt32[Array, ""]]  # What is in the cell in front of the agent.

    @property
    def level(self) -> MazeLevel:
        """The maze with the agent where it is now, to draw or to search like any other."""
        agent = jnp.stack([self.row, self.column], axis=-1)
        goal = jnp.stack([self.goal_row, self.goal_column], axis=-1)
        return MazeLevel(~self.floor.unpacked(), agent, self.heading, goal)


@dataclasses.dataclass(frozen=True)
class Maze:
    """Plays a ``MazeLevel`` of any size. The actions are 0 turn left, 1 turn right and 2 forward.

    Walking into the goal on step t, counted from 1, pays ``1 - 0.9 t / max_steps`` and ends the
    episode. As with a wall, the agent stays in front of it. Nothing is random.
    ``info["success"]`` says that the goal was reached.

    Attributes:
        max_steps: The time limit.
    """

    max_steps: int = 250

    def __post_init__(self) -> None:
        checks.plain_fields(self)
        checks.size("max_steps", self.max_steps)

    @property
    def action_space(self) -> Discrete:
        return Discrete(3)

    @property
    def return_range(self) -> tuple[float, float]:
        """The bounds of an episode's return."""
        return 0.0, 1.0

    def reset(self, key: Key, level: MazeLevel) -> tuple[MazeObservation, MazeState]:
        level = checked(level, single=True)
        floor = PackedGrid.of(~level.walls)
        (row, column), (goal_row, goal_column) = level.agent, level.goal
        time, heading, unknown = jnp.int32(0), level.heading & 3, jnp.uint32(WALL)
        return _observe(
            MazeState(time, floor, row, column, heading, goal_row, goal_column, unknown)
        )

    def step(self, key: Key, state: MazeState, action: jax.Array) -> EnvStep:
        checks.shape("action", action, ())
        down, right = _direction(state.heading)
        moves, solved = ((action == FORWARD) & (state.ahead == cell) for cell in (FLOOR, GOAL))
        turn = jnp.int32(action == RIGHT) - jnp.int32(action == LEFT)
        state = state.replace(
            time=state.time + 1,
            row=state.row + jnp.int32(moves) * down,
            column=state.column + jnp.int32(moves) * right,
            heading=(state.heading + turn) & 3,
        )
        reward = jnp.where(solved, 1 - 0.9 * (state.time.astype(jnp.float32) / self.max_steps), 0)
        timed_out = state.time >= self.max_steps
        return EnvStep(*_observe(state), reward, solved, timed_out, {"success": solved})

    def render(self, state: MazeState) -> jax.Array:
        """The maze with the agent where it is now, at 16 pixels a cell."""
        return render(state.level, 16)

    def best_return(self, level: MazeLevel) -> jax.Array:
        """That of the shortest way, turns included; or 0 if there is none within the time limit."""
        steps = fewest_steps(checked(level, single=True)[None])[0]
        is_solvable = (steps >= 0) & (steps <= self.max_steps)
        return jnp.where(is_solvable, 1 - 0.9 * (jnp.float32(steps) / self.max_steps), 0)


def _direction(heading: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The change of row and column of one move forward."""
    sign = 1 - (heading & 2)
    return sign * (heading & 1), sign * (~heading & 1)


def _observe(state: MazeState) -> tuple[MazeObservation, MazeState]:
    """Reads the visible square into 25 bits as it lies on the map, and turns it as it unpacks."""
    down, right = _direction(state.heading)
    top, left = state.row + 2 * down - 2, state.column + 2 * right - 2
    floor = state.floor.square(top, left)
    i, j = (x.astype(jnp.uint32) for x in (state.goal_row - top, state.goal_column - left))
    goal = jnp.where((i < 5) & (j < 5), floor & (1 << (5 * i + j)), 0)  # Negatives wrap around.

    def cell(ahead: ArrayLike, aside: ArrayLike) -> jax.Array:
        bit = (12 + ahead * (5 * down + right) + aside * (5 * right - down)).astype(jnp.uint32)
        return WALL * (~floor >> bit & 1) + GOAL * (goal >> bit & 1)

    cells = cell(_AHEAD, _ASIDE).astype(jnp.uint8).reshape(5, 5)
    return MazeObservation(cells, state.heading), state.replace(ahead=cell(-1, 0))
