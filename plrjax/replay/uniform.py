"""Replay that gives every item the same chance."""

import dataclasses

import jax

from plrjax._core.config import Config, static
from plrjax._core.types import Key, Scalar
from plrjax.replay.base import Entries, Replay
from plrjax.replay.odds import Odds, draw_evenly, even_odds
from plrjax.replay.ring import Ring
from plrjax.sampling.strata import Rows


class UniformReplay(Replay[None], Config):
    """A replay buffer that draws every item with the same probability, 1 / size.

    Every importance weight is 1. The buffer checks priorities as the other buffers do, but does not
    keep them. A stratified batch has no repeats once the buffer holds at least a batch of items.

    >>> import jax
    >>> replay = UniformReplay(100)
    >>> state = replay.add(replay.init({"x": 0}), {"x": jax.numpy.arange(3)})
    >>> replay.sample(jax.random.key(0), state, 8).items["x"].shape
    (8,)
    """

    capacity: int = static()
    _: dataclasses.KW_ONLY
    num_streams: int | None = static(default=None)
    stratified: bool = static(default=False)
    beta: Scalar = 0.4
    normalize_by: str = static(default="buffer")

    _index_type = type(None)

    def _start(self, ring: Ring, demo_mode: jax.Array | None) -> None:
        return None

    def _enter(self, index: None, ring: Ring, entries: Entries) -> None:
        return None

    def _forget(self, index: None, ring: Ring, slots: jax.Array) -> None:
        return None

    def _draw(self, key: Key, index: None, ring: Ring, rows: Rows) -> tuple[jax.Array, Odds]:
        return draw_evenly(key, ring, rows, self.stratified)

    def _odds(self, index: None, ring: Ring, slots: jax.Array) -> Odds:
        return even_odds(ring, slots)
