"""The *outcome* of an episode: one number from 0 to 1 that says how well the episode went.

An outcome is the place of the episode's return among the recent returns, or within a range that the
user gives.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks, rings
from plrjax._core.arrays import count_at_most, gather, positions, spread_of
from plrjax._core.nodes import Node
from plrjax.sampling.ranks import sorted_floats
from plrjax.scoring import scores
from plrjax.scoring.trajectory import Trajectory

OUTCOMES = ("both", "return", "success")

_WINDOW = 1024
_MOST_EQUAL = _WINDOW * 9 // 10
_FEWEST_TO_TRIM = 8
_ROUNDING = 5e-7  # A few of float32's steps, relative to a return's size.
_TOLERANCE = 0.1  # Of the spread of the recent returns.


class RecentReturns(Node):
    """The latest returns, which give any other return its place from 0 to 1.

    Attributes:
        returns: A ring of the returns, whose first ``size`` slots are filled.
        head: The slot that is written next.
        ordered: The same returns from lowest to highest, and then padding.
    """

    returns: Float[Array, "window"]
    head: Int[Array, ""]
    size: Int[Array, ""]
    ordered: Float[Array, "window"]

    @classmethod
    def empty(cls, batch_shape: tuple[int, ...] = ()) -> Self:
        """Returns the state before any episode."""
        returns, ordered = (jnp.zeros((*batch_shape, _WINDOW), jnp.float32) for _ in range(2))
        head, size = (jnp.zeros(batch_shape, jnp.int32) for _ in range(2))
        return cls(returns, head, size, ordered)

    @jax.jit
    def add(self, returns: Float[Array, "K"], where: Bool[Array, "K"]) -> Self:
        """Adds the unmasked returns, or an evenly spaced sample of them if they overfill the ring.

        The commonest return gets at most nine tenths of the ring. So a rare success is remembered,
        and so are the failures on a task that has since been mastered.
        """
        median = self._quantile(50)
        room = _MOST_EQUAL - jnp.sum((self.ordered == median) & self._is_filled, dtype=jnp.int32)
        is_common = where & (returns == median) & (self.size > 0)
        where &= ~is_common | (jnp.cumsum(is_common, dtype=jnp.int32) <= room)

        rows, count = spread_of(where, _WINDOW)
        ring, head = rings.append(self.returns, self.head, gather(returns, rows), count)
        added = self.replace(returns=ring, head=head, size=jnp.minimum(self.size + count, _WINDOW))
        padded = jnp.where(added._is_filled, added.returns, np.finfo(np.float32).max)
        return added.replace(ordered=sorted_floats(padded))

    @jax.jit
    def place(
        self, returns: jax.Array, success: jax.Array | None = None, rank_weight: float = 0.5
    ) -> jax.Array:
        """Returns each return's place from 0 to 1: a mean of its rank and its place on a line.

        Ranks alone would hide how far a return is from the best. The line runs from a low recent
        return to a high one. Alone, it would let a heavy tail squeeze the usual successes towards
        0. A return that equals all recent ones counts as its ``success``, or else as 0 unless it is
        1.
        """
        rank = self._rank(returns)
        low = self._quantile(jnp.where(self._has_usual_failure, jnp.int32(10), 1))
        high = self._quantile(jnp.where(self.size < _FEWEST_TO_TRIM, jnp.int32(100), 95))
        on_line = ((returns - low) / (high - low)).clip(0, 1)
        is_between = (rank > 0) & (rank < 1) & (high > low) & ~jnp.isnan(on_line)
        place = jnp.where(is_between, on_line + rank_weight * (rank - on_line), rank)
        return jnp.where(
            jnp.isnan(rank), jnp.float32(returns == 1) if success is None else success, place
        )

    def _rank(self, returns: jax.Array) -> jax.Array:
        """Returns the share of the differing recent returns that are lower, or NaN."""
        # Returns that are close count as equal, or ranks would make much of a little noise. If
        # the usual failure always has the same return, there is no such noise.
        spread = self._quantile(99) - self._quantile(25)
        is_exact = self._has_usual_failure
        margin = jnp.where(is_exact, 0, _TOLERANCE * spread) + _ROUNDING * abs(returns)
        above = self.size - count_at_most(self.ordered, returns + margin).clip(max=self.size)
        descending = -self.ordered[::-1]
        below = _WINDOW - count_at_most(descending, margin - returns)
        below = below.clip(max=self.size)

        # One return on either side may be a freak. A few that are lower still, such as penalties
        # for a crash, must not lift the usual failure above 0.
        freak = jnp.int32(self.size >= _FEWEST_TO_TRIM)
        above = (above - freak).clip(0)
        penalties = jnp.where(is_exact, jnp.minimum(self.size // 10, 4 * above), 0)
        below = (below - freak - penalties).clip(0)
        return jnp.float32(below) / jnp.float32(below + above)

    @property
    def _has_usual_failure(self) -> Bool[Array, ""]:
        """Whether many of the lower returns are exactly equal, as under a sparse reward."""
        low, middling = ((self._quantile(a) == self._quantile(b)) for a, b in ((10, 15), (20, 30)))
        return low | middling

    @property
    def _is_filled(self) -> Bool[Array, "window"]:
        return positions(self.returns) < self.size

    def _quantile(self, percent: ArrayLike) -> Float[Array, ""]:
        """Rounds down, so that below 100 it is never a lone highest return."""
        return gather(self.ordered, (self.size - 1) * percent // 100)


def within(returns: jax.Array, return_range: Any) -> jax.Array:
    """Scales returns so that the range's low and high become 0 and 1, and clips them to that."""
    low, high = (checks.scalar("return_range", bound) for bound in return_range)
    return ((returns - low) / (high - low)).clip(0, 1)


def smaller(outcome: jax.Array, success: jax.Array) -> jax.Array:
    """Returns the smaller of an outcome and a success from ``chosen``, passing over a NaN."""
    return jnp.nan_to_num(jnp.fmin(outcome, success)).clip(0, 1)


def chosen(
    kind: str, returns: jax.Array, success: jax.Array, has_success: bool
) -> tuple[jax.Array, jax.Array]:
    """Returns the outcomes and the successes, with NaN for the one that ``kind`` does not use."""
    if kind == "success" and not has_success:
        raise ValueError(no_flag("outcome='success'", "choose outcome='return'"))
    unused = jnp.full_like(returns, jnp.nan)
    uses_success = kind != "return" and has_success
    return unused if kind == "success" else returns, success if uses_success else unused


def no_flag(user: str, otherwise: str) -> str:
    """Returns the message for a method that needs success flags, and was given none."""
    return (
        f"{user} needs to know which episodes succeeded, and these have no flag. Give "
        f"Trajectory.success, as an environment does with info['success'], or {otherwise}"
    )


def signal(trajectory: Trajectory) -> Float[Array, "T B"]:
    """Returns a signal that is not finite on a step with a bad reward or a bad success."""
    return trajectory.reward + scores.signal("learnability", trajectory)
