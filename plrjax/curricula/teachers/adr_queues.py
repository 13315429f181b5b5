"""The returns that wait at each of ADR's bounds, and when they are ready to be judged.

Among many actors, the first episodes to finish are not a fair sample: they are often the failures.
So a full queue is only *closed*. A closed queue takes no later draws, and is judged once the
earlier draws have reported. Later draws fill the next queue meanwhile.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from plrjax._core.control import select
from plrjax._core.nodes import Node

_NEGLIGIBLE = 100  # Fewer than one draw in this many are not waited for.


class Queue(Node):
    """The number and the sum of some returns, for each bound."""

    count: Int[Array, "2 D"]
    total: Float[Array, "2 D"]

    @classmethod
    def empty(cls, num_dims: int) -> Self:
        return cls(jnp.zeros((2, num_dims), jnp.int32), jnp.zeros((2, num_dims), jnp.float32))

    def add(self, returns: Float[Array, "K"], counts_for: Bool[Array, "2 D K"]) -> Self:
        return self.replace(
            count=self.count + counts_for.sum(axis=2, dtype=jnp.int32),
            total=self.total + jnp.where(counts_for, returns, 0).sum(axis=2),
        )

    def emptied(self, where: Bool[Array, "2 D"]) -> Self:
        return jax.tree.map(lambda x: jnp.where(where, 0, x), self)

    @property
    def mean(self) -> Float[Array, "2 D"]:
        return self.total / jnp.maximum(self.count, 1).astype(jnp.float32)


class Queues(Node):
    """Each bound's open queue, and its closed one, which may be empty.

    Attributes:
        closed_at: The serial number of the last draw that the closed queue takes.
        judged_to: The ``closed_at`` of the last queue that was judged, whose late draws are not
            waited for again.
    """

    open: Queue
    closed: Queue
    closed_at: UInt32[Array, "2 D"]
    judged_to: UInt32[Array, "2 D"]

    @classmethod
    def empty(cls, num_dims: int) -> Self:
        serials = (jnp.zeros((2, num_dims), jnp.uint32) for _ in range(2))
        return cls(Queue.empty(num_dims), Queue.empty(num_dims), *serials)

    def add(
        self, serial: UInt32[Array, "K"], returns: jax.Array, counts_for: Bool[Array, "2 D K"]
    ) -> Self:
        """Adds each return to the closed queues that await its draw, or else to the open ones."""
        is_awaited = self._takes(serial)
        return self.replace(
            open=self.open.add(returns, counts_for & ~is_awaited),
            closed=self.closed.add(returns, counts_for & is_awaited),
        )

    def close_full(self, queue_size: int, last_serial: UInt32[Array, ""]) -> Self:
        """Closes each open queue that is full, unless its bound has a closed queue already."""
        closes = (self.closed.count == 0) & (self.open.count >= queue_size)
        return self.replace(
            open=self.open.emptied(closes),
            closed=select(closes, self.open, self.closed),
            closed_at=jnp.where(closes, last_serial, self.closed_at),
        )

    def is_ready(
        self, serial: UInt32[Array, "B"], pending: Bool[Array, "2 D B"], patience: jax.Array
    ) -> Bool[Array, "2 D"]:
        """Returns whether each closed queue can be judged, given the actors that owe it a return.

        If a share p of a bound's episodes are slow, every actor is in one after B / p draws on
        that bound. So ``patience * B`` later returns come first only if p is below 1 / patience.
        """
        is_owed = pending & self._takes(serial) & ~_is_at_most(serial, self.judged_to)
        is_complete = is_owed.sum(axis=2, dtype=jnp.int32) * _NEGLIGIBLE < self.closed.count
        has_waited = self.open.count.astype(jnp.float32) > patience * len(serial)
        return is_complete | ((self.closed.count > 0) & has_waited)

    def after_judging(self, judged: Bool[Array, "2 D"], moved: Bool[Array, "2 D"]) -> Self:
        """Empties the closed queues that were judged, and the open queues of bounds that moved."""
        return self.replace(
            open=self.open.emptied(moved),
            closed=self.closed.emptied(judged),
            judged_to=jnp.where(judged, self.closed_at, self.judged_to),
        )

    def _takes(self, serial: UInt32[Array, "K"]) -> Bool[Array, "2 D K"]:
        """Returns whether each draw belongs to each bound's closed queue."""
        return _is_at_most(serial, self.closed_at) & (self.closed.count[..., None] > 0)


def _is_at_most(serial: UInt32[Array, "K"], limit: UInt32[Array, "2 D"]) -> Bool[Array, "2 D K"]:
    return limit[..., None] - serial[None, None] < jnp.uint32(2**31)  # Serial numbers wrap around.
