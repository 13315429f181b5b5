"""Mixtures of several sizes, with their components side by side on one axis.

All sizes then take each step together, and none is padded to the largest.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from plrjax.curricula.teachers.gmm.gaussians import EXACT, GaussianMixture

MAX_COMPONENTS = 64
"""The most components in a mixture. It is a power of 2, and a family grows with its square."""


@dataclasses.dataclass(frozen=True)
class Family:
    """One mixture for each number of components from ``smallest`` to ``largest``: M in all."""

    smallest: int
    largest: int

    @property
    def sizes(self) -> Int[np.ndarray, "M"]:
        return np.arange(self.smallest, self.largest + 1, dtype=np.int32)

    @property
    def owner(self) -> Int[np.ndarray, "C"]:
        """The mixture that each component is in."""
        return np.repeat(self.sizes - self.smallest, self.sizes)

    @property
    def position(self) -> Int[np.ndarray, "C"]:
        """Each component's number within its mixture."""
        return np.concatenate([np.arange(size, dtype=np.int32) for size in self.sizes])

    def max(self, values: Float[Array, "C N"]) -> Float[Array, "M N"]:
        """Returns the maximum over each mixture's components."""
        return values[self._members].max(axis=1)

    def is_least(self, values: Float[Array, "C N"]) -> Bool[Array, "C N"]:
        """Marks the component of each mixture whose value is least, to 5 digits. Values are >= 0.

        Positions ride in the floats' last bits, which is far faster than ``argmin``. Comparing with
        the minimum would not do: XLA may work a value out twice, and round it differently.
        """
        position = self.position[:, None]
        keys = (jax.lax.bitcast_convert_type(values, jnp.int32) & -MAX_COMPONENTS) | position
        least = functools.reduce(jnp.minimum, (keys[rows] for rows in self._members.T))
        return (least % MAX_COMPONENTS)[self.owner] == position

    def sum(self, values: Float[Array, "C N"]) -> Float[Array, "M N"]:
        """Returns the sum over each mixture's components."""
        belongs = np.float32(self.owner == np.arange(len(self.sizes))[:, None])
        return jnp.matmul(belongs, values, precision=EXACT)

    def member(self, components: GaussianMixture, index: Int[Array, ""]) -> GaussianMixture:
        """Returns one of the mixtures, padded to the largest size."""
        rows = jnp.asarray(self._members)[index]
        is_real = (jnp.arange(self.largest) < self.smallest + index) & (
            components.weights[rows] > 0
        )
        return jax.tree.map(lambda x: jnp.where(is_real, x[rows].T, 0).T, components)

    @property
    def _members(self) -> Int[np.ndarray, "M largest"]:
        """Each mixture's components, with its last repeated to fill the row."""
        ends = np.cumsum(self.sizes, dtype=np.int32)[:, None]
        return np.minimum(ends - self.sizes[:, None] + np.arange(self.largest), ends - 1)
