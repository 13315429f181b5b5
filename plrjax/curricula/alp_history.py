"""The latest tasks and their returns, and the learning progress that they show."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from plrjax._core.arrays import squared_distances
from plrjax._core.control import put

_MAX_PAIRS = 2**22  # Distances held at once.
_MAX_PROGRESS = 1e12  # Its square over a covariance's jitter must fit float32.


class Progress(NamedTuple):
    """The newest rows of a history, oldest first. Those that are not ``valid`` are padding."""

    points: Float[Array, "N D"]
    alp: Float[Array, "N"]
    valid: Bool[Array, "N"]


class History(struct.PyTreeNode):
    """A ring of outcomes. Rows from ``size`` on are empty.

    Attributes:
        points: The tasks, in the unit cube.
        returns: Scaled, if the teacher has a ``return_range``.
        origin: From each task's ticket.
        head: The row that is written next, which in a full ring is the oldest.
    """

    points: Float[Array, "N D"]
    returns: Float[Array, "N"]
    origin: Int[Array, "N"]
    head: Int[Array, ""]
    size: Int[Array, ""]

    @classmethod
    def empty(cls, capacity: int, num_dims: int) -> Self:
        return cls(
            points=jnp.zeros((capacity, num_dims), jnp.float32),
            returns=jnp.zeros(capacity, jnp.float32),
            origin=jnp.zeros(capacity, jnp.int32),
            head=jnp.int32(0),
            size=jnp.int32(0),
        )

    def add(
        self, points: jax.Array, returns: jax.Array, origin: jax.Array, where: Bool[Array, "K"]
    ) -> Self:
        """Appends the unmasked rows in order. Of more than the ring holds, the last stay."""
        capacity = len(self.returns)
        so_far = jnp.cumsum(where, dtype=jnp.int32)
        count = so_far[-1]
        stays = where & (so_far > count - capacity)
        slots = jnp.where(stays, (self.head + so_far - 1) % capacity, capacity)
        columns = put((self.points, self.returns, self.origin), slots, (points, returns, origin))
        return type(self)(
            *columns, (self.head + count) % capacity, (self.size + count).clip(0, capacity)
        )

    def progress(self, n: int) -> Progress:
        """The absolute learning progress (ALP) of the newest n rows.

        That is how far a row's return is from that of the nearest task among the ``capacity - n``
        before it, the latest if several are as near. It is 0 for the first row of all. Working it
        out for a fit, and not as rows come in, makes a large batch cost no more than n rows.
        """
        capacity = len(self.returns)
        age = jnp.arange(capacity, dtype=jnp.int32)
        slots = (self.head - 1 - age) % capacity
        points, returns = self.points[slots], self.returns[slots]  # Newest first.

        def alp(own: jax.Array) -> jax.Array:
            is_earlier = (age > own) & (age <= own + capacity - n) & (age < self.size)
            distances = squared_distances(points[own][None], points.T)[0]
            nearest = jnp.where(is_earlier, distances, jnp.inf).argmin()
            return jnp.where(own + 1 < self.size, abs(returns[own] - returns[nearest]), 0)

        newest = age[:n][::-1]
        values = jax.lax.map(alp, newest, batch_size=min(n, max(1, _MAX_PAIRS // capacity)))
        return Progress(points[newest], values.clip(0, _MAX_PROGRESS), newest < self.size)
