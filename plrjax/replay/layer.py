"""A buffer that changes what another one stores or shows, and leaves the drawing to it."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from plrjax._core import checks, nests
from plrjax._core.arrays import positions
from plrjax._core.config import Config
from plrjax._core.control import in_any_row
from plrjax._core.description import Causes, Numbers
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.replay.base import Entries, Replay, ReplayState
from plrjax.replay.odds import Odds
from plrjax.replay.ring import Ring
from plrjax.sampling.strata import Rows

_ENDINGS = ("terminated", "truncated", "done")


def _forwarded(name: str) -> Any:
    return property(lambda self: getattr(self.replay, name), doc="That of ``replay``.")


class Layer(Replay[Any], Config):
    """Has the state of the buffer within, and keeps its own in ``state.layers``.

    Attributes:
        replay: Any buffer with ``num_streams``. It decides how items are drawn.
    """

    replay: Replay

    _name: ClassVar[str]
    _takes_demos: ClassVar[bool] = False

    capacity, num_streams = _forwarded("capacity"), _forwarded("num_streams")
    stratified, beta = _forwarded("stratified"), _forwarded("beta")
    normalize_by, _index_type = _forwarded("normalize_by"), _forwarded("_index_type")

    def __post_init__(self) -> None:
        checks.instance("replay", self.replay, Replay)
        if self.replay.num_streams is None:
            raise ValueError("replay needs num_streams, the number of environments")

    def init(
        self, example_item: PyTree, demos: PyTree = None, *, demo_mode: ArrayLike | None = None
    ) -> ReplayState:
        """As for any buffer. Only ``HindsightReplay`` takes demonstrations."""
        if demos is not None and not self._takes_demos:
            raise ValueError(
                f"{type(self).__name__} takes no demos, as it cannot keep their data for good; "
                "use the buffer within it alone, or add them as a stream's steps"
            )
        record, own = self._prepare(example_item)
        return self._with_own(self.replay.init(record, demos, demo_mode=demo_mode), own)

    def metrics(self, state: ReplayState) -> Metrics:
        self._check(state)
        return self.replay.metrics(state)

    def diagnose(self, metrics: Numbers) -> Causes:
        return self.replay.diagnose(metrics)

    def replace(self, **changes: Any) -> Self:
        """A checked copy. A field of the buffer within, such as ``beta``, may be changed too."""
        inner = {k: changes.pop(k) for k in list(changes) if k not in vars(self)}
        if inner:
            changes["replay"] = changes.get("replay", self.replay).replace(**inner)
        return super().replace(**changes)

    @abc.abstractmethod
    def _prepare(self, example: PyTree) -> tuple[PyTree, PyTree]:
        """What the buffer within is to store of an item, and this layer's first state."""

    def _own(self, state: ReplayState) -> Any:
        assert state.layers is not None
        return state.layers[self._name]

    def _with_own(self, state: ReplayState, own: PyTree) -> ReplayState:
        return state.replace(layers=(state.layers or {}) | {self._name: own})

    def _require_plain(self) -> None:
        """For a layer whose items refer to storage of its own."""
        if isinstance(self.replay, Layer):
            raise TypeError(
                f"replay must be one of the five plain buffers, got a {type(self.replay).__name__}"
            )

    def _check(self, state: ReplayState) -> None:
        self.replay._check(state)
        if self._name not in (state.layers or ()):
            raise TypeError(f"state must come from {type(self).__name__}.init")

    def _drop_oldest(
        self, state: ReplayState, num_to_drop: Callable[[Ring], jax.Array], batch_size: int
    ) -> ReplayState:
        """Drops the oldest items, a batch at a time, until ``num_to_drop`` of the ring is 0.

        A layer calls this when it has overwritten data that items refer to. The buffer within then
        holds only whole items, so its draws, probabilities and weights need no correction.
        """
        batch_size = min(batch_size, self.capacity)

        def drop(carry: PyTree) -> PyTree:
            count, size, index = carry
            before, count = state.ring.replace(size=size), jnp.minimum(count, batch_size)
            ring, slots = before.replace(size=size - count), before.oldest(batch_size)
            slots = jnp.where(positions(slots) < count, slots, self.capacity)
            return num_to_drop(ring), ring.size, self._forget(index, ring, slots)

        # Under vmap, a batched condition would select between two whole indexes at every turn.
        first = num_to_drop(state.ring), state.size, state.index
        _, size, index = jax.lax.while_loop(lambda carry: in_any_row(carry[0] > 0), drop, first)
        return state.replace(ring=state.ring.replace(size=size), index=index)

    def _start(self, ring: Ring, demo_mode: jax.Array | None) -> Any:
        return self.replay._start(ring, demo_mode)

    def _enter(self, index: Any, ring: Ring, entries: Entries) -> Any:
        return self.replay._enter(index, ring, entries)

    def _rescore(self, index: Any, ring: Ring, slots: jax.Array, priorities: jax.Array) -> Any:
        return self.replay._rescore(index, ring, slots, priorities)

    def _forget(self, index: Any, ring: Ring, slots: jax.Array) -> Any:
        return self.replay._forget(index, ring, slots)

    def _draw(self, key: Key, index: Any, ring: Ring, rows: Rows) -> tuple[jax.Array, Odds]:
        return self.replay._draw(key, index, ring, rows)

    def _odds(self, index: Any, ring: Ring, slots: jax.Array) -> Odds:
        return self.replay._odds(index, ring, slots)

    def _is_good(self, priorities: jax.Array) -> jax.Array:
        return self.replay._is_good(priorities)

    def _modes(self, name: str, mode: ArrayLike | None, shape: checks.Shape) -> jax.Array | None:
        return self.replay._modes(name, mode, shape)


def are_done(is_done: Callable[[PyTree], jax.Array], items: PyTree) -> jax.Array:
    """A function of one item, over two leading axes."""
    return jax.vmap(jax.vmap(is_done))(items).astype(bool)


def ends_episode(item: PyTree) -> jax.Array:
    """Whether any of the fields ``terminated``, ``truncated`` and ``done`` is true."""
    flags = [x for name in _ENDINGS if (x := nests.field(item, name)) is not None]
    if not flags:
        raise ValueError(
            f"an item needs a field {', '.join(_ENDINGS)}; or give is_done, a function of an item"
        )
    return jnp.any(jnp.stack([jnp.asarray(x, bool) for x in flags]), axis=0)
