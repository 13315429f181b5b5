"""The one place where tickets and rollouts become episodes, and returns become outcomes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks, rules
from plrjax._core.config import Config
from plrjax._core.nodes import Node
from plrjax._core.types import Private
from plrjax.curricula.attribution import owner_of
from plrjax.curricula.base import Ticket, check_rollout
from plrjax.scoring import outcomes
from plrjax.scoring.episodes import Episodes, Owner, advance
from plrjax.scoring.outcomes import RecentReturns
from plrjax.scoring.scores import Score, reads_outcomes, signal
from plrjax.scoring.trajectory import Trajectory


class EpisodeTrackerState(Node):
    """The state of an ``EpisodeTracker``: each actor's open episode, and the recent returns."""

    ongoing: Private[Episodes]  # [B]
    recent: Private[RecentReturns]

    @property
    def _num_actors(self) -> int:
        return self.ongoing.steps.shape[-1]


class FinishedEpisodes(NamedTuple):
    """The episodes that a rollout finished, each at its last step. Every other entry is 0.

    The entry at [t, b] was played on the ticket that actor b had at step t.

    Attributes:
        ended: Whether an episode ended here. It is false for an episode on a masked draw, or one
            that had a NaN.
        episode_return: The sum of the episode's rewards, including those in earlier rollouts.
        steps: The episode's length.
        outcome: The place of the episode's return, from 0 for the worst to 1 for the best.
        success: The environment's flag on the episode's last step, or ``None`` if there are no
            flags.
    """

    ended: Bool[Array, "T B"]
    episode_return: Float[Array, "T B"]
    steps: Int[Array, "T B"]
    outcome: Float[Array, "T B"]
    success: Float[Array, "T B"] | None


class EpisodeTracker(Config):
    """Turns tickets and rollouts into finished episodes, and says how well each one went.

    An episode may span several rollouts. An episode's *outcome* is the place of its return among
    about the last 1,024 returns. The place is the mean of two numbers: the return's rank, and its
    position on the line from a low recent return to a high one::

        rank = lower returns / (lower returns + higher returns)
        outcome = (rank + clip((return - low) / (high - low), 0, 1)) / 2

    So an outcome does not depend on the rewards' units or offset, freak rewards hardly move it, and
    it follows the agent as that improves. Returns of 0 and 1 stay 0 and 1, however rare either is.
    If a ``return_range`` is given, the outcome is the position on the line through that range
    alone.

    >>> import plrjax
    >>> uniform, key = plrjax.Uniform(plrjax.Seeds()), jax.random.key(0)
    >>> _, drawn = uniform.sample(key, uniform.init(key, 3), 3)
    >>> tracker = EpisodeTracker()
    >>> played = Trajectory.from_episodes([-900.0, -500.0, -100.0])
    >>> state, episodes = tracker.update(tracker.init(num_actors=3), drawn, played)
    >>> episodes.outcome.tolist()
    [[0.0, 0.5, 1.0]]

    Attributes:
        return_range: (low, high), the returns of a useless agent and of a perfect one. With
            ``None``, a return counts by its place among the recent returns.
    """

    return_range: rules.Range | None = None

    def init(self, num_actors: int) -> EpisodeTrackerState:
        """Makes the state before any rollout.

        Args:
            num_actors: B, the number of environments that are played side by side.

        Returns:
            The state, with no open episodes and no recent returns.
        """
        ongoing = Episodes.none(checks.count("num_actors", num_actors))
        return EpisodeTrackerState(ongoing, RecentReturns.empty())

    def update(
        self, state: EpisodeTrackerState, drawn: Ticket, trajectory: Trajectory
    ) -> tuple[EpisodeTrackerState, FinishedEpisodes]:
        """Adds a rollout to the actors' open episodes.

        Args:
            state: The tracker's state.
            drawn: [B] or [T, B] the tickets, as a curriculum's ``update`` takes them. An actor that
                moves to another ticket starts a new episode.
            trajectory: [T, B] the rollout.

        Returns:
            The new state, and [T, B] the episodes that finished.
        """
        num_actors = checks.state(state, EpisodeTrackerState, "EpisodeTracker")._num_actors
        trajectory = check_rollout(drawn, trajectory, num_actors=num_actors)
        state, closed = self._advance(state, owner_of(drawn), trajectory, outcomes.signal, True)
        ended = (closed.sound & closed.finished)[1:]
        success = None if trajectory.success is None else closed.success
        fields = closed.episode_return, closed.steps, closed.outcome, success
        return state, FinishedEpisodes(
            ended, *jax.tree.map(lambda x: jnp.where(ended, x[1:], 0), fields)
        )

    def outcomes(
        self, state: EpisodeTrackerState, returns: ArrayLike, success: jax.Array | None = None
    ) -> jax.Array:
        """Computes the outcomes that some returns would have now, without recording the returns.

        Args:
            state: The tracker's state.
            returns: An array of returns, of any shape.
            success: The episodes' success flags, in the same shape, if the environment has any.

        Returns:
            The outcomes, from 0 to 1, in the same shape.
        """
        returns = jnp.asarray(returns, jnp.float32)
        if self.return_range is None:
            return state.recent.place(returns, success)
        return outcomes.within(returns, self.return_range)

    def _advance(
        self,
        state: EpisodeTrackerState,
        owner: Owner,
        trajectory: Trajectory,
        score: Score = lambda trajectory: trajectory.reward,
        with_outcomes: bool = False,
        scouts: bool = False,
    ) -> tuple[EpisodeTrackerState, Episodes]:
        """Adds a rollout to the open episodes, and returns those that closed.

        Args:
            state: The tracker's state.
            owner: [T, B] what each step was played on, or [B] for all steps.
            trajectory: [T, B] the checked rollout.
            score: The score whose signal each episode takes the mean of.
            with_outcomes: Whether to give the episodes their outcomes even if the score reads none.
            scouts: Whether the rollout was scouted. Its episodes then begin with a reset and all
                close, and the actors' open episodes stay as they are.

        Returns:
            The new state, and [T + 1, B] the episodes that closed, as ``advance`` gives them.
        """
        before = Episodes.none(trajectory.reward.shape[1]) if scouts else state.ongoing
        ongoing, closed = advance(before, owner, signal(score, trajectory), trajectory, scouts)
        after = state.replace(ongoing=ongoing)
        if with_outcomes or reads_outcomes(score, trajectory):
            after, closed = self._add_outcomes(after, closed, trajectory.success is not None)
        return state.replace(recent=after.recent) if scouts else after, closed

    @functools.partial(jax.jit, static_argnames="has_success")
    def _add_outcomes(
        self, state: EpisodeTrackerState, closed: Episodes, has_success: bool
    ) -> tuple[EpisodeTrackerState, Episodes]:
        """Records the returns, and gives each episode an outcome, which replaces a missing flag."""
        if self.return_range is None:
            recent = state.recent.add(closed.episode_return.ravel(), closed.sound.ravel())
            state = state.replace(recent=recent)
        if has_success:
            outcome = self.outcomes(state, closed.episode_return, closed.success)
            return state, closed.replace(outcome=outcome)
        returns = jnp.concatenate([closed.episode_return, state.ongoing.episode_return[None]])
        places = self.outcomes(state, returns)
        outcome = places[:-1]
        closed = closed.replace(outcome=outcome, success=outcome, grading=outcome * (1 - outcome))
        return state.replace(ongoing=state.ongoing.replace(success=places[-1])), closed
