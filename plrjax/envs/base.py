"""What ``rollout`` and the agents need of an environment."""

import dataclasses
from typing import NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks
from plrjax._core.types import Key, PyTree


@dataclasses.dataclass(frozen=True)
class Discrete:
    """Actions are the integers from 0 to n - 1."""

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


ActionSpace: TypeAlias = Discrete | Continuous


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

    def step(self, key: Key, state: PyTree, action: jax.Array) -> EnvStep:
        """Takes one action. The state holds whatever it needs of the level."""


def check_action_space(space: object) -> None:
    if not isinstance(space, ActionSpace):
        raise TypeError(f"action_space must be a plrjax.envs.Discrete or Continuous, got {space!r}")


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


def random_action(key: Key, space: ActionSpace) -> jax.Array:
    """Uniform on the space. An element without two bounds is standard normal, and clipped."""
    if isinstance(space, Discrete):
        return jax.random.randint(key, (), 0, space.n, jnp.int32)
    action = jax.random.normal(key, space.shape, jnp.float32).clip(*space.corners)
    ends = np.where(space.is_bounded, space.corners, 0)
    return jnp.where(
        space.is_bounded, jax.random.uniform(key, space.shape, jnp.float32, *ends), action
    )
