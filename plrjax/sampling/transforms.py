"""From scores and staleness to the replay distribution (Jiang et al. 2021, arXiv 2010.03934)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from plrjax._core import checks
from plrjax._core.config import Config, static
from plrjax._core.types import Metrics, Scalar
from plrjax.sampling.ranks import Ranks

TRANSFORMS = ("constant", "max", "eps_greedy", "rank", "power", "softmax")


class Prioritization(Config):
    """P = (1 - staleness_coef) P_S + staleness_coef P_C, over the entries that are present.

    P_S transforms the scores and P_C the staleness. Each is normalised, and is uniform if it has
    no mass. With no entry present, P is 0 everywhere.
    """

    score_transform: str = static()
    temperature: Scalar
    eps: Scalar
    staleness_coef: Scalar
    staleness_transform: str = static()
    staleness_temperature: Scalar

    def __post_init__(self) -> None:
        checks.one_of("score_transform", self.score_transform, TRANSFORMS)
        checks.one_of("staleness_transform", self.staleness_transform, TRANSFORMS)
        checks.positive("temperature", self.temperature)
        checks.positive("staleness_temperature", self.staleness_temperature)
        checks.fraction("eps", self.eps)
        checks.fraction("staleness_coef", self.staleness_coef)

    def weights(
        self,
        scores: Float[Array, "N"],
        staleness: Float[Array, "N"],
        present: Bool[Array, "N"],
        ranks: Ranks | None,
    ) -> Float[Array, "N"]:
        """P itself. ``ranks`` of the scores, if given, save a sort."""
        first, second = self._log_terms(scores, staleness, present, ranks)
        return jnp.exp(first) + jnp.exp(second)

    def log_weights(
        self,
        scores: Float[Array, "N"],
        staleness: Float[Array, "N"],
        present: Bool[Array, "N"],
        ranks: Ranks | None,
    ) -> Float[Array, "N"]:
        """log P, which still tells entries apart where P underflows."""
        return jnp.logaddexp(*self._log_terms(scores, staleness, present, ranks))

    def _log_terms(
        self, scores: jax.Array, staleness: jax.Array, present: jax.Array, ranks: Ranks | None
    ) -> tuple[jax.Array, jax.Array]:
        coef = checks.scalar("staleness_coef", self.staleness_coef)
        temperature = checks.scalar("temperature", self.temperature)
        staleness_temperature = checks.scalar("staleness_temperature", self.staleness_temperature)
        by_score = self._transform(self.score_transform, temperature, scores, present, ranks)
        by_staleness = self._transform(
            self.staleness_transform, staleness_temperature, staleness, present, None
        )
        return _log_share(by_score, present, 1 - coef), _log_share(by_staleness, present, coef)

    def _transform(
        self,
        name: str,
        temperature: jax.Array,
        x: jax.Array,
        present: jax.Array,
        ranks: Ranks | None,
    ) -> jax.Array:
        """Log-weights relative to the largest, so that no temperature makes them overflow."""

        def top(values: jax.Array) -> jax.Array:
            return jnp.max(jnp.where(present, values, -jnp.inf))

        match name:
            case "constant":
                return jnp.zeros_like(x)
            case "max":
                return jnp.where(x == top(x), jnp.zeros_like(x), -jnp.inf)
            case "eps_greedy":
                eps = checks.scalar("eps", self.eps)
                best = present & (x == top(x))
                return jnp.log((1 - eps) * best / _count(best) + eps / _count(present))
            case "softmax":
                return (x - top(x)) / temperature
            case "rank":
                rank = (Ranks.of(x, present) if ranks is None else ranks).values
                return -jnp.log(rank / rank.min()) / temperature
            case _:  # power
                # Without staleness, only this floor lets an entry that scored 0 be drawn again.
                floor = jnp.where(self.staleness_coef == 0, jnp.float32(1e-3), 0)
                base = jnp.maximum(x, 0) + floor
                largest = top(base)
                return jnp.where(base == largest, 0, jnp.log(base / largest) / temperature)


def _count(mask: jax.Array) -> jax.Array:
    return jnp.sum(mask, dtype=jnp.int32).astype(jnp.float32)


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
    """Metrics of the present entries and of P, all 0 if there are none.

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
