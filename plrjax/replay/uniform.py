"""Replay that gives every item the same chance."""

import jax

from plrjax._core.config import static
from plrjax._core.types import Key
from plrjax.replay.base import PlainReplay
from plrjax.replay.odds import Odds, draw_evenly, even_odds
from plrjax.replay.ring import Ring
from plrjax.sampling.strata import Rows


class UniformReplay(PlainReplay[None]):
    """A replay buffer that draws every item with the same probability, 1 / size.

    Every importance weight is 1. The buffer checks priorities as the other buffers do, but does not
    keep them. A stratified batch has no repeats once the buffer holds at least a batch of items.

    >>> import jax
    >>> replay = UniformReplay(100)
    >>> state = replay.add(replay.init({"x": 0}), {"x": jax.numpy.arange(3)})
    >>> replay.sample(jax.random.key(0), state, 8).items["x"].shape
    (8,)
    """

    stratified: bool = static(default=False, kw_only=True)

    def _draw(self, key: Key, index: None, ring: Ring, rows: Rows) -> tuple[jax.Array, Odds]:
        return draw_evenly(key, ring, rows, self.stratified)

    def _odds(self, index: None, ring: Ring, slots: jax.Array) -> Odds:
        return even_odds(ring, slots)
