"""gymnax environments, and any with their interface, as an ``Env``."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from plrjax._core import checks
from plrjax._core.control import select, strongly_typed, when_or_masked
from plrjax._core.errors import needing
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import ActionSpace, random_action
from plrjax.envs.adapters import gymnax_params
from plrjax.envs.adapters import spaces as foreign_spaces
from plrjax.envs.adapters.base import as_flag, require, standardized
from plrjax.envs.adapters.quirks import is_gymnax_0
from plrjax.envs.adapters.wrapping import KnownWrappers, layers
from plrjax.envs.base import Env, EnvStep, fields_except, key_of_seed

TIME_LIMITS = ("max_steps_in_episode", "max_timesteps")  # gymnax's name, and Craftax's.
_STEP_KEYS = ("terminated", "truncated", "final_observation")
_TIME_OUT_KEYS = ("truncated", "truncation", "TimeLimit.truncated")  # In a five-value `info`.
_CLOCKS = ("time", "timestep")  # The count of steps in a state, in gymnax and in Craftax.
_MAX_REPEATS = 1000  # The most times that a wrapper is assumed to repeat an action.
_WRAPPERS = KnownWrappers(
    packages=("gymnax",),
    inner="_env",
    removed=(),
    kept=(
        "FlattenObservationWrapper",
        "GymnaxWrapper",
        "LegacyStepAPIWrapper",
        "LogWrapper",
        "StickyActionWrapper",
    ),
)


def from_gymnax(
    env: Any,
    to_params: Callable[[PyTree], Any] | None = None,
    *,
    params: Any = None,
    time_limit: str | Literal[False] | None = None,
) -> Env:
    """Makes an ``Env`` of a gymnax environment, with a six-value or a five-value ``step``.

    A level is a dict of parameter values, a ``"seed"`` that fixes the reset, or both. Parameters
    that gymnax stores but that follow from others, like CartPole's ``total_mass``, are recomputed.

    >>> env = from_gymnax("CartPole-v1")
    >>> observation, state = env.reset(jax.random.key(0), {"length": 0.8, "seed": 7})
    >>> float(env.step(jax.random.key(1), state, 1).reward)
    1.0

    Args:
        env: A registered name, or an environment, wrapped or not.
        to_params: ``level -> params``, for levels that are not such dicts. It runs on every step.
        params: The parameter values for what a level leaves out. ``None`` means
            ``env.default_params``.
        time_limit: The name of the parameter that limits an episode's steps, if it is not
            ``max_steps_in_episode`` or ``max_timesteps``. A five-value ``step`` needs it to tell a
            time-out from a termination. ``False`` says that the environment has no time limit.

    Returns:
        An ``Env``, in whose states ``inner`` is the gymnax environment's own state.
    """
    import gymnax  # This import takes seconds, which only gymnax's users should pay.

    if isinstance(env, str):
        checks.one_of("the gymnax environment", env, gymnax.registered_envs)
        env, _ = gymnax.make(env)
    require(env, "gymnax", "reset", "step", "default_params", "action_space")
    env, _ = _WRAPPERS.unwrap(env)
    if to_params is not None:
        checks.function("to_params", to_params, "level -> params")
    params = env.default_params if params is None else params
    names = gymnax_params.fields_by_name(params)
    if time_limit is None:
        time_limit = next((name for name in TIME_LIMITS if name in names), None)
    elif time_limit is not False:
        checks.one_of("time_limit", time_limit, names)

    # gymnax's `step` also computes a reset. If both are its own, `step_env` can be called instead.
    is_builtin = all(
        getattr(getattr(type(env), name, None), "__module__", "").startswith("gymnax.environments.")
        for name in ("step", "step_env")
    )
    return _GymnaxEnv(env, params, to_params, time_limit or None, is_builtin, time_limit is False)


def gymnax_adapters(env: Env) -> list["_GymnaxEnv"]:
    """Returns the result of ``from_gymnax`` that is inside an ``Env``, as a list of one or none."""
    return [x for x in layers(env, "env") if isinstance(x, _GymnaxEnv)]


def num_step_values(env: Env) -> int:
    """Returns how many values the ``step`` of the gymnax environment inside an ``Env`` gives.

    If there is none inside, that is as many as the installed gymnax's own environments give.
    """
    for adapter in gymnax_adapters(env):
        return len(jax.eval_shape(adapter._raw_step, jax.random.key(0)))
    return 5 if is_gymnax_0() else 6


class GymnaxState(Node):
    """The gymnax environment's own state, ``inner``, with the level and the steps so far."""

    inner: PyTree
    level: PyTree
    time: jax.Array


class _Ending(NamedTuple):
    observation: PyTree
    terminated: jax.Array
    truncated: jax.Array
    in_doubt: jax.Array  # Whether a still higher limit might let the episode go on.


@dataclasses.dataclass(frozen=True, eq=False)
class _GymnaxEnv:
    env: Any
    params: Any
    to_params: Callable[[PyTree], Any] | None
    time_limit: str | None
    is_builtin: bool
    never_times_out: bool = False

    @property
    def action_space(self) -> ActionSpace:
        return foreign_spaces.convert(self._declared_space)

    @property
    def max_steps(self) -> int | None:
        """The default time limit, or ``None`` under ``to_params``. A level may set another."""
        if self.time_limit is None or self.to_params is not None:
            return None
        return int(getattr(self.params, self.time_limit))

    def render(self, state: GymnaxState) -> Any:
        """Draws one state. Classic control is drawn by Gymnasium, which needs pygame."""
        params = self._params(state.level)
        if hasattr(self.env, "render"):
            drawn = self.env.render(state.inner, params)
            return drawn[0] if isinstance(drawn, tuple) else drawn  # A figure and its axes.
        with needing("video"):
            import pygame  # noqa: F401
            from gymnax.visualize.vis_gym import render_gym_frame
        return render_gym_frame(self.env.name, state.inner, params)

    @functools.cached_property
    def _declared_space(self) -> Any:
        with jax.ensure_compile_time_eval():
            return self.env.action_space(self.params)

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, GymnaxState]:
        params = self._params(level)
        if self.to_params is None and "seed" in level:
            key = key_of_seed(level["seed"])
        observation, inner = self.env.reset(key, params)
        first = observation, GymnaxState(inner, strongly_typed(level), jnp.int32(0))
        # A wrapper's bare 0 stays weakly typed, since its steps may add floats to it.
        return strongly_typed(first) if self.is_builtin else jax.tree.map(jnp.asarray, first)

    def step(self, key: Key, state: GymnaxState, action: PyTree) -> EnvStep:
        params = self._params(state.level)
        action = self._foreign(action, params)
        if self.to_params is None and "seed" in state.level:
            key = key_of_seed(key)  # A state may hold keys, which must be of the reset's kind.
        state = state.replace(time=state.time + 1)

        take_step = self._step_from_inside if self.is_builtin else self._step_from_outside
        step = take_step(key, state, action, params)
        step = standardized(step, state)  # gymnax's own reset would have kept the state's dtypes.
        info = {name: value for name, value in step.info.items() if name not in _STEP_KEYS}
        return step._replace(reward=step.reward.reshape(()), info=info)

    def _raw_step(self, key: Key) -> tuple:
        action = self._foreign(random_action(key, self.action_space), self.params)
        return self.env.step(key, self.env.reset(key, self.params)[1], action, self.params)

    def _foreign(self, action: PyTree, params: Any) -> PyTree:
        with jax.ensure_compile_time_eval():  # So that only what depends on the level is traced.
            current = self.env.action_space(params)
        return foreign_spaces.foreign_action(self._declared_space, current, action)

    def _params(self, level: PyTree) -> Any:
        defaults = self.env.default_params
        if self.to_params is not None:
            return gymnax_params.recompute_derived(self.to_params(level), defaults)
        advice = "for other levels, give from_gymnax a function from level to params"
        values = fields_except(level, "seed", advice)
        params = gymnax_params.override(self.params, values)
        return gymnax_params.recompute_derived(params, defaults, given=values)

    def _step_from_inside(
        self, key: Key, state: GymnaxState, action: PyTree, params: Any
    ) -> EnvStep:
        """Steps through gymnax's own ``step_env``, which computes no reset."""
        key = jax.random.split(key)[0]  # The key that gymnax's `step` would pass on.
        step_env = functools.partial(self.env.step_env, key, state.inner, action)
        observation, inner, reward, ended, info = step_env(params)
        if not is_gymnax_0():
            truncated = self.env.is_truncated(inner, params)
            return EnvStep(observation, inner, reward, ended, truncated, info)
        # The two steps differ only in their test of the limit, so XLA computes the rest once.
        limit = params.max_steps_in_episode
        terminated = step_env(params.replace(max_steps_in_episode=limit + 1))[3]
        return EnvStep(observation, inner, reward, terminated, ended & (state.time >= limit), info)

    def _step_from_outside(
        self, key: Key, state: GymnaxState, action: PyTree, params: Any
    ) -> EnvStep:
        """Steps through the environment's own ``step``, and undoes what its reset hides.

        A time-out may be folded into ``done``, and wrappers often leave ``final_observation``
        unchanged. So a step that times out is taken again, with a limit that is one higher. A
        wrapper that repeats actions reaches the limit in fewer of the adapter's steps. So unless
        the environment's count of steps agrees with the adapter's, any ending is also tried again
        with a much higher limit.
        """
        step, has_both_flags = self._call_step(key, state, action, params)
        final = step.info.get("final_observation")
        shapes = functools.partial(jax.tree.map, jnp.shape)
        if final is not None and shapes(final) == shapes(step.observation):
            step = step._replace(observation=select(step.done, final, step.observation))
        if self.time_limit is None:
            return step
        limit = getattr(params, self.time_limit)

        def retake(margin: int, ending: _Ending) -> _Ending:
            longer = dataclasses.replace(params, **{str(self.time_limit): limit + margin})
            again, _ = self._call_step(key, state, action, longer)
            observation = select(again.done, ending.observation, again.observation)
            in_doubt = again.truncated if has_both_flags else again.done
            return _Ending(observation, again.terminated, ending.truncated | ~again.done, in_doubt)

        in_doubt = step.done & (not has_both_flags)
        ending = _Ending(step.observation, step.terminated, step.truncated, in_doubt)
        ending = when_or_masked(step.truncated, functools.partial(retake, 1), ending)
        may_repeat = ending.in_doubt & ~_clocks_agree(state)
        ending = when_or_masked(may_repeat, functools.partial(retake, _MAX_REPEATS), ending)
        observation, terminated, truncated, _ = ending
        return step._replace(observation=observation, terminated=terminated, truncated=truncated)

    def _call_step(
        self, key: Key, state: GymnaxState, action: PyTree, params: Any
    ) -> tuple[EnvStep, bool]:
        """Calls a ``step`` of either form. Returns its result, and whether it had six values.

        In the result, ``terminated`` may still include a time-out.
        """
        result = self.env.step(key, state.inner, action, params)
        if len(result) not in (5, 6):
            raise TypeError(f"env.step must return five or six values, got {len(result)}")
        observation, inner, reward, *flags, info = result
        stated = [as_flag(info[name]) for name in _TIME_OUT_KEYS if name in info]
        if len(flags) == 2:
            terminated, truncated = flags
        elif self.time_limit is not None or stated:
            done = as_flag(flags[0])
            truncated = done & functools.reduce(jnp.logical_or, stated, jnp.bool_(False))
            terminated = done & (~truncated | as_flag(info.get("terminated", False)))
            if self.time_limit is not None:
                truncated |= done & (state.time >= getattr(params, self.time_limit))
        elif self.never_times_out:
            terminated, truncated = flags[0], False
        else:
            raise ValueError(
                "this environment's step returns five values and its time limit is unknown, so a "
                "time-out cannot be told from a termination; name the parameter with "
                "from_gymnax(env, time_limit=...), or pass time_limit=False if it has no limit"
            )
        step = EnvStep(observation, inner, reward, as_flag(terminated), as_flag(truncated), info)
        return step, len(flags) == 2


def _clocks_agree(state: GymnaxState) -> jax.Array:
    """Returns whether the environment and the adapter count the same steps, and at least one."""
    earlier = state.time - 1
    agreements = [
        leaf.astype(jnp.int32) == earlier
        for path, leaf in jax.tree_util.tree_leaves_with_path(state.inner)
        if jax.tree_util.keystr(path[-1:], simple=True) in _CLOCKS and not leaf.shape
    ]
    return functools.reduce(jnp.logical_and, agreements, (earlier > 0) & bool(agreements))
