"""Sums over closed episodes, for curricula that score a level on all its episodes at once."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from plrjax._core.arrays import gather_rows
from plrjax._core.control import put
from plrjax._core.nodes import Node
from plrjax._core.platforms import by_platform
from plrjax._core.segments import Grouped, accumulate
from plrjax.scoring.episodes import Episodes, Owner, advance
from plrjax.scoring.trajectory import Trajectory


class Totals(Node):
    """What the episodes on some levels add up to, which is what a ``Scorer`` is given.

    Attributes:
        episodes: How many closed. The next six fields are sums over them.
        signal: Of each one's mean signal.
        summed_signal: Of the signal on all their steps.
        returns: Of their returns.
        squared_returns: Of the squares of those.
        successes: Of their successes, each from 0 to 1.
        steps: Of their lengths.
        rejected: How many more were left out for a NaN or an infinity.
        best_return: The highest of one that finished, or -inf.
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

    @classmethod
    def _none(cls) -> "Totals":
        """Those of no episode."""
        *sums, best = cls.__dataclass_fields__
        return cls(**dict.fromkeys(sums, jnp.float32(0)) | {best: jnp.float32(-jnp.inf)})

    @classmethod
    def _of(cls, closed: Episodes) -> "Totals":
        """Each episode's own."""
        counts = closed.scorable().steps > 0
        good = counts & ~closed.spoiled
        steps, returns = jnp.float32(closed.steps), closed.episode_return
        own = 1, closed.mean, closed.mean * steps, returns, returns**2, closed.success, steps
        sums = [jnp.where(good, jnp.float32(value), 0) for value in own]
        best = jnp.where(good & closed.finished, returns, -jnp.inf)
        return cls(*sums, jnp.float32(counts & closed.spoiled), best)  # type: ignore[call-arg]

    @classmethod
    def _of_scouts(cls, signal: Float[Array, "T B"], trajectory: Trajectory) -> "Totals":
        """Each actor's, for a rollout that began with a reset and that no other follows."""
        n = trajectory.reward.shape[1]
        owner = Owner(jnp.int32(0), jnp.uint32(0))
        _, closed = advance(Episodes.none(n), owner, signal, trajectory, True)
        return cls._of(closed)._sum()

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
        nothing = jax.tree.map(jnp.full_like, self, Totals._none())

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
