"""Sums over closed episodes, for curricula that score a level on all its episodes at once."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from plrjax.scoring.episodes import Episodes, Owner, advance
from plrjax.scoring.scores import Score, signal
from plrjax.scoring.trajectory import Trajectory


class Totals(struct.PyTreeNode):
    """What some episodes add up to. Stubs are left out, and spoiled ones only counted.

    Attributes:
        best_return: The highest of a finished episode, or -inf. The other fields are sums.
    """

    episodes: Float[Array, "..."]
    signal: Float[Array, "..."]
    returns: Float[Array, "..."]
    successes: Float[Array, "..."]
    spoiled: Float[Array, "..."]
    best_return: Float[Array, "..."]

    @classmethod
    def of(cls, closed: Episodes) -> "Totals":
        """Each episode's own."""
        counts = closed.creditable().steps > 0
        good = counts & ~closed.spoiled
        sums = (jnp.float32(1), closed.mean, closed.episode_return, closed.success)
        episodes, means, returns, successes = (jnp.where(good, value, 0) for value in sums)
        best = jnp.where(good & closed.finished, closed.episode_return, -jnp.inf)
        spoiled = (counts & closed.spoiled).astype(jnp.float32)
        return cls(episodes, means, returns, successes, spoiled, best)

    @classmethod
    def of_scouts(cls, score: Score, trajectory: Trajectory) -> "Totals":
        """Each actor's, for a rollout that began with a reset and that no other follows."""
        n = trajectory.reward.shape[1]
        owner = Owner(jnp.int32(0), jnp.uint32(0))
        _, closed = advance(Episodes.none(n), owner, signal(score, trajectory), trajectory, True)
        return cls.of(closed).sum()

    def sum(self) -> "Totals":
        """Adds up the leading axis."""
        sums = jax.tree.map(lambda x: x.sum(axis=0), self)
        return sums.replace(best_return=self.best_return.max(axis=0))

    def by_group(self, group: Int[Array, "K"]) -> "Totals":
        """Adds row i into row ``group[i]``, or drops it if that is K."""
        sums = jax.tree.map(lambda x: jnp.zeros_like(x).at[group].add(x, mode="drop"), self)
        nothing = jnp.full_like(self.best_return, -jnp.inf)
        return sums.replace(best_return=nothing.at[group].max(self.best_return, mode="drop"))
