"""Sums over closed episodes, for curricula that score a level on all its episodes at once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core.nodes import Node
from plrjax._core.platforms import by_platform
from plrjax._core.segments import accumulate, combine_at
from plrjax.scoring.episodes import Episodes


class Totals(Node):
    """The sums over the episodes on each of some levels, which a ``Scorer`` is given.

    Attributes:
        episodes: The number of episodes that closed. The sums below are over those episodes.
        signal: The sum of each episode's mean signal.
        summed_signal: The sum of the signal over all the episodes' steps.
        returns: The sum of the returns.
        squared_returns: The sum of the squared returns.
        successes: The sum of the success flags, or of the outcomes if there are no flags.
        steps: The sum of the episodes' lengths.
        rejected: The number of further episodes that were left out for a NaN or an infinity.
        best_return: The highest return of an episode that finished, or -inf.
        outcomes: The sum of the outcomes, each from 0 to 1, as ``EpisodeTracker`` defines them. A
            ``Scorer`` and a ``Proposer`` get this field and the next.
        squared_outcomes: The sum of the squared outcomes.
        best_outcome: The outcome that ``best_return`` would have now. Only a ``Scorer`` gets this
            field.
        grading: The sum of y (1 - y) over the outcomes y, if they stand in for success flags. It is
            ``None`` if there are flags.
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

    def _map(self, of_sums: Callable, of_best: Callable, *others: "Totals") -> "Totals":
        """Applies one function to each of the sums, and another to ``best_return``, a maximum."""
        best = of_best(*(x.best_return for x in (self, *others)))
        return jax.tree.map(of_sums, self, *others).replace(best_return=best)

    def _emptied(self) -> "Totals":
        """Returns totals of the same shapes, with no episodes."""
        return self._map(jnp.zeros_like, lambda x: jnp.full_like(x, -jnp.inf))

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
        return self._map(lambda x: x.sum(axis=0), lambda x: x.max(axis=0))

    def _plus(self, other: "Totals") -> "Totals":
        """Returns the totals of both sets of episodes together."""
        return self._map(jnp.add, jnp.maximum, other)

    def _from_here_on(self, goes_on: Bool[Array, "T B"]) -> "Totals":
        """Adds to each of the [T, B] rows the later ones, up to the first where ``goes_on`` fails.

        The fields are stacked into one array, because the cost is mostly per step and array.
        """
        leaves, structure = jax.tree.flatten(self)
        is_best = jnp.array(jax.tree.leaves(self._map(lambda _: False, lambda _: True)))[:, None]

        def plus(a: jax.Array, b: jax.Array) -> jax.Array:
            return jnp.where(jax.lax.broadcast_to_rank(is_best, a.ndim), jnp.maximum(a, b), a + b)

        stacked = jnp.stack(leaves, axis=1)
        sums = accumulate(plus, stacked, jnp.broadcast_to(goes_on[:, None], stacked.shape), True)
        return jax.tree.unflatten(structure, jnp.unstack(sums, axis=1))

    def _by_group(self, group: Int[Array, "K"]) -> "Totals":
        """Adds row i into row ``group[i]``, or drops it if that is K."""
        nothing = self._emptied()

        def scattered() -> Totals:
            return nothing._map(
                lambda to, x: to.at[group].add(x, mode="drop"),
                lambda to, x: to.at[group].max(x, mode="drop"),
                self,
            )

        # A GPU's scatter adds in any order, so runs would not repeat.
        return by_platform(scattered, lambda: combine_at(Totals._plus, nothing, group, self))
