"""Times the cycle of task_sampler.py through Stateful, and a replay buffer's calls."""

import os
import statistics
import timeit

import numpy as np

from bench import timing
from bench.peers import task_sampler
from plrjax import PrioritizedReplay, TaskSampler
from plrjax.host import Stateful

NUM_TASKS, NUM_ACTORS = 4000, task_sampler.NUM_ACTORS


def sampler_cycle():
    """From NumPy rollouts to NumPy tasks, in three calls."""
    scores, rollouts = task_sampler.setting(NUM_TASKS, NUM_ACTORS)
    sampler = TaskSampler(NUM_TASKS, NUM_ACTORS)
    ours = Stateful(sampler, sampler.init())
    ours.update_scores(range(NUM_TASKS), scores)
    theirs = task_sampler.Theirs(*task_sampler.setting(NUM_TASKS, NUM_ACTORS))

    def cycle(tasks, trajectory):
        ours.update_with_rollouts(tasks, trajectory)
        ours.after_update()
        return ours.sample(NUM_ACTORS)

    def mine():
        return statistics.median(timing.timed(cycle, *next(rollouts))[0] for _ in range(40))

    peers = [lambda n=n: statistics.median(theirs.time(4, n)) for n in {1, os.cpu_count()}]
    seconds, *others = timing.medians([mine, *peers], rounds=7)
    ratio = min(others) / seconds
    cells = map(timing.milliseconds, (min(others), seconds))
    timing.row("Sampler cycle", *cells, f"{ratio:.0f}x", timing.verdict(ratio, 20))


def replay_calls():
    """On CartPole's transitions, in a buffer of 100,000. Each call is repeated on its own."""
    observation = np.zeros(4, np.float32)
    item = {"obs": observation, "next_obs": observation, "action": 0, "reward": 0.0, "done": False}
    replay = PrioritizedReplay(100_000)
    ours = Stateful(replay, replay.init(item))
    row = {name: x[:1] for name, x in ours.state.items.items()}
    ours.add(ours.state.items)
    handle, priorities = ours.sample(32).handle, np.ones(32, np.float32)
    calls = {
        "add 1": lambda: ours.add(row),
        "sample 32": lambda: ours.sample(32),
        "update 32": lambda: ours.update(handle, priorities),
    }

    def repeated(call):
        return lambda: statistics.median(timeit.repeat(call, number=1, repeat=200))

    timing.heading(*calls)
    timing.row(*map(timing.microseconds, timing.medians(list(map(repeated, calls.values())), 15)))


if __name__ == "__main__":
    print(timing.machine())
    timing.heading("Work", "Syllabus", "plrjax", "Speed-up", "Target")
    sampler_cycle()
    replay_calls()
