"""A stand-in for a learner, on which to test teachers (Portelas et al. 2019, arXiv 1910.07224)."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from plrjax._core import checks, rules
from plrjax.spaces import Box, every_dimension

_FULL, _UNLOCKS = 100, 75


@dataclasses.dataclass(frozen=True)
class Hypercube(rules.Checked):
    """A simulated learner: the unit cube, cut into cells that each have a competence of 0 to 100.

    There is no agent. An episode raises its cell's competence by 1 if the cell is the one at the
    origin, or if a cell next to it on the origin's side, diagonals included, has at least 75. The
    episode's return is its cell's competence over 100. So only a teacher that follows the frontier
    masters many cells.

    >>> cube = Hypercube(num_dims=1, num_cells=2)
    >>> competence, returns = cube.play(cube.init(), {"x0": jnp.array([0.1, 0.9, 0.2])})
    >>> competence.tolist()
    [2, 0]

    Attributes:
        num_dims: The number of dimensions that matter, which are named ``x0``, ``x1`` and so on.
        num_cells: The number of cells along each of those dimensions.
        num_irrelevant: The number of further dimensions, ``z0`` and so on, which change nothing.
    """

    num_dims: int = 2
    num_cells: rules.Size = 10
    num_irrelevant: Annotated[int, rules.size(minimum=0, maximum=1024)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.size("num_dims", self.num_dims, maximum=12)  # A cell has 2**d - 1 neighbours.
        checks.size("num_cells ** num_dims", self.num_cells**self.num_dims, maximum=2**26)

    @property
    def space(self) -> Box:
        """The unit cube, to give to a teacher."""
        irrelevant = [f"z{i}" for i in range(self.num_irrelevant)]
        return Box(dict.fromkeys(self._names + irrelevant, (0.0, 1.0)))

    def init(self) -> Int[Array, "*cells"]:
        """Makes the state of a learner that knows nothing.

        Returns:
            The competence of every cell, all 0, with one axis of ``num_cells`` for each of the
            ``num_dims`` dimensions.
        """
        return jnp.zeros((self.num_cells,) * self.num_dims, jnp.int32)

    def play(
        self, competence: Int[Array, "*cells"], levels: Mapping[str, ArrayLike]
    ) -> tuple[Int[Array, "*cells"], Float[Array, "B"]]:
        """Plays one episode on each of a batch of levels, in order.

        Args:
            competence: The competence of every cell, from ``init`` or from the last call.
            levels: [B] levels of ``space``: a dict with an array for every dimension.

        Returns:
            The new competence, and the [B] returns from 0 to 1. A level with a NaN or an infinity
            in a dimension that matters teaches nothing, and its return is NaN.
        """
        checks.shape("competence", competence, (self.num_cells,) * self.num_dims)
        checks.batch_size("levels", every_dimension(self.space, "levels", levels))
        points = jnp.stack([levels[name] for name in self._names], axis=1)
        return jax.lax.scan(_episode, competence, points)

    def mastered(self, competence: Int[Array, "*cells"]) -> Float[Array, ""]:
        """Measures how much of the cube has been learned.

        Args:
            competence: The competence of every cell, from ``init`` or ``play``.

        Returns:
            The share of cells with a competence above 75, from 0 to 1.
        """
        return jnp.mean(competence > _UNLOCKS, dtype=jnp.float32)

    @property
    def _names(self) -> list[str]:
        return [f"x{i}" for i in range(self.num_dims)]


def _episode(competence: jax.Array, point: Float[Array, "D"]) -> tuple[jax.Array, jax.Array]:
    cell = (point * len(competence)).astype(jnp.int32).clip(0, len(competence) - 1)
    is_finite = jnp.isfinite(point).all()
    around = cell[None] - np.array(list(itertools.product((0, 1), repeat=len(cell))), np.int32)
    values = competence.at[*around.T].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    learns = (cell == 0).all() | (values[1:] >= _UNLOCKS).any()
    own = jnp.minimum(values[0] + (learns & is_finite).astype(values.dtype), _FULL)
    episode_return = jnp.where(is_finite, own.astype(jnp.float32) / _FULL, jnp.nan)
    return competence.at[*cell].set(own), episode_return
