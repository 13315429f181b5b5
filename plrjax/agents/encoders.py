"""Encoders for ``ActorCritic``: from an environment's observations to features."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from plrjax._core import checks
from plrjax.envs.maze.env import GOAL, WALL, MazeObservation

KINDS = ("dense", "conv")
_INIT = nn.initializers.he_uniform()


class MazeEncoder(nn.Module):
    """One ReLU layer over the walls and the goal in view, and the heading.

    Attributes:
        kind: ``"dense"`` is 64 units over all of them. ``"conv"`` is the published one: a 3x3
            convolution of 16 filters without padding, beside 5 features of the heading.
    """

    kind: str = "dense"

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, KINDS)
        super().__post_init__()

    @nn.compact
    def __call__(self, observation: MazeObservation) -> Float[Array, "n features"]:
        """Takes [n] observations."""
        cells = observation.cells.reshape(-1, 25)
        view = jnp.concatenate([cells == WALL, cells == GOAL], axis=1).astype(jnp.float32)
        heading = jax.nn.one_hot(observation.heading, 4, dtype=jnp.float32)
        if self.kind == "dense":
            return nn.relu(
                nn.Dense(64, kernel_init=_INIT)(jnp.concatenate([view, heading], axis=1))
            )
        kernel = self.param("kernel", _INIT, (3, 3, 2, 16), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (16,), jnp.float32)
        convolved = nn.relu(view @ _as_matrix(kernel) + jnp.tile(bias, (1, 9)))
        return jnp.concatenate([convolved, nn.Dense(5, kernel_init=_INIT)(heading)], axis=1)


def _as_matrix(kernel: Float[Array, "3 3 2 16"]) -> Float[Array, "50 144"]:
    """The convolution as one product. Under vmap, XLA's own is a slow grouped one on CPU."""
    shifted = [
        jnp.pad(kernel, ((row, 2 - row), (column, 2 - column), (0, 0), (0, 0)))
        for row, column in np.ndindex(3, 3)
    ]
    return jnp.concatenate(shifted, axis=-1).transpose(2, 0, 1, 3).reshape(50, -1)
