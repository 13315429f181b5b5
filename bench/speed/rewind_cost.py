"""What Rewind adds to an update of the presets' agents."""

import jax

from bench import timing
from bench.learning.rewind.tasks import METHODS, TASKS
from plrjax.runs.engine.experiment import Experiment

KEYS, LENGTH = timing.key_stream(), 10
NAMES = "unlock-pick-up", "swing-up", "mazes", "breakout", "far-car", "deep-sea-20"


def updates(task, method):
    trainer = Experiment(TASKS[task].config(METHODS[method])).learner({}, tasks=None)
    state = jax.jit(trainer.init)(next(KEYS))
    loop = timing.Loop(
        lambda state, key: trainer.step(key, state),
        state,
        lambda: jax.random.split(next(KEYS), LENGTH),
    )
    loop()  # The archive is then full.
    return loop


if __name__ == "__main__":
    print(timing.machine())
    timing.heading("Task", "Uniform", "Rewind", "Added")
    for name in NAMES:
        plain, own = timing.medians([updates(name, x) for x in ("uniform", "rewind")], rounds=5)
        timing.row(name, *map(timing.milliseconds, (plain, own)), f"{own / plain - 1:.0%}")
