"""What ``rollout`` and the agents need of an environment."""

import functools
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks
from plrjax._core.control import promoted, select, strongly_typed
from plrjax._core.types import THREEFRY, Key, PyTree
from plrjax.envs.actions import ActionSpace, random_action

SUCCESS_RULES = ("last", "any")
"""The values of ``success_at``: whether a flag counts on an episode's last step, or on any."""

SUCCESS_KEYS = ("success", "is_success")
"""The names of the success flag in a step's ``info``. If both are there, the first counts."""


class EnvStep(NamedTuple):
    """The result of one step. A plain tuple in this order does as well.

    Attributes:
        observation: The observation after the step. At a time-out it is the last observation of the
            episode, and not the first of the next.
        state: The state after the step. A state whose episode has ended must not be stepped again.
        reward: The step's reward, a scalar.
        terminated: Whether the episode reached a terminal state, after which nothing can follow.
        truncated: Whether the episode was cut off at a time limit. Both flags may be true.
        info: Other arrays, by name. ``"success"`` or ``"is_success"`` becomes
            ``Trajectory.success``.
    """

    observation: PyTree
    state: PyTree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, PyTree]

    @property
    def done(self) -> jax.Array:
        """Whether the episode has ended, by termination or at a time limit."""
        return jnp.logical_or(self.terminated, self.truncated)


class Env(Protocol):
    """One environment, as pure functions. It never resets itself: ``rollout`` does that.

    An environment may have three more members:

    - ``max_steps`` is its time limit. A run evaluates for that many steps.
    - ``return_range`` is the lowest and the highest return that an episode can have on any level.
    - ``render(state)`` draws one state for ``plrjax watch``, on the host. It returns an image of
      [height, width, 3] or a matplotlib figure.
    """

    @property
    def action_space(self) -> ActionSpace:
        """The action space, which is the same on every level."""

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, PyTree]:
        """Starts an episode on a level.

        Args:
            key: A random key.
            level: One level, with no batch axis.

        Returns:
            The first observation, and the state. The state must hold whatever ``step`` needs of the
            level.
        """

    def step(self, key: Key, state: PyTree, action: PyTree) -> EnvStep:
        """Takes one action.

        Args:
            key: A random key.
            state: The state from ``reset`` or from the last step.
            action: One action of ``action_space``, with no batch axis.

        Returns:
            An ``EnvStep``, or a plain tuple of the same six values.
        """


def check_env(name: str, env: object) -> None:
    """Checks that a value is an ``Env``, and not a gymnax environment, whose signatures differ."""
    if isinstance(env, str) or hasattr(env, "default_params"):
        raise TypeError(f"{name} must be a plrjax Env; plrjax.envs.from_gymnax({name}) makes one")
    for member in ("reset", "step", "action_space"):
        if not hasattr(env, member):
            raise TypeError(f"{name} must be an Env, got a {type(env).__name__} without {member!r}")


def time_limit_of(env: object) -> int | None:
    """Returns an environment's ``max_steps``, or ``None`` if that is not a positive integer."""
    limit = checks.plain(getattr(env, "max_steps", None))
    return limit if type(limit) is int and limit > 0 else None


def return_range_of(env: object) -> tuple[float, float] | None:
    """Returns the ``return_range`` that an environment states, or ``None`` if it states none."""
    if (stated := getattr(env, "return_range", None)) is None:
        return None
    bounds = np.asarray(stated, float)
    if bounds.shape != (2,) or not (np.isfinite(bounds).all() and bounds[0] < bounds[1]):
        raise ValueError(
            f"env.return_range must be None or a finite (low, high) with low < high, got {stated!r}"
        )
    return float(bounds[0]), float(bounds[1])


def fields_except(level: PyTree, name: str, advice: str) -> dict[str, PyTree]:
    """Returns a dict level without one field. ``advice`` ends the error for any other level."""
    if not isinstance(level, Mapping):
        raise TypeError(f"a level must be a dict, got {type(level).__name__}; {advice}")
    return {key: value for key, value in level.items() if key != name}


def key_of_seed(seed: PyTree) -> Key:
    """Returns the random key for a level's ``"seed"``, which is an integer or a key of any kind.

    The result is a threefry key, whatever JAX's default generator is. Under ``vmap``, the other
    generators take the whole batch's numbers from its first key, so a seed would not fix a level.
    """
    if jnp.issubdtype(jnp.result_type(seed), jax.dtypes.prng_key):
        checks.shape("level['seed']", seed, ())
        seed = jax.random.key_data(seed)
    if jnp.shape(seed) in ((2,), (4,)) and seed.dtype == jnp.uint32:  # The words of a key.
        key = jax.random.wrap_key_data(seed[:2], impl=THREEFRY)
        return functools.reduce(jax.random.fold_in, seed[2:], key)
    checks.shape("level['seed']", seed, ())
    if not jnp.issubdtype(jnp.result_type(seed), jnp.integer):
        raise TypeError(f"level['seed'] must be an integer, got dtype {jnp.result_type(seed)}")
    return jax.random.key(seed, impl=THREEFRY)


def success_of(info: Mapping[str, PyTree]) -> PyTree:
    """Returns a step's success flag, under either of its usual names, or else ``None``."""
    return next((info[name] for name in SUCCESS_KEYS if info.get(name) is not None), None)


def joined_steps(earlier: EnvStep, later: EnvStep) -> EnvStep:
    """Returns two steps of a repeated action as one step.

    The rewards are added, and a success in either counts. The rest is the later step's. If the
    earlier step ended the episode, the later one is dropped.
    """
    names = [name for name in SUCCESS_KEYS if name in later.info]
    success = {name: jnp.maximum(earlier.info[name], later.info[name]) for name in names}
    both = later._replace(reward=earlier.reward + later.reward, info=later.info | success)
    return select(earlier.done, earlier, both)


def settled_reset(env: Env, key: Key, level: PyTree) -> tuple[PyTree, PyTree]:
    """Calls ``env.reset``, and casts its results to the dtypes of steps, for a loop's carry."""

    def stepped(first: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        try:
            action = random_action(key, env.action_space)
        except (AttributeError, TypeError):  # A policy of the user's own needs no action space.
            return first
        return tuple(env.step(key, first[1], action)[:2])

    observation, state = env.reset(key, level)
    return strongly_typed(promoted((observation, state), stepped))
