"""What the teachers over a ``Box`` share: their ticket, and each draw's return."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, UInt32

from plrjax._core import checks, rules
from plrjax._core.arrays import broadcasting
from plrjax._core.counters import Counter, tally
from plrjax._core.types import Key, Metrics, Private, PyTree, Scalar
from plrjax.curricula.attribution import attribute, owner_of
from plrjax.curricula.base import Curriculum, CurriculumState, Ticket, check_rollout
from plrjax.curricula.settings import RangeSettings
from plrjax.curricula.tracker import EpisodeTrackerState
from plrjax.scoring import outcomes
from plrjax.scoring.episodes import Episodes
from plrjax.scoring.trajectory import Trajectory
from plrjax.spaces import Box, as_levels, as_points, by_dimension, corners

UNIFORM = -1
"""The origin of a uniform draw."""


class TeacherTicket(Ticket):
    """A ticket of ``ALPGMM``, ``ADR`` or ``DORAEMON``.

    Attributes:
        origin: [B] how each level was drawn. -1 means uniformly, and the teacher's class describes
            the other values.
    """

    origin: Int[Array, "B"]


class TeacherState(CurriculumState):
    """The part of the state that all teachers have.

    Attributes:
        num_outcomes: The number of outcomes that the teacher has learned from.
    """

    num_outcomes: Counter
    rejected: Private[UInt32[Array, ""]]
    tracker: Private[EpisodeTrackerState]
    playing: Private[TeacherTicket]  # The ticket that each actor last played.

    @property
    def num_rejected(self) -> jax.Array:
        """The number of episodes that were skipped for a NaN or an infinity."""
        return self.rejected

    @broadcasting
    def _has_finished(self, serial: UInt32[Array, "... B"]) -> Bool[Array, "... B"]:
        """Returns whether each actor was last on this draw, and has finished an episode on it."""
        return (
            self.tracker.ongoing.is_leftover & (serial == self.playing.serial) & self.playing.valid
        )


class Outcomes(NamedTuple):
    """The outcomes of one update: a row for each draw that closed an episode, earliest first.

    Attributes:
        tickets: The draws.
        returns: Each draw's outcome from ``Teacher._judged``, or 0 in a row that is not
            ``present``.
        present: Whether the row has an outcome.
        is_first: Whether the draw had no finished episode in an earlier update.
    """

    tickets: TeacherTicket
    returns: Float[Array, "K"]
    present: Bool[Array, "K"]
    is_first: Bool[Array, "K"]


State = TypeVar("State", bound=TeacherState)


class Teacher(RangeSettings, Curriculum[State, TeacherTicket], Generic[State]):
    """A curriculum over a ``Box`` that learns from returns or success flags alone.

    An update gives one *outcome* for each draw on which episodes closed: their mean return.
    Episodes that counted one by one would favour the levels whose episodes are short. This class is
    for annotations and ``isinstance``; a teacher of your own subclasses ``Curriculum``.

    If a ``return_range`` is given, outcomes are scaled from it to [0, 1], and clipped. Otherwise
    ``ALPGMM`` places each return among the recent returns. ``ADR`` and ``DORAEMON`` need a standard
    that stays fixed. If a threshold lies outside (0, 1], they take raw returns. Otherwise they take
    the success flags, and refuse a rollout that has none.

    Attributes:
        space: The ``Box`` that tasks are drawn from.
        return_range: (low, high), the returns of a useless agent and of a perfect one. With
            ``None``, ALP-GMM goes by the recent returns, and ADR and DORAEMON by success flags.
    """

    space: Annotated[Box, rules.instance(Box)]
    _thresholds_are_returns: bool = dataclasses.field(
        default=False, init=False, repr=False, metadata={"pytree_node": False}
    )

    _ticket_type: ClassVar[type[TeacherTicket]] = TeacherTicket
    _thresholds: ClassVar[tuple[str, ...]] = ()  # The fields that outcomes are compared with.

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self._thresholds:
            if self.return_range is None:
                checks.within(name, getattr(self, name))
            else:
                checks.within(f"{name}, for scaled returns,", getattr(self, name), 0, 1)
        is_raw = has_raw_thresholds(type(self), vars(self))
        object.__setattr__(self, "_thresholds_are_returns", is_raw)

    def sample(
        self, key: Key, state: State, n: int, where: ArrayLike | None = None
    ) -> tuple[State, TeacherTicket]:
        self._check(state)
        return self._sample(key, state, *checks.draws(n, where))

    def sample_without_exploration(self, key: Key, state: State, n: int) -> dict[str, jax.Array]:
        """Draws levels for evaluation from what the teacher has settled on, without counting them.

        Args:
            key: A random key.
            state: The teacher's state.
            n: The number of levels to draw. It must be static under ``jit``.

        Returns:
            [n] the values of each of the box's dimensions, by its name.
        """
        self._check(state)
        n = checks.count("n", n)
        return self._draw(key, state, n, explore=False)[0]

    def update(self, state: State, drawn: TeacherTicket, trajectory: Trajectory) -> State:
        self._check(state)
        trajectory = check_rollout(drawn, trajectory, self._ticket_type, len(state.playing.serial))
        return self._update(state, drawn, trajectory)

    def metrics(self, state: State) -> Metrics:
        """Computes scalars to log.

        Args:
            state: The teacher's state.

        Returns:
            The metrics of every curriculum, and ``num_outcomes``.
        """
        self._check(state)
        return super().metrics(state) | {"num_outcomes": state.num_outcomes.as_float()}

    def snapshot(self, state: State) -> dict[str, PyTree]:
        """Shows where in its box the teacher is drawing.

        Args:
            state: The teacher's state.

        Returns:
            ``draws``, the [B] tickets that the actors last played, and ``box``, each dimension's
            [2] limits by its name.
        """
        self._check(state)
        box = dict(zip(self.space.bounds, corners(self.space).T, strict=True))
        return {"draws": state.playing, "box": box}

    def _start_state(self, kind: type[State], num_actors: int, **fields: PyTree) -> State:
        num_actors = checks.count("num_actors", num_actors)
        levels = {name: jnp.zeros(num_actors, jnp.float32) for name in self.space.bounds}
        rest = (jnp.zeros(num_actors, dtype) for dtype in (jnp.uint32, bool, jnp.int32))
        return kind.start(
            num_outcomes=Counter.zeros(),
            rejected=jnp.uint32(0),
            tracker=self._tracker.init(num_actors),
            playing=TeacherTicket(levels, *rest),
            **fields,
        )

    @abc.abstractmethod
    def _check(self, state: State) -> None:
        """Refuses a state that this teacher's ``init`` could not have made."""

    @abc.abstractmethod
    def _draw(
        self, key: Key, state: State, n: int, explore: bool
    ) -> tuple[dict[str, jax.Array], Int[Array, "n"]]:
        """Draws n levels, and returns them with their origins."""

    @abc.abstractmethod
    def _learn(self, state: State, outcomes: Outcomes, drawn: TeacherTicket) -> State:
        """Learns from an update's outcomes. ``state`` already has the rollout's episodes.

        ``drawn`` is the ticket that ``update`` was given.
        """

    @functools.partial(jax.jit, static_argnames="n")
    def _sample(
        self, key: Key, state: State, n: int, where: jax.Array
    ) -> tuple[State, TeacherTicket]:
        levels, origin = self._draw(key, state, n, explore=True)
        state, serial = state.count_draws(where)
        return state, TeacherTicket(levels, serial, where, origin)

    @jax.jit
    def _update(self, state: State, drawn: TeacherTicket, trajectory: Trajectory) -> State:
        tracker, closed = self._tracker._advance(state.tracker, owner_of(drawn), trajectory)
        closed = _without_followers(closed, state.tracker.ongoing)
        playing, (tickets, totals, _) = attribute(closed, state.playing, drawn, trajectory.valid)

        count = jnp.maximum(totals.episodes, 1)
        returns = totals.returns / count
        points = as_points(self.space, tickets.levels)
        is_sound = jnp.isfinite(returns) & jnp.isfinite(points).all(axis=1)
        present = (totals.episodes > 0) & is_sound
        rejected = totals.rejected + jnp.where(is_sound, 0, totals.episodes)
        is_first = ~state._has_finished(tickets.serial.reshape(-1, len(playing.serial))).ravel()
        state = state.replace(
            num_outcomes=state.num_outcomes + present.sum(),
            rejected=tally(state.rejected, rejected.astype(jnp.uint32)),
            tracker=tracker,
            playing=playing,
        )
        success = None if trajectory.success is None else totals.successes / count
        returns = jnp.where(present, self._judged(returns, success), 0)
        return self._learn(state, Outcomes(tickets, returns, present, is_first), drawn)

    def _judged(self, returns: jax.Array, success: jax.Array | None) -> Float[Array, "K"]:
        """Returns each draw's scaled return, its share of successes, or its raw return."""
        if self.return_range is not None:
            return outcomes.within(returns, self.return_range)
        if not self._thresholds:
            return returns
        if success is not None:
            thresholds = [checks.scalar(name, getattr(self, name)) for name in self._thresholds]
            return jnp.where(_are_returns(thresholds), returns, success)
        if not self._thresholds_are_returns:
            advice = "pass return_range=(low, high), a useless and a perfect agent's returns"
            raise ValueError(outcomes.no_flag(type(self).__name__, advice))
        return returns


class Widening(Teacher[State]):
    """A teacher that starts at one task, and widens its draws as the agent succeeds.

    Attributes:
        start: The task to start at, as a value for each dimension by its name. A dimension that is
            left out, or with ``None`` every dimension, starts at its middle.
    """

    start: Mapping[str, Scalar] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        start = by_dimension(self.space, "start", self.start)
        for name, value in start.items():
            checks.within(f"start[{name!r}]", value, *self.space.bounds[name])
        object.__setattr__(self, "start", start or None)

    def _start_point(self) -> Float[Array, "D"]:
        """Returns the starting task as a point, in the box's units."""
        given = {name: checks.scalar("start", x) for name, x in (self.start or {}).items()}
        middle = as_levels(self.space, corners(self.space).mean(axis=0))
        return as_points(self.space, middle | given).clip(*corners(self.space))


def has_raw_thresholds(kind: type[Teacher], fields: Mapping[str, Any]) -> bool:
    """Returns whether a teacher's thresholds are known, before tracing, to be raw returns."""
    values = [fields[name] for name in kind._thresholds]
    if not (values and all(map(checks.is_concrete, values))):
        return False
    return bool(np.any(_are_returns(list(map(np.asarray, values)))))


def _are_returns(thresholds: list[Any]) -> Any:
    """Returns whether ascending thresholds would mean nothing for outcomes from 0 to 1."""
    return (thresholds[0] < 0) | (thresholds[-1] <= 0) | (thresholds[-1] > 1)


@broadcasting
def _without_followers(closed: Episodes, before: Episodes) -> Episodes:
    """Drops the episodes that follow, on the same draw, an episode from an earlier rollout.

    A draw's episodes within one rollout are alike, so their mean is as fair as the first alone. An
    episode that was carried over is known to be long. If it were averaged with the episodes after
    it, long episodes, which are often the successes, would count for less than short ones.
    """
    rows = jnp.arange(len(closed.steps))[:, None]
    is_carried = (before.steps > 0) & (closed.owner.serial == before.owner.serial)
    follows = is_carried & (rows > jnp.argmax(closed.steps > 0, axis=0))
    return closed.keep(~follows | closed.has_nan)
