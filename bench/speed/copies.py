"""Looks for hidden copies in Stateful: scouting's time by capacity, and peaks of memory. Linux."""

import concurrent.futures
import multiprocessing
import pickle
import re
import statistics
import tempfile
from pathlib import Path

import jax
import numpy as np

import plrjax
from bench import timing
from plrjax import runs
from plrjax.host import Stateful

LEVELS = plrjax.Generated(lambda key: jax.random.uniform(key, (1000,)))  # 4 kB each.
FRAME, NUM_FRAMES = np.zeros((84, 84), np.uint8), 62_500  # 441 MB.


def scouting(capacity):
    """A function that times one batch of 32."""
    plr = plrjax.PLR(LEVELS, robust=True, score="given", capacity=capacity, replay_prob=0.5)
    host = Stateful(plr, plr.init(jax.random.key(0), 32))

    def play(levels):
        return plrjax.Trajectory.from_episodes(levels[:, 0], score=levels[:, 1])

    host.scout(play)  # The warm-up.
    return lambda: statistics.median(timing.timed(host.scout, play)[0] for _ in range(20))


def memory(name):
    """``VmHWM`` is the peak, and ``VmRSS`` what is in use now."""
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak(action):
    """Of making a full buffer's Stateful and then an action, in units of the buffer."""

    def run(capacity):
        replay = plrjax.UniformReplay(capacity)
        host, rng = Stateful(replay, replay.init(FRAME)), np.random.default_rng(0)
        for _ in range(capacity // 250):
            host.add(rng.integers(256, size=(250, 84, 84), dtype=np.uint8))
        with tempfile.TemporaryDirectory() as folder, open(f"{folder}/file", "wb") as file:
            ACTIONS[action](host, file, folder)

    run(250)  # It loads and compiles.
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    run(NUM_FRAMES)
    return (memory("VmHWM") - before) / (NUM_FRAMES * FRAME.nbytes)


ACTIONS = {
    "Making it, and filling it": lambda *given: None,
    "`state_dict()`": lambda host, *_: host.state_dict(),
    "Pickling that to a file, protocol 5": lambda host, file, _: pickle.dump(
        host.state_dict(), file, 5
    ),
    "Pickling the object, protocol 5": lambda host, file, _: pickle.dump(host, file, 5),
    "The same, protocol 4": lambda host, file, _: pickle.dump(host, file, 4),
    "`runs.save` of the state's own arrays": lambda host, _, folder: runs.save(
        f"{folder}/saved", None, host.state_dict()["arrays"]
    ),
}

if __name__ == "__main__":
    print(timing.machine())
    timing.heading("Capacity", "A scouted batch")
    capacities = 4000, 40_000
    seconds = timing.medians(list(map(scouting, capacities)), rounds=7)
    for capacity, each in zip(capacities, seconds, strict=True):
        timing.row(f"{capacity:,}", timing.milliseconds(each))
    timing.heading("With 441 MB of frames", "Peak")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for action, ratio in zip(ACTIONS, pool.map(peak, ACTIONS), strict=True):
            timing.row(action, f"{ratio:.2f}x")
