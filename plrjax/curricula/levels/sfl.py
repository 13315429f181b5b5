"""Sampling For Learnability (Rutherford et al. 2024, arXiv 2408.15099)."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int

from plrjax._core import checks, rules
from plrjax._core.arrays import gather_rows
from plrjax._core.config import static
from plrjax._core.control import select, take, when
from plrjax._core.counters import tally
from plrjax._core.description import Causes, Needs, Numbers, WarmUp
from plrjax._core.types import Key, Metrics, Private, PyTree
from plrjax.curricula.base import Curriculum, ScoredLevels, Ticket
from plrjax.curricula.diagnosis import why_uniform
from plrjax.curricula.levels.buffer import LevelBuffer
from plrjax.curricula.levels.state import LevelBufferState
from plrjax.curricula.scouting import OnHost, Play, play_without_gradient, scout_while
from plrjax.curricula.settings import RangeSettings
from plrjax.curricula.states import ScoutingState
from plrjax.curricula.tracker import EpisodeTracker, EpisodeTrackerState
from plrjax.scoring.episodes import Episodes, Owner
from plrjax.scoring.scores import learnability
from plrjax.scoring.totals import Totals
from plrjax.scoring.trajectory import Trajectory


class SFLState(ScoutingState):
    """The state of an ``SFL``.

    Attributes:
        buffer: The levels that the last search kept, with their learnability as their scores.
    """

    buffer: LevelBufferState
    tracker: Private[EpisodeTrackerState]  # Only its recent returns are used.
    countdown: Private[Int[Array, ""]]  # Calls of ``scout`` to pass before the next search.
    num_actors: Private[int] = struct.field(pytree_node=False)

    _num_actors = 0  # No training episode is followed, so `update` takes any number of actors.

    @property
    def num_rejected(self) -> jax.Array:
        """The number of episodes and levels that searches have skipped for a bad value."""
        return self.buffer.num_rejected


class SFL(RangeSettings, Curriculum[SFLState, Ticket]):
    """Sampling For Learnability: trains on levels that the agent solves sometimes, but not always.

    Every so often ``scout`` plays many new levels, and keeps those with the highest p (1 - p),
    where p is a level's success rate. If there are no success flags, it keeps the levels whose
    outcomes vary most, and only then is ``return_range`` read. A level needs several episodes for
    either. Each call of ``play`` starts afresh, so a call should outlast an episode. Training
    rollouts are not scored. The defaults are from the paper's maze run, which has 2,000
    ``search_steps``.

    >>> import jax, plrjax
    >>> key = jax.random.key(0)
    >>> sfl = SFL(plrjax.Box({"p": (0, 1)}), num_candidates=64, capacity=4)
    >>> def play(key, levels):  # A thousand episodes, each won with the chance p.
    ...     return Trajectory.from_episodes(jax.random.uniform(key, (1000, 1)) < levels["p"])
    >>> kept = sfl.scout(key, sfl.init(key, num_actors=64), play).buffer.levels["p"]
    >>> bool(abs(kept - 0.5).max() < 0.1)
    True

    Attributes:
        space: The space that levels come from.
        num_candidates: The number of levels that a search plays, the paper's N.
        capacity: The number of levels that a search keeps in place of the last search's, the
            paper's K.
        search_every: The number of calls of ``scout`` from one search to the next, the paper's T.
            The first call searches.
        search_steps: The number of steps that each candidate is played for, the paper's L. With
            ``None``, each candidate is played for one rollout.
        replay_prob: The share of draws that are uniform over the kept levels, the paper's rho. The
            other draws are new levels.
        num_scouts: The number of levels that are played at a time, which bounds a search's memory.
            With ``None``, there is one for each actor.

    References:
        Rutherford et al. 2024, No Regrets: Investigating and Improving Regret Approximations for
        Curriculum Discovery, arXiv 2408.15099.
    """

    _: dataclasses.KW_ONLY
    num_candidates: rules.Size = static(default=25_000)
    capacity: rules.Size = static(default=1000)
    search_every: rules.Size = static(default=100)
    search_steps: rules.Size | None = static(default=None)
    replay_prob: rules.Fraction = 0.5
    num_scouts: rules.Size | None = static(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity > self.num_candidates:
            raise ValueError(
                f"capacity must be at most num_candidates ({self.num_candidates}), "
                f"got {self.capacity}"
            )

    @property
    def buffer(self) -> LevelBuffer:
        """The config of ``state.buffer``."""
        return LevelBuffer(self.capacity, score_transform="constant", staleness_coef=0.0)

    def init(self, key: Key, num_actors: int) -> SFLState:
        num_actors = checks.count("num_actors", num_actors)
        return SFLState._start(
            buffer=self.buffer.init(self.space.sample(key)),
            tracker=EpisodeTracker().init(1),
            countdown=jnp.int32(0),
            num_actors=num_actors,
        )

    def scout(self, key: Key, state: SFLState, play: Play) -> SFLState:
        """Searches for learnable levels in the first call, and then in every ``search_every``-th.

        Args:
            key: A random key.
            state: The curriculum's state.
            play: ``(key, levels) -> Trajectory``, which plays [num_scouts] levels from a reset.

        Returns:
            The new state, whose ``scouted_steps`` counts the environment steps that were played.
        """
        is_due = _own(state).countdown == 0
        if isinstance(play, OnHost) and is_due:
            state = self._search(key, state, play)
        else:
            state = when(is_due, lambda old: self._search(key, old, play), state)
        return state.replace(countdown=(state.countdown - 1) % self.search_every)

    def sample(
        self, key: Key, state: SFLState, n: int, where: ArrayLike | None = None
    ) -> tuple[SFLState, Ticket]:
        share_key, kept_key, new_key = jax.random.split(key, 3)
        new = self.space.sample_batch(new_key, n)
        where, size = checks.mask("where", where, (n,)), _own(state).buffer.size
        share = checks.scalar("replay_prob", self.replay_prob)
        is_kept = _spread(share_key, share, where) & (size > 0)
        slots = jax.random.randint(kept_key, (n,), 0, size, jnp.int32)
        kept = gather_rows(state.buffer.levels, slots)
        state = state.replace(unseen_draws=state.unseen_draws + jnp.sum(where & ~is_kept))
        state, serial = state.count_draws(where)
        return state, Ticket(select(is_kept, kept, new), serial, where)

    def metrics(self, state: SFLState) -> Metrics:
        """Computes scalars to log.

        Args:
            state: The curriculum's state.

        Returns:
            The metrics of every curriculum, ``unseen_draws`` and ``scouts_cut_off``. The kept
            levels add ``size``, ``mean_score``, ``top_score`` and ``num_learnable``, the number of
            them with a score above 0.
        """
        buffer = _own(state).buffer
        return super().metrics(state) | {
            **state._metrics(),
            "size": buffer.size,
            "num_learnable": jnp.sum(buffer.scores > 0, dtype=jnp.int32),
            "mean_score": buffer.scores.sum() / jnp.float32(buffer.size).clip(1),
            "top_score": buffer.scores.max(),
        }

    def scored_levels(self, state: SFLState) -> ScoredLevels:
        return ScoredLevels(state.buffer.levels, state.buffer.scores, state.buffer.filled)

    def needs(self) -> Needs:
        search = "{} levels are scouted before any learning; lower `num_candidates`"
        warm_up = WarmUp(self.num_candidates, search)
        return Needs("learnability", scouting=True, scout_steps=self.search_steps, warm_up=warm_up)

    def diagnose(self, metrics: Numbers) -> Causes:
        unlearnable = 0 if metrics["top_score"] else metrics["size"]  # The best may well tie.
        own = why_uniform(metrics, unlearnable, "search_steps", self.replay_prob)
        return super().diagnose(metrics) or own

    def _search(self, key: Key, state: SFLState, play: Play) -> SFLState:
        """Plays the candidates chunk by chunk, and keeps the most learnable in a new buffer."""
        n, buffer = self.num_scouts or state.num_actors, self.buffer

        def chunk(carry: tuple[jax.Array, SFLState]) -> tuple[jax.Array, SFLState]:
            start, state = carry
            level_key, play_key = jax.random.split(jax.random.fold_in(key, start))
            levels = self.space.sample_batch(level_key, n)
            scouts, totals = self._play_out(play_key, levels, play, state.replace(buffer=None))
            wanted = start * n + jnp.arange(n, dtype=jnp.int32) < self.num_candidates
            assert totals.grading is not None
            scores = learnability(totals.successes, totals.episodes, totals.grading, prior=0.0)
            kept = _insert(buffer, state.buffer, levels, scores, wanted & (totals.episodes > 0))
            rejected = jnp.where(wanted, totals.rejected, 0).astype(jnp.uint32)
            kept = kept.replace(num_rejected=tally(kept.num_rejected, rejected))
            return start + 1, scouts.replace(buffer=kept)

        empty = buffer.init(take(state.buffer.levels, 0))
        rejected, generations = map(jnp.copy, (state.num_rejected, state.buffer.generations))
        empty = empty.replace(num_rejected=rejected, generations=generations)
        carry = jnp.int32(0), state.replace(buffer=empty)
        return scout_while(play, lambda c: c[0] * n < self.num_candidates, chunk, carry)[1]

    def _play_out(
        self, key: Key, levels: PyTree, play: Play, state: SFLState
    ) -> tuple[SFLState, Totals]:
        """Plays the levels again and again, until they have had ``search_steps`` on average."""
        n, wanted = checks.batch_size("levels", levels), self.search_steps or 1
        began = state.scouted_steps

        def once(carry: tuple[jax.Array, SFLState, Totals]) -> tuple[jax.Array, SFLState, Totals]:
            turn, state, totals = carry
            trajectory = play_without_gradient(play, jax.random.fold_in(key, turn), levels)
            state, latest = self._review(state, trajectory)
            return turn + 1, state, totals._plus(latest)

        def is_wanted(carry: tuple[jax.Array, SFLState, Totals]) -> jax.Array:
            steps = (carry[1].scouted_steps - began).as_float()
            return (steps < float(wanted * n)) & (carry[0] < wanted)

        nothing = _totals(Episodes.none(n))
        return scout_while(play, is_wanted, once, (jnp.int32(0), state, nothing))[1:]

    @jax.jit
    def _review(self, state: SFLState, trajectory: Trajectory) -> tuple[SFLState, Totals]:
        """Counts a scouted rollout, and returns the totals of each level's episodes in it."""
        owner = Owner(jnp.int32(0), jnp.uint32(0))
        tracker, closed = self._tracker._advance(
            state.tracker, owner, trajectory, "learnability", scouts=True
        )
        state = state._count_scouts(trajectory, jnp.bool_(True))
        return state.replace(tracker=tracker), _totals(closed)._sum()


# A search fills a new buffer. Where its loop runs in Python, each chunk would copy that.
_insert = jax.jit(LevelBuffer.insert, donate_argnums=1)


def _totals(closed: Episodes) -> Totals:
    """Returns each episode's totals, with the same fields whether or not there are flags."""
    grading = jnp.zeros_like(closed.mean) if closed.grading is None else closed.grading
    return Totals._of(closed.replace(outcome=None, grading=grading))


def _spread(key: Key, share: jax.Array, where: Bool[Array, "n"]) -> Bool[Array, "n"]:
    """Picks a share of the unmasked rows, all equally likely. The count is rounded at random."""
    offset = jax.random.uniform(key, (), jnp.float32)
    rows = jnp.cumsum(jnp.pad(where, (1, 0)), dtype=jnp.int32).astype(jnp.float32)
    whole, fraction = jnp.divmod(rows * share, 1)
    return jnp.diff(whole + jnp.float32(offset < fraction)) > 0


def _own(state: SFLState) -> SFLState:
    return checks.state(state, SFLState, "SFL")
