"""Running normalisation. Store items raw, and normalise each batch as it is drawn."""

import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt32

from plrjax._core import checks, rules
from plrjax._core.arrays import all_elements, broadcasting
from plrjax._core.config import Config, static
from plrjax._core.control import select
from plrjax._core.counters import Counter, tally
from plrjax._core.nodes import Node
from plrjax._core.types import Private, PyTree

_LARGEST = 1e15  # A sum of squares of larger values could overflow.


class _Running(Node):
    """A float32 sum, with the remainder that rounding has lost (Kahan summation).

    Without the remainder, a running mean would stop moving near 2**24 samples.
    """

    value: jax.Array
    lost: jax.Array

    def __add__(self, change: jax.Array) -> Self:
        change += self.lost
        value = self.value + change
        return self.replace(value=value, lost=change - (value - self.value))


class _Moments(Node):
    """The running mean and variance of one leaf."""

    mean: _Running
    variance: _Running

    @broadcasting
    def merged(self, rows: jax.Array, counted: jax.Array, before: jax.Array) -> Self:
        """Merges the counted rows into moments of ``before`` earlier rows (Chan et al. 1979)."""
        count, mean = counted.sum(dtype=jnp.float32), self.mean
        if len(rows):  # Deviations from 0 would lose a large offset's last digits in their sum.
            first = rows[jnp.argmax(counted)]
            mean = mean.replace(value=jnp.where((before == 0) & (count > 0), first, mean.value))

        def average(values: jax.Array) -> jax.Array:
            return select(counted, values, jnp.float32(0)).sum(axis=0) / jnp.maximum(count, 1)

        deviations = rows - mean.value
        offset = average(deviations)
        shift, share = offset - mean.lost, count / jnp.maximum(before + count, 1)
        spread = average((deviations - offset) ** 2) + (1 - share) * shift * shift
        variance = self.variance + share * (spread - self.variance.value - self.variance.lost)
        return self.replace(mean=mean + share * shift, variance=variance)


class NormalizerState(Node):
    """The running statistics of a ``Normalizer``.

    Attributes:
        count: The number of values in the statistics. Read it with ``int(count)``.
        num_rejected: The number of values that were skipped as NaN or beyond ±1e15.
    """

    count: Counter
    num_rejected: UInt32[Array, ""]
    moments: Private[PyTree]

    @property
    def mean(self) -> PyTree:
        """The running mean, shaped like the example. It is 0 before any value."""
        return _map(lambda moments: moments.mean.value, self.moments)

    @property
    def variance(self) -> PyTree:
        """The running population variance, shaped like the example. It is 1 before any value."""
        seen = self.count.as_float() > 0
        return _map(lambda m: select(seen, jnp.maximum(m.variance.value, 0), 1), self.moments)


class Normalizer(Config):
    """A normaliser of each element of any pytree, by that element's running mean and variance.

    A value x becomes ``(x - mean) / sqrt(variance + eps)``, clipped to ``±clip``.

    >>> normalizer = Normalizer()
    >>> state = normalizer.update(normalizer.init(0.0), jnp.array([1.0, 5.0]))
    >>> normalizer.apply(state, jnp.array([3.0, 7.0])).tolist()
    [0.0, 2.0]

    Attributes:
        clip: The largest absolute value of a normalised element.
        eps: A constant added to the variance, so that a constant element does not divide by 0.
        center: Whether to subtract the mean.
    """

    _: dataclasses.KW_ONLY
    clip: rules.Positive = 10.0
    eps: rules.Positive = 1e-8
    center: rules.Flag = static(default=True)

    def init(self, example: PyTree) -> NormalizerState:
        """Creates statistics that have seen no values.

        Args:
            example: One value without a batch axis, for its structure and shapes.

        Returns:
            The state, whose statistics are float32 whatever the example's dtypes are.
        """
        if not jax.tree.leaves(example):
            raise ValueError(f"example must hold at least one array, got {example!r}")

        def zeros(leaf: ArrayLike) -> _Running:
            return _Running(*(jnp.zeros(np.shape(leaf), jnp.float32) for _ in range(2)))

        moments = jax.tree.map(lambda leaf: _Moments(zeros(leaf), zeros(leaf)), example)
        return NormalizerState(Counter.zeros(), jnp.uint32(0), moments)

    def update(
        self, state: NormalizerState, values: PyTree, where: ArrayLike | None = None
    ) -> NormalizerState:
        """Adds values to the statistics.

        A value with an element that is NaN or beyond ±1e15 is skipped, and counted in
        ``num_rejected``.

        Args:
            state: The statistics so far.
            values: [*batch, ...] values built like the example, with any leading axes.
            where: [*batch] a mask of the values to add. ``None`` adds all.

        Returns:
            The new state.
        """
        values, shape = _batch(state, values)
        return _update(state, values, checks.mask("where", where, shape))

    def apply(self, state: NormalizerState, values: PyTree) -> PyTree:
        """Normalises values, without changing the statistics.

        Args:
            state: The statistics to normalise by.
            values: [*batch, ...] values built like the example, with any leading axes.

        Returns:
            The normalised values in float32, with the same structure and shapes.
        """
        clip, eps = checks.scalar("clip", self.clip), checks.scalar("eps", self.eps)

        @broadcasting
        def normalize(moments: _Moments, x: jax.Array, variance: jax.Array) -> jax.Array:
            if self.center:
                x = x - moments.mean.value - moments.mean.lost
            return jnp.clip(x / jnp.sqrt(variance + eps), -clip, clip)

        values, _ = _batch(state, values)
        return _map(normalize, state.moments, values, state.variance)


class RewardScalerState(Node):
    """The running statistics of a ``RewardScaler``.

    Attributes:
        returns: [B] each stream's discounted sum of the rewards in its current episode.
        statistics: The mean and variance of those sums, over every step so far.
    """

    returns: Float[Array, "B"]
    statistics: NormalizerState

    @property
    def num_rejected(self) -> UInt32[Array, ""]:
        """The number of rewards that were skipped as NaN or too large."""
        return self.statistics.num_rejected


class RewardScaler(Config):
    """A scaler that divides rewards by the standard deviation of the discounted return.

    An agent's values then stay near 1 in size. The mean is not subtracted, as shifting rewards
    would change whether an agent wants its episodes to end. While all returns are equal, rewards
    are only clipped.

    Attributes:
        gamma: The discount factor of the return, which should be the agent's.
        clip: The largest absolute value of a scaled reward.
    """

    gamma: rules.Fraction = 0.99
    _: dataclasses.KW_ONLY
    clip: rules.Positive = 10.0

    def init(self, num_streams: int) -> RewardScalerState:
        """Creates statistics that have seen no rewards.

        Args:
            num_streams: The number B of environments whose rewards will be added.

        Returns:
            The state.
        """
        num_streams = checks.count("num_streams", num_streams)
        return RewardScalerState(jnp.zeros(num_streams, jnp.float32), Normalizer().init(0.0))

    def update(
        self,
        state: RewardScalerState,
        reward: ArrayLike,
        done: ArrayLike,
        where: ArrayLike | None = None,
    ) -> RewardScalerState:
        """Adds one step or one rollout of rewards to the statistics.

        A reward that is NaN or beyond ±1e15 is skipped, and counted in ``num_rejected``.

        Args:
            state: The statistics so far.
            reward: [B] or [T, B] unscaled rewards.
            done: Whether each step ended its episode, in the shape of ``reward``.
            where: A mask of the steps to add, in the shape of ``reward``. ``None`` adds all.

        Returns:
            The new state.
        """
        streams = checks.state(state, RewardScalerState, "RewardScaler").returns.shape
        rewards = jnp.asarray(reward, jnp.float32)
        checks.shape("reward", rewards, streams, rewards.shape[:1] + streams)
        masks = {"done": jnp.asarray(done), "where": where}
        steps = rewards, *(checks.mask(name, mask, rewards.shape) for name, mask in masks.items())
        gamma = checks.scalar("gamma", self.gamma)
        return _accumulate(state, gamma, *map(jnp.atleast_2d, steps))

    def cut(self, state: RewardScalerState, where: ArrayLike | None = None) -> RewardScalerState:
        """Resets some streams' returns to 0, as is needed when their environments restart.

        Args:
            state: The statistics so far.
            where: [B] a mask of the streams to reset. ``None`` resets all.

        Returns:
            The new state.
        """
        returns = checks.state(state, RewardScalerState, "RewardScaler").returns
        where = checks.mask("where", where, returns.shape)
        return state.replace(returns=jnp.where(where, 0, returns))

    def scale(self, state: RewardScalerState) -> Float[Array, ""]:
        """Returns the number that rewards are divided by.

        Args:
            state: The statistics so far.

        Returns:
            A positive scalar. Multiply a learned value by it to get back to the rewards' units.
        """
        statistics = checks.state(state, RewardScalerState, "RewardScaler").statistics
        spread = jnp.sqrt(statistics.variance)
        return jnp.where(spread > 1e-5 * jnp.abs(statistics.mean), spread, 1)

    def apply(self, state: RewardScalerState, reward: ArrayLike) -> jax.Array:
        """Scales and clips rewards, without changing the statistics.

        Args:
            state: The statistics to scale by.
            reward: Unscaled rewards of any shape.

        Returns:
            The scaled rewards in float32, in the same shape.
        """
        clip = checks.scalar("clip", self.clip)
        return jnp.clip(jnp.asarray(reward, jnp.float32) / self.scale(state), -clip, clip)


_map = functools.partial(jax.tree.map, is_leaf=lambda node: isinstance(node, _Moments))


def _batch(state: NormalizerState, values: PyTree) -> tuple[PyTree, checks.Shape]:
    """Checks values, and returns them as float32 with the leading axes that they share."""
    like = jax.tree.map(lambda x: x[None], checks.state(state, NormalizerState, "Normalizer").mean)
    values = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), values)
    first = np.shape(next(iter(jax.tree.leaves(values)), ()))
    shape = first[: max(len(first) - jax.tree.leaves(like)[0].ndim + 1, 0)]
    return checks.rows_like("values", values, like, *shape), shape


@jax.jit
def _update(state: NormalizerState, values: PyTree, where: jax.Array) -> NormalizerState:
    rows = jax.tree.map(lambda x: x.reshape(where.size, *x.shape[where.ndim :]), values)
    where, good = where.ravel(), all_elements(lambda x: jnp.abs(x) <= _LARGEST, rows)
    counted, before = where & good, state.count.as_float()
    return NormalizerState(
        state.count + counted.sum(dtype=jnp.uint32),
        tally(state.num_rejected, where & ~good),
        _map(lambda moments, x: moments.merged(x, counted, before), state.moments, rows),
    )


@jax.jit
def _accumulate(state: RewardScalerState, gamma: jax.Array, *steps: jax.Array) -> RewardScalerState:
    def step(returns: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        reward, done, where = row
        latest = gamma * returns + reward
        returns = jnp.where(where & (jnp.abs(latest) <= _LARGEST), latest, returns)
        return jnp.where(where & done, 0, returns), latest

    returns, history = jax.lax.scan(step, state.returns, steps)
    return RewardScalerState(returns, _update(state.statistics, history, steps[-1]))
