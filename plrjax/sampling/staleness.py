"""How many draws ago each slot was last drawn."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core.arrays import set_last
from plrjax._core.counters import Counter
from plrjax._core.nodes import Node


class Clock(Node):
    """A count of draws, and the count at which each slot was last drawn.

    Storing that time, and not the slot's age, lets a draw change a single entry.
    """

    now: Counter
    last_drawn: Counter  # [N]

    @classmethod
    def start(cls, size: int) -> "Clock":
        return cls(Counter.zeros(), Counter.zeros((size,)))

    @property
    def staleness(self) -> Float[Array, "N"]:
        """The number of draws since each slot was last drawn, or since the start."""
        now = jax.tree.map(lambda word: word[..., None], self.now)
        return (now - self.last_drawn).as_float()

    def tick(self, slots: Int[Array, "K"], where: Bool[Array, "K"]) -> "Clock":
        """Records the unmasked draws, as if they had come one after another."""
        times = self.now + jnp.cumsum(where, dtype=jnp.uint32)
        slots = jnp.where(where, slots, len(self.last_drawn.low))
        last_drawn = jax.tree.map(
            lambda old, new: set_last(old, slots, new), self.last_drawn, times
        )
        return Clock(self.now + jnp.sum(where, dtype=jnp.uint32), last_drawn)
