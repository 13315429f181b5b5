"""PLR and Robust PLR (Jiang et al. 2021, arXiv 2110.02439) over a fixed set of levels."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from plrjax._core import checks
from plrjax._core.config import part, static, static_or_part
from plrjax._core.counters import Counter
from plrjax._core.types import Key, Metrics, Scalar
from plrjax.curricula.base import CurriculumState, ScoredLevels, check_rollout
from plrjax.curricula.scouting import Play, play_without_gradient, scout_while, steps_of
from plrjax.curricula.tasks.base import FiniteCurriculum, TaskTicket
from plrjax.curricula.tasks.draws import has_seen_share
from plrjax.curricula.tasks.sampler import TaskSampler
from plrjax.curricula.tasks.state import TaskSamplerState
from plrjax.curricula.tasks.updates import ScoreRule
from plrjax.curricula.traits import Scouting, Traits
from plrjax.sampling.draws import highest
from plrjax.scoring.episodes import Episodes, Owner, advance
from plrjax.scoring.scores import Score, check_score, signal
from plrjax.scoring.trajectory import Trajectory


class TaskPLRState(CurriculumState):
    """The state of a ``TaskPLR``.

    Attributes:
        sampler: Has the per-task arrays.
        scouted: The tasks that ``scout`` has tried.
        unseen_draws: Draws that were not replays. In Robust PLR, any is a sign of trouble.
    """

    sampler: TaskSamplerState
    scouted: Bool[Array, "N"]
    unseen_draws: Counter

    @property
    def num_rejected(self) -> jax.Array:
        """Episodes skipped for a bad value, scouted ones included."""
        return self.sampler.num_rejected

    @property
    def _num_columns(self) -> int:
        return self.sampler._num_columns


class TaskPLR(FiniteCurriculum[TaskPLRState]):
    """Prioritized Level Replay over the levels of a ``Finite`` space, by way of a ``TaskSampler``.

    When an actor moves to another draw, its open episode is dropped if it has finished one on
    that draw, and otherwise scored on the steps that it has.

    >>> import jax, plrjax
    >>> key = jax.random.key(0)
    >>> plr = TaskPLR(plrjax.Finite(jnp.arange(3.0)), robust=True, score="given")
    >>> play = lambda key, levels: Trajectory.from_episodes(levels, score=levels)
    >>> plr.scout(key, plr.init(key, num_actors=3), play).sampler.scores.tolist()
    [0.0, 1.0, 2.0]

    Attributes:
        space: The levels.
        robust: If true, ``sample`` only replays, and ``scout`` scores the unseen tasks: in
            batches until a share ``rho`` is seen, then one batch a call while any is left. If no
            task is seen, because ``scout`` has not run or every score was rejected, ``sample``
            is uniform. ``replay_schedule`` and ``nu`` do not apply.
        score: A ``Score``.
        num_scouts: The tasks in a batch of ``scout``. By default, one an actor.

    The other fields are those of ``TaskSampler``. The defaults are softer here: at its
    temperature of 0.1, 90% of a batch is one task.

    References:
        Jiang et al. 2021, Prioritized Level Replay, arXiv 2010.03934.
        Jiang et al. 2021, Replay-Guided Adversarial Environment Design, arXiv 2110.02439.
    """

    _: dataclasses.KW_ONLY
    robust: bool = static(default=False)
    score: Score = static_or_part(default="value_l1")
    num_scouts: int | None = static(default=None)
    replay_schedule: str = static(default="proportionate")
    score_transform: str = static(default="rank")
    temperature: Scalar = 1.0
    eps: Scalar = 0.05
    rho: Scalar = 1.0
    nu: Scalar = 0.5
    alpha: Scalar = 1.0
    staleness_coef: Scalar = 0.3
    staleness_transform: str = static(default="power")
    staleness_temperature: Scalar = 1.0
    learnability_decay: Scalar = 1.0
    learnability_prior: Scalar = 0.0
    top_k: int = static(default=4)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("robust", self.robust)
        check_score("score", self.score)
        if self.num_scouts is not None:
            checks.size("num_scouts", self.num_scouts)
        self._sampler(num_actors=1)  # It checks the other fields.

    def init(self, key: Key, num_actors: int) -> TaskPLRState:
        sampler = self._sampler(num_actors).init()
        return TaskPLRState.start(
            sampler=sampler, scouted=~sampler.unseen, unseen_draws=Counter.zeros()
        )

    def scout(self, key: Key, state: TaskPLRState, play: Play) -> TaskPLRState:
        """If ``robust``, scores unseen tasks."""
        if not self.robust:
            return state

        def wanted(carry: tuple[Key, jax.Array, TaskPLRState]) -> jax.Array:
            _, is_first, state = carry
            unseen = state.sampler.unseen
            # Warming up goes on for untried tasks only, so rejected scores cannot hang it.
            warming = ~has_seen_share(state.sampler, self.rho) & jnp.any(unseen & ~state.scouted)
            return warming | (is_first & unseen.any())

        def batch(
            carry: tuple[Key, jax.Array, TaskPLRState],
        ) -> tuple[Key, jax.Array, TaskPLRState]:
            key, batch_key = jax.random.split(carry[0])
            return key, jnp.bool_(False), self._scout_batch(batch_key, carry[2], play)

        return scout_while(play, wanted, batch, (key, jnp.bool_(True), state))[2]

    def sample(
        self, key: Key, state: TaskPLRState, n: int, where: ArrayLike | None = None
    ) -> tuple[TaskPLRState, TaskTicket]:
        sampler = self._sampler(_num_actors(state))
        if self.robust:
            sampler = sampler.replace(replay_schedule="fixed", rho=0.0, nu=0.0)
        sampler_state, tasks = sampler.sample(key, state.sampler, n, where=where)
        drawn = tasks >= 0
        if where is not None:  # Even a masked row must not show an unseen level.
            tasks = jnp.where(drawn, tasks, jnp.argmin(sampler_state.unseen).astype(jnp.int32))
        unseen_draws = state.unseen_draws + jnp.sum(drawn & sampler_state.unseen[tasks])
        state = state.replace(sampler=sampler_state, unseen_draws=unseen_draws)
        return self._issue(state, tasks, drawn)

    def update(
        self, state: TaskPLRState, drawn: TaskTicket, trajectory: Trajectory
    ) -> TaskPLRState:
        trajectory = check_rollout(drawn, trajectory, TaskTicket, _num_actors(state))
        owner = Owner(jnp.where(drawn.valid, drawn.task, -1), drawn.serial)
        sampler, ongoing = self._add_rollout(
            state.sampler, state.sampler.ongoing, owner, trajectory
        )
        return state.replace(sampler=sampler.replace(ongoing=ongoing))

    def sample_weights(self, state: TaskPLRState) -> Float[Array, "N"]:
        """The distribution of a replay over the tasks."""
        return self._sampler(_num_actors(state)).sample_weights(state.sampler)

    def metrics(self, state: TaskPLRState) -> Metrics:
        """Adds ``unseen_draws``, and the metrics of ``TaskSampler``."""
        sampler = self._sampler(_num_actors(state))
        own = {"unseen_draws": state.unseen_draws.as_float()}
        return super().metrics(state) | own | sampler.metrics(state.sampler)

    def scored_levels(self, state: TaskPLRState) -> ScoredLevels:
        return ScoredLevels(self.space.levels, state.sampler.scores, ~state.sampler.unseen)

    def _traits(self) -> Traits:
        traits = self._sampler(num_actors=1)._traits()._replace(score_field="score")
        scouting = Scouting(round(float(self.rho) * len(self.space)), None, "rho")
        return traits._replace(warm_up=None, scouting=scouting) if self.robust else traits

    def _sampler(self, num_actors: int) -> TaskSampler:
        sizes = {"num_tasks": len(self.space), "num_actors": num_actors}
        return part(self, TaskSampler, strategy=self.score, **sizes)

    def _scout_batch(self, key: Key, state: TaskPLRState, play: Play) -> TaskPLRState:
        order_key, play_key = jax.random.split(key)
        n = self.num_scouts or _num_actors(state)
        luck = jax.random.uniform(order_key, state.scouted.shape)
        untried_first = jnp.where(state.scouted, luck - 1, luck)
        tasks = highest(n, untried_first, state.sampler.unseen)
        played = jnp.where(tasks >= 0, tasks, tasks[0])  # A short batch is padded with masked rows.
        trajectory = play_without_gradient(play, play_key, self.space[played])
        owner = Owner(tasks, jnp.uint32(0))
        sampler, _ = self._add_rollout(
            state.sampler, Episodes.none(n), owner, trajectory, is_last=True
        )
        return state.replace(
            sampler=sampler,
            scouted=state.scouted.at[played].set(True),
            scouted_steps=state.scouted_steps + steps_of(trajectory),
        )

    @functools.partial(jax.jit, static_argnames="is_last")
    def _add_rollout(
        self,
        sampler: TaskSamplerState,
        ongoing: Episodes,
        owner: Owner,
        trajectory: Trajectory,
        is_last: bool = False,
    ) -> tuple[TaskSamplerState, Episodes]:
        """Scores a rollout, trained on or scouted. ``is_last``: no actor will go on."""
        ongoing, closed = advance(
            ongoing, owner, signal(self.score, trajectory), trajectory, is_last
        )
        rule = part(self, ScoreRule, levels=self.space.levels)
        return rule.add_episodes(sampler, closed.scorable()), ongoing


def _num_actors(state: TaskPLRState) -> int:
    checks.state(state, TaskPLRState, "TaskPLR")
    return state.sampler.partial_steps.shape[-1]
