"""Compares the eviction rules under Robust PLR on 60 walls, on seeds that nothing else has used.

The other options are the best that were found, and those were tuned with ``lowest_weight``.
Usage: ``python -m bench.learning eviction [FOLDER [RULE ...]]``. It goes on where it was stopped.
"""

import sys
from pathlib import Path

import numpy as np
import scipy.stats

from bench import timing
from bench.learning.bundled import job
from plrjax import runs

RULES, FIRST_SEED = ("lowest_weight", "lowest_weight_parallel", "lowest_score"), 100


def main(folder="runs/eviction", *rules):
    config = job.config_of("maze-60", "robust-plr").replace(first_seed=FIRST_SEED)
    timing.heading("Rule", "Held-out success, with its 95% interval", "By seed")
    for rule in rules or RULES:
        own = config.replace(plr={"evict": rule})
        run = runs.train(own, Path(folder, rule), progress=False, resume=True)
        success = np.array([row["eval/success"] for row in run.summary["by_seed"]])
        low, high = scipy.stats.ttest_1samp(success, 0).confidence_interval()
        by_seed = " ".join(f"{x:.2f}" for x in success)
        timing.row(f"`{rule}`", f"{success.mean():.3f} ({low:.3f} to {high:.3f})", by_seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
