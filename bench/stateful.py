"""Times the cycle of `bench.task_sampler` through Stateful, and a step of the prompt example."""

import os
import statistics

from bench import task_sampler, timing
from examples.choose_prompts import Training
from plrjax import TaskSampler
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


def prompt_step():
    """With the simulated learner. The first 20 steps, which compile, are left out."""
    training = Training("learnability")
    times = [timing.timed(training.step, now)[0] for now in range(300)][20:]
    seconds = statistics.median(times)
    cell = f"{timing.milliseconds(seconds)} (mean {timing.milliseconds(statistics.fmean(times))})"
    timing.row("Prompt step", "", cell, "", f"20 ms, {'met' if seconds < 0.02 else 'MISSED'}")


if __name__ == "__main__":
    print(timing.machine())
    timing.heading("Work", "Syllabus", "plrjax", "Speed-up", "Target")
    sampler_cycle()
    prompt_step()
