"""`python -m bench.learning sb3 [ppo] [dqn]` writes to runs/sb3."""

import sys

import torch

from bench.learning import trials
from bench.learning.sb3 import door_key

FRESH_SEEDS = range(20)

# The run, its methods, and the learning rates and seeds to tune on.
TASKS = {
    "ppo": (door_key.ppo, door_key.CURRICULA, (1e-3, 3e-3), [100, 101, 102]),
    "dqn": (door_key.dqn, door_key.DQNS, (1e-4, 3e-4, 1e-3), [100, 101]),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for name in sys.argv[1:] or TASKS:
        run, methods, rates, seeds = TASKS[name]
        best = {x: trials.tuned(f"sb3/{name}", run, x, rates, seeds) for x in methods}
        trials.compare(f"sb3/{name}", run, best, seeds=FRESH_SEEDS)
