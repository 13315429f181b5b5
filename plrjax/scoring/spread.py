"""Learnability for tasks that have no success flag."""

import dataclasses
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from plrjax._core import checks, rules
from plrjax._core.types import Private, PyTree, Scalar
from plrjax.scoring.scorers import Scorer
from plrjax.scoring.totals import Totals


class Spread(Scorer):
    """A score that favours levels whose outcomes vary, and are near the other levels' outcomes.

    Let m and s be the mean and the standard deviation of a level's outcomes. Let M and S be the
    mean and the standard deviation of m over all the levels that have a score. Then::

        score = s * exp(-(m - M) ** 2 / (2 * max(S, s) ** 2))

    A level needs two episodes, or it scores 0. In float32, an s below about 0.001 is noise.

    >>> import plrjax
    >>> sampler = plrjax.TaskSampler(2, num_actors=2, strategy=Spread())
    >>> played = plrjax.Trajectory.from_episodes([[1.0, 4.0], [5.0, 4.0]])
    >>> sampler.update_with_rollouts(sampler.init(), [0, 1], played).scores.tolist()
    [0.5, 0.0]

    Attributes:
        decay: The share of the weight of a level's earlier episodes that remains after each new
            episode.

    References:
        After Monette et al. 2025, An Optimisation Framework for Unsupervised Environment Design,
        arXiv 2505.20659. Here the Gaussian factor is no narrower than s. Under rare rewards S is
        near 0, and the first level to give a reward would otherwise score nothing.
    """

    decay: rules.Fraction = 0.9
    _: dataclasses.KW_ONLY
    _centre: Private[Scalar] = dataclasses.field(default=0.0, repr=False)
    _variance: Private[Scalar | None] = dataclasses.field(default=None, repr=False)

    def init(self) -> PyTree:
        return {name: jnp.float32(0) for name in ("weight", "mean", "variance")}

    def calibrated(self, memory: PyTree, present: Bool[Array, "N"]) -> Self:
        present &= _weight(memory) > 0
        weights = jnp.float32(present) / present.sum(dtype=jnp.float32).clip(1)
        centre = (weights * memory["mean"]).sum()
        variance = (weights * (memory["mean"] - centre) ** 2).sum()
        return self.replace(_centre=centre, _variance=jnp.where(present.any(), variance, jnp.inf))

    def score(
        self, memory: PyTree, totals: Totals, levels: PyTree
    ) -> tuple[PyTree, Float[Array, "K"]]:
        assert totals.outcomes is not None
        assert totals.squared_outcomes is not None
        count = totals.episodes
        mean = totals.outcomes / count
        variance = jnp.where(count > 1, totals.squared_outcomes / count - mean**2, 0).clip(0)
        weight = checks.scalar("decay", self.decay) ** count * _weight(memory) + count
        share, gap = count / weight, mean - memory["mean"]
        variance = share * variance + (1 - share) * (memory["variance"] + share * gap**2)
        mean = memory["mean"] + share * gap

        width = jnp.maximum(jnp.inf if self._variance is None else self._variance, variance)
        bump = jnp.exp(-((mean - self._centre) ** 2) / (2 * width))
        scores = jnp.where(variance == 0, 0, jnp.sqrt(variance) * bump)
        return {"weight": weight, "mean": mean, "variance": variance}, scores


def _weight(memory: PyTree) -> Float[Array, "K"]:
    """Returns the weight of each level's remembered outcomes.

    A state from an older release may hold the moments of raw returns, which cannot be mixed with
    outcomes. A mean outside [0, 1] gives such a memory away, and it then has no weight.
    """
    return jnp.where(abs(memory["mean"] - 0.5) < 0.501, memory["weight"], 0)
