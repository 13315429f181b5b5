"""Building a maze, cell by cell, as an environment for a teacher to learn in."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks, rules
from plrjax._core.arrays import is_at
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Private
from plrjax.envs.actions import Discrete
from plrjax.envs.base import EnvStep
from plrjax.envs.maze.level import MazeLevel


class _Draft(Node):
    """A maze so far. Cells are numbered row by row, and -1 is not placed yet."""

    walls: Private[Bool[Array, "cells"]]
    goal: Private[Int[Array, ""]]
    agent: Private[Int[Array, ""]]
    heading: Private[Int[Array, ""]]
    noise: Private[Float[Array, "noise"]]
    time: Private[Int[Array, ""]]


@dataclasses.dataclass(frozen=True)
class MazeDesigner(rules.Checked):
    """The environment of ``PAIRED``'s teacher, in which each action is a cell of the grid.

    An episode places ``num_walls`` walls, then the goal, and then the start, whose heading is
    random. A wall on a wall changes nothing, so the teacher also chooses how many there are.

    An observation is a dict of the ``"walls"`` so far, the ``"goal"``'s row and column (-1 until
    it is placed), what it is ``"placing"`` (0 a wall, 1 the goal, 2 the start), a ``"mask"`` of the
    cells that it may choose, the ``"time"`` from 0 to 1, and the ``"noise"``.

    >>> designer, key = MazeDesigner(2, 3, num_walls=1), jax.random.key(0)
    >>> _, draft = designer.reset(key, None)
    >>> for cell in (1, 2, 3):
    ...     draft = designer.step(key, draft, jnp.int32(cell)).state
    >>> maze = designer.level(draft)
    >>> maze.walls.sum().item(), maze.goal.tolist(), maze.agent.tolist()
    (1, [0, 2], [1, 0])

    Attributes:
        height: The rows of the grid.
        width: The columns of the grid.
        num_walls: The number of steps that place a wall. The walls must leave two cells free.
        noise_size: How many uniform random numbers are drawn for each maze and shown at every step,
            so that even a deterministic teacher builds many different mazes.
    """

    height: rules.Size = 13
    width: rules.Size = 13
    num_walls: int = 60
    noise_size: rules.Count = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.size("height * width", self.height * self.width, minimum=2)
        checks.size("num_walls", self.num_walls, minimum=0, maximum=self.height * self.width - 2)

    @property
    def action_space(self) -> Discrete:
        """One discrete action for each cell, numbered row by row."""
        return Discrete(self.height * self.width)

    @property
    def num_steps(self) -> int:
        """The length of every episode."""
        return self.num_walls + 2

    def reset(self, key: Key, level: object) -> tuple[dict[str, jax.Array], _Draft]:
        """Starts an empty maze.

        Args:
            key: A random key, for the noise and the start's heading.
            level: Any value. It is not read.

        Returns:
            The first observation, and the state.
        """
        heading_key, noise_key = jax.random.split(key)
        draft = _Draft(
            walls=jnp.zeros(self.action_space.n, bool),
            goal=jnp.int32(-1),
            agent=jnp.int32(-1),
            heading=jax.random.randint(heading_key, (), 0, 4, jnp.int32),
            noise=jax.random.uniform(noise_key, (self.noise_size,), jnp.float32, -1, 1),
            time=jnp.int32(0),
        )
        return self._observe(draft), draft

    def step(self, key: Key, state: _Draft, action: jax.Array) -> EnvStep:
        """Places a wall, the goal or the start, whichever is next.

        Args:
            key: A random key, which is not used.
            state: The state from ``reset`` or from the last step.
            action: The cell, as the integer scalar ``row * width + column``.

        Returns:
            An ``EnvStep`` with a reward of 0. Placing the start terminates the episode.
        """
        checks.shape("action", action, ())
        cell, past = jnp.int32(action), state.time - self.num_walls
        state = state.replace(
            walls=state.walls | (is_at(cell, len(state.walls)) & (past < 0)),
            goal=jnp.where(past == 0, cell, state.goal),
            agent=jnp.where(past == 1, cell, state.agent),
            time=state.time + 1,
        )
        return EnvStep(self._observe(state), state, jnp.float32(0), past >= 1, jnp.bool_(False), {})

    def level(self, state: _Draft) -> MazeLevel:
        """Returns the maze that an episode has built.

        Args:
            state: The state after the episode's last step.

        Returns:
            One ``MazeLevel``, whose walls are [height, width].
        """
        goal, agent = (jnp.stack(jnp.divmod(x, self.width)) for x in (state.goal, state.agent))
        return MazeLevel(state.walls.reshape(self.height, self.width), agent, state.heading, goal)

    def _observe(self, draft: _Draft) -> dict[str, jax.Array]:
        shape, placing = (self.height, self.width), (draft.time - self.num_walls + 1).clip(0, 2)
        is_free = ~draft.walls & ~is_at(draft.goal, len(draft.walls))
        return {
            "walls": draft.walls.reshape(shape),
            "goal": jnp.where(draft.goal >= 0, self.level(draft).goal, -1),
            "placing": placing,
            "mask": (is_free | (placing == 0)).reshape(shape),
            "time": jnp.float32(draft.time) / self.num_steps,
            "noise": draft.noise,
        }
