"""`python -m bench.learning prompts [sums] [sorting] [equal] [few]` writes to runs/prompts."""

import functools
import sys

import torch
import trl

import plrjax
from bench.learning import trials
from bench.learning.prompts import training
from plrjax.host.trl import CurriculumGRPOTrainer

TRAINERS = {
    "uniform": trl.GRPOTrainer,
    "forecast": CurriculumGRPOTrainer,
    "mopps": functools.partial(CurriculumGRPOTrainer, curriculum=plrjax.MoPPS),
    "dynamic": training.DynamicSampling,
}
RATES, TUNING_SEEDS = (5e-5, 1e-4, 2e-4), (100, 101)

# The task, its training prompts, the budget in generated tokens, and where the rates are tuned.
CASES = {
    "sums": ("sums", 20_000, 100_000, "sums"),
    "sorting": ("sorting", 20_000, 150_000, "sorting"),
    "equal": ("equal", 20_000, 100_000, "equal"),
    "few": ("equal", 500, 100_000, "equal"),
}


def run(case, method, rate, seed):
    task, size, budget, _ = CASES[case]
    return training.run(task, size, budget, TRAINERS[method], rate, seed)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for case in sys.argv[1:] or CASES:
        tuning = f"prompts/{CASES[case][-1]}", functools.partial(run, CASES[case][-1])
        rates = {x: trials.tuned(*tuning, x, RATES, TUNING_SEEDS) for x in TRAINERS}
        more = {
            "Groups with a gradient": lambda x: x["teaching"],
            "Answers, thousands": lambda x: x["answers"] / 1000,
        }
        trials.compare(f"prompts/{case}", functools.partial(run, case), rates, more)
