"""Action distributions. They stay finite for network outputs up to 1e6 in size."""

import functools
import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from plrjax._core.types import Key

_LOG_STD_RANGE = (-20.0, 20.0)


class Categorical(struct.PyTreeNode):
    """One of n actions. Logits may be unnormalised, with -inf for masked actions."""

    logits: Float[Array, "*batch n"]

    def sample(self, key: Key) -> Int[Array, "*batch"]:
        return jax.random.categorical(key, self.logits).astype(jnp.int32)

    def mode(self) -> Int[Array, "*batch"]:
        return self.logits.argmax(-1).astype(jnp.int32)

    def log_prob(self, action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
        # A mask, not a gather, whose gradient would be a scatter.
        chosen = jnp.arange(self.logits.shape[-1]) == action[..., None]
        return _reduce_actions(jnp.add, jnp.where(chosen, self._log_probs(), 0))

    def entropy(self) -> Float[Array, "*batch"]:
        log_p = self._log_probs()
        return -_reduce_actions(jnp.add, jnp.exp(log_p) * jnp.where(log_p > -jnp.inf, log_p, 0))

    def _log_probs(self) -> jax.Array:
        top = _reduce_actions(jnp.maximum, jax.lax.stop_gradient(self.logits))
        shifted = self.logits - top[..., None]
        return shifted - jnp.log(_reduce_actions(jnp.add, jnp.exp(shifted)))[..., None]


def _reduce_actions(combine: Any, values: jax.Array) -> jax.Array:
    """On CPU a reduction over a short last axis is far slower than the same sum spelled out."""
    if values.shape[-1] > 8:
        return combine.reduce(values, axis=-1)
    return functools.reduce(combine, jnp.unstack(values, axis=-1))


class DiagonalGaussian(struct.PyTreeNode):
    """Independent normal elements. The last ``event_ndim`` axes make one action.

    ``log_std`` broadcasts against ``mean``, and is clipped to [-20, 20].
    """

    mean: Float[Array, "..."]
    log_std: Float[Array, "..."]
    event_ndim: int = struct.field(pytree_node=False, default=1)

    def sample(self, key: Key) -> jax.Array:
        noise = jax.random.normal(key, self.mean.shape, self.mean.dtype)
        return self.mean + jnp.exp(self._log_std()) * noise

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        z = (action - self.mean) * jnp.exp(-self._log_std())
        return self._total(-(z**2 + math.log(2 * math.pi)) / 2 - self._log_std())

    def entropy(self) -> jax.Array:
        return self._total(self._log_std() + math.log(2 * math.pi * math.e) / 2)

    def _log_std(self) -> jax.Array:
        return jnp.broadcast_to(jnp.clip(self.log_std, *_LOG_STD_RANGE), self.mean.shape)

    def _total(self, elements: jax.Array) -> jax.Array:
        return elements.sum(tuple(range(-self.event_ndim, 0)))


Distribution: TypeAlias = Categorical | DiagonalGaussian
