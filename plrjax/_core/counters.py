"""Counters that do not wrap around, whether or not JAX has 64-bit integers."""

from typing import Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from plrjax._core.nodes import Node
from plrjax._core.types import Private


class Counter(Node):
    """An unsigned 64-bit count, or an array of them, held in two 32-bit words.

    Read one with ``int(counter)``, which is exact, or under ``jit`` with ``as_float``.
    """

    high: Private[jax.Array]
    low: Private[jax.Array]

    @classmethod
    def zeros(cls, shape: tuple[int, ...] = ()) -> Self:
        """Makes a counter at 0. ``counter + amount`` then returns one that has counted on.

        Args:
            shape: The shape of the array of counts; by default, a single count.

        Returns:
            A counter whose counts are all 0.
        """
        return cls(jnp.zeros(shape, jnp.uint32), jnp.zeros(shape, jnp.uint32))

    def __add__(self, amount: "ArrayLike | Counter") -> Self:
        if isinstance(amount, Counter):
            return self.replace(high=self.high + amount.high) + amount.low
        low = self.low + jnp.asarray(amount, jnp.uint32)
        return self.replace(high=self.high + jnp.uint32(low < self.low), low=low)

    def __sub__(self, earlier: Self) -> Self:
        borrow = jnp.uint32(self.low < earlier.low)
        return self.replace(high=self.high - earlier.high - borrow, low=self.low - earlier.low)

    def __int__(self) -> int:
        return (int(self.high) << 32) + int(self.low)

    def as_float(self) -> jax.Array:
        """Converts the count to a float, which also works under ``jit``.

        Returns:
            A float32 array of the counter's shape, exact up to 2**24 and rounded beyond.
        """
        return self.high.astype(jnp.float32) * 2.0**32 + self.low.astype(jnp.float32)


def tally(count: jax.Array, events: jax.Array) -> jax.Array:
    """Adds ``events``, flags or small counts, to a uint32 count, which stops at 2**32 - 1."""
    total = count + jnp.sum(events, dtype=jnp.uint32)
    return jnp.where(total < count, jnp.uint32(2**32 - 1), total)


def share_of(total: int, share: jax.Array) -> jax.Array:
    """Returns the fewest items that make up a share of a total: 3 of 10 for a rounded 0.3."""
    needed = jnp.ceil(share * (total * (1 - 2e-7))).astype(jnp.int32)
    return jnp.where(share < 1, needed, total)
