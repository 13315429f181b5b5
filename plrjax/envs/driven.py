"""A batch of environments with a curriculum inside, for a training loop that has no curricula."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from plrjax._core import checks, rules
from plrjax._core.config import Config, static
from plrjax._core.control import put, repeated, select, strongly_typed, when
from plrjax._core.description import all_needs
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, Private, PyTree
from plrjax.curricula import restarts as seam
from plrjax.curricula.base import Curriculum, CurriculumState, Ticket
from plrjax.envs.actions import random_action
from plrjax.envs.base import Env, EnvStep, check_env, settled_reset, success_of
from plrjax.scoring.trajectory import Trajectory

_LEAST_RESETS, _RESETS_PER_BATCH = 8, 16


class _Window(Node):
    """The restarts that hold until the curriculum's next update, and the states visited so far."""

    restarts: seam.Restarts
    progress: seam.Progress
    visits: seam.Visits


class Lesson(NamedTuple):
    """What the curriculum is to learn from at an update.

    Attributes:
        state: The curriculum's state.
        drawn: [T, B] the ticket of each step since the last update.
        trajectory: [T, B] those steps.
        visits: The states that the actors were in, if the curriculum restarts actors.
        last_observation: [B] the observations after the last step, before any reset.
    """

    state: CurriculumState
    drawn: Ticket
    trajectory: Trajectory
    visits: seam.Visits | None
    last_observation: PyTree

    def teach(
        self, key: Key, curriculum: Curriculum, advice: str, policy: Any = None
    ) -> CurriculumState:
        """Returns the curriculum's state once it has seen the steps and the visits.

        Args:
            advice: What to add to the error of a score that lacks the policy's values.
        """
        try:
            state = curriculum.update(self.state, self.drawn, self.trajectory)
        except ValueError as error:
            if policy is None and scores_by_policy(curriculum):
                error.add_note(advice)
            raise
        if self.visits is None:
            return state
        return curriculum.visit(key, state, self.trajectory, self.visits, policy)


def scores_by_policy(curriculum: Curriculum) -> bool:
    """Returns whether a curriculum has a score that may read the policy's values or logits."""
    return any(x.score not in (None, "learnability") for _, x in all_needs(curriculum.needs()))


class DrivenState(Node):
    """The state of a ``Driven``. Only ``drawn`` and ``inner`` have a batch axis.

    Attributes:
        curriculum: The curriculum's state, for ``curriculum.metrics`` and for saving.
        drawn: [B] the ticket that each environment is playing, with its ``levels``.
        inner: [B] each environment's own state.
    """

    curriculum: CurriculumState
    drawn: Ticket
    inner: PyTree
    unseen: Private[tuple[Ticket, Trajectory]]  # [T, B] the steps since the last update.
    num_unseen: Private[Int[Array, ""]]
    window: Private[_Window | None] = None  # For a curriculum that restarts actors.


_Learn = Callable[[Key, Lesson], CurriculumState]


class Driven(Config):
    """Environments that reset themselves, each time to a level that a curriculum draws.

    The curriculum's state is carried inside the environments' state, and the curriculum learns from
    their rewards. So a loop that steps a batch with automatic resets gets a curriculum, and needs
    no other change. The curriculum sees no value estimates and cannot scout. That suits
    ``Uniform``, the teachers, ``Forecast``, ``Rewind``, and PLR with a score of outcomes, such as
    ``"learnability"``. ``plrjax.DropIn`` takes a policy too, and so any curriculum.

    >>> import plrjax
    >>> teacher = plrjax.ADR(plrjax.Box({"length": (0.2, 2.0)}), return_range=(20, 500))
    >>> envs = Driven(plrjax.envs.from_gymnax("CartPole-v1"), teacher)
    >>> observation, state = envs.reset(jax.random.key(0), 8)
    >>> step = jax.jit(envs.step)(jax.random.key(1), state, jnp.zeros(8, int))
    >>> step.reward.shape, step.state.drawn.levels["length"].shape
    ((8,), (8,))

    Attributes:
        env: The environment, of which a batch of copies is played.
        curriculum: The curriculum that draws the levels.
        update_every: The number of steps between two updates of the curriculum. A restarted
            episode of ``Rewind`` is truncated at the next update.
    """

    env: Env = static()
    curriculum: Annotated[Curriculum, rules.instance(Curriculum)]
    update_every: rules.Size = static(default=32)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_env("env", self.env)
        seam.check_same_env(self.curriculum, self.env)

    def reset(
        self, key: Key, num_envs: int, resume: CurriculumState | None = None
    ) -> tuple[PyTree, DrivenState]:
        """Starts the curriculum, and an episode in every environment. Call this only once.

        Args:
            key: One random key, for the whole batch.
            num_envs: B, the number of environments. It must be static under ``jit``.
            resume: A state of the curriculum for B actors, to go on from. By default it is new.

        Returns:
            The [B] first observations, and the state.

        Raises:
            ValueError: If the curriculum scouts, for which it would need the policy.
        """
        observation, state = self._reset(key, num_envs, resume)
        jax.eval_shape(lambda: self.curriculum.scout(key, state.curriculum, self._refuse_to_scout))
        return observation, state

    def step(self, key: Key, state: DrivenState, action: PyTree) -> EnvStep:
        """Steps every environment, and resets those whose episodes end.

        Args:
            key: One random key, for the whole batch.
            state: The state from ``reset`` or from the last step.
            action: [B] an action for each environment.

        Returns:
            An ``EnvStep`` of [B]. Where an episode has ended, the observation is the first of the
            next episode, and ``info["final_observation"]`` is the last of the old one. Under
            ``Rewind``, an episode that ends where ``info["restarted"]`` is true was not played
            whole from a true start. Learn from it, but leave it out of every logged return.
        """
        checks.state(state, DrivenState, "Driven")
        advice = "This loop has no policy, so use a score such as 'learnability'."
        return self._step(key, state, action, lambda key, x: x.teach(key, self.curriculum, advice))

    def metrics(self, state: DrivenState) -> Metrics:
        """Returns the curriculum's metrics.

        Args:
            state: The state from ``reset`` or ``step``.

        Returns:
            Scalars by name, as from ``curriculum.metrics``.
        """
        return self.curriculum.metrics(state.curriculum)

    def _reset(
        self, key: Key, num_envs: int, resume: CurriculumState | None = None
    ) -> tuple[PyTree, DrivenState]:
        n = checks.count("num_envs", num_envs)
        init_key, key = jax.random.split(key)
        curriculum = self.curriculum.init(init_key, n)
        if resume is not None:
            checks.state(resume, type(curriculum), type(self.curriculum).__name__)
            curriculum = checks.rows_like(
                f"for {n} environments, resume", resume, repeated(curriculum, 1)
            )
        restarts, window = self.curriculum.restarts(key, curriculum), None
        draws = jnp.ones(n, bool) if restarts is None else ~restarts.where
        curriculum, (drawn, *states) = self._start(key, curriculum, draws)
        row = jax.tree.map(jnp.zeros_like, drawn), _record(self._blank_step(states[1], n))
        if restarts is not None:
            progress = seam.Progress.start(n)
            states = select(draws, states, list(seam.next_start(restarts, progress)))
            rows = self.update_every // restarts.stride(self.update_every)
            visits = seam.Visits(*repeated((states[0], states[1]), rows), jnp.ones(n, bool))
            window = _Window(restarts, progress, visits)
        unseen = repeated(row, self.update_every)
        return states[0], DrivenState(curriculum, drawn, states[1], unseen, jnp.int32(0), window)

    def _step(self, key: Key, state: DrivenState, action: PyTree, learn: _Learn) -> EnvStep:
        step_key, reset_key = jax.random.split(key)
        step = self._step_all(step_key, state.inner, action)
        window, num_unseen = state.window, (state.num_unseen + 1) % self.update_every
        if window is not None:
            step = _cut(step, seam.cuts(window.restarts, window.progress, num_unseen == 0))
            step = step._replace(info=step.info | {"restarted": window.restarts.where})
            window = window.replace(progress=window.progress.after(step.done))
        unseen = put(state.unseen, state.num_unseen, (state.drawn, _record(step)))
        update = functools.partial(
            self._update, jax.random.fold_in(key, 2), learn, unseen, step.observation
        )
        curriculum, window = when(num_unseen == 0, update, (state.curriculum, window))

        states, needs_level = (step.observation, step.state), step.done
        if window is not None:
            where, starts = window.restarts.where, (window.restarts, window.progress)
            dropped = where & ~step.done & (num_unseen == 0)
            step = _cut(step, dropped)
            step = step._replace(info=step.info | {"restarted": step.info["restarted"] | dropped})
            goes_back, needs_level = step.done & where, step.done & ~where
            states = when(
                goes_back.any(),
                lambda old: select(goes_back, seam.next_start(*starts), old),
                states,
            )
        curriculum, (drawn, observation, inner) = self._restart(
            reset_key, curriculum, (state.drawn, *states), needs_level
        )
        if window is not None:
            window = self._visited(window, num_unseen, (observation, inner), step.done)
        return step._replace(
            observation=observation,
            state=DrivenState(curriculum, drawn, inner, unseen, num_unseen, window),
            info=step.info | {"final_observation": step.observation},
        )

    def _update(
        self,
        key: Key,
        learn: _Learn,
        unseen: tuple[Ticket, Trajectory],
        observation: PyTree,
        old: tuple[CurriculumState, Any],
    ) -> tuple[CurriculumState, _Window | None]:
        """Shows the curriculum the steps since its last update, and asks for the next restarts."""
        (learn_key, key), (state, window) = jax.random.split(key), old
        visits = None if window is None else window.visits
        state = learn(learn_key, Lesson(state, *unseen, visits, observation))
        if window is None:
            return state, None
        progress = seam.Progress.start(len(window.restarts.where))
        return state, window.replace(
            restarts=self.curriculum.restarts(key, state), progress=progress
        )

    def _visited(self, window: _Window, t: jax.Array, states: PyTree, begins: jax.Array) -> _Window:
        """Keeps the states before step ``t`` of the window, if the curriculum wants to see them."""
        visits, stride = window.visits, window.restarts.stride(self.update_every)
        old = visits.observation, visits.env_state
        kept = when(t % stride == 0, lambda old: put(old, t // stride, states), old)
        return window.replace(visits=seam.Visits(*kept, jnp.where(t == 0, begins, visits.at_start)))

    def _blank_step(self, inner: PyTree, n: int) -> EnvStep:
        """Returns zeros in the shapes of a step from [n] states."""

        def step(key: Key) -> EnvStep:
            action = random_action(key, self.env.action_space)
            return self._step_all(key, inner, repeated(action, n))

        return jax.tree.map(jnp.zeros_like, jax.eval_shape(step, jax.random.key(0)))

    def _step_all(self, key: Key, inner: PyTree, action: PyTree) -> EnvStep:
        keys = jax.random.split(key, checks.batch_size("action", action))
        step = strongly_typed(EnvStep(*jax.vmap(self.env.step)(keys, inner, action)))
        return step._replace(
            terminated=step.terminated.astype(bool), truncated=step.truncated.astype(bool)
        )

    def _start(self, key: Key, state: CurriculumState, where: Bool[Array, "n"]) -> PyTree:
        """Draws levels and resets. Returns the new state, and (ticket, observations, states)."""
        draw_key, key = jax.random.split(key)
        state, drawn = self.curriculum.sample(draw_key, state, len(where), where)
        keys = jax.random.split(key, len(where))
        first = jax.vmap(lambda *given: settled_reset(self.env, *given))(keys, drawn.levels)
        return strongly_typed((state, (drawn, *first)))

    def _restart(
        self, key: Key, state: CurriculumState, episodes: PyTree, done: Bool[Array, "B"]
    ) -> tuple[CurriculumState, PyTree]:
        """Starts new episodes in the environments that are done, a few environments at a time.

        In a large batch some episode ends on most steps, but rarely many, so resetting the whole
        batch would waste most of the work.
        """
        n = len(done)
        size = min(max(n // _RESETS_PER_BATCH, _LEAST_RESETS), n)

        def some(carry: PyTree) -> PyTree:
            key, state, episodes, waiting = carry
            key, own_key = jax.random.split(key)
            (rows,) = jnp.nonzero(waiting, size=size, fill_value=n)
            state, fresh = self._start(own_key, state, rows < n)
            return key, state, put(episodes, rows, fresh), put(waiting, rows, False)

        first = key, state, episodes, done
        return jax.lax.while_loop(lambda carry: carry[-1].any(), some, first)[1:3]

    def _refuse_to_scout(self, *given: Any) -> NoReturn:
        raise ValueError(
            f"this {type(self.curriculum).__name__} plays levels of its own to score them, which "
            "needs the policy; use one that does not, such as PLR with robust=False"
        )


def _cut(step: EnvStep, where: Bool[Array, "B"]) -> EnvStep:
    return step._replace(truncated=step.truncated | (where & ~step.terminated))


def _record(step: EnvStep) -> Trajectory:
    reward = step.reward.astype(jnp.float32)
    return Trajectory(reward, step.terminated, step.truncated, success=success_of(step.info))
