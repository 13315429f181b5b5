"""Times a draw and an update of 512 prompts, 8 answers each, from a list of 10 million."""

import statistics

import jax
import numpy as np

import plrjax
from bench import timing
from plrjax.host import Stateful, prompt_space

NUM_TASKS, BATCH, GROUP = 10**7, 512, 8
RNG = np.random.default_rng(0)


def space():
    """The features of 100,000 sums, over and over. Also the seconds that a million prompts take."""
    sums = RNG.integers(10 ** RNG.integers(1, 6, (100_000, 1)), size=(100_000, 2))
    texts = [f"What is {a} + {b}? Think step by step, and put the answer last." for a, b in sums]
    seconds, few = timing.timed(prompt_space, texts)
    features = np.tile(few.levels["features"]["prompt"], (NUM_TASKS // len(texts), 1))
    levels = {"index": np.arange(NUM_TASKS, dtype=np.int32), "features": features}
    return plrjax.Finite(levels), 10 * seconds


def contenders(curriculum):
    """In one jitted step, and as two calls of a Stateful."""
    luck = RNG.random((GROUP, BATCH), np.float32)

    def played(drawn):
        return plrjax.Trajectory.from_episodes(luck < drawn.task % 7 / 6)

    def step(curriculum, state, i):
        state, drawn = curriculum.sample(jax.random.key(i), state, BATCH)
        return curriculum.update(state, drawn, played(drawn))

    state = jax.jit(lambda x: x.init(jax.random.key(0), BATCH))(curriculum)
    host, step = Stateful(curriculum, state), jax.jit(step, donate_argnums=1)
    states, on_device = [jax.tree.map(lambda x: x.copy(), state)], jax.device_put(curriculum)

    def pure():
        states[0] = step(on_device, states[0], RNG.integers(2**31, dtype=np.int32))
        return states[0]

    def stateful():
        drawn = host.sample(BATCH)
        host.update(drawn, played(drawn))

    return [
        lambda call=call: statistics.median(timing.timed(call)[0] for _ in range(50))
        for call in (pure, stateful)
    ]


if __name__ == "__main__":
    print(timing.machine())
    tasks, seconds = space()
    timing.heading("Method", "In jit", "Through Stateful", "Target")
    for kind in (plrjax.TaskForecast, plrjax.MoPPS, plrjax.LearningProgress):
        times = timing.medians(contenders(kind(tasks)), rounds=7)
        verdict = f"5 ms, {'met' if max(times) < 5e-3 else 'MISSED'}"
        timing.row(kind.__name__, *map(timing.milliseconds, times), verdict)
    print(f"\nprompt_space takes {seconds:.1f} s for a million prompts of 60 letters.")
