"""What the adapters of whole suites share: seeds, the time limit, and tracing only once."""

import abc
import contextlib
import dataclasses
import functools
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from plrjax._core import rules
from plrjax._core.control import kind_of_number, strongly_typed
from plrjax._core.errors import ConfigError
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import ActionSpace
from plrjax.envs.base import EnvStep, fields_except, key_of_seed

_SUITES = ("brax", "craftax", "jumanji", "mujoco_playground", "xminigrid")


class SuiteState(Node):
    """An episode in progress.

    Attributes:
        inner: The suite's own state.
        settings: The changes that the level made to the suite's model or parameters.
        time: The number of steps so far.
    """

    inner: PyTree
    settings: PyTree
    time: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class SuiteEnv(rules.Checked, abc.ABC):
    """An ``Env`` whose levels are dicts, in which a ``"seed"`` fixes the reset.

    A run steps and resets in several places, and a simulator takes seconds to trace. So ``reset``
    and ``step`` are jitted, and each is traced once.
    """

    env: Any
    action_space: ActionSpace
    max_steps: rules.Size | None

    _has_one_limit: ClassVar[bool] = True  # If not, a level may set a limit, which `_step` flags.

    def reset(self, key: Key, level: Mapping[str, PyTree]) -> tuple[PyTree, SuiteState]:
        fields = fields_except(level, "seed", "the simplest level is {'seed': 7}")
        # Always threefry, since a state may hold a key, which must be of one kind.
        return self._jitted_reset(key_of_seed(level.get("seed", key)), strongly_typed(fields))

    @functools.partial(jax.jit, static_argnums=0)
    def _jitted_reset(self, key: Key, fields: dict[str, PyTree]) -> tuple[PyTree, SuiteState]:
        with self._reporting_errors():
            observation, inner, settings = self._reset(key, fields)
        return strongly_typed((observation, SuiteState(inner, settings, jnp.int32(0))))

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, key: Key, state: SuiteState, action: PyTree) -> EnvStep:
        before = jax.tree.map(lambda x: x, state.inner)  # Some suites change their dicts in place.
        with self._reporting_errors():
            step = self._step(key, before, state.settings, action)
        state = state.replace(time=state.time + 1)
        step = standardized(step, state)
        at_limit = state.time >= self.max_steps if self._has_one_limit and self.max_steps else False
        return step._replace(truncated=step.truncated | at_limit, info=strongly_typed(step.info))

    def _reporting_errors(self) -> contextlib.AbstractContextManager:
        cls = type(self.env)
        return reporting_suite_errors(cls.__name__, cls.__module__.partition(".")[0])

    @abc.abstractmethod
    def _reset(self, key: Key, fields: dict[str, PyTree]) -> tuple[PyTree, PyTree, PyTree]:
        """Resets the suite. Returns the observation, its state, and the settings for ``_step``."""

    @abc.abstractmethod
    def _step(self, key: Key, inner: PyTree, settings: PyTree, action: PyTree) -> EnvStep:
        """Steps the suite's own state. A time-out at ``max_steps`` need not be flagged."""

    @abc.abstractmethod
    def render(self, state: SuiteState) -> Any:
        """Draws one state with the suite's own renderer, on the host."""


def require(env: Any, suite: str, *members: str) -> None:
    """Checks that an environment has the members that its suite's adapter uses."""
    for name in members:
        if not (hasattr(type(env), name) or hasattr(env, name)):  # A property may be costly.
            raise TypeError(
                f"env must be an environment of {suite} or its name, got a {type(env).__name__} "
                f"without {name!r}"
            )


@contextlib.contextmanager
def reporting_suite_errors(name: str, package: str) -> Iterator[None]:
    """Turns a failure inside a suite's own package into a ``ConfigError`` of one line.

    A suite that calls something which a newer JAX or MuJoCo has removed raises an
    ``AttributeError`` or a ``TypeError``. Other errors pass through.
    """
    try:
        yield
    except (AttributeError, TypeError) as error:
        places = traceback.walk_tb(error.__traceback__)
        modules = [(frame.f_globals.get("__name__", ""), line) for frame, line in places]
        module, line = next(x for x in reversed(modules) if not x[0].startswith("jax."))
        if package not in _SUITES or not module.startswith(f"{package}."):
            raise
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise ConfigError(
            f"{name} fails in {package}'s own code, which may not suit the installed JAX or "
            f"MuJoCo ({module}, line {line}: {cause})"
        ) from error


@contextlib.contextmanager
def swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute while a call is traced. Suites keep their models in attributes."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def standardized(step: EnvStep, state: Any) -> EnvStep:
    """Returns a suite's step in fixed dtypes, so that a loop can carry it.

    Args:
        step: The suite's result, whose ``state`` is the suite's own.
        state: The adapter's state. The suite's new state replaces its ``inner``.
    """
    return step._replace(
        observation=strongly_typed(step.observation),
        state=state.replace(inner=jax.tree.map(in_dtype_of, step.state, state.inner)),
        reward=jnp.asarray(step.reward, jnp.float32),
        terminated=as_flag(step.terminated),
        truncated=as_flag(step.truncated),
    )


def as_flag(value: Any) -> jax.Array:
    """Returns a value with one element as a boolean scalar."""
    return jnp.asarray(value, bool).reshape(())


def in_dtype_of(new: jax.Array, old: jax.Array) -> jax.Array:
    """Casts a leaf to the dtype it had before a step, unless it became a wider kind of number."""
    new = strongly_typed(new)
    fits = kind_of_number(new) <= kind_of_number(old)
    return new.astype(old.dtype) if fits and new.dtype != old.dtype else new
