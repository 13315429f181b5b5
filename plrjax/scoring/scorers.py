"""Scorers: scores that are made of all of a level's episodes, and may remember its past."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from plrjax._core import checks
from plrjax._core.config import Config
from plrjax._core.types import PyTree
from plrjax.scoring.totals import Totals
from plrjax.scoring.trajectory import Trajectory


class Scorer(Config):
    """A score that can read the level, pool its episodes, and keep a memory for each level.

    Give a scorer as the ``score`` of ``PLR``, ``ACCEL`` or ``TaskPLR``, or as the ``strategy`` of a
    ``TaskSampler``. Its floats are leaves, so ``vmap`` sweeps them. In each update::

        signal = scorer.signal(trajectory)                      # for every step
        memory, scores = scorer.score(memory, totals, levels)   # for every level played

    This example scores a level by how far its return has moved since it was last played:

    >>> import plrjax
    >>> class Change(Scorer):
    ...     def init(self):
    ...         return jnp.float32(0)
    ...     def score(self, memory, totals, levels):
    ...         mean = totals.returns / totals.episodes
    ...         return mean, abs(mean - memory)
    >>> sampler = plrjax.TaskSampler(2, num_actors=2, strategy=Change())
    >>> state = sampler.init()
    >>> for returns in ([1.0, 5.0], [4.0, 5.0]):
    ...     state = sampler.update_with_rollouts(state, [0, 1], Trajectory.from_episodes(returns))
    >>> state.scores.tolist()
    [3.0, 0.0]
    """

    def init(self) -> PyTree:
        """Makes the memory that one level has before it is first played.

        Returns:
            A pytree of arrays with no batch axis. By default it is ``None``, for no memory.
        """
        return None

    def signal(self, trajectory: Trajectory) -> Float[Array, "T B"]:
        """Computes a number for each step, whose mean over each episode ``totals.signal`` sums.

        An episode whose signal has a NaN or an infinity is skipped, and counted in
        ``num_rejected``.

        Args:
            trajectory: [T, B] the rollout.

        Returns:
            [T, B] the signal. By default it is the reward.
        """
        return trajectory.reward

    def calibrated(self, memory: PyTree, present: Bool[Array, "N"]) -> Self:
        """Makes the scorer for one update, which may hold statistics of all the levels.

        Args:
            memory: [N] the memory of every slot or task, before the update.
            present: [N] whether each slot or task has a score.

        Returns:
            The scorer whose ``score`` is then called. By default it is this scorer.
        """
        return self

    def score(
        self, memory: PyTree, totals: Totals, levels: PyTree
    ) -> tuple[PyTree, Float[Array, "K"]]:
        """Scores K levels. By default, a score is the mean of the level's episodes' mean signals.

        Some rows are padding or repeats, and their results are dropped. ``totals.episodes`` is at
        least 1 in every row.

        Args:
            memory: [K] each level's memory, which comes from ``init`` if the level is new.
            totals: [K] the episodes that closed on each level in this update. ``best_return`` is
                the level's highest ever.
            levels: [K] the levels. For a ``TaskSampler``, they are the tasks' indices.

        Returns:
            [K] the new memory, and [K] the scores. A score that is not finite is skipped, and
            counted in ``num_rejected``.
        """
        return memory, totals.signal / totals.episodes


def apply(
    scorer: Scorer, memory: PyTree, totals: Totals, levels: PyTree, outcome_of: Callable
) -> tuple[PyTree, Float[Array, "K"]]:
    """Calls ``scorer.score`` with the arguments that it is promised, and checks its results.

    ``outcome_of`` is a function from returns to their outcomes, for ``totals.best_outcome``.
    """
    best = None if totals.outcomes is None else outcome_of(totals.best_return)
    totals = totals.replace(episodes=jnp.maximum(totals.episodes, 1), best_outcome=best)
    count = len(totals.episodes)
    result = scorer.score(memory, totals, levels)
    name = f"{type(scorer).__name__}.score"
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{name} must return (memory, scores), got a {type(result).__name__}")
    scores = jnp.asarray(result[1], jnp.float32)
    checks.shape(f"the scores from {name}", scores, (count,))
    return checks.rows_like(f"the memory from {name}", result[0], memory, count), scores
