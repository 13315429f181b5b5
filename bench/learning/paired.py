"""Whether PAIRED's teacher learns: its mazes against an untrained teacher's, for the same students.

It trains the preset maze-paired into runs/paired, and goes on from there if it is stopped.
"""

import argparse

import jax
import numpy as np
from scipy import stats

from plrjax import runs
from plrjax.envs import maze
from plrjax.runs.engine.experiment import Experiment

NUM_BATCHES = 64


def measure(paired, state, key):
    """Each batch is the first half of an update, whose learning is thrown away."""

    def batch(key):
        after, _ = paired.step(key, state)
        return after.regrets, maze.shortest_path(after.levels)

    regrets, paths = jax.lax.map(batch, jax.random.split(key, NUM_BATCHES))
    solvable = paths >= 0
    return regrets.mean(), paths.mean(where=solvable), solvable.mean()


def interval(values):
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):.3f} ± {margin:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="runs/paired")
    parser.add_argument("--seeds", type=int, default=8)
    options = parser.parse_args()
    config = runs.preset("maze-paired").replace(seeds=options.seeds, first_seed=200)
    run = runs.train(config, options.out, resume=True)
    paired = Experiment(config).learner({}, None)

    @jax.jit
    def both(state, key):
        untrained = state.replace(teacher=paired.init(key).teacher)
        return measure(paired, state, key), measure(paired, untrained, key)

    keys = jax.random.split(jax.random.key(0), options.seeds)
    trained, untrained = np.array(jax.vmap(both)(run.state, keys))
    print("| | Trained teacher | Untrained | Difference | Seeds above |\n|---|---|---|---|---|")
    for name, a, b in zip(("Regret", "Path length", "Solvable"), trained, untrained, strict=True):
        print(f"| {name} | {interval(a)} | {interval(b)} | {interval(a - b)} | {sum(a > b)} |")
    print("Held-out success:", interval([row["eval/success"] for row in run.summary["by_seed"]]))


if __name__ == "__main__":
    main()
