"""The methods that all replay buffers share. A subclass says only how items are drawn."""

import abc
import functools
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, UInt32

from plrjax._core import checks
from plrjax._core.arrays import positions
from plrjax._core.control import put, take
from plrjax._core.counters import tally
from plrjax._core.description import Described
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, Private, PyTree, Scalar
from plrjax.replay.odds import Odds, draw_evenly
from plrjax.replay.ring import Ring
from plrjax.sampling import handles
from plrjax.sampling.handles import Handle
from plrjax.sampling.strata import Rows

Index = TypeVar("Index")


class ReplayState(Node):
    """What a replay buffer holds.

    Attributes:
        max_priority: The highest ever set, and at least 1.
        num_rejected: Bad priorities, modes and slots that were skipped.
        num_stale: Updates that were dropped because their item had been overwritten.
    """

    max_priority: Float[Array, ""]
    num_rejected: UInt32[Array, ""]
    num_stale: UInt32[Array, ""]
    ring: Private[Ring]  # The storage.
    index: Private[PyTree]  # What the buffer draws from.
    layers: Private[dict[str, PyTree] | None] = None  # The own state of each `Layer`, by its name.

    @property
    def size(self) -> Int[Array, ""]:
        """The number of items that can be drawn. Demonstrations count."""
        return self.ring.size

    @property
    def items(self) -> PyTree:
        """[capacity] by slot. Frames and sequences are stored apart, and only referred to here."""
        return self.ring.items


class ReplayBatch(Node):
    """Drawn items.

    Attributes:
        handle: For ``update`` and ``window``.
        probability: P, the chance that one draw gives this item.
        weight: The importance weight ``(size * P) ** -beta``, over the largest.
        valid: False if the buffer is empty. Probability and weight are then 0.
    """

    items: PyTree
    handle: Handle
    probability: Float[Array, "n"]
    weight: Float[Array, "n"]
    valid: Bool[Array, "n"]

    def _first(self, count: int) -> "ReplayBatch":
        return take(self, slice(count))


class Entries(NamedTuple):
    """Items that have just been stored, in distinct slots. A slot of ``capacity`` is none.

    Attributes:
        priorities: ``max_priority`` stands in where none is known.
        scored: Where one is; ``None`` if the call gave no priorities at all.
    """

    slots: Int[Array, "K"]
    priorities: Float[Array, "K"]
    scored: Bool[Array, "K"] | None
    mode: Int[Array, "K"] | None


class Replay(Described, abc.ABC, Generic[Index]):
    """What all buffers have in common. Their methods are pure, and the oldest item goes first.

    This class is for annotations and ``isinstance``. What a subclass needs is private.

    Attributes:
        capacity: Slots in all, for every stream and for demonstrations.
        num_streams: The number of environments whose steps ``window`` is to follow.
        stratified: Whether a batch is spread evenly over P, or is of independent draws.
        beta: How far the weights undo P, from 0 (they are all 1) to 1 (fully).
        normalize_by: Weights are over the largest in the ``"buffer"`` or in the ``"batch"``.
    """

    # Each subclass declares these as its own fields, in its own order and with its own defaults.
    capacity: int
    num_streams: int | None
    stratified: bool
    beta: Scalar
    normalize_by: str

    _index_type: ClassVar[type]

    def __post_init__(self) -> None:
        checks.size("capacity", self.capacity)
        if self.num_streams is not None:
            checks.size("num_streams", self.num_streams)
        checks.flag("stratified", self.stratified)
        checks.fraction("beta", self.beta)
        checks.one_of("normalize_by", self.normalize_by, ("buffer", "batch"))

    def init(
        self, example_item: PyTree, demos: PyTree = None, *, demo_mode: ArrayLike | None = None
    ) -> ReplayState:
        """A buffer for items with the shapes and dtypes of one example, which has no batch axis.

        Args:
            demos: [D] items that take the first slots and are never overwritten. To ``window``
                they are one stream, in the order given.
            demo_mode: [D], which ``BalancedReplay`` needs with demonstrations.
        """
        if not jax.tree.leaves(example_item):
            raise ValueError(f"example_item must hold at least one array, got {example_item!r}")
        count = 0 if demos is None else checks.batch_size("demos", demos)
        if count >= self.capacity:
            raise ValueError(f"capacity must be more than the {count} demos, got {self.capacity}")
        ring = Ring.empty(example_item, self.capacity, count, self.num_streams)
        mode, rejected = None, jnp.uint32(0)
        if demos is not None:
            demos = checks.rows_like("demos", demos, ring.items, count)
            ring = ring.replace(items=put(ring.items, jnp.arange(count), demos))
            with jax.ensure_compile_time_eval():  # So that constants are checked under jit too.
                mode = self._modes("demo_mode", demo_mode, (count,))
            rejected = rejected if mode is None else tally(rejected, mode < 0)
        index = self._start(ring, mode)
        return ReplayState(jnp.float32(1), rejected, jnp.uint32(0), ring, index)

    def add(
        self,
        state: ReplayState,
        items: PyTree,
        priorities: ArrayLike | None = None,
        where: ArrayLike | None = None,
        *,
        mode: ArrayLike | None = None,
    ) -> ReplayState:
        """Stores a batch of items: [K] of them, or with ``num_streams=B`` either [B] or [T, B].

        Column b continues stream b, and a row masked by ``where`` is no step of it.

        Args:
            priorities: By default an item has none yet, and ranks with the highest ever set. So
                does one whose priority is negative or not finite, which is counted.
            mode: Integers or flags, which ``BalancedReplay`` needs and the others do not read.
        """
        self._check(state)
        shape = self._batch_shape(state, items)
        items = checks.rows_like("items", items, self._like(state), *shape)
        priorities = None if priorities is None else _priorities(priorities, shape)
        columns = priorities, checks.mask("where", where, shape), self._modes("mode", mode, shape)
        return state if 0 in shape else self._add(state, items, *columns)

    def sample(
        self,
        key: Key,
        state: ReplayState,
        n: int,
        beta: Scalar | None = None,
        *,
        uniform: bool = False,
    ) -> ReplayBatch:
        """Draws n items from P.

        Args:
            beta: In place of the buffer's own, to anneal it. It may be traced.
            uniform: Whether to give every item the same chance instead, and the weight 1.

        Returns:
            The items, with their handles, probabilities and importance weights.
        """
        n = checks.count("n", n)
        return self._sample_padded(key, state, n, n, beta, uniform)

    def update(
        self,
        state: ReplayState,
        handle: Handle,
        priorities: ArrayLike,
        where: ArrayLike | None = None,
    ) -> ReplayState:
        """Sets the priorities of drawn items. The last of a repeated handle wins.

        A priority that is negative or not finite is skipped, and counted in ``num_rejected``. One
        for an item that has been overwritten since is dropped, and counted in ``num_stale``.

        Args:
            handle: [K] from ``sample``.
            priorities: [K] from 0 up, such as the sizes of the TD errors.
            where: [K] a mask of the rows to take.

        Returns:
            The new state.
        """
        self._check(state)
        handle = handles.checked(handle)
        shape = handle.slot.shape
        columns = _priorities(priorities, shape), checks.mask("where", where, shape)
        return state if 0 in shape else self._update(state, handle, *columns)

    def window(
        self, state: ReplayState, handle: Handle, length: int
    ) -> tuple[PyTree, Bool[Array, "length n"]]:
        """[length, n] items: each drawn one, and those that follow it in its stream.

        The mask is false past the stream's newest item or a cut, where the last item repeats, and
        throughout for a stale handle. A window does not stop at an episode's end: ``n_step`` does.
        """
        self._check_streams(state, "window")
        length = checks.count("length", length)
        return self._window(state, handles.checked(handle), length)

    def cut(self, state: ReplayState, where: ArrayLike | None = None) -> ReplayState:
        """Ends the unmasked streams, as when their environments restart within an episode."""
        where = checks.mask("where", where, (self._check_streams(state, "cut"),))
        return state.replace(ring=state.ring.cut(where))

    def probabilities(self, state: ReplayState) -> Float[Array, "N"]:
        """P by slot, which is 0 in the empty ones. It reads the whole buffer.

        The curricula call this ``sample_weights``. Here a weight is an importance weight.
        """
        self._check(state)
        return self._probabilities(state)

    def metrics(self, state: ReplayState) -> Metrics:
        """Scalars to log: ``size``, ``max_priority``, ``num_rejected`` and ``num_stale``."""
        self._check(state)
        names = "size", "max_priority", "num_rejected", "num_stale"
        return {name: getattr(state, name) for name in names}

    def _sample_padded(
        self,
        key: Key,
        state: ReplayState,
        n: int,
        count: ArrayLike,
        beta: Scalar | None = None,
        uniform: bool = False,
    ) -> ReplayBatch:
        """n rows, which begin with a ``sample`` of ``count``. That may be traced."""
        self._check(state)
        checks.flag("uniform", uniform)
        beta = self.beta if beta is None else beta
        checks.fraction("beta", beta)
        return self._sample(key, state, checks.scalar("beta", beta), jnp.int32(count), n, uniform)

    @abc.abstractmethod
    def _start(self, ring: Ring, demo_mode: jax.Array | None) -> Index:
        """The index of a ring that holds only its demonstrations."""

    @abc.abstractmethod
    def _enter(self, index: Index, ring: Ring, entries: Entries) -> Index:
        """Takes in new items, and forgets those whose slots they have."""

    def _rescore(self, index: Index, ring: Ring, slots: jax.Array, priorities: jax.Array) -> Index:
        """Sets good priorities. Slots may repeat, and one of ``capacity`` is none."""
        return index

    @abc.abstractmethod
    def _forget(self, index: Index, ring: Ring, slots: jax.Array) -> Index:
        """Takes out items that the ring has dropped. A slot of ``capacity`` is none."""

    @abc.abstractmethod
    def _draw(self, key: Key, index: Index, ring: Ring, rows: Rows) -> tuple[jax.Array, Odds]:
        """n slots and their odds. Meaningless for an empty ring."""

    @abc.abstractmethod
    def _odds(self, index: Index, ring: Ring, slots: jax.Array) -> Odds:
        """Meaningless for empty slots."""

    def _like(self, state: ReplayState) -> PyTree:
        """Arrays that are built as items are, after a leading axis."""
        return state.items

    def _read(self, state: ReplayState, slots: jax.Array) -> tuple[PyTree, jax.Array]:
        """The items in slots of any shape, and whether all of each is still stored."""
        return state.ring.read(slots), jnp.ones(slots.shape, bool)

    def _is_good(self, priorities: jax.Array) -> jax.Array:
        return jnp.isfinite(priorities) & (priorities >= 0)

    def _modes(self, name: str, mode: ArrayLike | None, shape: checks.Shape) -> jax.Array | None:
        """The modes, with -1 for a bad one; ``None`` if the buffer has no use for them."""
        return None

    def _check(self, state: ReplayState) -> None:
        name = type(self).__name__
        if not isinstance(checks.state(state, ReplayState, name).index, self._index_type):
            raise TypeError(f"state must come from {name}.init, got that of another kind of buffer")
        streams = state.ring.streams
        made_with = state.ring.capacity, None if streams is None else streams.tails.slot.shape[-1]
        if made_with != (self.capacity, self.num_streams):
            raise ValueError(
                f"state has capacity and num_streams {made_with}, "
                f"and this buffer {self.capacity, self.num_streams}"
            )
        checks.shape("state.size (vmap over a batch of states)", state.size, ())

    def _check_streams(self, state: ReplayState, method: str) -> int:
        self._check(state)
        if self.num_streams is None:
            raise ValueError(f"{method} needs streams: give the buffer num_streams")
        return self.num_streams

    def _batch_shape(self, state: ReplayState, items: PyTree) -> checks.Shape:
        """The leading axes that the first leaf suggests, which all leaves are then held to."""
        first = np.shape(next(iter(jax.tree.leaves(items)), ()))
        one_item = [leaf.shape[1:] for leaf in jax.tree.leaves(self._like(state))]
        if [np.shape(leaf) for leaf in jax.tree.leaves(items)] == one_item:
            raise ValueError("add takes a batch, and got one item: give each leaf a leading axis")
        if self.num_streams is None:
            return first[:1] or (1,)
        has_time = len(first) > len(one_item[0]) + 1
        return (first[0], self.num_streams) if has_time else (self.num_streams,)

    @jax.jit
    def _add(
        self,
        state: ReplayState,
        items: PyTree,
        priorities: jax.Array | None,
        where: jax.Array,
        mode: jax.Array | None,
    ) -> ReplayState:
        items, priorities, where, mode = jax.tree.map(
            lambda x: x.reshape(where.size, *x.shape[where.ndim :]),
            (items, priorities, where, mode),
        )
        bad = jnp.zeros_like(where) if mode is None else mode < 0
        ring, slots = state.ring.write(items, where, skipped=bad)
        scored, values = None, jnp.full(len(slots), state.max_priority)
        if priorities is not None:
            scored = where & ~bad & self._is_good(priorities)
            bad, values = ~scored, jnp.where(scored, jnp.abs(priorities), values)  # No -0.0.
        return state.replace(
            ring=ring,
            index=self._enter(state.index, ring, Entries(slots, values, scored, mode)),
            max_priority=jnp.maximum(state.max_priority, values.max()),
            num_rejected=tally(state.num_rejected, where & bad),
        )

    @jax.jit
    def _update(
        self, state: ReplayState, handle: Handle, priorities: jax.Array, where: jax.Array
    ) -> ReplayState:
        where &= handle.slot != -1
        good = self._is_good(priorities) & (handle.slot >= 0) & (handle.slot < state.ring.num_used)
        current = state.ring.is_current(handle)
        taken = where & good & current
        slots = jnp.where(taken, handle.slot, self.capacity)
        priorities = jnp.where(taken, jnp.abs(priorities), 0)
        return state.replace(
            index=self._rescore(state.index, state.ring, slots, priorities),
            max_priority=jnp.maximum(state.max_priority, priorities.max()),
            num_rejected=tally(state.num_rejected, where & ~good),
            num_stale=tally(state.num_stale, where & good & ~current),
        )

    @functools.partial(jax.jit, static_argnames=("n", "uniform"))
    def _sample(
        self, key: Key, state: ReplayState, beta: jax.Array, count: jax.Array, n: int, uniform: bool
    ) -> ReplayBatch:
        ring, rows = state.ring, Rows(n, count)
        if uniform:
            slots, odds = draw_evenly(key, ring, rows, self.stratified)
        else:
            slots, odds = self._draw(key, state.index, ring, rows)
        handle, (items, is_whole) = ring.issue(slots), self._read(state, slots)
        valid = (handle.slot >= 0) & is_whole
        least = odds.least
        if self.normalize_by == "batch":
            least = odds.masses.min(where=positions(slots) < count, initial=jnp.inf)
        # Through logarithms, as the ratio of two masses may be too small for a float.
        weight = jnp.exp(beta * jnp.minimum(jnp.log(least) - jnp.log(odds.masses), 0))
        probability, weight = (jnp.where(valid, x, 0) for x in (odds.masses / odds.total, weight))
        return ReplayBatch(items, handle, probability, weight, valid)

    @functools.partial(jax.jit, static_argnames="length")
    def _window(self, state: ReplayState, handle: Handle, length: int) -> tuple[PyTree, jax.Array]:
        slots, valid = state.ring.follow(handle, length)
        items, is_whole = self._read(state, slots)
        return items, valid & is_whole

    @jax.jit
    def _probabilities(self, state: ReplayState) -> jax.Array:
        odds = self._odds(state.index, state.ring, jnp.arange(self.capacity, dtype=jnp.int32))
        return jnp.where(state.ring.filled, odds.masses / odds.total, 0)


def _priorities(priorities: ArrayLike, shape: checks.Shape) -> jax.Array:
    array = jnp.asarray(priorities, jnp.float32)
    checks.shape("priorities", array, shape)
    return array
