"""gymnax environments, and any with their interface, as an ``Env``."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from plrjax._core import checks, nests
from plrjax._core.control import select, strongly_typed, when_or_masked
from plrjax._core.types import Key, PyTree
from plrjax.envs import gymnax_params
from plrjax.envs.actions import ActionPart, ActionSpace, Continuous, Discrete, MultiDiscrete
from plrjax.envs.base import Env, EnvStep, key_of_seed

_TIME_LIMITS = ("max_steps_in_episode", "max_timesteps")  # gymnax's name, and Craftax's.
_STEP_KEYS = ("terminated", "truncated", "final_observation")


def from_gymnax(
    env: Any,
    to_params: Callable[[PyTree], Any] | None = None,
    *,
    params: Any = None,
    time_limit: str | None = None,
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
        to_params: ``level -> params``, for levels of any other kind. It runs on every step.
        params: The values for what a level leaves out; by default ``env.default_params``.
        time_limit: The name of the parameter that limits an episode's steps, if it is not
            ``max_steps_in_episode`` or ``max_timesteps``. A five-value ``step`` needs it to tell
            a time-out from a termination.
    """
    import gymnax  # It takes seconds, which only its users should pay.

    if isinstance(env, str):
        checks.one_of("the gymnax environment", env, gymnax.registered_envs)
        env, _ = gymnax.make(env)
    for name in ("reset", "step", "default_params", "action_space"):
        if not hasattr(env, name):
            raise TypeError(
                f"env must be a gymnax environment or its name, got a {type(env).__name__} "
                f"without {name!r}"
            )
    if to_params is not None:
        checks.function("to_params", to_params, "level -> params")
    params = env.default_params if params is None else params
    names = gymnax_params.field_names(params)
    if time_limit is None:
        time_limit = next((name for name in _TIME_LIMITS if name in names), None)
    else:
        checks.one_of("time_limit", time_limit, names)

    # `step` resets too, at a cost. Its parts can be called instead if they are all gymnax's own.
    is_builtin = all(
        getattr(getattr(type(env), name, None), "__module__", "").startswith("gymnax.environments.")
        for name in ("step", "step_env")
    )
    return _GymnaxEnv(env, params, to_params, time_limit, is_builtin)


class GymnaxState(struct.PyTreeNode):
    """``inner`` is the gymnax environment's own state."""

    inner: PyTree
    level: PyTree
    time: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class _GymnaxEnv:
    env: Any
    params: Any
    to_params: Callable[[PyTree], Any] | None
    time_limit: str | None
    is_builtin: bool

    @property
    def action_space(self) -> ActionSpace:
        with jax.ensure_compile_time_eval():
            space = self.env.action_space(self.params)
        return nests.each(_action_part, _as_nest(space))

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, GymnaxState]:
        params = self._params(level)
        if self.to_params is None and "seed" in level:
            key = key_of_seed(level["seed"])
        observation, inner = self.env.reset(key, params)
        return strongly_typed((observation, GymnaxState(inner, level, jnp.int32(0))))

    def step(self, key: Key, state: GymnaxState, action: PyTree) -> EnvStep:
        params = self._params(state.level)
        space = _as_nest(self.env.action_space(params))
        action = nests.each(_clipped, space, action=nests.plain(action))
        state = state.replace(time=state.time + 1)

        if self.is_builtin:
            step_key = jax.random.split(key)[0]  # As `step` splits it.
            observation, inner, reward, terminated, info = self.env.step_env(
                step_key, state.inner, action, params
            )
            truncated = self.env.is_truncated(inner, params)
        else:
            observation, inner, reward, terminated, truncated, info = self._step_from_outside(
                key, state, action, params
            )

        # gymnax's own reset would have made the two states agree in their dtypes.
        inner = jax.tree.map(_like, inner, state.inner)
        return EnvStep(
            strongly_typed(observation),
            state.replace(inner=inner),
            jnp.asarray(reward, jnp.float32).reshape(()),
            _flag(terminated),
            _flag(truncated),
            {name: value for name, value in info.items() if name not in _STEP_KEYS},
        )

    def _params(self, level: PyTree) -> Any:
        defaults = self.env.default_params
        if self.to_params is not None:
            return gymnax_params.recompute_derived(self.to_params(level), defaults)
        if not isinstance(level, Mapping):
            raise TypeError(
                f"a level must be a dict of parameter values, got {type(level).__name__}; "
                "for other levels, give from_gymnax a function from level to params"
            )
        values = {name: value for name, value in level.items() if name != "seed"}
        params = gymnax_params.override(self.params, values)
        return gymnax_params.recompute_derived(params, defaults, given=values)

    def _step_from_outside(
        self, key: Key, state: GymnaxState, action: PyTree, params: Any
    ) -> EnvStep:
        """Steps through the environment's own ``step``, and undoes what its reset hides.

        A time-out may be folded into ``done``, and wrappers often leave ``final_observation``
        unchanged. So a step that times out is taken again, with one more step allowed.
        """
        step = self._call_step(key, state, action, params)
        observation, final = step.observation, step.info.get("final_observation")
        if final is not None and jax.tree.map(jnp.shape, final) == jax.tree.map(
            jnp.shape, observation
        ):
            observation = select(step.done, final, observation)
        step = step._replace(observation=observation)
        if self.time_limit is None:
            return step
        limit = getattr(params, self.time_limit)
        longer = dataclasses.replace(params, **{self.time_limit: limit + 1})

        def retake(_: tuple[PyTree, jax.Array]) -> tuple[PyTree, jax.Array]:
            again = self._call_step(key, state, action, longer)
            return select(again.done, step.observation, again.observation), again.terminated

        observation, terminated = when_or_masked(
            step.truncated, retake, (observation, step.terminated)
        )
        return step._replace(observation=observation, terminated=terminated)

    def _call_step(self, key: Key, state: GymnaxState, action: PyTree, params: Any) -> EnvStep:
        """Either form of ``step``, as six values. ``terminated`` may still include a time-out."""
        result = self.env.step(key, state.inner, action, params)
        if len(result) not in (5, 6):
            raise TypeError(f"env.step must return five or six values, got {len(result)}")
        observation, inner, reward, *flags, info = result
        if len(flags) == 2:
            terminated, truncated = flags
        elif self.time_limit is not None:
            terminated = jnp.asarray(flags[0], bool)
            truncated = terminated & (state.time >= getattr(params, self.time_limit))
        else:
            warnings.warn(
                "this environment's step returns five values and its time limit is unknown, so "
                "every ending counts as a termination; if it has a limit, name the parameter "
                "with from_gymnax(env, time_limit=...)",
                stacklevel=4,
            )
            terminated, truncated = flags[0], False
        return EnvStep(observation, inner, reward, _flag(terminated), _flag(truncated), info)


def _as_nest(space: Any) -> PyTree:
    """A ``Dict`` or a ``Tuple`` as a plain dict or tuple of its spaces."""
    inner = getattr(space, "spaces", space)
    if isinstance(inner, Mapping):
        return {name: _as_nest(part) for name, part in inner.items()}
    return tuple(map(_as_nest, inner)) if isinstance(inner, list | tuple) else space


def _action_part(space: Any) -> ActionPart:
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if hasattr(space, "nvec"):
        return MultiDiscrete(space.nvec)
    if hasattr(space, "low"):
        low, high = (np.broadcast_to(bound, space.shape) for bound in (space.low, space.high))
        return Continuous(space.shape, tuple(low.ravel()), tuple(high.ravel()))
    raise TypeError(
        "the action space must be made of Discrete, MultiDiscrete, Box, Dict and Tuple, "
        f"got {type(space).__name__}"
    )


def _clipped(space: Any, action: jax.Array) -> jax.Array:
    """To gymnax's own space, whose bounds may depend on the level."""
    return jnp.clip(action, space.low, space.high) if hasattr(space, "low") else action


def _flag(value: Any) -> jax.Array:
    return jnp.asarray(value, bool).reshape(())


def _like(new: jax.Array, old: jax.Array) -> jax.Array:
    """Keeps a leaf's width through a step. A change of kind is left for ``scan`` to report."""
    new = strongly_typed(new)
    same_kind = jnp.issubdtype(new.dtype, jnp.floating) == jnp.issubdtype(old.dtype, jnp.floating)
    return new.astype(old.dtype) if same_kind and new.dtype != old.dtype else new
