"""Action distributions, which stay finite for network outputs up to 1e6 in size."""

import abc
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from plrjax._core import checks, nests
from plrjax._core.arrays import broadcasting, pick_short, reduce_short
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.sampling import noise

LOG_STD_RANGE = (-20.0, 20.0)
_LEAST_WEIGHT = 1e-30


class Distribution(Node, abc.ABC):
    """A batch of distributions over actions.

    In the shapes below, ``*batch`` stands for the batch's axes, and ``...`` for those of one
    action.
    """

    @abc.abstractmethod
    def sample(self, key: Key) -> PyTree:
        """Draws one action from each distribution in the batch.

        Args:
            key: A random key.

        Returns:
            [*batch, ...] actions.
        """

    @abc.abstractmethod
    def mode(self) -> PyTree:
        """Returns the action to take without exploration noise.

        Returns:
            [*batch, ...] actions. Most distributions give their likeliest action.
        """

    @abc.abstractmethod
    def log_prob(self, action: PyTree) -> Float[Array, "*batch"]:
        """Computes the log-probability of each action, or its log-density if it is continuous.

        Args:
            action: [*batch, ...] one action for each distribution in the batch.

        Returns:
            [*batch] log-probabilities, each of a whole action with all its elements.
        """

    def entropy(self) -> Float[Array, "*batch"] | None:
        """Computes the exact entropy.

        Returns:
            [*batch] entropies in nats, or ``None`` if the entropy has no closed form.
        """
        return None

    def estimate_entropy(self, key: Key) -> Float[Array, "*batch"]:
        """Returns the exact entropy if there is one, or else an unbiased estimate from one sample.

        The estimate's gradient is unbiased too, if ``sample`` is differentiable.

        Args:
            key: A random key for that sample.

        Returns:
            [*batch] entropies in nats.
        """
        entropy = self.entropy()
        return -self.log_prob(self.sample(key)) if entropy is None else entropy


class Categorical(Distribution):
    """A distribution over n discrete actions.

    Attributes:
        logits: [*batch, n] log-probabilities, which may be unnormalised. A masked action has -inf.
    """

    logits: Float[Array, "*batch n"]

    def sample(self, key: Key) -> Int[Array, "*batch"]:
        return (self.logits + noise.gumbel(key, self.logits.shape)).argmax(-1).astype(jnp.int32)

    def mode(self) -> Int[Array, "*batch"]:
        return self.logits.argmax(-1).astype(jnp.int32)

    def log_prob(self, action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
        return pick_short(self._log_probs(), action)

    def entropy(self) -> Float[Array, "*batch"]:
        log_p = self._log_probs()
        return -reduce_short(jnp.add, jnp.exp(log_p) * jnp.where(log_p > -jnp.inf, log_p, 0))

    def _log_probs(self) -> jax.Array:
        top = reduce_short(jnp.maximum, jax.lax.stop_gradient(self.logits))
        shifted = self.logits - top[..., None]
        return shifted - jnp.log(reduce_short(jnp.add, jnp.exp(shifted)))[..., None]


class MultiCategorical(Distribution):
    """A distribution over several independent discrete choices.

    Attributes:
        logits: [*batch, sum(sizes)] the logits of all choices, concatenated in order.
        sizes: The number of options that each choice has.
    """

    logits: Float[Array, "*batch total"]
    sizes: tuple[int, ...] = struct.field(pytree_node=False)

    def sample(self, key: Key) -> Int[Array, "*batch choices"]:
        return self._choices().sample(key)

    def mode(self) -> Int[Array, "*batch choices"]:
        return self._choices().mode()

    def log_prob(self, action: Int[Array, "*batch choices"]) -> Float[Array, "*batch"]:
        checks.shape("action", action, (*action.shape[:-1], len(self.sizes)))
        return self._choices().log_prob(action).sum(-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return self._choices().entropy().sum(-1)

    def _choices(self) -> Categorical:
        """Returns a ``Categorical`` with a row for each choice, padded with masked actions."""
        batch, sizes = self.logits.shape[:-1], np.array(self.sizes)[:, None]
        checks.shape("logits", self.logits, (*batch, sum(self.sizes)))
        is_real = np.arange(sizes.max()) < sizes
        if is_real.all():
            return Categorical(self.logits.reshape(*batch, *is_real.shape))
        index = is_real.cumsum().reshape(is_real.shape) - 1
        return Categorical(jnp.where(is_real, self.logits[..., index], -jnp.inf))


class DiagonalGaussian(Distribution):
    """A normal distribution over continuous actions whose elements are independent.

    Attributes:
        mean: [*batch, ...] the mean of each element.
        log_std: The log of each element's standard deviation, which broadcasts against ``mean`` and
            is clipped to [-20, 20].
        event_ndim: How many of the last axes make up one action.
    """

    mean: Float[Array, "..."]
    log_std: Float[Array, "..."]
    event_ndim: int = struct.field(pytree_node=False, default=1)

    def sample(self, key: Key) -> jax.Array:
        z = noise.normal(key, self.mean.shape, self.mean.dtype)
        return self.mean + jnp.exp(self._log_std()) * z

    def mode(self) -> jax.Array:
        return self.mean

    @broadcasting
    def log_prob(self, action: jax.Array) -> jax.Array:
        z = (action - self.mean) * jnp.exp(-self._log_std())
        return self._total(-(z**2 + math.log(2 * math.pi)) / 2 - self._log_std())

    def entropy(self) -> jax.Array:
        return self._total(self._log_std() + math.log(2 * math.pi * math.e) / 2)

    def _log_std(self) -> jax.Array:
        return jnp.broadcast_to(jnp.clip(self.log_std, *LOG_STD_RANGE), self.mean.shape)

    def _total(self, elements: jax.Array) -> jax.Array:
        return elements.sum(tuple(range(-self.event_ndim, 0)))


class GumbelSoftmax(Distribution):
    """A distribution over n weights that sum to 1: softmax((logits + Gumbel noise) / temperature).

    This is the Concrete distribution (Maddison et al. 2017, arXiv 1611.00712). The index of the
    largest weight is distributed as a ``Categorical`` of the same logits. ``mode`` leaves the noise
    out. The density is over the first n - 1 weights, and ``log_prob`` treats a weight below 1e-30
    as 1e-30. The entropy has no closed form.

    Attributes:
        logits: [*batch, n] finite logits, which may be unnormalised.
        temperature: A positive number, or an array that broadcasts against the batch. The lower the
            temperature, the nearer the weights are to one-hot.
    """

    logits: Float[Array, "*batch n"]
    temperature: ArrayLike = 1.0

    @broadcasting
    def sample(self, key: Key) -> Float[Array, "*batch n"]:
        return jax.nn.softmax((self.logits + self._noise(key)) / self._temperature())

    @broadcasting
    def mode(self) -> Float[Array, "*batch n"]:
        return jax.nn.softmax(self.logits / self._temperature())

    @broadcasting
    def log_prob(self, action: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
        checks.shape("action", action, (*action.shape[:-1], self.logits.shape[-1]))
        log_weights = jnp.log(jnp.where(action < _LEAST_WEIGHT, _LEAST_WEIGHT, action))
        return self._log_density(log_weights, self._temperature() * log_weights - self.logits)

    @broadcasting
    def estimate_entropy(self, key: Key) -> Float[Array, "*batch"]:
        gumbel = self._noise(key)  # Not through `sample`, whose small weights round to 0.
        log_weights = jax.nn.log_softmax((self.logits + gumbel) / self._temperature())
        return -self._log_density(log_weights, gumbel)

    def _log_density(self, log_weights: jax.Array, gumbel: jax.Array) -> jax.Array:
        """Returns the weights' log-density, given their Gumbel noise up to a constant."""
        n = self.logits.shape[-1]
        scale = math.lgamma(n) + (n - 1) * jnp.log(self._temperature()[..., 0])
        return scale + (jax.nn.log_softmax(-gumbel) - log_weights).sum(-1)

    def _noise(self, key: Key) -> jax.Array:
        return jax.random.gumbel(key, self.logits.shape, self.logits.dtype)

    def _temperature(self) -> jax.Array:
        return jnp.asarray(self.temperature, self.logits.dtype)[..., None]


class Joint(Distribution):
    """A product of independent distributions, for an action that has several parts.

    Log-probabilities and entropies are sums over the parts.

    Attributes:
        parts: Distributions with the same batch axes, nested in dicts and tuples to any depth. An
            action is nested in the same way.
    """

    parts: PyTree

    def sample(self, key: Key) -> PyTree:
        keys = nests.split(key, self.parts)
        return nests.each(lambda part, key: part.sample(key), self.parts, key=keys)

    def mode(self) -> PyTree:
        return nests.each(lambda part: part.mode(), self.parts)

    def log_prob(self, action: PyTree) -> Float[Array, "*batch"]:
        action = nests.plain(action)
        return _sum(nests.each(lambda part, x: part.log_prob(x), self.parts, action=action))

    def entropy(self) -> Float[Array, "*batch"] | None:
        terms = nests.each(lambda part: part.entropy(), self.parts)
        return None if any(term is None for term in nests.parts(terms).values()) else _sum(terms)

    def estimate_entropy(self, key: Key) -> Float[Array, "*batch"]:
        keys = nests.split(key, self.parts)
        return _sum(nests.each(lambda part, key: part.estimate_entropy(key), self.parts, key=keys))


def _sum(terms: PyTree) -> jax.Array:
    """Adds up one [*batch] term for each part, and raises if their shapes differ."""
    shapes = {label: term.shape for label, term in nests.parts(terms, "parts").items()}
    if len(set(shapes.values())) != 1:
        raise ValueError(f"parts must share their batch axes, got {shapes}")
    return functools.reduce(jnp.add, jax.tree.leaves(terms))
