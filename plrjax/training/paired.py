"""PAIRED (Dennis et al. 2020, arXiv 2012.02096): a learned teacher that maximises regret."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Protocol, Self

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float

from plrjax._core import checks, rules
from plrjax._core.config import static
from plrjax._core.control import take
from plrjax._core.description import prefixed
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.agents.base import Agent, AgentState
from plrjax.curricula.base import ScoredLevels
from plrjax.envs.base import Env, EnvStep, check_env, time_limit_of
from plrjax.envs.wrappers import Wrapper
from plrjax.rollouts import Policy, Steps, rollout, start
from plrjax.scoring.trajectory import Trajectory
from plrjax.training import sharding
from plrjax.training.evaluation import first_episodes
from plrjax.training.learner import Learner

_STEPS_WITHOUT_LIMIT = 128  # The default rollout, in an environment that states no time limit.


class Designer(Env, Protocol):
    """An environment whose episodes each build a level, such as ``envs.maze.MazeDesigner``."""

    @property
    def num_steps(self) -> int:
        """The length of every episode, whose last step must terminate it."""

    def level(self, state: PyTree) -> PyTree:
        """The level of a finished episode."""


class PAIREDState(Node):
    """The state of ``PAIRED``.

    Attributes:
        agent: The protagonist, which is the one that is evaluated.
        antagonist: The other student, which the teacher wants to succeed.
        teacher: The agent that builds the levels.
        levels: [L] the levels of the last update.
        regrets: [L] what the teacher was paid for each of those levels.
    """

    agent: AgentState
    antagonist: AgentState
    teacher: AgentState
    levels: PyTree
    regrets: Float[Array, "L"]


class PAIRED(Learner[PAIREDState]):
    """Trains a teacher to build levels that one student, the antagonist, solves and another not.

    In each update the teacher builds ``num_actors / num_episodes`` levels, and both students play
    them and learn. The teacher's reward, on the last step of a level, is the estimated regret::

        regret = max over episodes of the antagonist's return - mean of the protagonist's

    A level that nobody can solve has no regret, and nor has one that the protagonist has mastered.
    Each actor's first episode counts, so a level has as many whether they are short or long. An
    episode whose return is NaN or infinite is left out, and a level on which a student has no other
    episode has a regret of 0.

    >>> from plrjax.agents import PPO, ActorCritic, MazeEncoder, MazeTeacherNetwork
    >>> from plrjax.envs.maze import Maze, MazeDesigner
    >>> env, designer = Maze(), MazeDesigner(5, 5, num_walls=4)
    >>> student = PPO(ActorCritic(env.action_space, encoder=MazeEncoder()))
    >>> teacher = PPO(MazeTeacherNetwork())
    >>> paired = PAIRED(env, designer, student, teacher, num_actors=8, num_steps=16)
    >>> jax.eval_shape(paired.init, jax.random.key(0)).regrets.shape
    (4,)

    Attributes:
        env: The students' environment.
        designer: The teacher's environment. Its own rewards are added to the regret.
        agent: The config of both students, which start from different parameters.
        teacher: An agent for the designer's observations and actions.
        num_actors: Environments that each student plays side by side.
        num_steps: Steps of each actor in a rollout. Every rollout starts on new levels, so this is
            also a limit on the students' episodes. By default it is the environment's own time
            limit, or 128 if the environment states none.
        num_episodes: Actors of each student that play the same level.
        decay_updates: If given, all learning rates fall linearly to 0 over this many updates.
        mesh: If given, the students' actors are spread over its devices.

    References:
        Dennis et al. 2020, Emergent Complexity and Zero-shot Transfer via Unsupervised Environment
        Design, arXiv 2012.02096.
    """

    env: Env = static()
    designer: Designer = static()
    agent: Annotated[Agent, rules.instance(Agent)]
    teacher: Annotated[Agent, rules.instance(Agent)]
    num_actors: rules.Size = static(default=32)
    num_steps: int | None = static(default=None)
    _: dataclasses.KW_ONLY
    num_episodes: rules.Size = static(default=2)
    decay_updates: rules.Positive | None = None
    mesh: Mesh | None = static(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("env", "designer"):
            check_env(name, getattr(self, name))
        checks.function("designer.level", getattr(self.designer, "level", None), "state -> level")
        checks.size("num_steps", self._num_steps)
        if self.num_actors % self.num_episodes:
            raise ValueError(
                f"num_episodes must divide the {self.num_actors} actors, got {self.num_episodes}"
            )
        if self.mesh is not None:
            sharding.check(self.mesh, self.num_actors)
        self.agent.check_rollout_shape(self._num_steps, self.num_actors)
        self.teacher.check_rollout_shape(self.designer.num_steps, self._num_levels)

    def init(self, key: Key) -> PAIREDState:
        """Makes the two students and the teacher.

        Args:
            key: A random key.

        Returns:
            The state. Its levels are blank until the first step.
        """
        keys, n = jax.random.split(key, 3), self._num_levels

        def first_sights() -> tuple[PyTree, PyTree, PyTree]:
            canvas, draft = self.designer.reset(key, jnp.int32(0))
            level = self.designer.level(draft)
            return canvas, level, self.env.reset(key, level)[0]

        canvas, level, observation = jax.tree.map(jnp.zeros_like, jax.eval_shape(first_sights))
        return PAIREDState(
            agent=self.agent.init(keys[0], observation),
            antagonist=self.agent.init(keys[1], observation),
            teacher=self.teacher.init(keys[2], canvas),
            levels=jax.tree.map(lambda x: jnp.zeros((n, *x.shape), x.dtype), level),
            regrets=jnp.zeros(n, jnp.float32),
        )

    def step(self, key: Key, state: PAIREDState) -> tuple[PAIREDState, Metrics]:
        """Builds levels, lets both students play them, and updates all three agents.

        Args:
            key: A random key.
            state: The state of all three.

        Returns:
            The new state, and metrics. ``train/return``, ``train/success`` and ``train/finished``
            are the means over the protagonist's first episodes, and ``agent/...`` are from its
            update. The others are ``antagonist/...`` and ``teacher/...``, which has the mean
            ``regret``.
        """
        build_key, students_key, teacher_key = jax.random.split(key, 3)
        progress: Scalar = 0.0
        if self.decay_updates is not None:
            budget = checks.scalar("decay_updates", self.decay_updates)
            progress = state.agent.num_updates.astype(jnp.float32) / budget
        levels, trajectory, steps = self._build(build_key, state.teacher)

        # One program serves both students, which halves the time to compile.
        students = jax.tree.map(lambda *x: jnp.stack(x), state.agent, state.antagonist)
        students, returns, played, learned = jax.vmap(self._train, (0, 0, None, None))(
            jax.random.split(students_key), students, levels, progress
        )
        returns = jnp.where(jnp.isfinite(returns), returns, jnp.nan)
        regrets = jnp.nan_to_num(jnp.nanmax(returns[1], axis=1) - jnp.nanmean(returns[0], axis=1))
        trajectory = trajectory.replace(reward=trajectory.reward.at[-1].add(regrets))
        teacher, taught = self.teacher.update(
            teacher_key, state.teacher, self.teacher.add_advantages(trajectory), steps, progress
        )

        groups = {
            "train": take(played, 0),
            "agent": take(learned, 0),
            "antagonist": take(learned | played, 1),
            "teacher": taught | {"regret": regrets.mean()},
        }
        after = PAIREDState(take(students, 0), take(students, 1), teacher, levels, regrets)
        return sharding.replicate(self.mesh, after), prefixed(groups)

    def params(self, state: PAIREDState) -> PyTree:
        return state.agent.params

    @property
    def policy(self) -> Callable[..., Policy]:
        """The agent's own ``policy`` method, which can be pickled without the environment."""
        return self.agent.policy

    @property
    def steps_per_update(self) -> int:
        """The steps of both students. Building a level takes no step of their environment."""
        return 2 * self.num_actors * self._num_steps

    def with_budget(self, updates: Scalar, env_steps: Scalar) -> Self:
        return self.replace(decay_updates=jnp.minimum(updates, env_steps / self.steps_per_update))

    def with_params(self, state: PAIREDState, params: PyTree) -> PAIREDState:
        """Starts both students from a trained agent.

        Args:
            state: A state from ``init``.
            params: The trained agent's parameters.

        Returns:
            The state with those parameters.
        """
        return state.replace(
            agent=self.agent.with_params(state.agent, params),
            antagonist=self.agent.with_params(state.antagonist, jax.tree.map(jnp.copy, params)),
        )

    def scored_levels(self, state: PAIREDState) -> ScoredLevels:
        return ScoredLevels(state.levels, state.regrets, jnp.ones(self._num_levels, bool))

    @property
    def _num_levels(self) -> int:
        return self.num_actors // self.num_episodes

    @property
    def _num_steps(self) -> int:
        if self.num_steps is None:
            return time_limit_of(self.env) or _STEPS_WITHOUT_LIMIT
        return self.num_steps

    def _build(self, key: Key, teacher: AgentState) -> tuple[PyTree, Trajectory, Steps]:
        start_key, key = jax.random.split(key)
        env, policy = _ShowingLevels(self.designer), self.teacher.behavior(teacher)
        builders = start(start_key, env, policy, jnp.zeros(self._num_levels, jnp.int32))
        _, trajectory, steps = rollout(key, env, policy, builders, self.designer.num_steps)
        return take(steps.info["level"], -1), trajectory, steps

    def _train(
        self, key: Key, student: AgentState, levels: PyTree, progress: Scalar
    ) -> tuple[AgentState, Float[Array, "L E"], Metrics, Metrics]:
        start_key, play_key, learn_key = jax.random.split(key, 3)
        policy = self.agent.behavior(student)
        levels = take(levels, jnp.arange(self.num_actors) // self.num_episodes)
        actors = sharding.spread(self.mesh, start(start_key, self.env, policy, levels))
        _, trajectory, steps = rollout(play_key, self.env, policy, actors, self._num_steps)
        trajectory = self.agent.add_advantages(trajectory)
        student, metrics = self.agent.update(learn_key, student, trajectory, steps, progress)
        first = first_episodes(trajectory, steps)
        means = first.metrics()
        played = {name: means[name] for name in ("return", "success", "finished", "num_rejected")}
        return student, first.episode_return.reshape(self._num_levels, -1), played, metrics


class _ShowingLevels(Wrapper):
    """A rollout resets an actor whose episode ends, so the level must be taken before that."""

    env: Designer

    def step(self, key: Key, state: PyTree, action: PyTree) -> EnvStep:
        step = EnvStep(*self.env.step(key, state, action))
        return step._replace(info=step.info | {"level": self.env.level(step.state)})
