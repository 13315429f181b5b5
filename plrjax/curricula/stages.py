"""Several curricula, one after another."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from plrjax._core import checks, rings, rules
from plrjax._core.arrays import reaches
from plrjax._core.config import Config, static
from plrjax._core.control import select
from plrjax._core.counters import Counter
from plrjax._core.description import Needs, while_unused
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, Private, Scalar
from plrjax.curricula.attribution import owner_of
from plrjax.curricula.base import check_rollout, tracked_actors
from plrjax.curricula.combined import Combined, CombinedState, PartTicket
from plrjax.curricula.tracker import EpisodeTracker, EpisodeTrackerState
from plrjax.scoring.episodes import Episodes
from plrjax.scoring.outcomes import no_flag
from plrjax.scoring.trajectory import Trajectory


class Until(Config):
    """The condition that ends a stage of ``Stages``, as soon as any of its numbers is reached.

    So ``Until(success=0.8, steps=1e6)`` waits for success, but for a million steps at most. A
    number that is ``None`` is not waited for.

    Attributes:
        steps: The environment steps to play on the stage's own draws, including its scouted steps.
            An episode from ``Trajectory.from_episodes`` is one step.
        episodes: The episodes to finish on the stage's own draws.
        mean_return: The mean return to reach over the stage's last ``window`` episodes, once there
            are that many.
        success: The share of the stage's last ``window`` episodes that must be flagged a success.
            It needs ``trajectory.success``.
    """

    _: dataclasses.KW_ONLY
    steps: rules.Positive | None = None
    episodes: rules.Positive | None = None
    mean_return: Annotated[Scalar, rules.within()] | None = None
    success: rules.Fraction | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = {name: value for name, value in vars(self).items() if value is not None}
        if not given:
            raise ValueError("Until needs one of steps, episodes, mean_return and success")
        for name, value in given.items():
            if isinstance(value, int):
                object.__setattr__(self, name, float(value))  # JAX has no integer of 10**10.


class _Progress(Node):
    """How far the present stage has got. ``recent`` is a ring, which is written at ``head``."""

    steps: Counter
    episodes: Counter
    recent: Float[Array, "window 2"]  # Returns and successes.
    head: Int[Array, ""]

    @classmethod
    def none(cls, window: int) -> "_Progress":
        recent = jnp.zeros((window, 2), jnp.float32)
        return cls(Counter.zeros(), Counter.zeros(), recent, jnp.int32(0))

    def add(self, steps: jax.Array, closed: Episodes, counts: jax.Array) -> "_Progress":
        """Counts a rollout's steps, and the closed episodes where ``counts`` is true."""
        window, counts = len(self.recent), counts.ravel()
        number = jnp.cumsum(counts, dtype=jnp.int32)
        is_kept = counts & (number > number[-1] - window)
        offsets = jnp.where(is_kept, number - 1, number[-1])
        rows = jnp.stack([closed.episode_return.ravel(), closed.success.ravel()], axis=1)
        recent, head = rings.append(self.recent, self.head, rows, number[-1], offsets)
        return _Progress(self.steps + steps, self.episodes + number[-1], recent, head)


class StagesState(CombinedState):
    """The state of a ``Stages``.

    Attributes:
        stage: The index of the curriculum that draws now.
    """

    stage: Int[Array, ""]
    progress: Private[_Progress]
    tracker: Private[EpisodeTrackerState]


class Stages(Combined[StagesState]):
    """Draws from one curriculum until its condition is met, and then from the next.

    The last stage never ends. A stage ends in ``update``, and at most one stage ends in each call.
    Only the present stage scouts. Episodes that are still in play when a stage ends teach that
    stage, and do not count towards the next one's condition.

    Levels with short episodes fill more of the ``window``, unless the loop draws a level for each
    episode.

    >>> import plrjax
    >>> easy, hard = (plrjax.Uniform(plrjax.Box({"height": x})) for x in [(0, 1), (1, 5)])
    >>> stages = Stages([easy, hard], until=[Until(success=0.8)], window=8)
    >>> key = jax.random.key(0)
    >>> state, drawn = stages.sample(key, stages.init(key, num_actors=8), 8)
    >>> won = jnp.ones(8, bool)
    >>> state = stages.update(state, drawn, Trajectory.from_episodes(won, success=won))
    >>> int(state.stage), bool(stages.sample(key, state, 8)[1].levels["height"].min() >= 1)
    (1, True)

    Attributes:
        curricula: The curriculum of each stage. Their levels must have the same structure, shapes
            and dtypes, and ``space`` is the first curriculum's.
        until: The condition that ends each stage but the last, as an ``Until``.
        window: The number of recent episodes that a stage's mean return or success is taken over.
        names: A name for each stage, which prefixes its metrics. With ``None``, the names are those
            of the curricula's classes in lower case.

    References:
        Sullivan et al. 2024, Syllabus: Portable Curricula for Reinforcement Learning Agents,
        arXiv 2411.11318, which calls this a sequential curriculum.
    """

    until: Sequence[Until]
    window: Annotated[int, rules.size(maximum=2**24)] = static(default=100, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.curricula) - 1
        until = (self.until,) if isinstance(self.until, Until) else self.until
        if not isinstance(until, list | tuple) or len(until) != count:
            raise ValueError(
                f"until must be a list of {count}, one for each stage but the last; got {until!r}"
            )
        for i, condition in enumerate(until):
            checks.instance(f"until[{i}]", condition, Until)
        object.__setattr__(self, "until", tuple(until))

    def init(self, key: Key, num_actors: int) -> StagesState:
        own = {"progress": _Progress.none(self.window), "stage": jnp.int32(0)}
        tracker = EpisodeTracker().init(num_actors)
        return self._start_state(StagesState, key, num_actors, tracker=tracker, **own)

    def update(self, state: StagesState, drawn: PartTicket, trajectory: Trajectory) -> StagesState:
        """Lets each stage learn from its own draws, and moves on if the present condition is met.

        Args:
            state: The curriculum's state.
            drawn: [B] or [T, B] the tickets from ``sample``.
            trajectory: [T, B] the rollout. It needs ``success`` if any ``Until`` reads that.

        Returns:
            The new state, whose ``stage`` is at most one further on.
        """
        trajectory = check_rollout(drawn, trajectory, PartTicket, tracked_actors(self._own(state)))
        if trajectory.success is None and any(x.success is not None for x in self.until):
            raise ValueError(no_flag("Until(success=...)", "use Until(mean_return=...)"))
        state = super().update(state, drawn, trajectory)
        owner = owner_of(drawn, drawn.part)
        tracker, closed = EpisodeTracker()._advance(state.tracker, owner, trajectory)
        counts = closed.sound & closed.finished
        is_own = jnp.broadcast_to(owner.slot == state.stage, trajectory.reward.shape)
        steps = jnp.sum(is_own & checks.mask("valid", trajectory.valid, is_own.shape))
        progress = state.progress.add(steps, closed, counts & (closed.owner.slot == state.stage))
        state = state.replace(progress=progress, tracker=tracker)

        reached, is_over = self._reached(state), jnp.bool_(False)
        is_full = reached["episodes"] >= self.window
        for i, condition in enumerate(self.until):
            for name, goal in vars(condition).items():
                if goal is not None:
                    goal = checks.scalar(name, goal)
                    is_met = reached[name] >= goal
                    if name in ("mean_return", "success"):  # A mean of 0.7s may round down.
                        is_met = is_full & reaches(reached[name], goal)
                    is_over |= is_met & (state.stage == i)
        progress = select(is_over, _Progress.none(self.window), progress)
        return state.replace(stage=state.stage + jnp.int32(is_over), progress=progress)

    def metrics(self, state: StagesState) -> Metrics:
        """Computes scalars to log.

        Args:
            state: The curriculum's state.

        Returns:
            The metrics of every curriculum, ``stage``, and each part's metrics as ``NAME/...``.
            ``stage_steps``, ``stage_episodes``, ``stage_mean_return`` and ``stage_success`` are
            what the present stage's ``Until`` is compared with. If there are no success flags,
            ``stage_success`` stays 0.
        """
        shared, reached = super().metrics(state), self._reached(state)
        return shared | {"stage": state.stage} | {f"stage_{k}": x for k, x in reached.items()}

    def needs(self) -> Needs:
        # A later stage cannot be judged by the run's updates and returns so far.
        parts = enumerate(super().needs().parts.items())
        counts_steps = any(condition.steps is not None for condition in self.until)
        return Needs(
            rollouts="Until(steps=...) counts a rollout's steps" if counts_steps else "",
            parts={name: while_unused(x) if i else x for i, (name, x) in parts},
        )

    def _reached(self, state: StagesState) -> Metrics:
        """Returns how far the present stage has got, by the names of ``Until``'s fields."""
        progress = state.progress
        scouted = jnp.stack([part.scouted_steps.as_float() for part in state.parts])[state.stage]
        episodes = progress.episodes.as_float()
        mean_return, success = progress.recent.sum(axis=0) / episodes.clip(1, self.window)
        steps = progress.steps.as_float() + scouted
        return {
            "steps": steps,
            "episodes": episodes,
            "mean_return": mean_return,
            "success": success,
        }

    def _in_use(self, values: Mapping[str, Any]) -> list[Any]:
        return [values["stage"] == i for i in range(len(self.curricula))]

    def _choose(self, key: Key, state: StagesState, n: int) -> Int[Array, "n"]:
        return jnp.full(n, state.stage)

    def _own(self, state: StagesState) -> StagesState:
        return super()._own(checks.state(state, StagesState, "Stages"))
