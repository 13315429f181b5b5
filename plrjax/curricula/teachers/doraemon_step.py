"""DORAEMON's constrained step, by a barrier method with a fixed number of iterations.

Shapes are [2, D]: the a and then the b of a Beta distribution for each dimension. A Beta is an
exponential family in (a, b), with the statistics (log x, log(1 - x)). So every gradient here has a
closed form, and the Fisher matrix stands in for second derivatives.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array, Float

from plrjax._core.arrays import broadcasting, inverse_of_positive

LEAST_SHAPE = 1.0001
"""Beta(1, 1) is uniform, and has the highest entropy. The barrier needs room above that."""

_BARRIERS = np.geomspace(3e-2, 1e-4, 16, dtype=np.float32)  # The barrier's weights, in turn.
_LENGTHS = np.append(0, 0.5 ** np.arange(-1, 12)).astype(np.float32)  # For the line search.
_NODES, _WEIGHTS = np.array(np.polynomial.legendre.leggauss(12), np.float32)
_MARGIN = 1e-3  # The spare success at which the first phase has made room for the second.

Shapes = Float[Array, "2 D"]


def statistics(points: Float[Array, "K D"]) -> Float[Array, "K 2 D"]:
    """Returns log x and log(1 - x) for points x in the unit cube."""
    return jnp.log(jnp.stack([points, 1 - points], axis=1).clip(1e-7))


@broadcasting
def log_density(shapes: Shapes, logs: Float[Array, "K 2 D"]) -> jax.Array:
    """Returns the [K] log densities of points, given the points' ``statistics``."""
    return ((shapes - 1) * logs).sum((-2, -1)) - _log_beta(shapes)


def entropy(shapes: Shapes) -> jax.Array:
    """Returns the entropy in nats. It is measured on the unit cube, and so is at most 0."""
    return _log_beta(shapes) - ((shapes - 1) * _mean_logs(shapes)).sum()


@broadcasting
def divergence(old: Shapes, new: Shapes) -> jax.Array:
    """Returns KL(old, new), by numerical integration.

    The KL is the integral of (1 - t) d' F(old + t d) d from 0 to 1, where d = new - old and F is
    the Fisher matrix.

    The closed form subtracts numbers near 1,000, and in float32 is wrong by half of a KL of 0.001.
    """
    change, times = new - old, (_NODES + 1) / 2
    between = old + times[:, None, None] * change
    own = (change**2 * _trigamma(between)).sum((1, 2))
    shared = (change.sum(0) ** 2 * _trigamma(between.sum(1))).sum(1)
    return (_WEIGHTS / 2 * (1 - times) * (own - shared)).sum()


@broadcasting
def step(
    old: Shapes,
    logs: Float[Array, "K 2 D"],
    log_drawn: Float[Array, "K"],
    success: Float[Array, "K"],
    least_success: jax.Array,
    max_kl: jax.Array,
    max_shape: jax.Array,
) -> tuple[Shapes, jax.Array]:
    """Finds the shapes of highest entropy that keep enough success and stay near the old shapes.

    Every iterate meets the bound on KL. The first phase raises the success if it is too low, and
    the second, once the success is high enough, raises the entropy while keeping the success.

    Args:
        old: [2, D] the shapes before the step.
        logs: The ``statistics`` of the points that were played.
        log_drawn: The points' log density when they were drawn, or infinity in rows that are
            padding.
        success: Whether each point was a success, as 0 or 1.
        least_success: The success rate to keep.
        max_kl: The bound on KL(old, new), in nats.
        max_shape: The bound on every a and b.

    Returns:
        The new shapes, and the success that is expected of them.
    """
    # In units of the most that one step could gain, so that one schedule of barriers serves all.
    reach = jnp.sqrt(2 * max_kl)

    def weights(shapes: Shapes) -> jax.Array:
        return jax.nn.softmax(((shapes - 1) * logs).sum((1, 2)) - log_drawn)

    def expected(shapes: Shapes) -> jax.Array:
        return (weights(shapes) * success).sum()

    def iterate(shapes: Shapes, row: tuple[jax.Array, jax.Array]) -> tuple[Shapes, None]:
        widens, weight = row

        def merit(x: Shapes) -> jax.Array:
            rate, barrier = expected(x), jnp.log(max_kl - divergence(old, x))
            barrier += (jnp.log(x - 1) + jnp.log(max_shape - x)).mean()
            barrier += jnp.where(widens, jnp.log(rate - least_success), 0)
            total = jnp.where(widens, entropy(x), rate) / reach + weight * barrier
            return jnp.where(jnp.isfinite(total) & (x.min() >= LEAST_SHAPE), total, -jnp.inf)

        rate, fisher = expected(shapes), _fisher(shapes)
        to_rate = ((weights(shapes) * (success - rate))[:, None, None] * logs).sum(0).ravel()
        to_entropy = -(fisher * (shapes - 1).ravel()).sum(1)
        room = max_kl - divergence(old, shapes)
        to_room = (_mean_logs(old) - _mean_logs(shapes)).ravel() / room
        to_spare = jnp.where(widens, to_rate / (rate - least_success), 0)
        below, above = 1 / (shapes - 1).ravel(), 1 / (max_shape - shapes).ravel()

        gradient = jnp.where(widens, to_entropy, to_rate) / reach
        gradient += weight * (to_room + to_spare + (below - above) / old.size)
        curvature = jnp.outer(to_room, to_room) + jnp.outer(to_spare, to_spare)
        curvature += jnp.diag(below**2 + above**2) / old.size
        curvature = weight * curvature + (weight / room + 1 / reach) * fisher
        direction = (inverse_of_positive(curvature) * gradient).sum(1).reshape(old.shape)

        tries = shapes + _LENGTHS[:, None, None] * jnp.nan_to_num(direction)
        best = tries[jax.vmap(merit)(tries).argmax()]
        needs_success = (rate < least_success + _MARGIN) & (expected(best) > rate)
        return jnp.where(jnp.where(widens, rate > least_success, needs_success), best, shapes), None

    phases = jnp.arange(2 * len(_BARRIERS)) >= len(_BARRIERS), jnp.tile(_BARRIERS, 2)
    new, _ = jax.lax.scan(iterate, old, phases)
    return new, expected(new)


def _log_beta(shapes: Shapes) -> jax.Array:
    return (gammaln(shapes).sum(-2) - gammaln(shapes.sum(-2))).sum(-1)


def _mean_logs(shapes: Shapes) -> Shapes:
    return digamma(shapes) - digamma(shapes.sum(0, keepdims=True))


def _fisher(shapes: Shapes) -> Float[Array, "2*D 2*D"]:
    shared = jnp.tile(jnp.diag(_trigamma(shapes.sum(0))), (2, 2))
    return jnp.diag(_trigamma(shapes).ravel()) - shared


def _trigamma(x: jax.Array) -> jax.Array:
    """Returns the trigamma function, to 6 digits for x >= 1, by its asymptotic series.

    JAX's own function takes seconds to compile.
    """
    y = 1 / (x + 3)
    tail = y + y**2 / 2 + y**3 / 6 - y**5 / 30 + y**7 / 42
    return tail + 1 / x**2 + 1 / (x + 1) ** 2 + 1 / (x + 2) ** 2
