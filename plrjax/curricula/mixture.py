"""Several curricula at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from plrjax._core import checks
from plrjax._core.description import Needs, while_unused
from plrjax._core.types import Key, Scalar
from plrjax.curricula.combined import Combined, CombinedState
from plrjax.sampling import noise


class Mixture(Combined[CombinedState]):
    """Draws each level from one of several curricula, chosen at random by weight::

        P(part i) = weights[i] / sum(weights)

    Each part learns only from the episodes on its own draws. A part that scouts does so as much as
    it would alone, unless its weight is 0. The counts of draws, scouted steps and rejected
    episodes are the sums of the parts' counts.

    >>> import plrjax
    >>> easy, hard = (plrjax.Box({"height": bounds}) for bounds in [(0, 1), (1, 5)])
    >>> mixture = Mixture([plrjax.Uniform(easy), plrjax.PLR(hard)], weights=[1, 3])
    >>> key = jax.random.key(0)
    >>> state, drawn = mixture.sample(key, mixture.init(key, num_actors=8), 4000)
    >>> round(float(mixture.metrics(state)["uniform/num_draws"]) / 1000)
    1

    Attributes:
        weights: How often each part draws, from 0 up and not all 0. By default they are equal.
    """

    weights: Sequence[Scalar] | jax.Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count, weights = len(self.curricula), self.weights
        weights = [1.0] * count if weights is None else weights
        if isinstance(weights, np.ndarray | jax.Array) and weights.ndim:
            weights = list(weights)
        if not isinstance(weights, list | tuple) or len(weights) != count:
            raise ValueError(f"weights must be a list of {count}, one a curriculum; got {weights}")
        for weight in weights:
            checks.non_negative("weights", weight)
        if all(map(checks.is_concrete, weights)) and not np.all(sum(map(np.asarray, weights))):
            raise ValueError("weights must not all be 0")
        floats = (float(x) if isinstance(x, int | np.generic) else x for x in weights)
        object.__setattr__(self, "weights", tuple(floats))

    def init(self, key: Key, num_actors: int) -> CombinedState:
        return self._start_state(CombinedState, key, num_actors)

    def needs(self) -> Needs:
        parts = zip(super().needs().parts.items(), self._in_use({}), strict=True)
        own = {k: while_unused(x) if checks.plain(used) is False else x for (k, x), used in parts}
        return Needs(parts=own)

    def _in_use(self, values: Mapping[str, Any]) -> list[Any]:
        assert self.weights is not None
        return [weight > 0 for weight in self.weights]

    def _choose(self, key: Key, state: CombinedState, n: int) -> Int[Array, "n"]:
        rates = self._weights()[None] / noise.waits(key, (n, len(self.curricula)))
        return jax.lax.argmax(rates, 1, jnp.int32)

    def _weights(self) -> Float[Array, "parts"]:
        assert self.weights is not None
        weights = jnp.stack([checks.scalar("each of weights", x) for x in self.weights])
        return weights / weights.max()
