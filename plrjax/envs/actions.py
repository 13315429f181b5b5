"""Action spaces, nested ones included."""

import dataclasses
from collections.abc import Mapping
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks, nests, rules
from plrjax._core.types import Key, PyTree


@dataclasses.dataclass(frozen=True)
class _Sized(rules.Checked):
    n: rules.Size


class Discrete(_Sized):
    """An action space of the integers from 0 to n - 1.

    Attributes:
        n: The number of actions.
    """


@dataclasses.dataclass(frozen=True)
class MultiDiscrete:
    """An action space of integer vectors, whose i-th element is from 0 to ``sizes[i]`` - 1.

    Attributes:
        sizes: The number of choices for each element.
    """

    sizes: tuple[int, ...]

    def __post_init__(self) -> None:
        sizes = np.asarray(self.sizes, object)
        if sizes.ndim != 1 or not sizes.size:
            raise ValueError(f"sizes must be a flat, non-empty sequence, got {self.sizes!r}")
        for size in sizes:
            checks.size("each of sizes", size)
        object.__setattr__(self, "sizes", tuple(map(int, sizes)))


class Simplex(_Sized):
    """An action space of n non-negative weights that sum to 1, such as an allocation.

    Attributes:
        n: The number of weights.
    """


@dataclasses.dataclass(frozen=True)
class Continuous:
    """An action space of float arrays, with optional bounds.

    Attributes:
        shape: The shape of one action.
        low: The lower bound: one number for all elements, or one for each in row-major order.
        high: The upper bound, in the same form as ``low``.
    """

    shape: tuple[int, ...]
    low: float | tuple[float, ...] = -np.inf
    high: float | tuple[float, ...] = np.inf

    def __post_init__(self) -> None:
        size = int(np.prod(self.shape))
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        for name in ("low", "high"):  # As tuples, so that a space can be static under jit.
            bound = np.asarray(getattr(self, name), float).ravel()
            checks.shape(name, bound, (size,), (1,))
            object.__setattr__(self, name, tuple(np.broadcast_to(bound, size).tolist()))
        if not np.all(np.less_equal(self.low, self.high)):
            raise ValueError(f"low must be at most high, got {self.low} and {self.high}")

    @property
    def corners(self) -> np.ndarray:
        """The lower and the upper bounds, stacked into an array of [2, *shape]."""
        with np.errstate(over="ignore"):
            return np.array([self.low, self.high], np.float32).reshape(2, *self.shape)

    @property
    def is_bounded(self) -> np.ndarray:
        """A mask of the elements that have both bounds, in the shape of an action.

        A bound of 1e30 or more counts as none, since some spaces write infinity as 3.4e38.
        """
        return np.asarray(abs(self.corners).max(axis=0) < 1e30)


ActionPart: TypeAlias = Discrete | MultiDiscrete | Simplex | Continuous

ActionSpace: TypeAlias = ActionPart | Mapping[str, "ActionSpace"] | tuple["ActionSpace", ...]
"""One space, or dicts and tuples of them to any depth. An action is nested as its space is."""


def check_action_space(space: object) -> None:
    """Checks that a value is an action space, or dicts and tuples of them."""
    needed = "a plrjax.envs.Discrete, MultiDiscrete, Continuous or Simplex"
    nests.check("action_space", space, ActionPart, needed)


def static_action_space(space: ActionSpace) -> ActionSpace:
    """Checks a space, and returns an equal one that is hashable even if it has dicts."""
    check_action_space(space)
    return nests.frozen(space)


def clip_action(space: ActionSpace, action: PyTree) -> PyTree:
    """Moves the ``Continuous`` parts of an action within their bounds."""

    def clip(part: ActionPart, value: jax.Array) -> jax.Array:
        return jnp.clip(value, *part.corners) if isinstance(part, Continuous) else value

    return nests.each(clip, space, action=nests.plain(action))


def random_action(key: Key, space: ActionSpace) -> PyTree:
    """Draws one action uniformly from a space.

    A continuous element that lacks a bound is drawn from the standard normal distribution, and
    clipped to the bound that it has.

    Args:
        key: A random key.
        space: An action space, or dicts and tuples of them.

    Returns:
        One action, with no batch axis, nested as the space is.
    """
    check_action_space(space)
    return nests.each(_random_part, space, key=nests.split(key, space))


def _random_part(space: ActionPart, key: Key) -> jax.Array:
    if isinstance(space, Discrete):
        return jax.random.randint(key, (), 0, space.n, jnp.int32)
    if isinstance(space, MultiDiscrete):
        return jax.random.randint(key, (len(space.sizes),), 0, jnp.array(space.sizes), jnp.int32)
    if isinstance(space, Simplex):  # Exponential draws over their sum.
        return jax.nn.softmax(-jax.random.gumbel(key, (space.n,), jnp.float32))
    action = jax.random.normal(key, space.shape, jnp.float32).clip(*space.corners)
    ends = np.where(space.is_bounded, space.corners, 0)
    uniform = jax.random.uniform(key, space.shape, jnp.float32, *ends)
    return jnp.where(space.is_bounded, uniform, action)
