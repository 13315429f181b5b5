"""Updates PrioritizedReplay ten million times, with priorities from 1e-6 to 1e6.

Its trees must then equal a fresh build, bit for bit, and no empty slot may have been drawn.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bench import timing
from plrjax import PrioritizedReplay
from plrjax.replay.masses import Masses


def soak(capacity, size, batch, cycles):
    """Returns the rows updated, the draws of empty slots, and the nodes unlike a fresh build's."""
    replay = PrioritizedReplay(capacity, alpha=1.0, eps=0.0)  # The masses span all twelve decades.

    def cycle(carry, key):
        state, updated, empty = carry
        draw_key, priority_key = jax.random.split(key)
        drawn = replay.sample(draw_key, state, batch)
        exponents = jax.random.uniform(priority_key, (batch,), minval=-6, maxval=6)
        # Drawn items soon sink to the bottom, so some rows raise other items in their place.
        others = jax.random.randint(draw_key, (batch,), 0, size)
        slots = jnp.where(jnp.arange(batch) % 4 == 0, others, drawn.handle.slot)
        state = replay.update(state, drawn.handle.replace(slot=slots), 10**exponents)
        is_empty = ~drawn.valid | ~drawn.items  # An empty slot holds the example, False.
        return (state, updated + drawn.valid.sum(), empty + is_empty.sum()), None

    @jax.jit
    def run(key):
        state = replay.add(replay.init(False), jnp.ones(size, bool))
        state, updated, empty = jax.lax.scan(cycle, (state, 0, 0), jax.random.split(key, cycles))[0]
        return state, updated - state.num_rejected - state.num_stale, empty

    state, updated, empty = run(jax.random.key(0))
    fresh = jax.jit(Masses.of)(state.index.sums.values[:capacity])
    unlike = sum(map(np.sum, map(np.not_equal, *map(jax.tree.leaves, (state.index, fresh)))))
    return int(updated), int(empty), int(unlike)


if __name__ == "__main__":
    print(timing.machine())
    timing.heading(
        "Capacity", "Filled", "Calls", "Rows updated", "Empty drawn", "Nodes that differ"
    )
    failed = False
    for capacity, size, batch, cycles in ((2**20, 700_001, 256, 40_000), (1000, 601, 4, 10**7)):
        updated, empty, unlike = soak(capacity, size, batch, cycles)
        timing.row(*(f"{x:,}" for x in (capacity, size, cycles, updated, empty, unlike)))
        failed |= bool(empty or unlike)
    raise SystemExit(failed)
