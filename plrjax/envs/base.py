"""What ``rollout`` and the agents need of an environment."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks, nests
from plrjax._core.types import Key, PyTree


@dataclasses.dataclass(frozen=True)
class Discrete:
    """Actions are the integers from 0 to n - 1."""

    n: int

    def __post_init__(self) -> None:
        checks.size("n", self.n)


@dataclasses.dataclass(frozen=True)
class MultiDiscrete:
    """Actions are integer vectors, whose i-th element is from 0 to ``sizes[i]`` - 1."""

    sizes: tuple[int, ...]

    def __post_init__(self) -> None:
        sizes = np.asarray(self.sizes, object)
        if sizes.ndim != 1 or not sizes.size:
            raise ValueError(f"sizes must be a flat, non-empty sequence, got {self.sizes!r}")
        for size in sizes:
            checks.size("each of sizes", size)
        object.__setattr__(self, "sizes", tuple(map(int, sizes)))


@dataclasses.dataclass(frozen=True)
class Simplex:
    """Actions are n weights from 0 up that sum to 1: an allocation, or a relaxed choice."""

    n: int

    def __post_init__(self) -> None:
        checks.size("n", self.n)


@dataclasses.dataclass(frozen=True)
class Continuous:
    """Actions are float arrays. A bound is one number, or one an element in row-major order."""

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
        """The two bounds, stacked, in the shape of an action."""
        with np.errstate(over="ignore"):
            return np.array([self.low, self.high], np.float32).reshape(2, *self.shape)

    @property
    def is_bounded(self) -> np.ndarray:
        """Whether each element has both bounds. Some spaces write infinity as 3.4e38."""
        return np.asarray(abs(self.corners).max(axis=0) < 1e30)


ActionPart: TypeAlias = Discrete | MultiDiscrete | Simplex | Continuous

ActionSpace: TypeAlias = ActionPart | Mapping[str, "ActionSpace"] | tuple["ActionSpace", ...]
"""One part, or dicts and tuples of them to any depth. An action is nested as its space is."""


class EnvStep(NamedTuple):
    """The result of one step. A plain tuple in this order does as well.

    Attributes:
        observation: After the step. At a time-out it is the episode's last, not a reset's.
        state: After the step. Once the episode has ended it must not be stepped again.
        reward: A scalar.
        terminated: The episode ended, and nothing could have followed.
        truncated: The episode ended at a time limit. Both flags may be true.
        info: Arrays by name. ``"success"``, if present, becomes ``Trajectory.success``.
    """

    observation: PyTree
    state: PyTree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, PyTree]

    @property
    def done(self) -> jax.Array:
        """The episode ended, either way."""
        return jnp.logical_or(self.terminated, self.truncated)


class Env(Protocol):
    """One environment, as pure functions. It never resets itself: ``rollout`` owns the reset."""

    @property
    def action_space(self) -> ActionSpace:
        """The same on every level."""

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, PyTree]:
        """Starts an episode on a level. Returns the observation and the state."""

    def step(self, key: Key, state: PyTree, action: PyTree) -> EnvStep:
        """Takes one action. The state holds whatever it needs of the level."""


def check_action_space(space: object) -> None:
    needed = "a plrjax.envs.Discrete, MultiDiscrete, Continuous or Simplex"
    nests.check("action_space", space, ActionPart, needed)


def static_action_space(space: ActionSpace) -> ActionSpace:
    """Checks a space, and returns an equal one that is hashable even if it has dicts."""
    check_action_space(space)
    return nests.frozen(space)


def check_env(name: str, env: object) -> None:
    """Requires an ``Env``. A gymnax environment has the same members, with other signatures."""
    if isinstance(env, str) or hasattr(env, "default_params"):
        raise TypeError(f"{name} must be a plrjax Env; plrjax.envs.from_gymnax({name}) makes one")
    for member in ("reset", "step", "action_space"):
        if not hasattr(env, member):
            raise TypeError(f"{name} must be an Env, got a {type(env).__name__} without {member!r}")


def key_of_seed(seed: jax.Array) -> Key:
    """The key that a level's ``"seed"`` stands for: an integer, or a key of either kind."""
    if jnp.shape(seed) == (2,) and seed.dtype == jnp.uint32:  # An old-style key.
        return jax.random.wrap_key_data(seed)
    checks.shape("level['seed']", seed, ())
    if jnp.issubdtype(jnp.result_type(seed), jax.dtypes.prng_key):
        return seed
    if not jnp.issubdtype(jnp.result_type(seed), jnp.integer):
        raise TypeError(f"level['seed'] must be an integer, got dtype {jnp.result_type(seed)}")
    return jax.random.key(seed)


def clip_action(space: ActionSpace, action: PyTree) -> PyTree:
    """Moves the ``Continuous`` parts of an action within their bounds."""

    def clip(part: ActionPart, value: jax.Array) -> jax.Array:
        return jnp.clip(value, *part.corners) if isinstance(part, Continuous) else value

    return nests.each(clip, space, action=nests.plain(action))


def random_action(key: Key, space: ActionSpace) -> PyTree:
    """Uniform on the space. An element without two bounds is standard normal, and clipped."""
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
    return jnp.where(
        space.is_bounded, jax.random.uniform(key, space.shape, jnp.float32, *ends), action
    )
