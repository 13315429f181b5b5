"""Times SequenceReplay beside flashbax's prioritized trajectory buffer, at R2D2's sizes.

Both are full, hold a million steps of 16 streams, and run in a scan. flashbax has the faster of its
two write algorithms. Without a memory, both give the same arrays. Beside them is the time of only
copying such a batch out of arrays of that size, which no buffer can beat.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flashbax.buffers.prioritised_trajectory_buffer import (
    make_prioritised_trajectory_buffer,
    set_priorities,
)

import plrjax
from bench import timing
from bench.peers.libraries import flashbax_peer

STEPS, STREAMS, BATCH, BURN_IN, LENGTH, STRIDE = 1_024_000, 16, 64, 40, 80, 40
TURNS, ROUNDS = 50, 21
KEYS = timing.key_stream()


def steps(shape, width, memory):
    item = {"observation": (width,), "reward": (), "memory": (memory,)}
    floats = {name: jnp.ones(shape + x) for name, x in item.items() if x != (0,)}
    return floats | {"action": jnp.zeros(shape, int), "done": jnp.zeros(shape, bool)}


def loop(add, draw, state, rows, adds):
    """The batch is carried, so that all of it is made and none is piled up."""

    def turn(carry, inputs):
        return draw(add(carry[0], rows) if adds else carry[0], *inputs), None

    def inputs():
        return jax.random.split(next(KEYS), TURNS), jax.random.uniform(next(KEYS), (TURNS, BATCH))

    first = jax.tree.map(
        jnp.zeros_like, jax.eval_shape(draw, state, next(KEYS), jnp.ones(BATCH))[1]
    )
    return timing.Loop(turn, (state, first), inputs)


def full(add, state, rows):
    turns = STEPS // (STREAMS * STRIDE) + 10
    fill = jax.jit(
        lambda x: jax.lax.fori_loop(0, turns, lambda _, x: add(x, rows), x), donate_argnums=0
    )
    return fill(jax.tree.map(jnp.copy, state))


def ours(make, adds):
    inner = plrjax.PrioritizedReplay(STEPS // STRIDE, alpha=0.9, num_streams=STREAMS)
    replay = plrjax.SequenceReplay(inner, LENGTH, burn_in=BURN_IN, stride=STRIDE)

    def draw(state, key, priorities):
        batch = replay.sample(key, state, BATCH)
        kept = batch.items, batch.at_start, batch.memory, batch.weight
        return replay.update(state, batch.handle, priorities), kept

    rows = make((STRIDE, STREAMS))
    return loop(replay.add, draw, full(replay.add, replay.init(make(())), rows), rows, adds)


def theirs(make, adds, device):
    span = BURN_IN + LENGTH
    buffer = make_prioritised_trajectory_buffer(
        STREAMS, BATCH, span, STRIDE, span, None, STEPS // STREAMS, 0.9
    )

    def draw(state, key, priorities):
        batch = buffer.sample(state, key)
        items, weight = (
            dict(batch.experience),
            (batch.probabilities.min() / batch.probabilities) ** 0.4,
        )
        if "memory" in items:  # XLA then reads only the first step's.
            items["memory"] = items["memory"][:, 0]
        # The dependency orders the write after the reads, or XLA copies its tree.
        state = set_priorities(state, batch.indices, priorities + 0 * weight, 0.9, device)
        return state, (items, weight)

    rows = make((STREAMS, STRIDE))
    return loop(buffer.add, draw, full(buffer.add, buffer.init(make(())), rows), rows, adds)


def copying(make):
    span = BURN_IN + LENGTH

    def draw(store, key, places):
        def piece(start):
            return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, span), store)

        return store, jax.vmap(piece)(jnp.int32(places * (STEPS - span)))

    return loop(None, draw, make((STEPS,), memory=0), None, adds=False)


def main():
    print(timing.machine())
    columns = "flashbax", "plrjax", "Copying alone", "Speed-up", "Target"
    timing.heading("Observation", "Memory", "Work", *columns)
    for width, memory in ((4, 0), (64, 0), (64, 256)):
        make = functools.partial(steps, width=width, memory=memory)
        for adds in (False, True):
            peers = [theirs(make, adds, device) for device in flashbax_peer.WRITES]
            peer = peers[np.argmin(timing.medians(peers, rounds=3))]
            slow, fast, least = timing.medians([peer, ours(make, adds), copying(make)], ROUNDS)
            work = "add, draw and update" if adds else "draw and update"
            times = map(timing.microseconds, (slow, fast, least))
            ratio = slow / fast
            timing.row(
                str(width), str(memory), work, *times, f"{ratio:.1f}x", timing.verdict(ratio, 2)
            )


if __name__ == "__main__":
    main()
