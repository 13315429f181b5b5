"""From scores and staleness to the replay distribution (Jiang et al. 2021, arXiv 2010.03934)."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from plrjax._core import checks, rules
from plrjax._core.config import Config, static
from plrjax._core.control import when_or_masked
from plrjax._core.types import Metrics
from plrjax.sampling.ranks import Ranks

TRANSFORMS = ("constant", "max", "eps_greedy", "rank", "power", "softmax", "topk")


class ReplaySettings(Config):
    """The fields that turn scores and staleness into a replay distribution.

    Attributes:
        temperature: How evenly the score transforms ``"rank"``, ``"power"`` and ``"softmax"``
            spread the replays. A lower value favours the top scores more.
        staleness_coef: The share of the replay distribution that goes by staleness, the time since
            a level was last drawn. The rest goes by score.
        score_transform: How scores become weights: ``"rank"``, ``"power"``, ``"softmax"``,
            ``"max"``, ``"eps_greedy"``, ``"topk"`` or ``"constant"``.
        top_k: How many of the highest values the transform ``"topk"`` takes a softmax of.
        eps: The share of the weight that the transform ``"eps_greedy"`` spreads evenly.
        staleness_transform: How staleness becomes weights, with the same choices as for scores.
            Here ``"rank"`` sorts on every call.
        staleness_temperature: The temperature of the staleness transform. A lower value favours
            the stalest levels more.
    """

    _: dataclasses.KW_ONLY
    temperature: rules.Positive = 1.0
    staleness_coef: rules.Fraction = 0.3
    score_transform: Annotated[str, rules.one_of(TRANSFORMS)] = static(default="rank")
    top_k: rules.Size = static(default=4)
    eps: rules.Fraction = 0.05
    staleness_transform: Annotated[str, rules.one_of(TRANSFORMS)] = static(default="power")
    staleness_temperature: rules.Positive = 1.0


class Prioritization(ReplaySettings):
    """PLR's replay distribution P, over the entries that are present.

    ``P = (1 - staleness_coef) P_S + staleness_coef P_C``

    P_S transforms the scores and P_C the staleness. Each is normalised, and is uniform if it has no
    mass. If no entry is present, P is 0 everywhere.
    """

    def weights(
        self,
        scores: Float[Array, "N"],
        staleness: Float[Array, "N"],
        present: Bool[Array, "N"],
        ranks: Ranks | None,
    ) -> Float[Array, "N"]:
        """Returns P. Passing the ``ranks`` of the scores saves a sort."""
        return self.score_term(scores, present, ranks) + self.staleness_term(staleness, present)

    def score_term(
        self, scores: Float[Array, "N"], present: Bool[Array, "N"], ranks: Ranks | None
    ) -> Float[Array, "N"]:
        """Returns the first term of P, ``(1 - staleness_coef) P_S``."""
        mass = jnp.where(present, jnp.exp(self._by_score(scores, present, ranks)), 0)
        return _share(mass, 1 - checks.scalar("staleness_coef", self.staleness_coef))

    def staleness_term(
        self, staleness: Float[Array, "N"], present: Bool[Array, "N"]
    ) -> Float[Array, "N"]:
        """Returns the second term of P, ``staleness_coef P_C``."""
        coef = checks.scalar("staleness_coef", self.staleness_coef)

        def transformed(_: jax.Array | None = None) -> jax.Array:
            mass = jnp.where(present, jnp.exp(self._by_staleness(staleness, present)), 0)
            return _share(mass, coef)

        if self.staleness_transform != "power":
            return transformed()
        # The default is in proportion to staleness, which saves a logarithm and an exponential.
        mass = jnp.where(present, staleness, 0)
        is_nonlinear = checks.scalar("staleness_temperature", self.staleness_temperature) != 1
        evenly = jnp.where(mass.sum() == 0, coef / _count(present), 0)
        linear = _share(mass, coef) + jnp.where(present, evenly, 0)
        return when_or_masked(is_nonlinear, transformed, linear)

    def log_weights(
        self,
        scores: Float[Array, "N"],
        staleness: Float[Array, "N"],
        present: Bool[Array, "N"],
        ranks: Ranks | None,
    ) -> Float[Array, "N"]:
        """Returns log P, which still tells entries apart where P underflows."""
        coef = checks.scalar("staleness_coef", self.staleness_coef)
        return jnp.logaddexp(
            _log_share(self._by_score(scores, present, ranks), present, 1 - coef),
            _log_share(self._by_staleness(staleness, present), present, coef),
        )

    def _by_score(self, scores: jax.Array, present: jax.Array, ranks: Ranks | None) -> jax.Array:
        temperature = checks.scalar("temperature", self.temperature)
        return self._transform(self.score_transform, temperature, scores, present, ranks)

    def _by_staleness(self, staleness: jax.Array, present: jax.Array) -> jax.Array:
        temperature = checks.scalar("staleness_temperature", self.staleness_temperature)
        return self._transform(self.staleness_transform, temperature, staleness, present, None)

    def _transform(
        self,
        name: str,
        temperature: jax.Array,
        x: jax.Array,
        present: jax.Array,
        ranks: Ranks | None,
    ) -> jax.Array:
        """Returns log-weights relative to the largest, so that no temperature overflows them."""

        def top(values: jax.Array) -> jax.Array:
            return jnp.max(jnp.where(present, values, -jnp.inf))

        temperature = jnp.maximum(temperature, checks.SMALLEST)  # A traced one may fall to 0.
        match name:
            case "constant":
                return jnp.zeros_like(x)
            case "max":
                return jnp.where(x == top(x), jnp.zeros_like(x), -jnp.inf)
            case "eps_greedy":
                eps = checks.scalar("eps", self.eps)
                best = present & (x == top(x))
                return jnp.log((1 - eps) * jnp.float32(best) / _count(best) + eps / _count(present))
            case "softmax":
                return (x - top(x)) / temperature
            case "rank":
                log_rank = (Ranks.of(x, present) if ranks is None else ranks).log_values
                return (log_rank.min() - log_rank) * (1 / temperature)
            case "topk":
                # Entries tied for the last places share them.
                highest, _ = jax.lax.top_k(jnp.where(present, x, -jnp.inf), min(self.top_k, len(x)))
                last = highest[-1]
                tied = _count(highest == last) / _count(present & (x == last))
                return x - highest[0] + jnp.log(jnp.where(x == last, tied, jnp.float32(x > last)))
            case _:  # power
                # Without staleness, only this floor lets an entry that scored 0 be drawn again.
                floor = jnp.where(self.staleness_coef == 0, jnp.float32(1e-3), 0)
                base = jnp.maximum(x, 0) + floor
                largest = top(base)
                return jnp.where(base == largest, 0, jnp.log(base / largest) / temperature)


def _count(mask: jax.Array) -> jax.Array:
    return jnp.sum(mask, dtype=jnp.int32).astype(jnp.float32)


def _share(mass: jax.Array, share: jax.Array) -> jax.Array:
    """Scales masses so that they sum to ``share``, unless they are all 0."""
    total = mass.sum()
    return mass * jnp.where(total > 0, share / total, 0)


def _log_share(log_weights: jax.Array, present: jax.Array, share: jax.Array) -> jax.Array:
    """Shifts log-weights so that the present ones sum to ``share``."""
    total = jnp.sum(jnp.where(present, jnp.exp(log_weights), 0))
    return jnp.where(present, log_weights + jnp.log(share / total), -jnp.inf)


def summarize(
    weights: Float[Array, "N"],
    scores: Float[Array, "N"],
    staleness: Float[Array, "N"],
    present: Bool[Array, "N"],
) -> Metrics:
    """Returns metrics of the present entries and of P, which are all 0 if no entry is present.

    ``entropy`` is in nats. ``effective_size``, 1 / sum(P**2), is the number of equally likely
    entries that would repeat as often.
    """
    count = jnp.maximum(_count(present), 1)
    any_present = present.any()
    return {
        "mean_score": jnp.sum(jnp.where(present, scores, 0)) / count,
        "top_score": jnp.where(any_present, jnp.max(jnp.where(present, scores, -jnp.inf)), 0),
        "mean_staleness": jnp.sum(jnp.where(present, staleness, 0)) / count,
        "entropy": jnp.sum(jax.scipy.special.entr(weights)),
        "effective_size": jnp.where(any_present, 1 / jnp.sum(weights**2), 0),
    }
