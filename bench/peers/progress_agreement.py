"""Checks LearningProgress against Syllabus's, and prints the numbers that the tests pin."""

import importlib.metadata
import importlib.util
import sys
import types
from pathlib import Path

import jax
import numpy as np
import torch

import plrjax

# A round of evaluations a row: a task that rises, falls, stays, never succeeds, and starts late.
RATES = [
    [0, 1, 0.5, 0, 0],
    [0.25, 0.75, 0.5, 0, 0],
    [0.75, 0.25, 0.5, 0, 0.25],
    [1, 0, 0.5, 0, 0.5],
]


class Tasks(int):
    """Stands for Syllabus's task space."""


class Curriculum:
    """Stands for its base class, whose package needs many more libraries."""

    def __init__(self, task_space):
        self.task_space, self.num_tasks = task_space, int(task_space)


def load():
    spaces = [f"{kind}DiscreteTaskSpace" for kind in ("", "Multi", "Stratified")]
    for name, members in {
        "syllabus": {},
        "syllabus.core": {"Curriculum": Curriculum},
        "syllabus.core.evaluator": {"Evaluator": object},
        "syllabus.task_space": dict.fromkeys(spaces, Tasks),
    }.items():
        sys.modules[name] = types.SimpleNamespace(**members)
    # The other benchmarks need Syllabus 0.6, so `make bench` puts 0.7 in a folder of its own.
    sys.path.insert(0, str(Path(sys.prefix, "syllabus-0.7")))
    distribution = importlib.metadata.distribution("syllabus-rl")
    path = distribution.locate_file("syllabus/curricula/learning_progress.py")
    spec = importlib.util.spec_from_file_location("syllabus_learning_progress", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.LearningProgress, distribution.version


def theirs(kind, rates):
    rounds = (torch.tensor(row, dtype=torch.float64) for row in rates)
    evaluator = types.SimpleNamespace(evaluate_agent=lambda *_, **__: (0, next(rounds), 0, 0))
    curriculum = kind(evaluator, Tasks(len(rates[0])), normalize_success=False)
    for _ in rates:
        curriculum.eval_and_update()
    return curriculum._sample_distribution()


@jax.jit
def ours(rates):
    n = rates.shape[1]
    space, key = plrjax.Finite(np.arange(n)), jax.random.key(0)
    progress = plrjax.LearningProgress(space, return_range=(0, 1), uniform_prob=0.0)
    each = plrjax.Sequential(space)
    _, drawn = each.sample(key, each.init(key, n), n)

    def step(state, row):
        return progress.update(state, drawn, plrjax.Trajectory.from_episodes(row)), None

    return progress.sample_weights(jax.lax.scan(step, progress.init(key, n), rates)[0])


if __name__ == "__main__":
    kind, version = load()
    print(f"Syllabus {version} on the tests' rates:", theirs(kind, RATES).round(6).tolist())
    rng = np.random.default_rng(0)
    cases = [rng.binomial(8, rng.random(200) ** 4, (30, 200)) / 8 for _ in range(20)]
    worst = max(abs(ours(x) - theirs(kind, x)).sum() / 2 for x in cases)
    print(f"20 random histories of 200 tasks: the total variation is at most {worst:.1e}")
    sys.exit(int(worst > 1e-5))
