"""The latest tasks and their returns, and the learning progress that they show."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import rings
from plrjax._core.arrays import TrueIndex, gather_rows, squared_distances
from plrjax._core.nodes import Node

_MAX_PAIRS = 2**22  # The most distances that are held at once.
_MAX_PROGRESS = 1e12  # Its square over a covariance's jitter must fit float32.
_GOLDEN = (5**0.5 - 1) / 2


class Progress(NamedTuple):
    """The newest rows of ALP-GMM's history, oldest first.

    Attributes:
        points: The tasks, in the unit cube.
        alp: Each task's absolute learning progress.
        valid: False in the rows that are padding.
    """

    points: Float[Array, "N D"]
    alp: Float[Array, "N"]
    valid: Bool[Array, "N"]


class History(Node):
    """A ring of outcomes. Rows from ``size`` on are empty.

    Attributes:
        points: The tasks, in the unit cube.
        returns: The tasks' returns, which are scaled if the teacher has a ``return_range``.
        origin: The ``origin`` of each task's ticket.
        num_peers: How many of the rows just before each row came in the same batch. The agent did
            not learn between those rows, so they do not count as earlier, except in the first batch
            of all.
        head: The row that is written next, which in a full ring is the oldest.
        num_rows: How many rows a fit takes.
        num_earlier: How many earlier rows each row is compared with.
    """

    points: Float[Array, "N D"]
    returns: Float[Array, "N"]
    origin: Int[Array, "N"]
    num_peers: Int[Array, "N"]
    head: Int[Array, ""]
    size: Int[Array, ""]
    num_rows: int = struct.field(pytree_node=False)
    num_earlier: int = struct.field(pytree_node=False)

    @classmethod
    def empty(cls, num_rows: int, num_earlier: int, num_dims: int) -> Self:
        capacity = 2 * num_rows + num_earlier  # A fit's oldest row may have a fit's worth of peers.
        return cls(
            points=jnp.zeros((capacity, num_dims), jnp.float32),
            returns=jnp.zeros(capacity, jnp.float32),
            origin=jnp.zeros(capacity, jnp.int32),
            num_peers=jnp.zeros(capacity, jnp.int32),
            head=jnp.int32(0),
            size=jnp.int32(0),
            num_rows=num_rows,
            num_earlier=num_earlier,
        )

    def add(
        self, points: jax.Array, returns: jax.Array, origin: jax.Array, where: Bool[Array, "K"]
    ) -> Self:
        """Appends the unmasked rows, or ``num_rows`` of them if there are more."""
        rows, taken = self._fair_sample(where)
        before = jnp.cumsum(taken, dtype=jnp.int32) - 1
        points, returns, origin = gather_rows((points, returns, origin), rows)
        new = points, returns, origin, jnp.where(self.size > 0, before, 0)
        ring, count = (self.points, self.returns, self.origin, self.num_peers), before[-1] + 1
        ring, head = rings.append(ring, self.head, new, count, jnp.where(taken, before, count))
        size = jnp.minimum(self.size + count, len(self.returns))
        return type(self)(*ring, head, size, self.num_rows, self.num_earlier)

    def progress(self) -> Progress:
        """Returns the absolute learning progress (ALP) of the newest ``num_rows`` rows.

        A row's ALP is how far its return is from the return of the nearest earlier task, or of the
        latest such task if several are as near. The first row of all has an ALP of 0.
        """
        capacity = len(self.returns)
        age = jnp.arange(capacity, dtype=jnp.int32)
        slots = (self.head - 1 - age) % capacity
        points, returns, num_peers = gather_rows((self.points, self.returns, self.num_peers), slots)

        def alp(own: jax.Array) -> jax.Array:
            first = own + num_peers[own] + 1
            is_earlier = (age >= first) & (age < first + self.num_earlier) & (age < self.size)
            distances = squared_distances(points[own][None], points.T)[0]
            nearest = jnp.where(is_earlier, distances, jnp.inf).argmin()
            return jnp.where(first < self.size, abs(returns[own] - returns[nearest]), 0)

        newest = age[: self.num_rows][::-1]
        values = jax.lax.map(alp, newest, batch_size=min(len(newest), _MAX_PAIRS // capacity + 1))
        return Progress(points[newest], values.clip(0, _MAX_PROGRESS), newest < self.size)

    def _fair_sample(self, where: Bool[Array, "K"]) -> tuple[jax.Array, jax.Array]:
        """Returns evenly spaced rows of a batch, and a mask of the rows to take.

        The end of a batch is no fair sample: it has the shortest episodes. So a batch that is too
        long to be compared with whole is also interleaved, so that any stretch of it is a fair
        sample.
        """
        index, size = TrueIndex.of(where), min(len(where), self.num_rows)
        in_order = np.arange(size, dtype=np.int32)
        interleaved = np.argsort(in_order * _GOLDEN % 1).astype(np.int32)
        order = jnp.where(index.count > self.num_earlier, interleaved, in_order)
        spacing = jnp.maximum(index.count.astype(jnp.float32) / size, 1)
        return index.nth((jnp.float32(order) * spacing).astype(jnp.int32)), order < index.count
