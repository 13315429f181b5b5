"""A curriculum for a training loop that steps a batch of gymnax environments."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from plrjax._core import checks
from plrjax._core.arrays import TrueIndex, gather_rows, positions
from plrjax._core.control import put, repeated, select, when
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, Private, PyTree, Scalar
from plrjax.curricula import diagnosis
from plrjax.curricula.base import Curriculum, CurriculumState
from plrjax.envs.actions import Discrete
from plrjax.envs.adapters.gymnax import num_step_values
from plrjax.envs.base import Env, EnvStep
from plrjax.envs.driven import Driven, DrivenState, Lesson, scores_by_policy
from plrjax.rollouts import Decision, Policy, play_episodes, with_next_values
from plrjax.scoring.trajectory import Trajectory, add_advantages

Act: TypeAlias = Callable[[Key, PyTree], Decision | tuple[PyTree, jax.Array]]

_LOGGED = "returned_episode"  # The names of a `LogWrapper`'s entries in `info` begin with this.
_KEYS = "pass jax.random.split(key, num_envs), with no vmap over the environments"
_HOW = "pass step a policy: a function (key, observations) -> (actions, values)"


class DropInState(Node):
    """The state of a ``DropIn``, which takes the place of the environments' state in a loop.

    Attributes:
        driven: The ``DrivenState``, with the ``curriculum``'s state and the ``drawn`` levels.
        num_steps: The number of steps that each environment has taken.
    """

    driven: DrivenState
    num_steps: Int[Array, ""]
    logged: Private[dict[str, jax.Array]]  # [B] a `LogWrapper`'s record of the last whole episode.
    # If the curriculum may read values: [B] the observations now, and [T, B] those before and after
    # each step since its last update.
    seen: Private[tuple[PyTree, PyTree, PyTree] | None]


class DropIn:
    """Stands in for gymnax's ``reset`` and ``step`` under ``vmap``, with a curriculum inside.

    Every episode starts on a level that the curriculum draws, and may outlast any number of
    rollouts. The methods work under ``jit``, ``scan`` and a ``vmap`` over seeds. A curriculum that
    is doing nothing says why in a warning.

    >>> import plrjax
    >>> env = plrjax.envs.from_gymnax("CartPole-v1")
    >>> envs = DropIn(env, plrjax.Forecast(plrjax.Box({"length": (0.2, 2.0)})))
    >>> keys = jax.random.split(jax.random.key(0), 8)
    >>> observation, state = envs.reset(keys)
    >>> observation, state, reward, *flags, info = envs.step(keys, state, jnp.zeros(8, int))
    >>> reward.shape, state.driven.drawn.levels["length"].shape
    ((8,), (8,))

    Args:
        env: The environment. ``from_gymnax(env, params=env_params)`` makes one of the loop's own.
        curriculum: The curriculum that draws the levels.
        update_every: The number of steps between two updates of the curriculum. The length of the
            loop's rollouts is a good choice.
        gamma: The agent's discount.
        gae_lambda: The lambda of the advantages that some scores read.
    """

    def __init__(
        self,
        env: Env,
        curriculum: Curriculum,
        *,
        update_every: int = 128,
        gamma: Scalar = 0.99,
        gae_lambda: Scalar = 0.95,
    ) -> None:
        self._driven = Driven(env, curriculum, update_every)
        checks.fraction("gamma", gamma)
        checks.fraction("gae_lambda", gae_lambda)
        self._gamma, self._gae_lambda = gamma, gae_lambda
        self._num_values, self._warned = num_step_values(env), set[str]()
        needs = curriculum.needs()
        self._restarts = needs.restarts_in is not None
        own = gamma if needs.gamma is None else needs.gamma
        if checks.is_concrete(own) and checks.is_concrete(gamma) and not np.allclose(own, gamma):
            raise ValueError(
                f"{type(curriculum).__name__} has gamma={own} and DropIn has gamma={gamma}; give "
                "both the agent's discount"
            )
        self._reads_values = self._restarts or scores_by_policy(curriculum)

    def reset(self, keys: Key) -> tuple[PyTree, DropInState]:
        """Starts the curriculum afresh, and an episode in every environment. Call this only once.

        Args:
            keys: [B] a random key for each environment.

        Returns:
            The [B] first observations, and the state.
        """
        observation, driven = self._driven._reset(checks.first_key(keys, _KEYS), len(keys))
        info = self._driven._blank_step(driven.inner, len(keys)).info
        logged = {name: x for name, x in info.items() if name.startswith(f"{_LOGGED}_")}
        seen = None
        if self._reads_values:
            seen = observation, *repeated((observation, observation), self._driven.update_every)
        return observation, DropInState(driven, jnp.int32(0), logged, seen)

    def step(self, keys: Key, state: DropInState, action: PyTree, policy: Act | None = None) -> Any:
        """Steps every environment, and resets those whose episodes end.

        Args:
            keys: [B] a random key for each environment.
            state: The state from ``reset`` or from the last step.
            action: [B] an action for each environment.
            policy: A function ``(key, observations) -> (actions, values)`` with the agent's present
                parameters, for any number of observations. It may return a ``Decision`` instead.
                Scores of values, curricula that scout, and ``Rewind`` need it.

        Returns:
            What the environment's own ``step`` returns under ``vmap``: the observations, the state,
            the rewards, ``done`` and ``info``; or since gymnax 1.0, ``terminated`` and
            ``truncated`` in the place of ``done``.
        """
        _check_state(state)
        if policy is None and self._restarts:
            self._refuse("restarts episodes, and cuts them short at the agent's values")
        key, value_key = jax.random.split(checks.first_key(keys, _KEYS))
        rows = state.driven.drawn.serial.shape
        checks.shape("the batch of actions", np.empty(checks.batch_size("action", action)), rows)
        if isinstance(self._driven.env.action_space, Discrete):
            checks.shape("action", action, rows)
        agent, row = None if policy is None else _as_policy(policy), state.driven.num_unseen
        learn = functools.partial(self._learn, agent, state)
        step = self._driven._step(key, state.driven, action, learn)

        seen = state.seen
        if seen is not None:
            seen = step.observation, *put(seen[1:], row, (seen[0], step.info["final_observation"]))
        if agent is not None and self._restarts:
            step = self._with_cuts_paid(value_key, agent, step)
        logged, info = _logs(state, step)
        after = DropInState(step.state, state.num_steps + 1, logged, seen)
        if self._num_values == 5:
            return step.observation, after, step.reward, step.done, info
        flags = {"terminated": step.terminated, "truncated": step.truncated}
        return step.observation, after, step.reward, *flags.values(), info | flags

    def metrics(self, state: DropInState) -> Metrics:
        """Returns the curriculum's metrics.

        Args:
            state: The state from ``reset`` or ``step``.

        Returns:
            Scalars by name. ``scouted_steps`` are the environment steps that the loop did not see.
        """
        return self._driven.metrics(_check_state(state).driven)

    def _learn(
        self, policy: Policy | None, old: DropInState, key: Key, lesson: Lesson
    ) -> CurriculumState:
        """Updates the curriculum from the steps since its last update, and lets it scout."""
        curriculum, every = self._driven.curriculum, self._driven.update_every
        value_key, visit_key, scout_key = jax.random.split(key, 3)
        if policy is not None and old.seen is not None:
            last = old.seen[0], lesson.last_observation
            before, after = jax.tree.map(lambda x, y: x.at[-1].set(y), old.seen[1:], last)
            valued = _valued(value_key, policy, lesson.trajectory, before, after)
            lesson = lesson._replace(trajectory=self._with_advantages(valued))

        def play(key: Key, levels: PyTree) -> Trajectory:
            if policy is None:
                self._refuse("plays levels of its own to score them")
            played = play_episodes(key, self._driven.env, policy, levels, every)
            return self._with_advantages(played)

        state = lesson.teach(visit_key, curriculum, f"For a score of values, {_HOW}.", policy)
        state = curriculum.scout(scout_key, state, play)
        self._watch(state, (old.num_steps + 1) // every)
        return state

    def _with_advantages(self, trajectory: Trajectory) -> Trajectory:
        if trajectory.value is None:
            return trajectory
        return add_advantages(trajectory, self._gamma, self._gae_lambda)

    def _with_cuts_paid(self, key: Key, policy: Policy, step: EnvStep) -> EnvStep:
        """Ends an episode that a restart cuts short with the value that it still had to come.

        Most loops treat every ending as a termination, and would learn that such states are worth
        nothing.
        """
        is_cut = step.info["restarted"] & step.truncated & ~step.terminated

        def paid(reward: jax.Array) -> jax.Array:
            value = policy.act(key, None, step.info["final_observation"])[1].value
            if value is None:
                raise ValueError("Rewind needs values, so policy must return (actions, values)")
            rest = checks.scalar("gamma", self._gamma) * value.astype(jnp.float32)
            return reward + jnp.where(is_cut, rest, 0)

        reward = when(is_cut.any(), paid, step.reward.astype(jnp.float32))
        flags = step.terminated | is_cut, step.truncated & ~is_cut
        info = dict(step.info)
        if "discount" in info:  # gymnax's is 0 at a termination.
            info["discount"] = select(is_cut, jnp.zeros_like(info["discount"]), info["discount"])
        return EnvStep(step.observation, step.state, reward, *flags, info)

    def _watch(self, state: CurriculumState, num_updates: jax.Array) -> None:
        """Has the host diagnose the curriculum, a few times in a run."""

        def warn(is_due: Any, curriculum: Curriculum, metrics: Metrics, count: Any) -> None:
            if is_due:  # Under vmap, every row comes here.
                numbers = {name: x.item() for name, x in metrics.items() if x.size == 1}
                curriculum = jax.tree.map(np.asarray, curriculum)
                diagnosis.warn_if_idle(curriculum, numbers, int(count), self._warned)

        curriculum = self._driven.curriculum
        is_due = jnp.isin(num_updates, jnp.array(diagnosis.CHECK_AT, jnp.int32))

        def check(_: None) -> None:
            jax.debug.callback(warn, is_due, curriculum, curriculum.metrics(state), num_updates)

        when(is_due, check, None)

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"this {type(self._driven.curriculum).__name__} {reason}, so {_HOW}")


def _check_state(state: DropInState) -> DropInState:
    checks.instance(
        "state", state, DropInState, "it comes from DropIn.reset, not the environment's"
    )
    return state


def _as_policy(act: Act) -> Policy:
    checks.function("policy", act, "(key, observations) -> (actions, values)")

    def decide(key: Key, memory: None, observation: PyTree) -> tuple[None, Decision]:
        result = act(key, observation)
        if isinstance(result, Decision):
            return memory, result
        if type(result) is not tuple or len(result) != 2:
            raise TypeError(
                f"policy must return (actions, values) or a Decision, got {type(result).__name__}"
            )
        rows = (checks.batch_size("observations", observation),)
        checks.shape("the policy's values", result[1], rows, (*rows, 1))
        return memory, Decision(result[0], value=result[1].reshape(rows))

    return Policy(decide)


def _valued(
    key: Key, policy: Policy, trajectory: Trajectory, before: PyTree, after: PyTree
) -> Trajectory:
    """Adds the policy's values and logits, from [T, B] observations before and after each step."""
    rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), before)
    decision = policy.act(key, None, rows)[1]
    value, logits = jax.tree.map(
        lambda x: x.reshape(*trajectory.reward.shape, *x.shape[1:]).astype(jnp.float32),
        (decision.value, decision.logits),
    )

    def value_of(observation: PyTree) -> jax.Array:
        return jnp.asarray(policy.act(key, None, observation)[1].value, jnp.float32)

    return with_next_values(trajectory.replace(value=value, logits=logits), value_of, (after,))


def _logs(state: DropInState, step: EnvStep) -> tuple[dict[str, jax.Array], dict[str, PyTree]]:
    """Keeps a ``LogWrapper``'s record from level to level, with whole episodes only.

    Returns:
        The record, and the step's ``info`` with it.
    """
    if _LOGGED not in step.info:
        return state.logged, step.info
    is_whole = step.done & ~step.info.get("restarted", jnp.bool_(False))
    logged = select(is_whole, {name: step.info[name] for name in state.logged}, state.logged)
    if (restarted := step.info.get("restarted")) is not None:
        # These environments may never finish a whole episode, and would skew a mean over all.
        others = TrueIndex.of(~restarted)
        lent = gather_rows(logged, others.nth(positions(restarted) % others.count.clip(1)))
        logged = select(restarted & (others.count > 0), lent, logged)
    info = step.info | logged | {_LOGGED: is_whole}
    if "timestep" in info:  # purejaxrl's count of all an environment's steps.
        info["timestep"] = jnp.full_like(info["timestep"], state.num_steps + 1)
    return logged, info
