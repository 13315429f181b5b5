"""Fits mixtures of several sizes by expectation-maximisation, and chooses among them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from plrjax._core.platforms import while_in_blocks
from plrjax._core.types import Key
from plrjax.curricula.teachers.gmm import kmeans
from plrjax.curricula.teachers.gmm.family import Family
from plrjax.curricula.teachers.gmm.gaussians import GaussianMixture, Gaussians

CRITERIA = ("aic", "bic", "aicc")

# scikit-learn's rule: a gain in the mean log-likelihood below this, or this many steps.
_TOLERANCE, _MAX_STEPS = 1e-3, 100


class Fits(NamedTuple):
    """A family's components, and the mean log-likelihood of a row under each of its mixtures."""

    components: Gaussians
    log_likelihood: Float[Array, "M"]


def fit(
    key: Key,
    family: Family,
    data: Float[Array, "D N"],
    valid: Bool[Array, "N"],
    num_restarts: int = 1,
    previous: Gaussians | None = None,
) -> Fits:
    """Fits every mixture of the family to the valid rows, and keeps the best start of each.

    ``previous`` is the first start. A mixture with a component that no longer accounts for a row
    starts afresh instead, since EM would never bring that component back.
    """
    data = jnp.where(valid, data, 0)

    def run(key: Key, is_first: jax.Array) -> Fits:
        shares = kmeans.partition(key, family, data, valid)
        if previous is not None:
            warm, _ = _expect(family, previous, data, valid)
            is_idle = ~(warm.sum(axis=1, keepdims=True) >= 0.5)  # Also if nothing was fitted yet.
            shares = jnp.where(family.max(is_idle)[family.owner] | ~is_first, shares, warm)
        return _climb(family, shares, data, valid)

    keys, is_first = jax.random.split(key, num_restarts), jnp.arange(num_restarts) == 0
    starts = jax.lax.map(lambda both: run(*both), (keys, is_first))
    best = starts.log_likelihood.argmax(axis=0)
    rows = best[family.owner], jnp.arange(len(family.owner))
    return Fits(jax.tree.map(lambda x: x[rows], starts.components), starts.log_likelihood.max(0))


def choose(
    family: Family, fits: Fits, criterion: str, count: ArrayLike, size: ArrayLike
) -> GaussianMixture:
    """Returns the mixture with the lowest criterion, for ``count`` rows in ``size`` dimensions.

    Only the dimensions that vary count. For p parameters and a log-likelihood L, ``aic`` is 2p -
    2L, ``bic`` is p log(count) - 2L, and ``aicc`` adds 2p(p + 1) / (count - p - 1) to ``aic``.
    ``aicc`` rules out a mixture with too many parameters for that term to be positive. If it rules
    out all mixtures, the smallest is chosen.
    """
    count, size = jnp.float32(count), jnp.float32(size)
    p = jnp.float32(family.sizes) * (1 + size + size * (size + 1) / 2) - 1
    penalty = p * jnp.log(count) if criterion == "bic" else 2 * p
    if criterion == "aicc":
        penalty += jnp.where(count > p + 1, 2 * p * (p + 1) / (count - p - 1), jnp.inf)
    best = jnp.argmin(penalty - 2 * count * fits.log_likelihood)
    return family.member(fits.components.mixture, best)


class _Climb(NamedTuple):
    fits: Fits
    shares: Float[Array, "C N"]
    settled: Bool[Array, "M"]
    num_steps: jax.Array


def _climb(family: Family, shares: jax.Array, data: jax.Array, valid: jax.Array) -> Fits:
    """Runs EM until every mixture has settled. A mixture that settles early goes on, at no cost."""
    count = valid.sum(dtype=jnp.float32).clip(1)

    def step(old: _Climb) -> _Climb:
        components = Gaussians.of(data, old.shares, count)
        shares, log_densities = _expect(family, components, data, valid)
        log_likelihood = log_densities.sum(axis=1) / count
        settled = old.settled | (abs(log_likelihood - old.fits.log_likelihood) < _TOLERANCE)
        return _Climb(Fits(components, log_likelihood), shares, settled, old.num_steps + 1)

    worst = jnp.full(len(family.sizes), -jnp.inf, jnp.float32)
    nothing = Fits(Gaussians.empty(len(shares), len(data)), worst)
    first = _Climb(nothing, shares, jnp.zeros(len(worst), bool), jnp.int32(0))

    def goes_on(now: _Climb) -> jax.Array:
        return ~now.settled.all() & (now.num_steps < _MAX_STEPS)

    return while_in_blocks(goes_on, step, first, _MAX_STEPS // 4).fits


def _expect(
    family: Family, components: Gaussians, data: jax.Array, valid: jax.Array
) -> tuple[Float[Array, "C N"], Float[Array, "M N"]]:
    """Runs EM's E step: returns each component's share of each row, and each mixture's density.

    The densities are logarithms.
    """
    log_joint = components.log_joint(data)
    top = family.max(log_joint)
    joint = jnp.exp(log_joint - top[family.owner])
    total = family.sum(joint)
    shares = jnp.where(valid, joint * (1 / total)[family.owner], 0)
    return shares, jnp.where(valid, top + jnp.log(total), 0)
