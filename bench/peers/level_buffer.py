"""Times LevelBuffer beside jaxued's LevelSampler: full buffers of mazes, duplicate check on.

Both run in a scan and start from the same contents. Every batch has new mazes and new scores.
"""

import functools
import itertools

import jax
import jax.numpy as jnp

from bench import timing
from bench.peers.libraries import jaxued_peer as peer
from plrjax import LevelBuffer
from plrjax.envs.maze import RandomMazes

SPACE, KEYS = RandomMazes(num_walls=60), timing.key_stream()
CAPACITIES, BATCHES = (4_000, 40_000, 1_000_000), (32, 256, 4_096)
# jaxued's time grows with capacity times batch. Beyond these, one call takes minutes.
PEER_INSERT_LIMIT, PEER_DRAW_LIMIT = 4e7, 3e8


@functools.partial(jax.jit, static_argnums=(1, 2))
def offers(key, length, batch):
    level_key, score_key = jax.random.split(key)
    levels = jax.vmap(lambda k: SPACE.sample_batch(k, batch))(jax.random.split(level_key, length))
    return levels, jax.random.uniform(score_key, (length, batch))


def full_state(capacity):
    buffer = LevelBuffer(capacity)
    state = buffer.init(SPACE.sample(next(KEYS)))
    insert = jax.jit(buffer.insert, donate_argnums=0)
    while state.size < capacity:
        batch = offers(next(KEYS), 1, min(capacity, 100_000))
        state = insert(state, *jax.tree.map(lambda x: x[0], batch))
    return state


def inserts(state, batch, length, evict, rising=False):
    """``evict`` is None for jaxued. With ``rising``, every offer beats all that came before."""
    capacity, calls = len(state.scores), itertools.count()

    def inputs():
        levels, scores = offers(next(KEYS), length, batch)
        if rising:
            scores = 1.0 + next(calls) * scores.size + jnp.arange(scores.size).reshape(length, -1)
        return levels if evict else peer.their_levels(levels), scores

    if evict is None:
        sampler = peer.sampler(capacity)
        return timing.Loop(
            lambda s, x: sampler.insert_batch(s, *x), peer.their_state(state), inputs
        )
    buffer = LevelBuffer(capacity, evict=evict)
    return timing.Loop(lambda s, x: (buffer.insert(s, *x), None), state, inputs)


def draws(state, batch, length, theirs):
    buffer, sampler = LevelBuffer(len(state.scores)), peer.sampler(len(state.scores))

    def inputs():
        return jax.random.split(next(KEYS), length), jax.random.uniform(next(KEYS), (length, batch))

    def our_step(state, inputs):
        state, drawn = buffer.sample(inputs[0], state, batch)
        return buffer.update(state, drawn.handle, inputs[1]), drawn.levels

    def their_step(state, inputs):
        state, (slots, levels) = sampler.sample_replay_levels(state, inputs[0], batch)
        return sampler.update(state, slots, inputs[1]), levels  # One scatter: update_batch loops.

    if theirs:
        return timing.Loop(their_step, peer.their_state(state), inputs)
    return timing.Loop(our_step, state, inputs)


def headline():
    state = full_state(4_000)
    timing.heading("Capacity 4,000, batch 32", "jaxued", "plrjax", "Speed-up", "Target", "Compile")
    cases = [
        ("insert", 100, inserts(state, 32, 4, None), inserts(state, 32, 200, "lowest_score")),
        *(
            (
                name,
                50,
                inserts(state, 32, 4, None, up),
                inserts(state, 32, 100, "lowest_weight", up),
            )
            for name, up in (("insert, lowest_weight", False), ("the same, every offer wins", True))
        ),
        ("draw and update", 15, draws(state, 32, 50, True), draws(state, 32, 500, False)),
    ]
    for name, target, *loops in cases:
        theirs, ours = timing.medians(loops, rounds=15)
        times = map(timing.milliseconds, (theirs, ours))
        ratio, compiled = theirs / ours, f"{loops[1].compile_time:.1f} s"
        timing.row(name, *times, f"{ratio:.0f}x", timing.verdict(ratio, target), compiled)


def scaling():
    columns = "Insert: jaxued", "plrjax", "lowest_weight", "Draw and update: jaxued", "plrjax"
    timing.heading("Capacity", "Batch", *columns)
    for capacity in CAPACITIES:
        state = full_state(capacity)
        for batch in BATCHES:
            if (capacity, batch) == (4_000, 32):
                continue  # That is the headline.
            work = capacity * batch
            length, slow = max(2, min(100, 10**8 // work)), max(1, 2 * 10**6 // work)
            cases = [
                (work <= PEER_INSERT_LIMIT, 1, inserts, slow, None),
                (True, 5, inserts, length, "lowest_score"),
                (True, 1 if work > 10**8 else 3, inserts, slow, "lowest_weight"),
                (work <= PEER_DRAW_LIMIT, 3, draws, slow, True),
                (True, 5, draws, length, False),
            ]
            cells = [
                timing.milliseconds(*timing.medians([make(state, batch, *rest)], rounds))
                if is_run
                else "not run"
                for is_run, rounds, make, *rest in cases
            ]
            timing.row(f"{capacity:,}", f"{batch:,}", *cells)


if __name__ == "__main__":
    print(timing.machine())
    headline()
    scaling()
