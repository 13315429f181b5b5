"""The exact exploitability of examples/self_play.py on Kuhn poker, beside plain self-play's.

Each method is tuned for each measure, over as many settings, on other seeds.
"""

import itertools
import runpy
from pathlib import Path

import jax
import numpy as np

from bench import timing

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/self_play.py"))
TUNING_SEEDS, FRESH_SEEDS = range(1000, 1003), range(10, 20)
LEARNERS = list(itertools.product((0.003, 0.01, 0.03, 0.1, 0.3), (0.0, 0.05, 0.15, 0.3)))
METHODS = {  # The example's k and from_snapshots.
    "Plain self-play": (1.0, False),
    "Fictitious, k near 0": (0.001, True),
    "Prioritized, k = 2": (2.0, True),
}


@jax.jit
def measures(seed, *setting):
    snapshots = EXAMPLE["train"](jax.random.key(seed), *setting)
    return EXAMPLE["exploitability"](snapshots[-1:]), EXAMPLE["exploitability"](snapshots)


def results(seeds, *setting):
    return np.array([measures(seed, *setting) for seed in seeds])


if __name__ == "__main__":
    timing.heading(
        "Method", "Entropy bonus", "The last policy", "Setting", "All snapshots", "Setting"
    )
    has_bonus = np.array([[bonus > 0] for _, bonus in LEARNERS])
    for name, own in METHODS.items():
        tuning = np.array([results(TUNING_SEEDS, *x, *own).mean(0) for x in LEARNERS])
        for label, allowed in (("none", np.where(has_bonus, np.inf, tuning)), ("tuned", tuning)):
            cells = []
            for column, best in enumerate(allowed.argmin(axis=0)):
                found = results(FRESH_SEEDS, *LEARNERS[best], *own)[:, column]
                error = found.std(ddof=1) / np.sqrt(len(found))
                cells += f"{found.mean():.3f} ± {error:.3f}", str(LEARNERS[best])
            timing.row(name, label, *cells)
