"""n-step returns over the windows of a replay buffer."""

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.nodes import Node
from plrjax._core.types import PyTree, Scalar


class NStep(Node):
    """The parts of the n-step targets of n windows.

    A window's target is ``reward + discount * value(the observation after step last)``.

    Attributes:
        reward: [n] the discounted sum of the rewards of steps 0 to ``last``.
        discount: [n] ``gamma ** (last + 1)``, or 0 if step ``last`` was a termination.
        last: [n] the row of each window to bootstrap from.
        valid: [n] false where a window has no step at all. The other arrays are 0 there.
        length: The number of rows in a window.
    """

    reward: Float[Array, "n"]
    discount: Float[Array, "n"]
    last: Int[Array, "n"]
    valid: Bool[Array, "n"]
    length: int = struct.field(pytree_node=False)

    def pick(self, window: PyTree) -> PyTree:
        """Takes row ``last`` of each window, such as the observation to bootstrap from.

        Args:
            window: A pytree of [length, n, ...] arrays.

        Returns:
            The same pytree with [n, ...] arrays.
        """

        def pick(path: PyTree, leaf: jax.Array) -> jax.Array:
            if jnp.shape(leaf)[:2] != (self.length, *self.last.shape):
                raise ValueError(
                    f"window{jax.tree_util.keystr(path)} must have shape "
                    f"({self.length}, {len(self.last)}, ...), got {jnp.shape(leaf)}"
                )
            return jnp.asarray(leaf)[self.last, jnp.arange(len(self.last))]

        return jax.tree_util.tree_map_with_path(pick, window)


def n_step(
    reward: ArrayLike, terminated: ArrayLike, truncated: ArrayLike, valid: ArrayLike, gamma: Scalar
) -> NStep:
    """Computes n-step returns, up to an episode's end or the last valid row of each window.

    For a window with k such steps::

        target = reward[0] + gamma reward[1] + ... + gamma ** k value(observation after step k - 1)

    The target bootstraps after a time-out, and where a window stops early, but not after a
    termination. Rows past the last step have no effect, even if they hold NaN.

    >>> no, yes = [[False], [False]], [[True], [True]]
    >>> target = n_step([[1.0], [4.0]], no, no, yes, gamma=0.5)
    >>> float(target.reward[0]), float(target.discount[0]), int(target.last[0])
    (3.0, 0.25, 1)

    Args:
        reward: [length, n] the rewards of n windows, as from ``Replay.window``.
        terminated: [length, n] whether each step ended its episode, so that no more reward could
            follow.
        truncated: [length, n] whether a time limit cut the episode off at each step.
        valid: [length, n] false past the end of a stream.
        gamma: The discount factor, from 0 to 1.

    Returns:
        For each window, the sum of rewards, the factor of the value, and the last step.
    """
    rewards = jnp.asarray(reward, jnp.float32)
    if rewards.ndim != 2 or not len(rewards):
        raise ValueError(f"reward must have shape [length, n], got {rewards.shape}")
    flags = {"terminated": terminated, "truncated": truncated, "valid": valid}
    masks = (checks.mask(name, jnp.asarray(flag), rewards.shape) for name, flag in flags.items())
    checks.fraction("gamma", gamma)
    return _n_step(checks.scalar("gamma", gamma), rewards, *masks)


@jax.jit
def _n_step(gamma: jax.Array, *window: jax.Array) -> NStep:
    def step(carry: PyTree, row: tuple[jax.Array, ...]) -> tuple[PyTree, None]:
        (total, discount, count, going), (reward, terminated, truncated, valid) = carry, row
        going &= valid
        total += jnp.where(going, discount * reward, 0)
        discount = jnp.where(going, jnp.where(terminated, 0, gamma * discount), discount)
        return (total, discount, count + jnp.int32(going), going & ~terminated & ~truncated), None

    zeros = jnp.zeros_like(window[0][0])
    start = zeros, zeros + 1, zeros.astype(jnp.int32), zeros == 0
    (total, discount, count, _), _ = jax.lax.scan(step, start, window, unroll=8)
    discount, last = jnp.where(count > 0, discount, 0), jnp.maximum(count - 1, 0)
    return NStep(total, discount, last, count > 0, len(window[0]))
