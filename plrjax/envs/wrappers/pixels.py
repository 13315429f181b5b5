"""Wrappers for observations that are images, [height, width] or [height, width, channels]."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks, rules
from plrjax._core.control import select, strongly_typed, take
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.envs.base import EnvStep, joined_steps
from plrjax.envs.observations import keeping_newest_mask
from plrjax.envs.wrappers import Wrapper

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601.


@dataclasses.dataclass(frozen=True)
class FrameSkip(Wrapper):
    """A wrapper that repeats each action ``num_frames`` times, and sums the rewards.

    The repeats stop when the episode ends, and a success on any of them counts. The flags, the rest
    of ``info``, and an observation's ``action_mask`` are those of the last repeat.

    Attributes:
        num_frames: How many times each action is taken.
        max_pool: Whether to show the greater of the last two frames, pixel by pixel, and so catch
            objects that flicker. Turn it off for observations that are not images.
    """

    num_frames: Annotated[int, rules.size(maximum=2**16)] = 4
    max_pool: rules.Flag = True

    @property
    def max_steps(self) -> int | None:
        """The time limit in this wrapper's steps, or ``None`` if the environment states none."""
        limit = super().max_steps
        return limit and -(-limit // self.num_frames)

    def step(self, key: Key, state: PyTree, action: PyTree) -> EnvStep:
        def take_step(key: Key, state: PyTree) -> EnvStep:
            step = strongly_typed(self._inner_step(key, state, action))
            return step._replace(reward=step.reward.astype(jnp.float32))

        def repeat(carry: tuple[EnvStep, PyTree], key: Key) -> tuple[tuple[EnvStep, PyTree], None]:
            last, earlier = carry
            # An ended episode must not be stepped, so a step that is dropped takes the first state.
            step = take_step(key, select(last.done, state, last.state))
            return (joined_steps(last, step), select(last.done, earlier, last.observation)), None

        if self.num_frames == 1:
            return self._inner_step(key, state, action)
        keys = jax.random.split(key, self.num_frames)
        first = take_step(keys[0], state)
        (last, earlier), _ = jax.lax.scan(repeat, (first, first.observation), keys[1:])
        if not self.max_pool:
            return last
        pooled = jax.tree.map(jnp.maximum, earlier, last.observation)
        return last._replace(observation=keeping_newest_mask(pooled, last.observation))


@dataclasses.dataclass(frozen=True)
class Grayscale(Wrapper):
    """A wrapper that turns an RGB image into its luma, [height, width, 1], in the same dtype."""

    def _observe(self, observation: PyTree) -> jax.Array:
        image = _image("Grayscale", observation)
        checks.shape("Grayscale's RGB observation", image, (*image.shape[:2], 3))
        return _like(
            image, (image.astype(jnp.float32) * _LUMA[None, None]).sum(axis=2, keepdims=True)
        )


@dataclasses.dataclass(frozen=True)
class Resize(Wrapper):
    """A wrapper that scales an image to ``height`` by ``width``, in the same dtype.

    Attributes:
        height: The rows of the new image.
        width: The columns of the new image.
        method: ``"linear"``, which averages pixels when it shrinks an image, or ``"nearest"``.
    """

    height: Annotated[int, rules.size(maximum=2**14)]
    width: Annotated[int, rules.size(maximum=2**14)]
    method: Annotated[str, rules.one_of(("linear", "nearest"))] = "linear"

    def _observe(self, observation: PyTree) -> jax.Array:
        image = _image("Resize", observation)
        shape = (self.height, self.width, *image.shape[2:])
        if shape == image.shape:
            return image
        return _like(image, jax.image.resize(image, shape, self.method))


class FrameStackState(Node):
    """The wrapped environment's state, and a stack of the last observations, oldest first."""

    inner: PyTree
    frames: PyTree


@dataclasses.dataclass(frozen=True)
class FrameStack(Wrapper):
    """A wrapper that shows the last observations, oldest first, joined along their last axis.

    A [height, width] image, or a scalar, first gets a new last axis. An episode starts with copies
    of its first observation. A pytree is stacked leaf by leaf, apart from an ``action_mask``, of
    which only the newest is shown.

    Attributes:
        num_frames: How many observations are shown.
    """

    num_frames: Annotated[int, rules.size(maximum=2**10)] = 4

    _has_state = True

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, FrameStackState]:
        observation, inner = self.env.reset(key, level)
        frames = jax.tree.map(lambda x: jnp.stack([x] * self.num_frames), observation)
        return _stacked(frames), FrameStackState(inner, strongly_typed(frames))

    def step(self, key: Key, state: FrameStackState, action: PyTree) -> EnvStep:
        step = self._inner_step(key, state.inner, action)

        def push(frames: jax.Array, new: jax.Array) -> jax.Array:
            return jnp.concatenate([frames[1:], jnp.asarray(new)[None]])

        frames = jax.tree.map(push, state.frames, step.observation)
        state = FrameStackState(step.state, frames)
        return step._replace(observation=_stacked(frames), state=state)


def _stacked(frames: PyTree) -> PyTree:
    return keeping_newest_mask(jax.tree.map(_joined, frames), take(frames, -1))


def _joined(frames: jax.Array) -> jax.Array:
    if len(frames) == 1:
        return frames[0]
    join = jnp.stack if frames[0].ndim in (0, 2) else jnp.concatenate
    return join(jnp.unstack(frames), axis=-1)


def _image(owner: str, observation: PyTree) -> jax.Array:
    if getattr(observation, "ndim", None) not in (2, 3):
        got = getattr(observation, "shape", type(observation).__name__)
        raise ValueError(
            f"{owner} needs an observation of shape [height, width] or [height, width, channels], "
            f"got {got}; Transformed(env, observation=...) can make one"
        )
    return jnp.asarray(observation)


def _like(image: jax.Array, values: jax.Array) -> jax.Array:
    """Casts values to the image's dtype. For an integer image they are rounded first."""
    is_float = jnp.issubdtype(image.dtype, jnp.floating)
    return (values if is_float else jnp.round(values.astype(jnp.float32))).astype(image.dtype)
