"""Tasks that conflict: they look the same, and the same action moves another way in each."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from plrjax._core import checks, rules
from plrjax._core.nodes import Node
from plrjax._core.types import Key
from plrjax.envs.actions import Discrete
from plrjax.envs.base import EnvStep
from plrjax.sampling import noise

_MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]], np.int32)  # Clockwise.


class ControlsState(Node):
    task: Int[Array, ""]
    position: Int[Array, "2"]
    goal: Int[Array, "2"]
    time: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class CrossedControls(rules.Checked):
    """A walk on a square grid from a random cell to another, which is the goal.

    A step pays 0.1 for getting nearer to the goal, and -0.1 for getting further away.

    A level is ``{"task": an integer}``. The actions are up, right, down and left, turned clockwise
    by ``task`` quarter turns. So tasks four apart are the same, and all others conflict. An
    observation has the ``task``, and as ``features`` the position and the goal, scaled to [-1, 1].

    Attributes:
        size: The number of cells along each side of the grid.
        max_steps: The time limit. The longest walk takes ``2 * (size - 1)`` steps.
    """

    size: Annotated[int, rules.size(minimum=2, maximum=2**15)] = 9
    max_steps: rules.Size = 20

    @property
    def action_space(self) -> Discrete:
        """Four moves, whose directions depend on the task."""
        return Discrete(len(_MOVES))

    def reset(
        self, key: Key, level: Mapping[str, jax.Array]
    ) -> tuple[dict[str, jax.Array], ControlsState]:
        """Starts an episode with the agent and the goal on two different random cells.

        Args:
            key: A random key, which picks the two cells.
            level: ``{"task": task}``, where the task is an integer scalar.

        Returns:
            The observation, a dict of the [4] ``features`` and the ``task``; and the state.
        """
        if not isinstance(level, Mapping) or set(level) != {"task"}:
            got = list(level) if isinstance(level, Mapping) else type(level).__name__
            raise ValueError(f"a level must be a dict with only a task, got {got}")
        checks.shape("level['task']", level["task"], ())
        num_cells = self.size**2
        start, gap = noise.below(key, (2,), np.array([num_cells, num_cells - 1]))
        cells = jnp.stack([start, (start + 1 + gap) % num_cells])
        position, goal = jnp.stack(jnp.divmod(cells, self.size), axis=1)
        task = checks.integers("level['task']", level["task"])
        state = ControlsState(task, position, goal, jnp.int32(0))
        return self._observe(state), state

    def step(self, key: Key, state: ControlsState, action: jax.Array) -> EnvStep:
        """Moves the agent by one cell. At the edge of the grid it stays where it is.

        Args:
            key: A random key, which is not used.
            state: The state from ``reset`` or from the last step.
            action: An integer scalar from 0 to 3.

        Returns:
            An ``EnvStep``. On reaching the goal it is terminated, and ``info["success"]`` is true.
        """
        checks.shape("action", action, ())
        move = jnp.asarray(_MOVES)[(action + state.task) % len(_MOVES)]
        position = (state.position + move).clip(0, self.size - 1)
        nearer = abs(state.goal - state.position).sum() - abs(state.goal - position).sum()
        state = state.replace(position=position, time=state.time + 1)
        arrived, timed_out = (position == state.goal).all(), state.time >= self.max_steps
        reward = nearer.astype(jnp.float32) / 10
        return EnvStep(
            self._observe(state), state, reward, arrived, timed_out, {"success": arrived}
        )

    def _observe(self, state: ControlsState) -> dict[str, jax.Array]:
        cells = jnp.concatenate([state.position, state.goal]).astype(jnp.float32)
        return {"features": cells * (2 / (self.size - 1)) - 1, "task": state.task}
