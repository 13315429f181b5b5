"""Replay of stacks of frames, with each frame stored once."""

import dataclasses
import math
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from plrjax._core import checks, nests, rules
from plrjax._core.arrays import fetch, gather_rows, positions
from plrjax._core.config import static
from plrjax._core.control import repeated, select, strongly_typed
from plrjax._core.description import Causes, Numbers
from plrjax._core.nodes import Node
from plrjax._core.types import Metrics, PyTree
from plrjax.replay.base import NewItems, ReplayState
from plrjax.replay.layer import Layer
from plrjax.replay.ring import Ring
from plrjax.sampling.handles import Handle

_MANY_ITEMS = 100
_MOST_LOST = 0.7  # Episodes of one step, padded with zeros, leave two thirds of the slots empty.


class _Frames(Node):
    """The stored frames. An item of the inner buffer holds handles to them in place of each stack.

    Attributes:
        ring: The frames, each of them flattened.
        last: [B] a copy of each stream's latest next stack. Reading that stack back from the ring
            before a write could make XLA copy the ring.
        held: [B, num_frames] handles to the frames of ``last``.
    """

    ring: Ring
    last: PyTree
    held: Handle


class FrameReplay(Layer):
    """A replay layer for items with a stack of frames and the next stack, which stores frames once.

    The layer finds repeated frames by comparing them, so it needs no flags. A drawn item is exactly
    what was added, however an episode's first stack is padded and whatever a reset does. An item is
    dropped when its frames are overwritten, so every drawn item is intact.

    A step needs room for one frame, and each episode for one or two more, which ``spare`` provides.
    With too little room, the oldest items leave early, and the buffer holds fewer items than its
    capacity.

    >>> import plrjax
    >>> replay = FrameReplay(plrjax.PrioritizedReplay(1000, num_streams=1), num_frames=4)
    >>> stack = jnp.zeros((84, 84, 4), jnp.uint8)
    >>> state = replay.init({"observation": stack, "next_observation": stack, "reward": 0.0})
    >>> replay.sample(jax.random.key(0), state, 32).items["next_observation"].shape
    (32, 84, 84, 4)

    Attributes:
        replay: The buffer to draw from: one of the five plain buffers, with ``num_streams``.
        num_frames: The number of frames in a stack, oldest first.
        axis: The axis of one stack along which its frames lie: -1 for ``FrameStack``, and 0 for
            Gymnasium's wrapper. ``None`` is the last axis, but refuses a shape that suggests the
            first.
        fields: The keys or attributes of an item that hold the stack and the next stack.
        spare: Extra room for the frames that begin episodes, as a share of the capacity. Raise it
            if episodes are short.
    """

    num_frames: Annotated[int, rules.size(maximum=256)] = static(default=4)
    _: dataclasses.KW_ONLY
    axis: int | None = static(default=None)
    fields: tuple[str, str] = static(default=("observation", "next_observation"))
    spare: float = static(default=0.02)

    _name = "frames"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_plain()
        checks.size("axis", self._axis, minimum=-32, maximum=32)
        checks.within("spare", self.spare, 0, 2 * self.num_frames)
        checks.size("capacity, with the spare frames,", self._num_slots)
        if isinstance(self.fields, str) or len(set(self.fields)) != 2:
            raise ValueError(f"fields must be two names, got {self.fields!r}")
        object.__setattr__(self, "fields", tuple(self.fields))

    def metrics(self, state: ReplayState) -> Metrics:
        """Returns the inner buffer's scalars to log, and two about the frames.

        Args:
            state: The buffer's state.

        Returns:
            The inner buffer's metrics; ``frames_per_item``, the mean number of frames stored for
            each item; and ``share_lost``, the share of the capacity that cannot be filled at that
            rate.
        """
        metrics, rings = super().metrics(state), (self._own(state).ring, state.ring)
        frames, items = (
            x.laps.astype(jnp.float32) * x.capacity + jnp.float32(x.cursor) for x in rings
        )
        rate = frames / jnp.maximum(items, 1)
        lost = 1 - self._num_slots / jnp.maximum(rate * self.capacity, self._num_slots)
        return metrics | {"frames_per_item": rate, "share_lost": lost}

    def diagnose(self, metrics: Numbers) -> Causes:
        if metrics["share_lost"] < _MOST_LOST or metrics["size"] < _MANY_ITEMS:
            return super().diagnose(metrics)
        return {
            "frames": f"an item takes {metrics['frames_per_item']:.2f} frames, so the buffer can "
            f"fill only {1 - metrics['share_lost']:.0%} of its capacity. Check that each "
            "observation is a stack of `num_frames` along the axis, or raise `spare`"
        }

    @property
    def _num_slots(self) -> int:
        return math.ceil(self.capacity * (1 + self.spare)) + 2 * self.num_frames * self.num_streams

    @property
    def _axis(self) -> int:
        return -1 if self.axis is None else self.axis

    @property
    def _max_frame_age(self) -> int:
        """The number of newest frames that a new item may refer to.

        A stream that has fallen further behind stores its stack again. So items lose their frames
        nearly in the order that they were added, and the latest step's items are always intact.
        """
        stacks = self.num_frames * self.num_streams
        return min(4 * stacks, self._num_slots - 2 * stacks)

    def _prepare(self, example: PyTree) -> tuple[PyTree, _Frames]:
        stack, later = (strongly_typed(nests.field(example, name)) for name in self.fields)
        if stack is None or jax.tree.map(jax.typeof, stack) != jax.tree.map(jax.typeof, later):
            raise ValueError(
                f"an item needs the fields {self.fields}, of equal shapes and dtypes; "
                "if its two stacks have other names, pass those as fields="
            )
        for x in jax.tree.leaves(stack) if self.num_frames > 1 else ():
            if self.axis is None and x.ndim > 1 and x.shape[0] == self.num_frames != x.shape[-1]:
                raise ValueError(
                    f"stacks of the shape {x.shape} seem to have their frames on the first axis; "
                    "pass axis=0 if so, and axis=-1 if they are on the last"
                )
            if not -x.ndim <= self._axis < x.ndim or x.shape[self._axis] % self.num_frames:
                raise ValueError(
                    f"axis {self._axis} of a stack must divide into {self.num_frames} frames, "
                    f"got the shape {x.shape}"
                )
        last = repeated(stack, self.num_streams)
        frame = jax.tree.map(lambda x: x[0, 0], self._split(last))
        ring = Ring.empty(frame, self._num_slots, 0, None)
        held = ring.issue(jnp.full((self.num_streams, self.num_frames), -1, jnp.int32))
        none = jax.tree.map(lambda x: x[0], held)
        return self._with_stacks(example, none, none), _Frames(ring, last, held)

    def _check(self, state: ReplayState) -> None:
        super()._check(state)
        own = self._own(state)
        if (own.held.slot.shape[-1], own.ring.capacity) != (self.num_frames, self._num_slots):
            raise ValueError("state was made for another num_frames or spare")

    def _like(self, state: ReplayState) -> PyTree:
        last = self._own(state).last
        return self._with_stacks(state.items, last, last)

    @jax.jit
    def _add(self, state: ReplayState, new: NewItems) -> ReplayState:
        stack, later = (nests.field(new.items, name) for name in self.fields)
        steps = stack, later, new.where
        if new.where.ndim == 1:
            own, handles = self._store(self._own(state), steps)
        else:
            own, handles = jax.lax.scan(self._store, self._own(state), steps)
        records = new._replace(items=self._with_stacks(new.items, *handles))
        state = self._with_own(self.replay._add(state, records), own)

        # Every item stores a frame, so fewer than this many intact items precede a broken one.
        batch_size = self._max_frame_age + self.num_streams + new.where.size

        def num_to_drop(ring: Ring) -> jax.Array:
            slots = ring.oldest(min(batch_size, self.capacity))
            stacks = nests.field(ring.items, self.fields[0])
            first_frames = jax.tree.map(lambda x: fetch(x, slots)[:, 0], stacks)
            is_lost = (slots < self.capacity) & ~own.ring.is_current(first_frames)
            return jnp.where(is_lost, positions(slots) + 1, 0).max()

        return self._drop_oldest(state, num_to_drop, batch_size)

    def _store(
        self, own: _Frames, step: tuple[PyTree, PyTree, Bool[Array, "B"]]
    ) -> tuple[_Frames, tuple[Handle, Handle]]:
        """Stores one step of every stream, and returns handles to the frames of its two stacks."""
        stack, later, where = step
        k, first, second = self.num_frames, self._split(stack), self._split(later)
        newest = own.ring.replace(size=jnp.minimum(own.ring.size, self._max_frame_age))
        continues = _same(stack, own.last, 1) & newest.is_current(own.held).all(axis=1)
        shifts = _same(_frame_slice(first, 1, k), _frame_slice(second, 0, k - 1), 1)
        column = jnp.arange(k, dtype=jnp.int32)[None]

        # A stack that does not continue the last is stored whole, except for repeated padding.
        repeats = jnp.pad(
            _same(_frame_slice(first, 1, k), _frame_slice(first, 0, k - 1), 2), ((0, 0), (1, 0))
        )
        ring, written = _write(own.ring, first, (where & ~continues)[:, None] & ~repeats)
        source = jax.lax.cummax(jnp.where(repeats, 0, column), axis=1)
        now = select(continues, own.held, jax.vmap(gather_rows)(written, source))

        # The newest frame is always stored, or a still picture would refer to one for ever.
        ring, written = _write(
            ring, second, where[:, None] & (~shifts[:, None] | (column == k - 1))
        )
        moved = jax.tree.map(lambda x, new: jnp.hstack([x[:, 1:], new[:, -1:]]), now, written)
        after = select(shifts, moved, written)
        last, held = select(where, (later, after), (own.last, own.held))
        return _Frames(ring, last, held), (now, after)

    def _read(self, state: ReplayState, slots: jax.Array) -> tuple[PyTree, jax.Array]:
        own, records = self._own(state), state.ring.read(slots)
        handles = [nests.field(records, name) for name in self.fields]
        is_whole = jnp.all(
            jnp.stack([own.ring.is_current(x).all(axis=-1) for x in handles]), axis=0
        )
        stacks = (self._joined(own, x.slot) for x in handles)
        return self._with_stacks(records, *stacks), is_whole

    def _with_stacks(self, items: PyTree, *stacks: PyTree) -> PyTree:
        return nests.with_fields(items, dict(zip(self.fields, stacks, strict=True)))

    def _split(self, stacks: PyTree) -> PyTree:
        """Splits [B] stacks into [B, num_frames] flattened frames."""

        def split(x: jax.Array) -> jax.Array:
            apart = x.reshape(len(x), *self._frame_layout(x.shape[1:]))
            return apart.swapaxes(1, 2).reshape(len(x), self.num_frames, -1)

        return jax.tree.map(split, stacks)

    def _joined(self, own: _Frames, slots: jax.Array) -> PyTree:
        """Reads the frames in [..., num_frames] slots, and joins them into stacks."""

        def join(x: jax.Array, like: jax.Array) -> jax.Array:
            before, count, after = self._frame_layout(like.shape[1:])
            apart = x.reshape(-1, count, before, after).swapaxes(1, 2)
            return apart.reshape(*slots.shape[:-1], *like.shape[1:])

        return jax.tree.map(join, own.ring.read(slots), own.last)

    def _frame_layout(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        """Returns a stack's shape as three sizes: before the frames, the frames, and after them."""
        before = math.prod(shape[: self._axis]) if self.num_frames > 1 else 1
        return before, self.num_frames, math.prod(shape) // (before * self.num_frames)


def _write(ring: Ring, frames: PyTree, where: Bool[Array, "B num_frames"]) -> tuple[Ring, Handle]:
    rows = jax.tree.map(lambda x: x.reshape(where.size, -1), frames)
    ring, slots = ring.write(rows, where.ravel(), jnp.zeros(where.size, bool))
    return ring, ring.issue(slots.reshape(where.shape))


def _frame_slice(frames: PyTree, start: int, stop: int) -> PyTree:
    return jax.tree.map(lambda x: x[:, start:stop], frames)


def _same(first: PyTree, second: PyTree, batch_ndim: int) -> jax.Array:
    """Returns whether two pytrees are equal in every element, for each row of their batch axes."""

    def same(a: jax.Array, b: jax.Array) -> jax.Array:
        differs = (a != b).reshape(*a.shape[:batch_ndim], math.prod(a.shape[batch_ndim:]))
        return ~differs.any(axis=-1)

    equal = jax.tree.leaves(jax.tree.map(same, first, second))
    return jnp.stack(equal).all(axis=0)
