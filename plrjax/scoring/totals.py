"""Sums over closed episodes, for curricula that score a level on all its episodes at once."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from plrjax._core.arrays import gather_rows
from plrjax._core.control import put
from plrjax._core.nodes import Node
from plrjax._core.platforms import by_platform
from plrjax._core.segments import Grouped, accumulate
from plrjax.scoring.episodes import Episodes


class Totals(Node):
    """What the episodes on some levels add up to, which is what a ``Scorer`` is given.

    Attributes:
        episodes: How many closed. The next six fields are sums over them.
        signal: Of each one's mean signal.
        summed_signal: Of the signal on all their steps.
        returns: Of their returns.
        squared_returns: Of the squares of those.
        successes: Of their success flags; or without flags, of their outcomes.
        steps: Of their lengths.
        rejected: How many more were left out for a NaN or an infinity.
        best_return: The highest of one that finished, or -inf.
        outcomes: The sum of their outcomes, each from 0 to 1, as ``EpisodeTracker`` defines them.
        squared_outcomes: The sum of the squares of those. A ``Scorer`` and a ``Proposer`` get both.
        best_outcome: The outcome that ``best_return`` has now. Only a ``Scorer`` gets it.
        grading: The sum of y (1 - y) over outcomes y that stand in for flags; with flags, ``None``.
    """

    episodes: Float[Array, "..."]
    signal: Float[Array, "..."]
    summed_signal: Float[Array, "..."]
    returns: Float[Array, "..."]
    squared_returns: Float[Array, "..."]
    successes: Float[Array, "..."]
    steps: Float[Array, "..."]
    rejected: Float[Array, "..."]
    best_return: Float[Array, "..."]
    outcomes: Float[Array, "..."] | None = None
    squared_outcomes: Float[Array, "..."] | None = None
    best_outcome: Float[Array, "..."] | None = None
    grading: Float[Array, "..."] | None = None

    def _emptied(self) -> "Totals":
        """Returns totals of the same shapes, with no episodes."""
        zeros = jax.tree.map(jnp.zeros_like, self)
        return zeros.replace(best_return=jnp.full_like(self.best_return, -jnp.inf))

    @classmethod
    def _of(cls, closed: Episodes) -> "Totals":
        """Returns each episode's own totals."""
        good, rejected = closed.sound, (closed.scorable().steps > 0) & closed.has_nan
        steps, returns, outcome = jnp.float32(closed.steps), closed.episode_return, closed.outcome
        own = 1, closed.mean, closed.mean * steps, returns, returns**2, closed.success, steps
        sums, places, grading = jax.tree.map(
            lambda value: jnp.where(good, jnp.float32(value), 0),
            (own, () if outcome is None else (outcome, outcome**2), closed.grading),
        )
        best = jnp.where(good & closed.finished, returns, -jnp.inf)
        return cls(*sums, jnp.float32(rejected), best, *places).replace(grading=grading)  # type: ignore[call-arg]

    def _sum(self) -> "Totals":
        """Adds up the leading axis."""
        sums = jax.tree.map(lambda x: x.sum(axis=0), self)
        return sums.replace(best_return=self.best_return.max(axis=0))

    def _plus(self, other: "Totals") -> "Totals":
        """Those of both sets of episodes."""
        sums = jax.tree.map(jnp.add, self, other)
        return sums.replace(best_return=jnp.maximum(self.best_return, other.best_return))

    def _by_group(self, group: Int[Array, "K"]) -> "Totals":
        """Adds row i into row ``group[i]``, or drops it if that is K."""
        nothing = self._emptied()

        def scattered() -> Totals:
            sums = jax.tree.map(lambda to, x: to.at[group].add(x, mode="drop"), nothing, self)
            best = nothing.best_return.at[group].max(self.best_return, mode="drop")
            return sums.replace(best_return=best)

        def in_order() -> Totals:
            """A GPU's scatter adds in any order, and a run would not repeat bit for bit."""
            grouped = Grouped.of(group)
            sums = accumulate(Totals._plus, gather_rows(self, grouped.rows), grouped.follows)
            return put(nothing, grouped.at_ends(len(group)), sums)

        return by_platform(scattered, in_order)
