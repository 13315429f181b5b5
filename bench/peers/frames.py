"""A million 84x84 frames in FrameReplay: the peak of memory, and draws beside cpprb's. Linux.

It needs 16 GB of memory.
"""

import collections
import concurrent.futures
import functools
import multiprocessing
from pathlib import Path

import cpprb
import jax
import jax.numpy as jnp
import numpy as np

import plrjax
from bench import timing
from bench.speed.copies import memory
from plrjax.host import Stateful

CAPACITY, EPISODE, STREAMS, DEPTH = 1_000_000, 250, 4, 4
BATCHES, CALLS = (32, 256), 20


def episode():
    """[EPISODE] steps with stacks along the last axis, the first of which repeats its frame."""
    frames = np.random.default_rng(0).integers(256, size=(EPISODE + 1, 84, 84), dtype=np.uint8)
    stacks = frames[np.maximum(np.arange(EPISODE + 1)[:, None] + np.arange(1 - DEPTH, 1), 0)]
    stacks = np.ascontiguousarray(np.moveaxis(stacks, 1, -1))
    rest = {"action": np.zeros(EPISODE, np.int32), "reward": np.ones(EPISODE, np.float32)}
    rest["done"] = np.arange(EPISODE) == EPISODE - 1
    return rest | {"observation": stacks[:-1], "next_observation": stacks[1:]}


def repeated(draw):
    return lambda n: collections.deque((draw(n) for _ in range(CALLS)), maxlen=1)[0]


def filled(capacity, stateful):
    """Yields once the inputs are made, and then a draw from a buffer that has gone round once."""
    steps = episode()
    inner = plrjax.PrioritizedReplay(capacity, num_streams=STREAMS)
    replay, example = (
        plrjax.FrameReplay(inner, DEPTH),
        {k: x[0] for k, x in steps.items()},
    )
    chunks = [
        {k: np.repeat(x[t : t + 10, None], STREAMS, axis=1) for k, x in steps.items()}
        for t in range(0, EPISODE, 10)
    ]
    yield
    feed = chunks * int(1.05 * capacity / (EPISODE * STREAMS) + 1)
    if stateful:
        buffer = Stateful(replay, replay.init(example))
        for chunk in feed:
            buffer.add(chunk)
        yield repeated(buffer.sample)
        return
    state = jax.jit(replay.init)(example)
    add = jax.jit(replay.add, donate_argnums=0)

    @functools.partial(jax.jit, static_argnums=2)
    def draws(state, keys, n):
        """In a scan, as in a training step. The batch is carried, so all of it is made."""
        blank = jax.tree.map(
            jnp.zeros_like, jax.eval_shape(lambda: replay.sample(keys[0], state, n))
        )
        return jax.lax.scan(lambda _, key: (replay.sample(key, state, n), None), blank, keys)[0]

    for chunk in feed:
        state = jax.block_until_ready(add(state, chunk))
    keys = jax.random.split(jax.random.key(0), CALLS)
    yield lambda n: draws(state, keys, n)


def peer():
    steps, shape = episode(), (84, 84, DEPTH)
    fields = {"observation": {"shape": shape, "dtype": np.uint8}, "action": {"dtype": np.int32}}
    buffer = cpprb.PrioritizedReplayBuffer(
        CAPACITY,
        fields | {"reward": {}, "done": {}},
        stack_compress="observation",
        next_of="observation",
    )
    for _ in range(CAPACITY // EPISODE):
        buffer.add(**steps)
        buffer.on_episode_end()
    return repeated(buffer.sample)


def measure(stateful):
    """The peak is over what the process holds once a small buffer has been through the same."""
    *_, draw = filled(2000, stateful)
    draw(32)
    stages = filled(CAPACITY, stateful)
    next(stages)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = memory("VmRSS")
    seconds, draw = timing.timed(next, stages)
    assert jnp.all(draw(32).valid)
    peak, theirs = memory("VmHWM") - before, peer()
    draw(256)

    def timer(function, n):
        return lambda: timing.timed(function, n)[0] / CALLS

    times = [timing.medians([timer(theirs, n), timer(draw, n)], rounds=9) for n in BATCHES]
    return peak / (CAPACITY * 84 * 84), seconds, times


def main():
    print(timing.machine())
    draws = (f"Draw {n}: {who}" for n in BATCHES for who in ("cpprb", "plrjax"))
    timing.heading("Called", "Peak", "Adding a step", *draws)
    context = multiprocessing.get_context("spawn")
    for stateful in (False, True):
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            peak, seconds, times = pool.submit(measure, stateful).result()
        cells = (timing.milliseconds(x) for pair in times for x in pair)
        timing.row(
            "Stateful" if stateful else "jit",
            f"{peak:.3f}",
            timing.milliseconds(seconds / (1.05 * CAPACITY)),
            *cells,
        )


if __name__ == "__main__":
    main()
