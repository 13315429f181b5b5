"""A batch of environments with a curriculum inside, for a training loop that has no curricula."""

from typing import Annotated, Any, NoReturn

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from plrjax._core import checks, rules
from plrjax._core.config import Config, static
from plrjax._core.control import put, repeated, strongly_typed, when
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, Private, PyTree
from plrjax.curricula.base import Curriculum, CurriculumState, Ticket
from plrjax.envs.actions import random_action
from plrjax.envs.base import Env, EnvStep, check_env, settled_reset, success_of
from plrjax.scoring.trajectory import Trajectory

_LEAST_RESETS, _RESETS_PER_BATCH = 8, 16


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


class Driven(Config):
    """Environments that reset themselves, each time to a level that a curriculum draws.

    The curriculum's state is carried inside the environments' state, and the curriculum learns from
    their rewards. So a loop that steps a batch with automatic resets gets a curriculum, and needs
    no other change. The curriculum sees no value estimates and cannot scout. That suits
    ``Uniform``, the teachers, ``Forecast``, and PLR with a score of outcomes, such as
    ``"learnability"``.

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
        update_every: The number of steps between two updates of the curriculum.
    """

    env: Env = static()
    curriculum: Annotated[Curriculum, rules.instance(Curriculum)]
    update_every: rules.Size = static(default=32)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_env("env", self.env)

    def reset(self, key: Key, num_envs: int) -> tuple[PyTree, DrivenState]:
        """Starts the curriculum afresh, and an episode in every environment. Call this only once.

        Args:
            key: One random key, for the whole batch.
            num_envs: B, the number of environments. It must be static under ``jit``.

        Returns:
            The [B] first observations, and the state.

        Raises:
            ValueError: If the curriculum scouts, for which it would need the policy.
        """
        n = checks.count("num_envs", num_envs)
        init_key, key = jax.random.split(key)
        curriculum = self.curriculum.init(init_key, n)
        jax.eval_shape(lambda: self.curriculum.scout(key, curriculum, self._refuse_to_scout))
        curriculum, (drawn, observation, inner) = self._start(key, curriculum, jnp.ones(n, bool))

        def one_row() -> tuple[Ticket, Trajectory]:
            action = jax.vmap(lambda: random_action(key, self.env.action_space), axis_size=n)()
            return drawn, _record(self._step_all(key, inner, action))

        unseen = repeated(jax.tree.map(jnp.zeros_like, jax.eval_shape(one_row)), self.update_every)
        return observation, DrivenState(curriculum, drawn, inner, unseen, jnp.int32(0))

    def step(self, key: Key, state: DrivenState, action: PyTree) -> EnvStep:
        """Steps every environment, and resets those whose episodes end.

        Args:
            key: One random key, for the whole batch.
            state: The state from ``reset`` or from the last step.
            action: [B] an action for each environment.

        Returns:
            An ``EnvStep`` of [B]. Where an episode has ended, the observation is the first of the
            next episode, and ``info["final_observation"]`` is the last of the old one.
        """
        checks.state(state, DrivenState, "Driven")
        step_key, reset_key = jax.random.split(key)
        step = self._step_all(step_key, state.inner, action)
        unseen = put(state.unseen, state.num_unseen, (state.drawn, _record(step)))
        num_unseen = (state.num_unseen + 1) % self.update_every
        curriculum = when(
            num_unseen == 0, lambda old: self.curriculum.update(old, *unseen), state.curriculum
        )
        episodes = state.drawn, step.observation, step.state
        curriculum, (drawn, observation, inner) = self._restart(
            reset_key, curriculum, episodes, step.done
        )
        return step._replace(
            observation=observation,
            state=DrivenState(curriculum, drawn, inner, unseen, num_unseen),
            info=step.info | {"final_observation": step.observation},
        )

    def metrics(self, state: DrivenState) -> Metrics:
        """Returns the curriculum's metrics.

        Args:
            state: The state from ``reset`` or ``step``.

        Returns:
            Scalars by name, as from ``curriculum.metrics``.
        """
        return self.curriculum.metrics(state.curriculum)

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


def _record(step: EnvStep) -> Trajectory:
    reward = step.reward.astype(jnp.float32)
    return Trajectory(reward, step.terminated, step.truncated, success=success_of(step.info))
