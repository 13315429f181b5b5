"""Folds episodes and outcomes into task scores: in parallel, but as if in order."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.arrays import TrueIndex, gather, row_sums
from plrjax._core.config import Config, static
from plrjax._core.counters import tally
from plrjax._core.types import PyTree, Scalar
from plrjax.curricula.task_state import TaskSamplerState as State
from plrjax.scoring.episodes import Episodes
from plrjax.scoring.scores import Score, faded, learnability


class ScoreRule(Config):
    """How new evidence changes a task's score. The fields are those of ``TaskSampler``."""

    score: Score = static()
    alpha: Scalar
    learnability_decay: Scalar
    learnability_prior: Scalar

    def __post_init__(self) -> None:
        checks.fraction("alpha", self.alpha)
        checks.fraction("learnability_decay", self.learnability_decay)
        checks.non_negative("learnability_prior", self.learnability_prior)

    @jax.jit
    def add_episodes(self, state: State, closed: Episodes) -> State:
        """Takes closed episodes, [B] or [T, B], actor by actor and then in time order."""
        wanted = closed.steps > 0
        return _fold(self._episodes, state, closed.owner.slot, closed, wanted, ~closed.spoiled)

    @jax.jit
    def add_scores(
        self,
        state: State,
        tasks: Int[Array, "K"],
        scores: Float[Array, "K"],
        where: Bool[Array, "K"],
    ) -> State:
        """Takes the scores of finished episodes."""
        return _fold(self._scores, state, tasks, scores, where, jnp.isfinite(scores))

    @jax.jit
    def add_outcomes(
        self,
        state: State,
        tasks: Int[Array, "K"],
        successes: Float[Array, "K"],
        trials: Float[Array, "K"],
        where: Bool[Array, "K"],
    ) -> State:
        """Takes counts of successes. A row of 0 in 0 says nothing, and is passed over."""
        good = (successes >= 0) & (successes <= trials) & jnp.isfinite(trials)
        where &= (trials != 0) | (successes != 0)
        return _fold(self._outcomes, state, tasks, (successes, trials), where, good)

    def _episodes(self, state: State, tasks: jax.Array, closed: Episodes) -> State:
        if self.score == "learnability":
            return self._outcomes(state, tasks, (closed.success, jnp.ones_like(closed.success)))
        if self.score != "max_mc":
            return self._scores(state, tasks, closed.mean)
        assert state.best_return is not None
        returns = jnp.where(closed.finished, closed.episode_return, -jnp.inf)
        so_far = _same_task(tasks) & jnp.tri(len(tasks), dtype=bool)
        best = jnp.where(so_far, returns, -jnp.inf).max(axis=1)
        best = jnp.maximum(best, gather(state.best_return, tasks))
        state = state.replace(best_return=state.best_return.at[tasks].max(returns, mode="drop"))
        best = jnp.where(best > -jnp.inf, best, closed.episode_return)
        return self._scores(state, tasks, best + closed.mean)

    def _scores(self, state: State, tasks: jax.Array, scores: jax.Array) -> State:
        alpha = checks.scalar("alpha", self.alpha)
        slots, (averaged,) = _decay_and_add(tasks, 1 - alpha, (state.scores, alpha * scores))
        return _store(state, tasks, slots, averaged, latest=scores)

    def _outcomes(
        self, state: State, tasks: jax.Array, counts: tuple[jax.Array, jax.Array]
    ) -> State:
        assert state.successes is not None
        assert state.trials is not None
        decay = checks.scalar("learnability_decay", self.learnability_decay)
        prior = checks.scalar("learnability_prior", self.learnability_prior)
        slots, (successes, trials) = _decay_and_add(
            tasks, decay, (state.successes, counts[0]), (state.trials, counts[1])
        )
        kept_successes, kept_trials = faded(successes, trials)
        state = state.replace(
            successes=state.successes.at[slots].set(kept_successes, mode="drop"),
            trials=state.trials.at[slots].set(kept_trials, mode="drop"),
        )
        scores = learnability(successes, trials, prior)
        return _store(state, tasks, slots, scores, latest=scores)


def _fold(
    add: Callable[[State, jax.Array, PyTree], State],
    state: State,
    tasks: jax.Array,
    rows: PyTree,
    wanted: jax.Array,
    good: jax.Array,
) -> State:
    """Rejects the bad rows, and calls ``add`` on the others in order, a chunk at a time.

    Arrays are [T, B], taken column by column, or a single row. Few of a rollout's steps close an
    episode, so the loop is short, and rows within a chunk can afford to be compared pair by pair.
    The last chunk is padded with task N.
    """
    if not wanted.size:
        return state
    num_tasks = len(state.scores)
    good &= (tasks >= 0) & (tasks < num_tasks)
    state = state.replace(num_rejected=tally(state.num_rejected, wanted & ~good))
    num_steps, num_columns = jnp.atleast_2d(wanted).shape
    accepted = TrueIndex.of((wanted & good).T.ravel())
    chunk = min(wanted.size, max(128, min(wanted.size // 512, 1024)))

    def add_chunk(carry: tuple[jax.Array, State]) -> tuple[jax.Array, State]:
        start, state = carry
        k = start + jnp.arange(chunk, dtype=jnp.int32)
        column, step = jnp.divmod(accepted.nth(k), num_steps)
        position = step * num_columns + column
        chunk_tasks, chunk_rows = jax.tree.map(lambda x: gather(x.ravel(), position), (tasks, rows))
        chunk_tasks = jnp.where(k < accepted.count, chunk_tasks, num_tasks)
        return start + chunk, add(state, chunk_tasks, chunk_rows)

    return jax.lax.while_loop(lambda c: c[0] < accepted.count, add_chunk, (jnp.int32(0), state))[1]


def _decay_and_add(
    tasks: Int[Array, "K"], keep: jax.Array, *series: tuple[Float[Array, "N"], Float[Array, "K"]]
) -> tuple[Int[Array, "K"], list[Float[Array, "K"]]]:
    """For each (table, amounts), runs ``table[task] = keep * table[task] + amount`` row by row.

    Returns the slots to write, with each task once and N elsewhere, and for each table the final
    value of every row's task.
    """
    same = _same_task(tasks)
    is_later = ~jnp.tri(len(tasks), dtype=bool)
    count, later = row_sums(same, same & is_later)
    survives, old_survives = (keep ** n.astype(jnp.float32) for n in (later, count))
    added = row_sums(*(jnp.where(same, survives * amounts, 0) for _, amounts in series))
    finals = [
        old_survives * gather(table, tasks) + new
        for (table, _), new in zip(series, added, strict=True)
    ]
    return jnp.where(later == 0, tasks, len(series[0][0])), finals


def _store(
    state: State, tasks: jax.Array, slots: jax.Array, scores: jax.Array, latest: jax.Array
) -> State:
    return state.replace(
        scores=state.scores.at[slots].set(scores, mode="drop"),
        unseen=state.unseen.at[slots].set(False, mode="drop"),
        last_score=latest[jnp.sum(tasks < len(state.scores)) - 1],
    )


def _same_task(tasks: Int[Array, "K"]) -> Bool[Array, "K K"]:
    return tasks[:, None] == tasks
