"""Bit flipping (Andrychowicz et al. 2017, arXiv 1707.01495): a goal that chance rarely finds."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from plrjax._core import checks, rules
from plrjax._core.config import static
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import Discrete
from plrjax.envs.base import EnvStep
from plrjax.sampling import noise
from plrjax.spaces import Space

_MAX_BITS = 2**16


class BitLevel(Node):
    """A level of ``BitFlipping``, or a stack of them.

    Attributes:
        start: [..., n] the bits at the start of an episode.
        goal: [..., n] the bits to reach.
    """

    start: Bool[Array, "*batch n"]
    goal: Bool[Array, "*batch n"]

    @property
    def distance(self) -> Int[Array, "*batch"]:
        """The number of bits in which the start and the goal differ."""
        return jnp.sum(self.start != self.goal, axis=-1, dtype=jnp.int32)


class BitState(Node):
    bits: Bool[Array, "n"]
    goal: Bool[Array, "n"]
    time: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class BitFlipping(rules.Checked):
    """An environment in which action i flips bit i, until the bits match a goal.

    A match pays 0 and ends the episode, and any other step pays -1. The observation is the bits and
    then the goal, as 2n floats. ``info["success"]`` says whether they match.

    Attributes:
        num_bits: n, the number of bits, and so of actions.
        max_steps: The time limit. ``None`` means ``num_bits``, which is enough for every level.
    """

    num_bits: Annotated[int, rules.size(maximum=_MAX_BITS)]
    max_steps: rules.Size | None = None

    @property
    def action_space(self) -> Discrete:
        """One discrete action for each bit."""
        return Discrete(self.num_bits)

    @property
    def return_range(self) -> tuple[float, float]:
        """The bounds of an episode's return."""
        return -float(self.max_steps or self.num_bits), 0.0

    def reset(self, key: Key, level: BitLevel) -> tuple[jax.Array, BitState]:
        """Starts an episode from the level's start bits.

        Args:
            key: A random key, which is not used.
            level: One ``BitLevel``, whose ``start`` and ``goal`` are [n].

        Returns:
            The [2n] observation, and the state.
        """
        state = BitState(*_bits(level, self.num_bits), jnp.int32(0))
        return _observe(state), state

    def step(self, key: Key, state: BitState, action: jax.Array) -> EnvStep:
        """Flips one bit.

        Args:
            key: A random key, which is not used.
            state: The state from ``reset`` or from the last step.
            action: The index of the bit, a scalar.

        Returns:
            An ``EnvStep``, which is terminated if the bits now match the goal.
        """
        checks.shape("action", action, ())
        flipped = state.bits ^ (jnp.arange(self.num_bits) == action)
        state = state.replace(bits=flipped, time=state.time + 1)
        matches = (state.bits == state.goal).all()
        timed_out = state.time >= (self.max_steps or self.num_bits)
        reward = matches.astype(jnp.float32) - 1
        return EnvStep(_observe(state), state, reward, matches, timed_out, {"success": matches})

    def achieved(self, step: PyTree) -> jax.Array:
        """Returns the goal that a transition achieved. Pass this method to ``HindsightReplay``.

        Args:
            step: One ``plrjax.agents.Transition``, with no batch axis.

        Returns:
            [n] the bits after the transition, as floats.
        """
        return step.next_observation[: self.num_bits]

    def relabel(self, step: PyTree, goal: jax.Array) -> PyTree:
        """Rewrites a transition for another goal. Pass this method to ``HindsightReplay``.

        Args:
            step: One ``plrjax.agents.Transition``, with no batch axis.
            goal: [n] the new goal, as ``achieved`` gives one.

        Returns:
            The transition with the observations, reward and termination that it would have had
            under that goal.
        """
        matches, n = (self.achieved(step) == goal).all(), self.num_bits
        return step.replace(
            observation=step.observation.at[n:].set(goal),
            next_observation=step.next_observation.at[n:].set(goal),
            reward=matches.astype(jnp.float32) - 1,
            terminated=matches,
        )


class RandomBits(Space):
    """A space of ``BitFlipping`` levels, with a uniform start and a goal that differs from it.

    An edit flips one bit of the goal, but never the only bit that differs from the start. So a few
    edits take a near goal further away, and ACCEL can grow the distance.

    Attributes:
        num_bits: The number of bits, as in ``BitFlipping``.
        max_distance: If given, the number of bits that differ is uniform from 1 to this. With
            ``None`` the goal is uniform too, and so about ``num_bits / 2`` bits away.
    """

    num_bits: Annotated[int, rules.size(maximum=_MAX_BITS)] = static()
    max_distance: int | None = static(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_distance is not None:
            checks.size("max_distance", self.max_distance, maximum=self.num_bits)

    def sample(self, key: Key) -> BitLevel:
        start_key, distance_key, order_key = jax.random.split(key, 3)
        n = self.num_bits
        if self.max_distance is None:
            counts = jnp.arange(1, n + 1, dtype=jnp.float32)
            log_ways = -jax.lax.lgamma(counts + 1) - jax.lax.lgamma(n - counts + 1)
            distance = 1 + (log_ways + noise.gumbel(distance_key, (n,))).argmax()
        else:
            distance = 1 + noise.below(distance_key, (), self.max_distance)
        start = noise.uniform(start_key, (n,)) < 0.5
        return BitLevel(start, start ^ (noise.uniform(order_key, (n,)).argsort() < distance))

    def mutate(self, key: Key, level: BitLevel) -> BitLevel:
        start, goal = _bits(level, self.num_bits)
        may_flip = (start == goal) | (level.distance > 1)
        bit = jnp.where(may_flip, noise.uniform(key, goal.shape), -1).argmax()
        return BitLevel(start, goal ^ (may_flip & (jnp.arange(self.num_bits) == bit)))


def _bits(level: BitLevel, num_bits: int) -> tuple[jax.Array, jax.Array]:
    checks.instance("a level", level, BitLevel)
    checks.shape("level.start", level.start, (num_bits,))
    checks.shape("level.goal", level.goal, (num_bits,))
    return jnp.asarray(level.start, bool), jnp.asarray(level.goal, bool)


def _observe(state: BitState) -> jax.Array:
    return jnp.concatenate([state.bits, state.goal]).astype(jnp.float32)
