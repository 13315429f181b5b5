"""What ``rollout`` and the agents need of an environment."""

import dataclasses
from typing import NamedTuple, Protocol, TypeAlias

import jax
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


class Env(Protocol):
    """One environment, as pure functions. It never resets itself: ``rollout`` owns the reset."""

    @property
    def action_space(self) -> ActionSpace:
        """The same on every level."""

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, PyTree]:
        """Starts an episode on a level. Returns the observation and the state."""

    def step(self, key: Key, state: PyTree, action: jax.Array) -> EnvStep:
        """Takes one action. The state holds whatever it needs of the level."""
