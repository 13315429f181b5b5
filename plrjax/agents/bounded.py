"""Distributions of actions on [low, high], whose samples need no clipping.

An action beyond a bound is treated as lying on that bound. An element with ``low == high`` adds
nothing to a log-probability or an entropy.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy import special
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from plrjax._core.arrays import broadcasting
from plrjax._core.types import Key
from plrjax.agents.distributions import LOG_STD_RANGE, DiagonalGaussian, Distribution

# Both are shares of the range. Within _EDGE of a bound, float32 is too coarse to invert tanh.
_EDGE = 1e-5
_NEAREST = 1e-7


class SquashedGaussian(Distribution):
    """A normal variable u, squashed by tanh and stretched to [low, high].

    Within 1e-5 of the range from a bound, the density is replaced by its mean over that edge. So
    the density is finite on the bound, still integrates to 1, and gives the right gradient where
    tanh has saturated. ``mode`` returns the squashed mean of u. The entropy has no closed form.

    Attributes:
        mean: [*batch, ...] the mean of u.
        log_std: The log of u's standard deviation, which broadcasts against ``mean`` and is clipped
            to [-20, 20].
        low: The finite lower bound of each element, which broadcasts against ``mean``.
        high: The finite upper bound of each element, which broadcasts against ``mean``.
        event_ndim: How many of the last axes make up one action.

    References:
        Haarnoja et al. 2018, arXiv 1801.01290.
    """

    mean: Float[Array, "..."]
    log_std: Float[Array, "..."]
    low: ArrayLike = -1.0
    high: ArrayLike = 1.0
    event_ndim: int = struct.field(pytree_node=False, default=1)

    def sample(self, key: Key) -> jax.Array:
        return self._squashed(self._normal().sample(key))

    def mode(self) -> jax.Array:
        return self._squashed(self.mean)

    @broadcasting
    def log_prob(self, action: jax.Array) -> jax.Array:
        bounds = _Range.of(self)
        below, above = bounds.shares(action, nearest=_EDGE)
        u = (jnp.log(below) - jnp.log(above)) / 2
        inside = self._normal().log_prob(u) - jnp.log(2 * below * above)
        # On an edge, u is where the edge begins.
        z = (u - self.mean) * jnp.exp(-jnp.clip(self.log_std, *LOG_STD_RANGE))
        on_edge = _log_normal_cdf(jnp.where(u < 0, z, -z)) - math.log(_EDGE)
        is_inside = jnp.minimum(below, above) > _EDGE
        return bounds.total(jnp.where(is_inside, inside, on_edge) - jnp.log(bounds.width))

    @broadcasting
    def estimate_entropy(self, key: Key) -> jax.Array:
        bounds, normal = _Range.of(self), self._normal()
        u = normal.sample(key)
        log_slope = jnp.log(2 * bounds.width) - jax.nn.softplus(2 * u) - jax.nn.softplus(-2 * u)
        return bounds.total(normal.entropy() + log_slope)

    def _normal(self) -> DiagonalGaussian:
        return DiagonalGaussian(self.mean, self.log_std, event_ndim=0)

    def _squashed(self, u: jax.Array) -> jax.Array:
        return _Range.of(self).at(jax.nn.sigmoid(2 * u))  # sigmoid(2 u) = (1 + tanh u) / 2


class Beta(Distribution):
    """A distribution with independent Beta elements, stretched to [low, high] (Chou et al. 2017).

    Where neither ``alpha`` nor ``beta`` is above 1, the density has no peak between the bounds, and
    ``mode`` returns the mean. An action on a bound is treated as lying 1e-7 of the range inside it.
    In float32, results are off by about 1e-6 times ``alpha + beta``.

    Attributes:
        alpha: [*batch, ...] positive concentrations, which draw actions towards ``high``.
        beta: [*batch, ...] positive concentrations, which draw actions towards ``low``.
        low: The finite lower bound of each element, which broadcasts against ``alpha``.
        high: The finite upper bound of each element, which broadcasts against ``alpha``.
        event_ndim: How many of the last axes make up one action.
    """

    alpha: Float[Array, "..."]
    beta: Float[Array, "..."]
    low: ArrayLike = 0.0
    high: ArrayLike = 1.0
    event_ndim: int = struct.field(pytree_node=False, default=1)

    def sample(self, key: Key) -> jax.Array:
        # Both are drawn in one call, since each call of loggamma compiles its own loops.
        both = jnp.stack([self.alpha, self.beta], axis=-1)
        logs = jax.random.loggamma(key, both, dtype=both.dtype)
        return _Range.of(self).at(jax.nn.sigmoid(logs[..., 0] - logs[..., 1]))

    def mode(self) -> jax.Array:
        has_peak = jnp.maximum(self.alpha, self.beta) > 1
        a, b = (jnp.where(has_peak, jnp.maximum(x - 1, 0), x) for x in (self.alpha, self.beta))
        return _Range.of(self).at(a / (a + b))

    def mean(self) -> jax.Array:
        """Returns the expected action.

        Returns:
            [*batch, ...] actions, ``alpha / (alpha + beta)`` of the way from ``low`` to ``high``.
        """
        return _Range.of(self).at(self.alpha / (self.alpha + self.beta))

    @broadcasting
    def log_prob(self, action: jax.Array) -> jax.Array:
        a, b, bounds = self.alpha, self.beta, _Range.of(self)
        below, above = bounds.shares(action, nearest=_NEAREST)
        unit = (a - 1) * jnp.log(below) + (b - 1) * jnp.log(above) - special.betaln(a, b)
        return bounds.total(unit - jnp.log(bounds.width))

    @broadcasting
    def entropy(self) -> jax.Array:
        a, b, bounds = self.alpha, self.beta, _Range.of(self)
        of_a, of_b, of_sum = special.digamma(jnp.stack([a, b, a + b]))
        unit = special.betaln(a, b) + (a - 1) * (of_sum - of_a) + (b - 1) * (of_sum - of_b)
        return bounds.total(unit + jnp.log(bounds.width))


class _Range(NamedTuple):
    """The map between [0, 1] and [low, high]."""

    low: jax.Array
    high: jax.Array
    event_ndim: int

    @classmethod
    def of(cls, owner: SquashedGaussian | Beta) -> "_Range":
        return cls(jnp.asarray(owner.low), jnp.asarray(owner.high), owner.event_ndim)

    @property
    def width(self) -> jax.Array:
        """The width ``high - low``, or 1 where that is 0, so that it is safe to divide by."""
        return jnp.where(self.high > self.low, self.high - self.low, 1)

    @broadcasting
    def at(self, share: jax.Array) -> jax.Array:
        """Returns the action that lies the given share of the way from ``low`` to ``high``."""
        return jnp.clip(self.low + share * (self.high - self.low), self.low, self.high)

    @broadcasting
    def shares(self, action: jax.Array, nearest: float) -> tuple[jax.Array, jax.Array]:
        """Returns the shares of the range below and above an action, each at least ``nearest``.

        Each share is measured from its own bound, which keeps a small one precise.
        """
        below, above = (action - self.low) / self.width, (self.high - action) / self.width
        return below.clip(nearest, 1 - nearest), above.clip(nearest, 1 - nearest)

    @broadcasting
    def total(self, elements: jax.Array) -> jax.Array:
        """Sums over the elements of each action, except those with ``low == high``."""
        return jnp.where(self.high > self.low, elements, 0).sum(tuple(range(-self.event_ndim, 0)))


def _log_normal_cdf(z: jax.Array) -> jax.Array:
    """Replaces ``special.log_ndtr``, whose gradient is lost to rounding far in the lower tail."""
    is_far = z < -10
    far, near = jnp.where(is_far, z, -10), jnp.where(is_far, -10, z)
    r = (1 / far) ** 2
    series = jnp.log1p(r * (3 * r - 1)) - jnp.log(-far) - (far**2 + math.log(2 * math.pi)) / 2
    return jnp.where(is_far, series, jnp.log(special.erfc(-near / math.sqrt(2)) / 2))
