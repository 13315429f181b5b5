"""Measures how little the episodes from true starts have to teach."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import rings
from plrjax._core.arrays import spread_of
from plrjax._core.control import take
from plrjax._core.nodes import Node

_SIZE = 64
_TIE = 0.01  # Returns tie if they differ by this share of the range, from the worst to the best.


class Recent(Node):
    """A ring of the last 64 episodes from true starts. An empty row counts as a tied failure."""

    returns: Float[Array, "N"]
    failed: Bool[Array, "N"]
    head: Int[Array, ""]

    @classmethod
    def empty(cls) -> Self:
        return cls(jnp.full(_SIZE, jnp.nan, jnp.float32), jnp.ones(_SIZE, bool), jnp.int32(0))

    def add(self, returns: jax.Array, success: jax.Array | None, ended: Bool[Array, "T B"]) -> Self:
        """Records the episodes that ended. Without flags of success, any may be a failure."""
        failed = jnp.ones_like(ended) if success is None else success < 0.5
        index, count = spread_of(ended.ravel(), _SIZE)
        rows = take((returns.ravel(), failed.ravel()), index)
        (returns, failed), head = rings.append((self.returns, self.failed), self.head, rows, count)
        return self.replace(returns=returns, failed=failed, head=head)

    def need(self, best_return: jax.Array) -> jax.Array:
        """Returns the root of the chance that two episodes both fail, and with tied returns.

        An agent learns nothing from comparing two such episodes.
        """
        returns = self.returns
        tolerance = _TIE * (jnp.fmax(jnp.nanmax(returns), best_return) - jnp.nanmin(returns))
        ties = ~(abs(returns[:, None] - returns[None]) > tolerance)
        return jnp.sqrt((ties & self.failed[:, None] & self.failed[None]).mean(dtype=jnp.float32))
