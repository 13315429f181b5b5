"""The protocol that every curriculum follows."""

import abc
from typing import Annotated, Any, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, UInt32

from plrjax._core import checks, rules
from plrjax._core.config import Config
from plrjax._core.control import select
from plrjax._core.counters import Counter
from plrjax._core.description import Described
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.curricula.restarts import Restarts, Visits
from plrjax.curricula.scouting import Play
from plrjax.scoring.trajectory import Trajectory, checked
from plrjax.spaces import Space


class Ticket(Node):
    """Drawn levels, with what a curriculum's ``update`` needs to match episodes to them.

    Attributes:
        levels: [B] the levels to play.
        serial: [B] a number for each draw, which tells two draws of one level apart.
        valid: [B] false in a masked row. ``update`` ignores the episodes in such a row.
    """

    levels: PyTree
    serial: UInt32[Array, "B"]
    valid: Bool[Array, "B"]

    def merge(self, new: Self, where: ArrayLike) -> Self:
        """Replaces some rows by those of another ticket.

        Args:
            new: [B] a later draw.
            where: [B] a mask of the rows to take from ``new``.

        Returns:
            [B] the ticket with those rows replaced.
        """
        checks.shape("new.serial", new.serial, self.serial.shape)
        return select(checks.mask("where", where, self.serial.shape), new, self)


class CurriculumState(Node):
    """The counts that every curriculum keeps. ``int(counter)`` is exact up to 2**64.

    Attributes:
        num_draws: The levels that ``sample`` has drawn, apart from masked rows.
        scouted_steps: The environment steps that ``scout`` has played.
    """

    num_draws: Counter
    scouted_steps: Counter

    @classmethod
    def start(cls, **fields: PyTree) -> Self:
        """Makes a state whose two counts are 0.

        Args:
            fields: The values of a subclass's own fields.

        Returns:
            The state, of the class that this is called on.
        """
        return cls(num_draws=Counter.zeros(), scouted_steps=Counter.zeros(), **fields)

    @property
    def num_rejected(self) -> jax.Array:
        """The episodes skipped for a bad value, which is 0 for a method that keeps no scores."""
        return jnp.zeros_like(self.num_draws.low)

    def count_draws(self, where: Bool[Array, "B"]) -> tuple[Self, UInt32[Array, "B"]]:
        """Counts a batch of draws, and numbers them.

        Args:
            where: [B] a mask of the rows that were drawn.

        Returns:
            The new state, and [B] a serial number for each row's ``Ticket``.
        """
        serial = self.num_draws.low + jnp.cumsum(where, dtype=jnp.uint32)
        return self.replace(num_draws=self.num_draws + jnp.sum(where, dtype=jnp.uint32)), serial


class ScoredLevels(NamedTuple):
    """The levels that a curriculum keeps, in any order.

    Attributes:
        levels: [N] the levels.
        scores: [N] their scores, which are higher for the levels that the curriculum favours.
        present: [N] false in the rows that are padding.
    """

    levels: PyTree
    scores: Float[Array, "N"]
    present: Bool[Array, "N"]


State = TypeVar("State", bound=CurriculumState)
Drawn = TypeVar("Drawn", bound=Ticket)


class Curriculum(Config, Described, abc.ABC, Generic[State, Drawn]):
    """Decides which levels an agent trains on. A training step is the same for every method::

        state = curriculum.scout(key1, state, play)
        state, drawn = curriculum.sample(key2, state, num_actors)
        trajectory = play(key3, drawn.levels)
        state = curriculum.update(state, drawn, trajectory)

    These methods are pure, and work under ``jit``, ``scan`` and ``vmap``. A curriculum also
    describes itself, through its fields and their docstring, ``needs``, ``diagnose`` and
    ``snapshot``.

    Attributes:
        space: Where levels come from. A level is any pytree of arrays.
    """

    space: Annotated[Space, rules.instance(Space, "Finite(levels) makes one of stacked levels")]

    @abc.abstractmethod
    def init(self, key: Key, num_actors: int) -> State:
        """Makes the state before any draw.

        Args:
            key: A random key.
            num_actors: B, the environments that are played side by side, and so the columns of
                every trajectory that ``update`` will get.

        Returns:
            The state, a pytree of arrays.
        """

    def scout(self, key: Key, state: State, play: Play) -> State:
        """Plays levels only to score them, if the method does. The agent learns nothing here.

        Call it at the start of every training step: the curriculum decides whether anything is due.

        Args:
            key: A random key.
            state: The curriculum's state.
            play: ``(key, levels) -> Trajectory``, which plays a batch of levels from a reset.
                It may be called many times, and no gradient flows through what it returns.

        Returns:
            The new state, whose ``scouted_steps`` counts the environment steps that were played.
        """
        return state

    @abc.abstractmethod
    def sample(
        self, key: Key, state: State, n: int, where: ArrayLike | None = None
    ) -> tuple[State, Drawn]:
        """Draws levels to train on.

        Args:
            key: A random key.
            state: The curriculum's state.
            n: How many levels to draw. This sets a shape, so it must be static under ``jit``.
            where: [n] a mask of the rows to draw, such as the actors whose episodes have ended. The
                other rows leave the state as it is. They hold a playable level, whose episodes
                ``update`` ignores, and ``Ticket.merge`` drops them.

        Returns:
            The new state, and a ticket whose ``levels`` has a leading axis of n.
        """

    def update(self, state: State, drawn: Drawn, trajectory: Trajectory) -> State:
        """Learns from a rollout, if the method does.

        Args:
            state: The curriculum's state.
            drawn: The ticket from ``sample``: [B] if each actor kept one level for the rollout, or
                [T, B] with the ticket that each step was played on. To go on with an episode that
                outlasted the last rollout, pass its ticket again.
            trajectory: [T, B] the rollout, with the fields that the curriculum's score reads.

        Returns:
            The new state. An episode with a NaN is skipped, and counted in its ``num_rejected``.
        """
        check_rollout(drawn, trajectory)
        return state

    def restarts(self, key: Key, state: State) -> Restarts | None:
        """Names the actors that are to play the next rollout from visited states, if any are.

        A loop passes the result to ``rollout``, and then shows the rollout to ``visit``. Those
        actors need no draw, and their episodes must not count in a logged return.

        Args:
            key: A random key.
            state: The curriculum's state.

        Returns:
            The restarts, or by default ``None``: every episode begins with a reset.
        """
        return None

    def visit(
        self, key: Key, state: State, trajectory: Trajectory, visits: Visits, policy: Any = None
    ) -> State:
        """Learns which states a rollout was in. Call it after ``update``, if there were restarts.

        Args:
            key: A random key.
            state: The curriculum's state.
            trajectory: [T, B] the rollout.
            visits: [S, B] the states of that rollout, which ``rollout`` gives as ``steps.visits``.
            policy: The agent's ``Policy``, for its values, if the loop has one.

        Returns:
            The new state.
        """
        return state

    def metrics(self, state: State) -> Metrics:
        """Summarises the state for a log.

        Args:
            state: The curriculum's state.

        Returns:
            Scalars by name. Every curriculum has ``num_draws``, ``scouted_steps`` and
            ``num_rejected``.
        """
        return {
            "num_draws": state.num_draws.as_float(),
            "scouted_steps": state.scouted_steps.as_float(),
            "num_rejected": state.num_rejected,
        }

    def scored_levels(self, state: State) -> ScoredLevels | None:
        """Lists the levels that the curriculum keeps scores for, which a run logs and draws.

        Args:
            state: The curriculum's state.

        Returns:
            [N] levels with their scores, or by default ``None``, if the curriculum keeps none.
        """
        return None

    @property
    def is_fixed(self) -> bool:
        """Whether every draw is made as by ``space.sample``, and ``update`` learns nothing.

        A loop then needs no tickets, and may take a level from the space at each episode's end.
        """
        return False


def tracked_actors(state: PyTree) -> int:
    """Returns the number of actors whose open episodes a state keeps, or 0 if it keeps none."""
    parts = jax.tree.leaves(state, is_leaf=lambda x: hasattr(x, "_num_actors"))
    return max((getattr(x, "_num_actors", 0) for x in parts), default=0)


def check_rollout(
    drawn: Ticket, trajectory: Trajectory, kind: type = Ticket, num_actors: int | None = None
) -> Trajectory:
    """Checks a trajectory, and that a ticket has its shape, and returns the trajectory."""
    if not isinstance(drawn, kind):
        raise TypeError(f"drawn must be the ticket from sample, got {type(drawn).__name__}")
    trajectory = checked(trajectory)
    shape = trajectory.reward.shape
    checks.shape(f"drawn (for a trajectory of shape {shape})", drawn.serial, shape[1:], shape)
    if num_actors is not None:
        wanted = shape[0], num_actors
        checks.shape("trajectory (with init's num_actors)", trajectory.reward, wanted)
    return trajectory
