"""From episodes to a ``LevelBuffer``: its tickets, and the score that a level gets."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.arrays import TrueIndex, gather, gather_rows
from plrjax._core.config import Config, static
from plrjax._core.control import in_any_lane
from plrjax._core.counters import tally
from plrjax._core.types import PyTree, Scalar
from plrjax.curricula.base import Ticket
from plrjax.curricula.level_buffer import LevelBuffer
from plrjax.curricula.level_state import LevelBufferState, stored
from plrjax.sampling import handles
from plrjax.sampling.duplicates import Hashed
from plrjax.sampling.handles import Handle, is_current
from plrjax.scoring.scores import Score, check_score, faded, learnability
from plrjax.scoring.totals import Totals

_SPARSITY, _FEWEST_TO_PACK = 8, 256


class LevelTicket(Ticket):
    """A ticket of ``PLR`` or ``ACCEL``.

    Attributes:
        handle: To the buffer's entry, with slot -1 for a new level.
        num_edits: How many edits the level is from one of the space's own.
    """

    handle: Handle
    num_edits: Int[Array, "B"]

    @property
    def replayed(self) -> Bool[Array, "B"]:
        """Whether each level came from the buffer."""
        return self.handle.slot >= 0


def tickets_for_new(levels: PyTree, valid: Bool[Array, "B"]) -> LevelTicket:
    """For levels that did not come from the buffer."""
    n = len(valid)
    serial, num_edits = jnp.zeros(n, jnp.uint32), jnp.zeros(n, jnp.int32)
    return LevelTicket(levels, serial, valid, handles.none(n), num_edits)


class CreditRule(Config):
    """How episodes become the scores in a buffer. The fields are those of ``PLR``."""

    buffer: LevelBuffer
    score: Score = static()
    learnability_decay: Scalar
    learnability_prior: Scalar

    def __post_init__(self) -> None:
        check_score("score", self.score)
        checks.fraction("learnability_decay", self.learnability_decay)
        checks.non_negative("learnability_prior", self.learnability_prior)

    def init(self, example_level: PyTree) -> LevelBufferState:
        counts = {"successes": jnp.float32(0), "trials": jnp.float32(0)}
        return self.buffer.init(example_level, counts if self.score == "learnability" else None)

    def credit(
        self,
        state: LevelBufferState,
        tickets: LevelTicket,
        totals: Totals,
        replays: bool,
        by_step: bool = False,
    ) -> LevelBufferState:
        """Scores each level on all its rows. Replays, if there can be any, go before offers.

        ``by_step`` says that there is a ticket for every step. Few rows have then earned anything,
        and comparing levels is dear, so those rows are picked out first.
        """
        few = len(tickets.valid) // _SPARSITY
        if not by_step or few < _FEWEST_TO_PACK:
            return self._credit(state, tickets, totals, replays)
        earners = TrueIndex.of(tickets.valid & (totals.episodes + totals.spoiled > 0))

        def packed(state: LevelBufferState) -> LevelBufferState:
            rank = jnp.arange(few, dtype=jnp.int32)
            own, sums = gather_rows((tickets, totals), earners.nth(rank))
            return self._credit(state, own.replace(valid=rank < earners.count), sums, replays)

        whole = functools.partial(self._credit, tickets=tickets, totals=totals, replays=replays)
        return jax.lax.cond(in_any_lane(earners.count > few), whole, packed, state)

    def _credit(
        self, state: LevelBufferState, tickets: LevelTicket, totals: Totals, replays: bool
    ) -> LevelBufferState:
        earned = tickets.valid & (totals.episodes > 0)
        stale = tickets.replayed & ~is_current(tickets.handle, state.generations)
        levels = checks.rows_like("levels", tickets.levels, state.levels, len(earned))
        batch = Hashed.of(levels, earned & ~stale)
        leader, slots = batch.find_in(batch, stored(state))
        pooled = gather_rows(totals.by_group(leader), leader)
        scores, extras = self._scores(state, slots, pooled)

        spoiled = jnp.where(tickets.valid, totals.spoiled, 0).astype(jnp.uint32)
        state = state.replace(num_rejected=tally(state.num_rejected, spoiled))
        results = {"best_return": pooled.best_return, "extras": extras}
        if replays:
            state = self.buffer.update(state, tickets.handle, scores, earned, **results)
        offered = earned & ~tickets.replayed
        return self.buffer.insert(
            state, tickets.levels, scores, offered, num_edits=tickets.num_edits, **results
        )

    def _scores(
        self, state: LevelBufferState, slots: Int[Array, "K"], totals: Totals
    ) -> tuple[Float[Array, "K"], PyTree]:
        def earlier(table: jax.Array, default: float) -> jax.Array:
            return jnp.where(slots < len(table), gather(table, slots), default)

        count = jnp.maximum(totals.episodes, 1)
        if self.score == "max_mc":
            best = jnp.maximum(totals.best_return, earlier(state.best_return, -jnp.inf))
            best = jnp.where(best > -jnp.inf, best, totals.returns / count)
            return best + totals.signal / count, None
        if self.score != "learnability":
            return totals.signal / count, None

        # As if the episodes had come one by one, but averaged over their orders: actors have none.
        decay = checks.scalar("learnability_decay", self.learnability_decay)
        kept, added = decay**count, -jnp.expm1(count * jnp.log(decay)) / (1 - decay)
        added = jnp.where(decay < 1, added, count)
        successes = kept * earlier(state.extras["successes"], 0) + added * totals.successes / count
        trials = kept * earlier(state.extras["trials"], 0) + added
        prior = checks.scalar("learnability_prior", self.learnability_prior)
        counts = dict(zip(("successes", "trials"), faded(successes, trials), strict=True))
        return learnability(successes, trials, prior), counts
