"""A point that moves in a rectangle: the simplest world to explore."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from plrjax._core import checks, rules
from plrjax._core.nodes import Node
from plrjax._core.types import Key
from plrjax.envs.actions import Continuous
from plrjax.envs.base import EnvStep, key_of_seed

_FIELDS = ("size_x", "size_y", "sigma", "noise_prob")


class GridState(Node):
    position: Float[Array, "2"]
    size: Float[Array, "2"]
    sigma: Float[Array, ""]
    noise_prob: Float[Array, ""]
    time: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class ContinuousGrid(rules.Checked):
    """An environment with a point in [0, size_x] by [0, size_y]. The point is the observation.

    A step adds the action, clipped to [-1, 1], then perhaps noise, and clips the point to the
    rectangle. A level is a dict that may set ``size_x``, ``size_y``, ``sigma`` and ``noise_prob``,
    and with ``random_start`` a ``seed`` that fixes the start.

    Attributes:
        size_x: The rectangle's width.
        size_y: The rectangle's height.
        max_steps: The length of every episode.
        random_start: Whether the point starts anywhere, and not at the origin.
        sigma: The standard deviation of the Gaussian noise.
        noise_prob: The probability that a step has noise.
        reward: ``position -> reward``, given the position after a step. With ``None`` every reward
            is 0.
    """

    size_x: float = 10.0
    size_y: float = 10.0
    _: dataclasses.KW_ONLY
    max_steps: rules.Size = 100
    random_start: rules.Flag = False
    sigma: float = 0.0
    noise_prob: float = 1.0
    reward: Callable[[jax.Array], ArrayLike] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check({name: getattr(self, name) for name in _FIELDS})
        if self.reward is not None:
            checks.function("reward", self.reward, "position -> reward")

    @property
    def action_space(self) -> Continuous:
        """A move in x and y, each from -1 to 1."""
        return Continuous((2,), -1.0, 1.0)

    def reset(self, key: Key, level: Mapping[str, jax.Array]) -> tuple[jax.Array, GridState]:
        """Starts an episode at the origin, or with ``random_start`` at a uniform point.

        Args:
            key: A random key for the start. A level's ``seed`` takes its place.
            level: A dict of scalars, which override the fields of the same names. It may be empty.

        Returns:
            The [2] position, and the state.
        """
        if not isinstance(level, Mapping):
            raise TypeError(f"a level must be a dict of settings, got {type(level).__name__}")
        for name in level:
            checks.one_of("a level's field", name, _FIELDS + ("seed",) * self.random_start)
        values = {name: level.get(name, getattr(self, name)) for name in _FIELDS}
        _check(values)
        size_x, size_y, sigma, noise_prob = (checks.scalar(*item) for item in values.items())
        size, position = jnp.stack([size_x, size_y]), jnp.zeros(2, jnp.float32)
        if self.random_start:
            key = key_of_seed(level["seed"]) if "seed" in level else key
            position = size * jax.random.uniform(key, (2,), jnp.float32)
        return position, GridState(position, size, sigma, noise_prob, jnp.int32(0))

    def step(self, key: Key, state: GridState, action: jax.Array) -> EnvStep:
        """Moves the point.

        Args:
            key: A random key for the noise.
            state: The state from ``reset`` or from the last step.
            action: [2] the move, which is clipped to [-1, 1].

        Returns:
            An ``EnvStep``, which is truncated at ``max_steps`` and never terminated.
        """
        checks.shape("action", action, (2,))
        coin_key, noise_key = jax.random.split(key)
        is_noisy = jax.random.uniform(coin_key, dtype=jnp.float32) < state.noise_prob
        sigma = jnp.float32(is_noisy) * state.sigma
        noise = sigma * jax.random.normal(noise_key, (2,), jnp.float32)
        move = jnp.asarray(action, jnp.float32).clip(-1, 1) + noise
        position = (state.position + move).clip(0, state.size)
        state = state.replace(position=position, time=state.time + 1)
        reward = jnp.asarray(0 if self.reward is None else self.reward(position), jnp.float32)
        checks.shape("the result of reward", reward, ())
        return EnvStep(position, state, reward, jnp.bool_(False), state.time >= self.max_steps, {})


def _check(values: Mapping[str, ArrayLike]) -> None:
    for name, value in values.items():
        (checks.fraction if name == "noise_prob" else checks.non_negative)(name, value)
