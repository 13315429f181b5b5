"""The maze's rules: what the agent sees, and what its actions do."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int, UInt8, UInt32

from plrjax._core import checks, rules
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Private
from plrjax.envs.actions import Discrete
from plrjax.envs.base import EnvStep
from plrjax.envs.maze.bits import PackedGrid
from plrjax.envs.maze.image import render
from plrjax.envs.maze.level import MazeLevel, checked, fewest_steps

FLOOR, WALL, GOAL = range(3)
LEFT, RIGHT, FORWARD = range(3)

# How far each visible cell lies ahead of the middle of the view, and to the right of it.
_AHEAD, _ASIDE = np.mgrid[2:-3:-1, -2:3].reshape(2, 25).astype(np.int32)


class MazeObservation(Node):
    """The agent's view of the maze. It sees through walls.

    Attributes:
        cells: [5, 5] of 0 for floor, 1 for a wall and 2 for the goal. The agent stands at [4, 2]
            and looks towards row 0.
        heading: The way that the agent faces on the map: 0 right, 1 down, 2 left, 3 up.
    """

    cells: UInt8[Array, "5 5"]
    heading: Int[Array, ""]


class MazeState(Node):
    """An episode in progress.

    Attributes:
        time: The number of steps so far.
    """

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
class Maze(rules.Checked):
    """An environment that plays a ``MazeLevel`` of any size.

    Walking into the goal on step t, counted from 1, pays ``1 - 0.9 t / max_steps`` and ends the
    episode. The agent then stays in front of the goal, as it does in front of a wall. Nothing is
    random. ``info["success"]`` says whether the goal was reached.

    Attributes:
        max_steps: The time limit.
    """

    max_steps: rules.Size = 250

    @property
    def action_space(self) -> Discrete:
        """Three actions: 0 turns left, 1 turns right, and 2 goes forward."""
        return Discrete(3)

    @property
    def return_range(self) -> tuple[float, float]:
        """The bounds of an episode's return."""
        return 0.0, 1.0

    def reset(self, key: Key, level: MazeLevel) -> tuple[MazeObservation, MazeState]:
        """Puts the agent on the level's start.

        Args:
            key: A random key, which is not used.
            level: One maze, and not a stack.

        Returns:
            The first observation, and the state.
        """
        level = checked(level, single=True)
        floor = PackedGrid.of(~level.walls)
        (row, column), (goal_row, goal_column) = level.agent, level.goal
        time, heading, unknown = jnp.int32(0), level.heading & 3, jnp.uint32(WALL)
        return _observe(
            MazeState(time, floor, row, column, heading, goal_row, goal_column, unknown)
        )

    def step(self, key: Key, state: MazeState, action: jax.Array) -> EnvStep:
        """Turns the agent, or moves it forward.

        Args:
            key: A random key, which is not used.
            state: The state from ``reset`` or from the last step.
            action: An integer scalar: 0 turns left, 1 turns right, and 2 goes forward.

        Returns:
            An ``EnvStep``, which is terminated at the goal and truncated at ``max_steps``.
        """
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
        """Draws the maze with the agent where it is now.

        Args:
            state: The state from ``reset`` or ``step``.

        Returns:
            [16 * height, 16 * width, 3] an RGB image, as uint8.
        """
        return render(state.level, 16)

    def best_return(self, level: MazeLevel) -> jax.Array:
        """Computes the return of an optimal agent, which takes the fewest steps, turns included.

        Args:
            level: One maze, and not a stack.

        Returns:
            A scalar. It is 0 if the goal cannot be reached within the time limit.
        """
        steps = fewest_steps(checked(level, single=True)[None])[0]
        is_solvable = (steps >= 0) & (steps <= self.max_steps)
        return jnp.where(is_solvable, 1 - 0.9 * (jnp.float32(steps) / self.max_steps), 0)


def _direction(heading: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the change of row and of column in one move forward."""
    sign = 1 - (heading & 2)
    return sign * (heading & 1), sign * (~heading & 1)


def _observe(state: MazeState) -> tuple[MazeObservation, MazeState]:
    """Returns the agent's view, and the state with the cell ahead filled in.

    The visible square is read into 25 bits as it lies on the map, and is turned to the agent's
    heading as the bits are unpacked.
    """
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
