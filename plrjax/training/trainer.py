"""One training step that serves every curriculum and agent."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool

from plrjax._core import checks, description, rules
from plrjax._core.config import static
from plrjax._core.control import take
from plrjax._core.counters import Counter
from plrjax._core.description import Causes, Described, Needs, Numbers, prefixed, under
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.agents.base import Agent, AgentState
from plrjax.curricula.base import Curriculum, CurriculumState, ScoredLevels, Ticket
from plrjax.curricula.restarts import Restarts, check_same_env
from plrjax.envs.base import Env
from plrjax.envs.wrappers import Wrapper
from plrjax.rollouts import Actors, Policy, Steps, play_episodes, restart, rollout, start
from plrjax.sampling import noise
from plrjax.scoring.scores import signal
from plrjax.scoring.trajectory import Trajectory
from plrjax.training import sharding
from plrjax.training.evaluation import episode_metrics
from plrjax.training.learner import Learner


class TrainState(Node):
    """Everything that a run carries from step to step.

    Attributes:
        agent: The agent's state.
        curriculum: The curriculum's state.
        actors: [B] the environments, in the middle of their episodes.
        drawn: [B] the ticket that each actor is playing.
        needs_level: [B] a mask of the actors to restart on a new draw before the next rollout.
    """

    agent: AgentState
    curriculum: CurriculumState
    actors: Actors
    drawn: Ticket
    needs_level: Bool[Array, "B"]


_Played: TypeAlias = tuple[TrainState, Ticket, Trajectory, Steps]


class _OnTickets(Wrapper):
    def reset(self, key: Key, level: Ticket) -> tuple[PyTree, PyTree]:
        return self.env.reset(key, level.levels)


class Trainer(Learner[TrainState]):
    """Trains an agent under a curriculum. ``vmap`` its methods over keys to train several seeds.

    An actor replays its level until the rollout ends. It then moves to a new draw if it has
    finished an episode, and otherwise plays on, so episodes may be longer than rollouts. Under
    a curriculum that ``is_fixed``, as ``Uniform`` is, it takes a new level at each episode's end.

    >>> import jax, plrjax
    >>> key = jax.random.key(0)
    >>> from plrjax.agents import PPO, ActorCritic
    >>> env = plrjax.envs.BitFlipping(3)
    >>> agent = PPO(ActorCritic(env.action_space))
    >>> curriculum = plrjax.PLR(plrjax.envs.RandomBits(3))
    >>> trainer = Trainer(env, curriculum, agent, num_actors=4, num_steps=8)
    >>> state, metrics = jax.jit(Trainer.step)(trainer, key, trainer.init(key))
    >>> int(metrics["curriculum/num_draws"])
    4

    Attributes:
        env: The environment that the levels are played in.
        curriculum: What chooses the levels.
        agent: What learns from them.
        num_actors: B, the environments that are played side by side.
        num_steps: T, the steps of each actor in a rollout.
        pool_size: If given, each update draws this many levels, and an actor takes one of them at
            random whenever its episode ends. Levels then get equal numbers of episodes, and not of
            steps, and no episode is cut short.
        scout_steps: Scouts play this many steps at a time, by default ``num_steps``, until the
            first episode of each has ended.
        max_scout_steps: The most steps that a scout plays. By default this is the time limit, as in
            ``play_episodes``. The metric ``curriculum/scouts_cut_off`` counts the scouts stopped.
        decay_updates: If given, the agent's learning rate falls linearly to 0 over this many
            updates.
        decay_steps: If given, the learning rate falls to 0 over this many environment steps,
            scouted ones included. If both are given, the one that is further along counts.
        mesh: If given, actors and scouts are spread over its devices, which share one agent and
            one curriculum. The results are those of one device, up to rounding.
    """

    env: Env = static()
    curriculum: Annotated[Curriculum, rules.instance(Curriculum)]
    agent: Annotated[Agent, rules.instance(Agent)]
    num_actors: rules.Size = static(default=32)
    num_steps: rules.Size = static(default=128)
    _: dataclasses.KW_ONLY
    pool_size: rules.Size | None = static(default=None)
    scout_steps: rules.Size | None = static(default=None)
    decay_updates: rules.Positive | None = None
    decay_steps: rules.Positive | None = None
    mesh: Mesh | None = static(default=None)
    max_scout_steps: rules.Size | None = static(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mesh is not None:
            sharding.check(self.mesh, self.num_actors)
        check_same_env(self.curriculum, self.env)
        self.agent.check_rollout_shape(self.num_steps, self.num_actors)

    def init(self, key: Key) -> TrainState:
        """Makes a new agent and curriculum, and checks that rollouts will suit the score.

        Args:
            key: A random key.

        Returns:
            The state. Its actors are blank until the first step has scouted.
        """
        agent_key, curriculum_key = jax.random.split(key)
        curriculum = self.curriculum.init(curriculum_key, self.num_actors)

        drawn = jax.eval_shape(lambda: self.curriculum.sample(key, curriculum, self.num_actors)[1])
        drawn = jax.tree.map(jnp.zeros_like, drawn)
        observation, _ = jax.eval_shape(self.env.reset, key, take(drawn.levels, 0))
        agent = self.agent.init(agent_key, jax.tree.map(jnp.zeros_like, observation))
        policy = self.agent.behavior(agent)
        actors = jax.eval_shape(lambda: start(key, self.env, policy, drawn.levels))
        jax.eval_shape(lambda actors: self._check_scores(policy, actors), actors)
        actors = jax.tree.map(jnp.zeros_like, actors)
        needs_level = jnp.ones(self.num_actors, bool)
        return self._placed(TrainState(agent, curriculum, actors, drawn, needs_level))

    def step(self, key: Key, state: TrainState) -> tuple[TrainState, Metrics]:
        """Scouts, draws, plays one rollout, and makes one update of curriculum and agent.

        Args:
            key: A random key.
            state: The trainer's state.

        Returns:
            The new state, and scalars named ``train/...``, ``agent/...`` and ``curriculum/...``.
            The first are the number of ``episodes`` that finished, and their mean ``return`` and
            ``success``, or NaN.
        """
        scout_key, play_key, learn_key = jax.random.split(key, 3)
        state = self._placed(state)
        policy = self.agent.behavior(state.agent)

        def play(key: Key, levels: PyTree) -> Trajectory:
            levels = sharding.spread(self.mesh, levels)
            limits = self.scout_steps or self.num_steps, self.max_scout_steps
            return self.agent.add_advantages(play_episodes(key, self.env, policy, levels, *limits))

        state = state.replace(curriculum=self.curriculum.scout(scout_key, state.curriculum, play))
        pooled = self.pool_size is not None and not self.curriculum.is_fixed
        play_on = self._play_on_pool if pooled else self._play_on_own_draws
        restart_key, visit_key = jax.random.split(jax.random.fold_in(key, 3))
        restarts = self.restarts(restart_key, state)
        state, played, trajectory, steps = play_on(play_key, state, policy, restarts)
        trajectory = self.agent.add_advantages(trajectory)
        curriculum = self.curriculum.update(state.curriculum, played, trajectory)
        if steps.visits is not None:
            curriculum = self.curriculum.visit(
                visit_key, curriculum, trajectory, steps.visits, policy
            )
        agent, agent_metrics = self.agent.update(
            learn_key, state.agent, trajectory, steps, self._progress(state.agent, curriculum)
        )

        groups = {
            "train": episode_metrics(
                trajectory, steps, None if restarts is None else ~restarts.where
            ),
            "agent": agent_metrics,
            "curriculum": self.curriculum.metrics(curriculum),
        }
        return self._placed(state.replace(agent=agent, curriculum=curriculum)), prefixed(groups)

    def params(self, state: TrainState) -> PyTree:
        return state.agent.params

    @property
    def policy(self) -> Callable[..., Policy]:
        """The agent's own ``policy`` method, which can be pickled without the environment."""
        return self.agent.policy

    @property
    def steps_per_update(self) -> int:
        return self.num_actors * self.num_steps

    def scouted_steps(self, state: TrainState) -> Counter:
        return state.curriculum.scouted_steps

    def with_budget(self, updates: Scalar, env_steps: Scalar) -> Self:
        return self.replace(decay_updates=updates, decay_steps=env_steps)

    def with_params(self, state: TrainState, params: PyTree) -> TrainState:
        return state.replace(agent=self.agent.with_params(state.agent, params))

    def scored_levels(self, state: TrainState) -> ScoredLevels:
        """Lists the curriculum's scored levels, for the logs and the report.

        Args:
            state: The trainer's state.

        Returns:
            [N] levels with their scores. If the curriculum keeps none, these are the levels that
            the actors are on, with NaN scores.
        """
        kept, n = self.curriculum.scored_levels(state.curriculum), self.num_actors
        in_play = ScoredLevels(state.actors.levels, jnp.full(n, jnp.nan), jnp.ones(n, bool))
        return in_play if kept is None else kept

    def restarts(self, key: Key, state: TrainState) -> Restarts | None:
        return self.curriculum.restarts(key, state.curriculum)

    def over_actors(self) -> PyTree:
        return TrainState(False, False, True, False, False)  # type: ignore[arg-type]

    def needs(self) -> Needs:
        return Needs(parts={"curriculum": self.curriculum.needs(), "agent": self.agent.needs()})

    def diagnose(self, metrics: Numbers) -> Causes:
        parts: dict[str, Described] = {"curriculum": self.curriculum, "agent": self.agent}
        return prefixed(
            {k: description.causes_of(x, under(f"{k}/", metrics)) for k, x in parts.items()}
        )

    def snapshot(self, state: TrainState) -> dict[str, PyTree]:
        shown = description.arrays_of(self.curriculum, state.curriculum)
        return shown | prefixed({"agent": description.arrays_of(self.agent, state.agent)})

    def _check_scores(self, policy: Policy, actors: Actors) -> None:
        """Raises if rollouts lack a field that a score reads, long before ``step`` is traced."""
        if scores := [
            x.score for _, x in description.all_needs(self.curriculum.needs()) if x.score
        ]:
            _, trajectory, _ = rollout(jax.random.key(0), self.env, policy, actors, 1)
            for score in scores:
                signal(score, self.agent.add_advantages(trajectory))

    def _play_on_own_draws(
        self, key: Key, state: TrainState, policy: Policy, restarts: Restarts | None
    ) -> _Played:
        draw_key, restart_key, key = jax.random.split(key, 3)
        moving, n = state.needs_level, self.num_actors
        if restarts is not None:
            moving &= ~restarts.where
        curriculum, new = self.curriculum.sample(draw_key, state.curriculum, n, moving)
        drawn = state.drawn.merge(new, moving)
        actors = restart(restart_key, self.env, policy, state.actors, drawn.levels, moving)
        fresh = self.curriculum.space.sample if self.curriculum.is_fixed else None
        if fresh is None:  # These levels are equal already. XLA can now merge two resets on them.
            actors = actors.replace(levels=drawn.levels)
        actors, trajectory, steps = rollout(
            key, self.env, policy, actors, self.num_steps, fresh, restarts
        )
        moving = trajectory.done.any(axis=0) & (fresh is None)
        return TrainState(state.agent, curriculum, actors, drawn, moving), drawn, trajectory, steps

    def _play_on_pool(
        self, key: Key, state: TrainState, policy: Policy, restarts: Restarts | None
    ) -> _Played:
        """Plays a rollout in which actors carry whole tickets, so each step records its own."""
        draw_key, restart_key, key = jax.random.split(key, 3)
        assert self.pool_size is not None
        size, moving = self.pool_size, state.needs_level
        curriculum, pool = self.curriculum.sample(draw_key, state.curriculum, size)
        drawn = state.drawn.merge(take(pool, jnp.arange(self.num_actors) % size), moving)
        actors = restart(restart_key, self.env, policy, state.actors, drawn.levels, moving)
        actors, trajectory, steps = rollout(
            key,
            _OnTickets(self.env),
            policy,
            actors.replace(levels=drawn),
            self.num_steps,
            lambda key: take(pool, noise.below(key, (), size)),
            restarts,
        )
        drawn, played = actors.levels, steps.level
        actors, steps = actors.replace(levels=drawn.levels), steps.replace(level=played.levels)
        after = TrainState(state.agent, curriculum, actors, drawn, jnp.zeros_like(moving))
        return after, played, trajectory, steps

    def _placed(self, state: TrainState) -> TrainState:
        shared = sharding.replicate(self.mesh, state.replace(actors=None))
        return shared.replace(actors=sharding.spread(self.mesh, state.actors))

    def _progress(self, agent: AgentState, curriculum: CurriculumState) -> Scalar:
        updates = agent.num_updates.astype(jnp.float32)
        steps = updates * float(self.steps_per_update)
        steps += curriculum.scouted_steps.as_float()
        progress = jnp.float32(0)
        for name, spent in (("decay_updates", updates), ("decay_steps", steps)):
            if (budget := getattr(self, name)) is not None:
                progress = jnp.maximum(progress, spent / checks.scalar(name, budget))
        return progress
