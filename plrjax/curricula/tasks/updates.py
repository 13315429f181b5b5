"""Folds episodes and outcomes into task scores: in parallel, but as if in order."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks, rules
from plrjax._core.arrays import TrueIndex, gather, gather_rows
from plrjax._core.config import static_or_part
from plrjax._core.control import put, select
from plrjax._core.counters import tally
from plrjax._core.platforms import by_platform
from plrjax._core.segments import Grouped, accumulate, decayed
from plrjax._core.types import PyTree
from plrjax.curricula.settings import ScoreSettings
from plrjax.curricula.tasks.state import TaskSamplerState as State
from plrjax.scoring import scorers
from plrjax.scoring.episodes import Episodes
from plrjax.scoring.scorers import Scorer
from plrjax.scoring.scores import Score, faded, learnability
from plrjax.scoring.totals import Totals

_CHUNK = 128  # The rows that a CPU sorts at a time.


class ScoreRule(ScoreSettings):
    """The rule by which episodes change a task's score. ``TaskSampler`` describes the fields."""

    score: Score = static_or_part()
    alpha: rules.Fraction
    levels: PyTree  # The tasks' levels, or None if a task is only its index.

    @jax.jit
    def add_episodes(self, state: State, closed: Episodes) -> State:
        """Scores closed episodes, [B] or [T, B], actor by actor and then in time order."""
        wanted = closed.steps > 0
        rows = closed.owner.slot, closed, wanted, ~closed.has_nan
        return _fold(self._episodes, state, *rows, at_once=isinstance(self.score, Scorer))

    @jax.jit
    def close_open(self, state: State, where: Bool[Array, "B"]) -> State:
        """Scores the open episodes of some actors as they stand, and starts new ones."""
        closed = state.tracker.ongoing
        ongoing = select(where, Episodes.none(len(where)), closed)
        state = state.replace(tracker=state.tracker.replace(ongoing=ongoing))
        if isinstance(self.score, Scorer):
            outcome = self._tracker.outcomes(state.tracker, closed.episode_return)
            closed = closed.replace(outcome=outcome)
        return self.add_episodes(state, closed.keep(where))

    @jax.jit
    def add_scores(
        self,
        state: State,
        tasks: Int[Array, "K"],
        scores: Float[Array, "K"],
        where: Bool[Array, "K"],
    ) -> State:
        """Averages the scores of finished episodes into their tasks' scores."""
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
        """Adds counts of successes. A row of 0 successes in 0 trials is passed over."""
        good = (successes >= 0) & (successes <= trials) & jnp.isfinite(trials)
        where &= (trials != 0) | (successes != 0)
        return _fold(self._outcomes, state, tasks, (successes, trials, None), where, good)

    def _episodes(self, state: State, tasks: Grouped, closed: Episodes) -> State:
        """Scores episodes that are sorted by task."""
        if isinstance(self.score, Scorer):
            return self._pooled(self.score, state, tasks, closed)
        if self.score == "learnability":
            counts = closed.success, jnp.ones_like(closed.success), closed.grading
            return self._outcomes(state, tasks, counts)
        if self.score != "max_mc":
            return self._scores(state, tasks, closed.mean)
        assert state.best_return is not None
        returns = jnp.where(closed.finished, closed.episode_return, -jnp.inf)
        best = accumulate(jnp.maximum, returns, tasks.follows)
        best = jnp.maximum(best, gather(state.best_return, tasks.labels))
        state = state.replace(best_return=_written(state.best_return, tasks, best))
        best = jnp.where(best > -jnp.inf, best, closed.episode_return)
        return self._scores(state, tasks, best + closed.mean)

    def _pooled(self, scorer: Scorer, state: State, tasks: Grouped, closed: Episodes) -> State:
        """Scores each task once, on all its episodes, in the last of its rows."""
        assert state.best_return is not None
        num_tasks, labels = len(state.scores), tasks.labels
        totals = accumulate(Totals._plus, Totals._of(closed), tasks.follows)
        best = jnp.maximum(totals.best_return, gather(state.best_return, labels))
        levels = labels if self.levels is None else gather_rows(self.levels, labels)
        if state.memory is not None:
            scorer = scorer.calibrated(state.memory, ~state.unseen)
        memory, totals = gather_rows(state.memory, labels), totals.replace(best_return=best)
        outcome_of = functools.partial(self._tracker.outcomes, state.tracker)
        memory, scores = scorers.apply(scorer, memory, totals, levels, outcome_of)
        is_last, is_good = tasks.at_ends(num_tasks) < num_tasks, jnp.isfinite(scores)
        tasks = tasks._replace(labels=jnp.where(is_last & is_good, labels, num_tasks))
        memory, best = _written((state.memory, state.best_return), tasks, (memory, best))
        rejected = tally(state.num_rejected, is_last & ~is_good)
        state = state.replace(memory=memory, best_return=best, num_rejected=rejected)
        alpha = checks.scalar("alpha", self.alpha)
        averaged = (1 - alpha) * gather(state.scores, labels) + alpha * scores
        return _store(state, tasks, averaged, latest=scores)

    def _scores(self, state: State, tasks: Grouped, scores: jax.Array) -> State:
        alpha = checks.scalar("alpha", self.alpha)
        averaged = _decay_and_add(tasks, 1 - alpha, state.scores, alpha * scores)
        return _store(state, tasks, averaged, latest=scores)

    def _outcomes(self, state: State, tasks: Grouped, counts: PyTree) -> State:
        """Adds ``counts``, which has successes, trials, and ``Episodes.grading`` or ``None``."""
        decay = checks.scalar("learnability_decay", self.learnability_decay)
        prior = checks.scalar("learnability_prior", self.learnability_prior)
        successes, trials, grading = counts
        amounts = successes, trials, jnp.zeros_like(trials) if grading is None else grading
        tables = state.successes, state.trials, state.grading
        sums = _decay_and_add(tasks, decay, tables, amounts)
        scores = learnability(sums[0], sums[1], sums[2], prior)
        successes, trials, grading = _written(tables, tasks, faded(*sums))
        state = state.replace(successes=successes, trials=trials, grading=grading)
        return _store(state, tasks, scores, scores)


def _fold(
    add: Callable[[State, Grouped, PyTree], State],
    state: State,
    tasks: jax.Array,
    rows: PyTree,
    wanted: jax.Array,
    good: jax.Array,
    at_once: bool = False,
) -> State:
    """Rejects the bad rows, and calls ``add`` on the other rows, sorted by task.

    Arrays are [T, B], taken column by column, or a single row. Padding has task N. An accelerator
    sorts all rows at once. Few of a rollout's steps close an episode, so a CPU picks those out,
    and sorts a chunk of them at a time, unless ``at_once``.
    """
    if not wanted.size:
        return state
    num_tasks = len(state.scores)
    good &= (tasks >= 0) & (tasks < num_tasks)
    state = state.replace(num_rejected=tally(state.num_rejected, wanted & ~good))
    num_steps, num_columns = jnp.atleast_2d(wanted).shape
    accepted = (wanted & good).T.ravel()

    def add_rows(state: State, order: jax.Array, present: jax.Array) -> State:
        column, step = jnp.divmod(order, num_steps)
        position = step * num_columns + column
        grouped = Grouped.of(jnp.where(present, gather(tasks.ravel(), position), num_tasks))
        position = gather(position, grouped.rows)
        return add(state, grouped, jax.tree.map(lambda x: gather(x.ravel(), position), rows))

    def all_at_once(state: State) -> State:
        return add_rows(state, jnp.arange(wanted.size, dtype=jnp.int32), accepted)

    def in_chunks(state: State) -> State:
        index, size = TrueIndex.of(accepted), min(wanted.size, _CHUNK)

        def add_chunk(carry: tuple[jax.Array, State]) -> tuple[jax.Array, State]:
            k = carry[0] + jnp.arange(size, dtype=jnp.int32)
            return carry[0] + size, add_rows(carry[1], index.nth(k), k < index.count)

        return jax.lax.while_loop(lambda c: c[0] < index.count, add_chunk, (jnp.int32(0), state))[1]

    return all_at_once(state) if at_once else by_platform(in_chunks, all_at_once, state)


def _decay_and_add(tasks: Grouped, keep: jax.Array, tables: PyTree, amounts: PyTree) -> PyTree:
    """Runs ``table[task] = keep * table[task] + amount``, and gives the value after each row."""
    factors = jnp.full(len(tasks.labels), keep)
    factors, added = accumulate(decayed, (factors, amounts), tasks.follows)
    return jax.tree.map(lambda old, new: factors * gather(old, tasks.labels) + new, tables, added)


def _written(tables: PyTree, tasks: Grouped, values: PyTree) -> PyTree:
    """Writes to each task's entry in the tables the values in that task's last row."""
    return put(tables, tasks.at_ends(len(jax.tree.leaves(tables)[0])), values)


def _store(state: State, tasks: Grouped, scores: jax.Array, latest: jax.Array) -> State:
    """Stores new scores, marks their tasks seen, and takes ``last_score`` from ``latest``."""
    scores, unseen = _written((state.scores, state.unseen), tasks, (scores, False))
    arrival = jnp.where(tasks.labels < len(scores), tasks.rows, -1)
    last_score = jnp.where(arrival.max() >= 0, latest[arrival.argmax()], state.last_score)
    return state.replace(scores=scores, unseen=unseen, last_score=last_score)
