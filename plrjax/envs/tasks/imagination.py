"""An environment made from a learned ensemble, as in MAX (Shyam et al. 2019, arXiv 1810.12162)."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from plrjax._core import checks, rules
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import ActionSpace, clip_action, static_action_space
from plrjax.envs.base import EnvStep

Predict: TypeAlias = Callable[[jax.Array, PyTree], tuple[jax.Array, jax.Array]]
Reward: TypeAlias = Callable[[jax.Array, PyTree, jax.Array, jax.Array, jax.Array], ArrayLike]


def disagreement(
    state: jax.Array,
    action: PyTree,
    next_state: jax.Array,
    means: Float[Array, "E *state"],
    variances: Float[Array, "E *state"],
) -> Float[Array, ""]:
    """Computes a reward for ``Imagination``: how much the ensemble's members disagree.

    Noise that all members predict adds nothing, so the reward is high only where the ensemble has
    not yet learned the dynamics.

    Args:
        state: The state before the step. It is not used.
        action: The action. It is not used.
        next_state: The sampled state after the step. It is not used.
        means: [E, *state.shape] each of the E members' mean of the next state.
        variances: [E, *state.shape] each member's variance. They are not used.

    Returns:
        The variance of the means across the members, summed over the state's elements.
    """
    return means.var(axis=0).sum()


class ImaginedState(Node):
    value: jax.Array
    time: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class Imagination(rules.Checked):
    """An environment that samples each next state from a random member of a Gaussian ensemble.

    The level is the start state, an array, and the observation is the state. A step on which any
    prediction or the reward is not finite, or a variance is negative, pays 0, leaves the state as
    it is, and terminates the episode with ``info["non_finite"]`` set.

    Attributes:
        predict: ``(state, action) -> (means, variances)`` of the next state, with the E members on
            a leading axis. Close it over the parameters: the environment can be built inside jit.
        action_space: The real environment's action space. Continuous actions are clipped to it.
        max_steps: The length of an episode.
        reward: ``(state, action, next_state, means, variances) -> reward``.
    """

    predict: Annotated[Predict, rules.function("(state, action) -> (means, variances)")]
    action_space: ActionSpace
    max_steps: rules.Size
    reward: Reward = disagreement

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "action_space", static_action_space(self.action_space))
        checks.function("reward", self.reward, "(state, action, next_state, means, variances)")

    def reset(self, key: Key, level: ArrayLike) -> tuple[jax.Array, ImaginedState]:
        """Starts an imagined episode.

        Args:
            key: A random key, which is not used.
            level: The state to start from, an array of any shape.

        Returns:
            The start as float32, which is the first observation; and the environment's state.
        """
        if not isinstance(level, jax.Array | np.ndarray | np.number | float):
            raise TypeError(f"a level must be a start state, an array; got {type(level).__name__}")
        start = jnp.asarray(level, jnp.float32)
        return start, ImaginedState(start, jnp.int32(0))

    def step(self, key: Key, state: ImaginedState, action: PyTree) -> EnvStep:
        """Picks one member of the ensemble at random, and samples its next state.

        Args:
            key: A random key for the member and the sample.
            state: The environment's state, from ``reset`` or from the last step.
            action: One action of ``action_space``.

        Returns:
            An ``EnvStep``, whose observation is the sampled state. It is truncated at
            ``max_steps``.
        """
        action = clip_action(self.action_space, action)
        now = state.value
        means, variances = (jnp.asarray(x, jnp.float32) for x in self.predict(now, action))
        if means.shape[1:] != now.shape or means.ndim == now.ndim or not len(means):
            raise ValueError(
                f"predict must give means of shape (members, *{now.shape}), got {means.shape}"
            )
        checks.shape("the variances from predict", variances, means.shape)

        member_key, noise_key = jax.random.split(key)
        member, spreads = jax.random.randint(member_key, (), 0, len(means)), jnp.sqrt(variances)
        noise = jax.random.normal(noise_key, now.shape, jnp.float32)
        following = means[member] + spreads[member] * noise
        reward = jnp.asarray(self.reward(now, action, following, means, variances), jnp.float32)
        checks.shape("the result of reward", reward, ())

        results = means, spreads, following, reward
        is_finite = jnp.stack([jnp.isfinite(x).all() for x in results]).all()
        state = ImaginedState(jnp.where(is_finite, following, now), state.time + 1)
        reward, is_over = jnp.where(is_finite, reward, 0), state.time >= self.max_steps
        return EnvStep(state.value, state, reward, ~is_finite, is_over, {"non_finite": ~is_finite})
