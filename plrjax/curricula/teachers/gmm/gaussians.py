"""Weighted Gaussians with full covariances, in arithmetic that float32 can bear.

Shape letters: C components, D dimensions, N rows. Data is [D, N], so that the long axis is last.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core.nodes import Node

JITTER = 1e-6
"""The number that is added to the diagonal of every covariance."""

_EPS = float(jnp.finfo(jnp.float32).eps)
EXACT = jax.lax.Precision.HIGHEST  # By default, accelerators multiply in fewer bits.

_Pair = tuple[jax.Array, jax.Array]


class GaussianMixture(Node):
    """A Gaussian mixture of C components in D dimensions. A component of weight 0 is padding.

    Attributes:
        weights: [C] each component's weight.
        means: [C, D] each component's mean.
        scales: [C, D, D] the lower-triangular Cholesky root of each component's covariance.
    """

    weights: Float[Array, "C"]
    means: Float[Array, "C D"]
    scales: Float[Array, "C D D"]

    @property
    def covariances(self) -> Float[Array, "C D D"]:
        """The covariance matrix of each component."""
        return jnp.matmul(self.scales, self.scales.mT, precision=EXACT)


def empty_mixture(num_components: int, num_dims: int) -> GaussianMixture:
    shape = (num_components, num_dims, num_dims)
    return GaussianMixture(*(jnp.zeros(shape[:n], jnp.float32) for n in (1, 2, 3)))


class Gaussians(Node):
    """A mixture's components, with the inverses of their scales."""

    mixture: GaussianMixture
    whiteners: Float[Array, "C D D"]

    @classmethod
    def empty(cls, num_components: int, num_dims: int) -> Self:
        mixture = empty_mixture(num_components, num_dims)
        return cls(mixture, jnp.zeros_like(mixture.scales))

    @classmethod
    def of(cls, data: Float[Array, "D N"], shares: Float[Array, "C N"], count: jax.Array) -> Self:
        """Runs EM's M step: fits each component to its shares of ``count`` rows."""
        size = len(data)
        padded = jnp.pad(data, ((0, 1), (0, 0)), constant_values=1).T
        sums = jnp.matmul(shares, padded, precision=EXACT)
        mass = sums[:, size]
        divisor = jnp.maximum(mass, 1e-20)[:, None]
        means = sums[:, :size] / divisor
        # E[x x] - E[x] E[x] would lose more than the jitter adds. Centring one factor is enough,
        # and leaves a single large product. The last term is for the rounding of the means.
        offsets = ((data[None] - means[:, :, None]) * shares[:, None]).reshape(-1, len(padded))
        moments = jnp.matmul(offsets, padded, precision=EXACT).reshape(-1, size, size + 1)
        scatter = moments[:, :, :size] - moments[:, :, size:] * means[:, None]
        # Far from 0, float32's spacing exceeds the jitter. No component may be narrower.
        spacing = jnp.eye(size, dtype=jnp.float32)[None] * (4 * _EPS * means[:, None]) ** 2
        scales, whiteners = factorise(scatter / divisor[:, None] + spacing)
        return cls(GaussianMixture(mass / count, means, scales), whiteners)

    def log_joint(self, data: Float[Array, "D N"]) -> Float[Array, "C N"]:
        """Returns the logarithm of each component's weight times its density at each row."""
        mixture = self.mixture
        offsets = data[None] - mixture.means[:, :, None]
        white = jnp.matmul(self.whiteners, offsets, precision=EXACT)
        log_volume = jnp.log(jnp.diagonal(mixture.scales, axis1=1, axis2=2)).sum(axis=1)
        log_height = jnp.log(mixture.weights) - log_volume - len(data) / 2 * math.log(2 * math.pi)
        return log_height[:, None] - sum(x**2 for x in jnp.unstack(white, axis=1)) / 2


def factorise(covariances: Float[Array, "C D D"]) -> tuple[jax.Array, jax.Array]:
    """Returns the Cholesky roots of the matrices plus the jitter, and the roots' inverses.

    LAPACK's routine gives NaN once rounding exceeds the jitter, as for two rows that are far
    apart. Here no pivot falls below the jitter, which it cannot in exact arithmetic, or below its
    own rounding error. Batched LAPACK calls can also deadlock under vmap on two cores.
    """
    size = covariances.shape[-1]
    eye = jnp.eye(size, dtype=jnp.float32)[:, :, None]
    matrices = covariances.T  # [column, row, C]: only the lower triangle is read.
    floors = JITTER + _EPS * (matrices * eye).sum(axis=0).clip(0)
    column = jnp.arange(2 * size, dtype=jnp.uint32)[:, None]

    def eliminate(carry: _Pair, i: jax.Array) -> tuple[_Pair, jax.Array]:
        """Does one of the row operations that take [covariance | identity] to [root.T | inverse].

        The pivot row is applied a turn late. Otherwise XLA works it out again for every element.
        """
        rows, pivot = carry
        rows -= pivot[:size, None] * pivot[None]
        root = jnp.sqrt(jnp.maximum(rows[i, i], floors[i]))
        pivot = jnp.where(column > i, rows[i] / root[None], jnp.where(column == i, root, 0))
        return (rows, pivot), pivot

    rows = jnp.concatenate([matrices + JITTER * eye, jnp.broadcast_to(eye, matrices.shape)], 1)
    first = rows, jnp.zeros_like(rows[0])
    _, rows = jax.lax.scan(eliminate, first, jnp.arange(size, dtype=jnp.uint32))
    return rows[:, :size].T, rows[:, size:].transpose(2, 0, 1)
