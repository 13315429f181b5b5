"""Environments made from other environments."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp

from plrjax._core import rules
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import ActionSpace
from plrjax.envs.base import Env, EnvStep, check_env, return_range_of, success_of, time_limit_of

_LevelMap = Callable[[Key, PyTree], PyTree]
_Function = TypeVar("_Function")
_OfOne = Annotated[_Function, rules.function("of one argument")]


@dataclasses.dataclass(frozen=True)
class Wrapper(rules.Checked):
    """An environment that behaves as the one it wraps. Subclasses change a part of that.

    Attributes:
        env: The environment to wrap.
    """

    env: Env

    _has_state: ClassVar[bool] = False  # Whether its state holds the wrapped one as `inner`.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_env("env", self.env)

    @property
    def action_space(self) -> ActionSpace:
        """The wrapped environment's action space."""
        return self.env.action_space

    @property
    def max_steps(self) -> int | None:
        """The time limit, if the wrapped environment states one."""
        return time_limit_of(self.env)

    @property
    def return_range(self) -> tuple[float, float] | None:
        """The wrapped environment's bounds on a return, or ``None`` if it states none.

        A wrapper that changes returns overrides this property.
        """
        return return_range_of(self.env)

    @property
    def render(self) -> Callable[[PyTree], Any]:
        """The wrapped environment's ``render``. If that has none, neither has the wrapper."""
        render = self.env.render  # type: ignore[attr-defined]
        return lambda state: render(state.inner if self._has_state else state)

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, PyTree]:
        """Starts an episode of the wrapped environment.

        Args:
            key: A random key.
            level: One level of the wrapped environment, with any field that this wrapper reads.

        Returns:
            The first observation, as this wrapper shows it, and the state. If the wrapper keeps a
            state of its own, the wrapped environment's state is its ``inner``.
        """
        observation, state = self.env.reset(key, level)
        return self._observe(observation), state

    def step(self, key: Key, state: PyTree, action: PyTree) -> EnvStep:
        """Takes one action in the wrapped environment.

        Args:
            key: A random key.
            state: The state from ``reset`` or from the last step.
            action: One action of ``action_space``, with no batch axis.

        Returns:
            The wrapped environment's ``EnvStep``, with this wrapper's changes.
        """
        step = self._inner_step(key, state, action)
        return step._replace(observation=self._observe(step.observation))

    def _inner_step(self, key: Key, state: PyTree, action: PyTree) -> EnvStep:
        return EnvStep(*self.env.step(key, state, action))

    def _observe(self, observation: PyTree) -> PyTree:
        return observation


def innermost(env: Env) -> Env:
    """Returns the environment inside all of plrjax's wrappers."""
    return innermost(env.env) if isinstance(env, Wrapper) else env


@dataclasses.dataclass(frozen=True)
class Transformed(Wrapper):
    """A wrapper that changes observations, rewards, success or levels by your own functions.

    Attributes:
        observation: ``observation -> observation``. ``None`` keeps the observations.
        reward: ``EnvStep -> reward``, given the wrapped environment's own step. ``None`` keeps the
            rewards.
        success: ``EnvStep -> bool``, given the same step. An episode's success is the result on its
            last step. ``None`` keeps any flag that the environment gives.
        level: ``(key, level) -> level``, which makes the wrapped environment's level at every
            reset. ``None`` hands the level on as it is.
    """

    _: dataclasses.KW_ONLY
    observation: _OfOne[Callable[[PyTree], PyTree]] | None = None
    reward: _OfOne[Callable[[EnvStep], jax.Array]] | None = None
    success: _OfOne[Callable[[EnvStep], jax.Array]] | None = None
    level: Annotated[_LevelMap, rules.function("(key, level) -> level")] | None = None

    @property
    def max_steps(self) -> int | None:
        """The time limit, or ``None`` if this wrapper makes levels that may set their own."""
        is_known = self.level is None or getattr(innermost(self), "_has_one_limit", False)
        return super().max_steps if is_known else None

    @property
    def return_range(self) -> tuple[float, float] | None:
        """The wrapped environment's bounds on a return, or ``None`` if ``reward`` is set."""
        return super().return_range if self.reward is None else None

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, PyTree]:
        if self.level is not None:
            level_key, key = jax.random.split(key)
            level = self.level(level_key, level)
        return super().reset(key, level)

    def step(self, key: Key, state: PyTree, action: PyTree) -> EnvStep:
        step = self._inner_step(key, state, action)
        return step._replace(
            observation=self._observe(step.observation),
            reward=step.reward if self.reward is None else self.reward(step),
            info=step.info if self.success is None else step.info | {"success": self.success(step)},
        )

    def _observe(self, observation: PyTree) -> PyTree:
        return observation if self.observation is None else self.observation(observation)


class SuccessState(Node):
    """The wrapped environment's state, ``inner``, and the episode's highest ``success`` so far."""

    inner: PyTree
    success: jax.Array


@dataclasses.dataclass(frozen=True)
class SuccessAtAnyStep(Wrapper):
    """A wrapper that counts an episode as a success if any of its steps was, not only its last.

    Robot suites flag success while the goal is met, and play on. Under this wrapper,
    ``info["success"]`` is the highest value of the episode so far.
    """

    _has_state = True

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, SuccessState]:
        observation, inner = self.env.reset(key, level)
        return observation, SuccessState(inner, jnp.float32(0))

    def step(self, key: Key, state: SuccessState, action: PyTree) -> EnvStep:
        step = self._inner_step(key, state.inner, action)
        if (now := success_of(step.info)) is None:
            raise ValueError(
                "to count success at any step, the environment must give info['success']; "
                "Transformed(env, success=...) adds it"
            )
        best = jnp.maximum(state.success, jnp.asarray(now, jnp.float32))
        return step._replace(
            state=SuccessState(step.state, best), info=step.info | {"success": best}
        )


class FixedStart(Wrapper):
    """An environment whose levels are its first observations and states.

    Its reset only returns the level, so the real environment's reset is not compiled a second time.
    """

    def __post_init__(self) -> None:
        """Skips the check of the environment, since a user's own policy needs no action space."""

    def reset(self, key: Key, level: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        return level
