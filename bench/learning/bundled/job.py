"""Trains one method on one task with its best setting, and examines the agents."""

import json
import sys
from pathlib import Path

import jax

from bench.learning.bundled import tuning
from bench.learning.bundled.tasks import TASKS
from plrjax import runs, training
from plrjax.runs.engine.experiment import Experiment
from plrjax.saving import files

RESULTS, PUBLISHED = "results.json", "published.txt"
_NUM_EVALUATIONS, _PAPERS_LIMIT = 20, 450


def config_of(task, method):
    own = TASKS[task].methods[method]
    best = tuning.settings(task, method)[0].options if own.tuned else {}
    config = TASKS[task].config(method, best)
    most_updates = config.env_steps // (config.num_actors * config.num_steps)
    return config.replace(seeds=own.num_seeds, eval_every=max(most_updates // _NUM_EVALUATIONS, 1))


def train_and_examine(config, folder, published):
    """Goes on from wherever it was stopped. The results have each seed's success on each set."""
    run = runs.train(config, folder, progress=False, resume=True)
    results = _on_held_out(run)
    if config.preset.startswith("maze"):
        results["published"] = _on_file(folder, published, config.maze.max_steps)
    if config.preset == "maze-record":
        results["published, 450"] = _on_file(folder, published, _PAPERS_LIMIT)
    if config.preset == "maze":
        results["random, worst"] = runs.evaluate(folder, random_levels=1000)[-1]["success"]
    files.replace(folder / RESULTS, json.dumps(results).encode())


def _on_file(folder, path, max_steps):
    return runs.evaluate(folder, [path], num_episodes=32, max_steps=max_steps)[0]["success"]


def _on_held_out(run):
    experiment = Experiment(run.config)
    problem, (levels, _) = experiment.problem, experiment.levels

    def examine(params):
        policy = experiment.learner({}, experiment.levels[1]).policy(params)
        key = jax.random.key(2)
        case = training.evaluate_worst(key, problem.env, policy, levels, problem.max_steps, 4)
        passes = {"held-out": case.first_pass, "worst": case.second_pass}
        return {name: each.success.mean() for name, each in passes.items()}

    return {k: x.tolist() for k, x in jax.lax.map(examine, run.state.agent.params).items()}


if __name__ == "__main__":
    out, task, method = Path(sys.argv[1]), *sys.argv[2:]
    try:
        train_and_examine(config_of(task, method), out / task / method, out / PUBLISHED)
    except (KeyboardInterrupt, runs.RunStopped, runs.ConfigError) as error:
        sys.exit(f"{task}, {method}: {str(error) or 'interrupted'}")
