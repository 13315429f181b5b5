import argparse
import importlib

import jax

from bench.learning import trials

TRAINERS, FRESH_SEEDS = ("rejax", "brax"), range(20)

parser = argparse.ArgumentParser()
parser.add_argument("trainer", nargs="?", choices=TRAINERS)
parser.add_argument("--only", choices=("alone", "rewind"), help="run one side, and print no table")
parser.add_argument("--tune", action="store_true", help="stop before the fresh seeds")
options = parser.parse_args()
jax.config.update("jax_compilation_cache_dir", "runs/compiled")  # Brax compiles for each seed.

for name in [options.trainer] if options.trainer else TRAINERS:
    task, folder = importlib.import_module(f"{__package__}.in_{name}"), f"trainers-{name}"
    best = {
        method: trials.tuned(folder, task.run, method, task.SETTINGS[method], task.TUNING_SEEDS)
        for method in ([options.only] if options.only else ["alone", "rewind"])
    }
    if options.only and not options.tune:
        list(trials.results(folder, task.run, options.only, best[options.only], FRESH_SEEDS))
    elif not options.tune:
        solved = {"Share of seeds that learn": lambda x, bar=task.LEARNED: x["curve"][-1][1] > bar}
        trials.compare(folder, task.run, best, solved, FRESH_SEEDS)
