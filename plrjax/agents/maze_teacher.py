"""The network of a teacher that builds mazes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from plrjax._core import rules
from plrjax._core.arrays import broadcasting, is_at
from plrjax._core.types import PyTree
from plrjax.agents.distributions import Categorical


class MazeTeacherNetwork(rules.Checked, nn.Module):
    """An actor-critic for ``envs.maze.MazeDesigner``, to use in place of an ``ActorCritic``.

    One small layer rates every cell from its four neighbours, its place in the grid, its offset
    from the goal, the step and the noise. Walls, goal and start have an output each. The cells
    share their weights, since a teacher sees too few mazes to learn about each cell on its own. A
    cell that the designer masks is never chosen.

    Attributes:
        hidden_size: The width of the teacher network's hidden layers.
    """

    hidden_size: rules.Size = 8

    @nn.nowrap
    def initial_memory(self) -> None:
        """Returns ``None``: the network sees the whole maze so far, so it needs no memory."""
        return

    @nn.compact
    @broadcasting
    def __call__(
        self, memory: None, observation: PyTree, done: Bool[Array, "T B"]
    ) -> tuple[None, Categorical, Float[Array, "T B"]]:
        """Computes the teacher's policy and value.

        Args:
            memory: ``None``. This argument is here to match ``ActorCritic``.
            observation: [T, B] observations of a ``MazeDesigner``.
            done: [T, B] flags, which are not read, as there is no memory to clear.

        Returns:
            ``None`` as the memory, [T, B] distributions over the cells, and [T, B] values.
        """
        cells, placing = _cell_features(observation), is_at(observation["placing"], 3)
        whole = jnp.concatenate([observation["time"][..., None], observation["noise"]], axis=-1)
        hidden = nn.Dense(self.hidden_size, use_bias=False, name="cells")(cells)
        hidden = nn.relu(hidden + nn.Dense(self.hidden_size, name="whole")(whole)[..., None, :])
        # The features also reach the logits directly, where the many walls' noise cannot blur them.
        logits = jnp.float32(0)
        for name, inputs in (("policy", hidden), ("shortcut", cells)):
            kernel = self.param(name, nn.initializers.zeros, (3, inputs.shape[-1]), jnp.float32)
            logits += (inputs * (jnp.float32(placing) @ kernel)[..., None, :]).sum(axis=-1)
        logits = jnp.where(observation["mask"].reshape(logits.shape), logits, -jnp.inf)

        summary = jnp.concatenate([cells.mean(axis=-2), jnp.float32(placing), whole], axis=-1)
        summary = nn.tanh(nn.Dense(self.hidden_size, name="value_0")(summary))
        value = nn.Dense(1, kernel_init=nn.initializers.zeros, name="value_out")(summary)
        return memory, Categorical(logits), value[..., 0]


def _cell_features(observation: PyTree) -> Float[Array, "T B cells features"]:
    """Returns each cell's features: walls on and beside it, place, and offset from the goal."""
    walls, goal = jnp.float32(observation["walls"]), observation["goal"]
    height, width = walls.shape[-2:]
    around = jnp.pad(walls, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=1)
    shifts = (1, 1), (0, 1), (2, 1), (1, 0), (1, 2)
    planes = [around[..., i : i + height, j : j + width] for i, j in shifts]
    for axis, index in enumerate(np.indices((height, width), np.float32)):
        half, to = walls.shape[axis - 2] / 2, jnp.float32(goal[..., axis, None, None])
        centred = (index + 0.5) / half - 1
        planes += [centred, abs(centred), jnp.where(to >= 0, abs(index - to) / half, 0)]
    features = jnp.stack(jnp.broadcast_arrays(*planes), axis=-1)
    return jax.lax.collapse(features, 2, 4)
