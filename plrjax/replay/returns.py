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
    """The target is ``reward + discount * value(the observation after step last)``.

    Attributes:
        reward: The discounted sum over steps 0 to ``last``.
        discount: ``gamma ** (last + 1)``, or 0 if that step was a termination.
        last: The row of the window to bootstrap from.
        valid: False where the window has no step at all. The other fields are 0 there.
        length: Of the window.
    """

    reward: Float[Array, "n"]
    discount: Float[Array, "n"]
    last: Int[Array, "n"]
    valid: Bool[Array, "n"]
    length: int = struct.field(pytree_node=False)

    def pick(self, window: PyTree) -> PyTree:
        """Row ``last`` of each column, from a pytree of [length, n, ...] arrays."""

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
    """The n-step target, summed up to an episode's end or the last valid row of each window::

        target = reward[0] + gamma reward[1] + ... + gamma ** k value(observation after step k - 1)

    A time-out bootstraps, as does a window that stops early; a termination does not. Nothing is
    read past the last step, not even a NaN.

    >>> no, yes = [[False], [False]], [[True], [True]]
    >>> target = n_step([[1.0], [4.0]], no, no, yes, gamma=0.5)
    >>> float(target.reward[0]), float(target.discount[0]), int(target.last[0])
    (3.0, 0.25, 1)

    Args:
        reward: [length, n] the windows, as from ``Replay.window``. The next three are alike.
        terminated: The step ended its episode, and nothing could have followed.
        truncated: The step ended it at a time limit.
        valid: False past the end of a stream.
        gamma: The discount.

    Returns:
        For each window the sum of rewards, the factor of the value, and its last step.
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
