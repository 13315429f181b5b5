"""Tries settings on seeds and levels that are never reported, and keeps every result.

Each line of standard input is a trial, such as `maze-60 plr plr.temperature=2 seeds=2`. What it
leaves out comes from the preset. A setting that was tried before gets new seeds.
"""

import ast
import collections
import functools
import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from bench.learning.tasks import TASKS
from plrjax.runs import budgets, dotted
from plrjax.runs.program import Program
from plrjax.runs.rows import Update

TRIALS = Path(__file__).with_name("trials.jsonl")
FIRST_SEED, LEVEL_SEED = 1000, 1
_NUM_EVALUATIONS = 8


class Setting(NamedTuple):
    """`scores` has one for each seed."""

    options: dict
    scores: list[float]


def settings(task, method):
    """All that were tried, best first. One that had a single seed comes after the others."""
    pooled = collections.defaultdict(list)
    for trial in map(json.loads, TRIALS.read_text().splitlines()):
        if (trial["task"], trial["method"]) == (task, method):
            pooled[json.dumps(trial["options"])] += trial["scores"]
    found = [Setting(json.loads(options), scores) for options, scores in pooled.items()]
    return sorted(found, key=lambda x: (len(x.scores) < 2, -statistics.fmean(x.scores)))


def effort(task, method):
    """How many agents were trained to tune it."""
    return sum(len(setting.scores) for setting in settings(task, method))


def try_out(task, method, seeds=1, **changes):
    """A seed's score is its mean held-out success, with the i-th of 8 evaluations weighted by i."""
    options = TASKS[task].tuned_values(method, TASKS[task].config(method, changes))
    if fixed := changes.keys() - options.keys():
        raise ValueError(f"{min(fixed)} is not tuned for {method}; these are: {list(options)}")
    done = sum(len(x.scores) for x in settings(task, method) if x.options == options)
    config = TASKS[task].config(method, options)
    curves = _train(config.replace(seeds=seeds, level_seed=LEVEL_SEED), FIRST_SEED + done)
    scores = np.average(curves, axis=0, weights=range(1, _NUM_EVALUATIONS + 1)).round(3).tolist()
    with TRIALS.open("a") as file:
        trial = {"task": task, "method": method, "options": options, "scores": scores}
        print(json.dumps(trial), file=file)
    return scores, curves


def _train(config, first_seed):
    """Held-out success after each eighth of the budget, by seed.

    The floats go in as a sweep of one setting, so that trials share a compiled program.
    """
    floats = {
        name: option.value
        for name, option in dotted.options(config).items()
        if option.kind is float and "." in name and name != "alp_gmm.bootstrap_std"
    }
    defaults = dotted.values(type(config)(preset=config.preset))
    shape = config.replace(**{name: defaults[name] for name in floats})
    program = _compiled(shape.replace(sweep={name: [defaults[name]] for name in floats}))
    program.set_lanes(
        config.replace(first_seed=first_seed, sweep={name: [x] for name, x in floats.items()})
    )
    state, update, curves = program.init(), 0, []
    while len(curves) < _NUM_EVALUATIONS:
        update += 1
        state, outcome = program.step(state, update, budgets.at(config, update))
        steps = min(Update(update, jax.device_get(outcome)).env_steps(config))
        due = min(steps * _NUM_EVALUATIONS // config.env_steps, _NUM_EVALUATIONS) - len(curves)
        if due:
            curves += [program.examine(state)[0]["eval/success"].tolist()] * due
    return np.array(curves)


@functools.lru_cache(maxsize=8)
def _compiled(config):
    program = Program(config)
    program.trace()
    program.compile()
    return program


def try_line(line):
    task, method, *words = line.split()
    changes = {name: _value(text) for name, text in (word.split("=") for word in words)}
    scores, curves = try_out(task, method, **changes)
    curve = " ".join(f"{x:.2f}" for x in curves.mean(axis=1))
    return f"{statistics.fmean(scores):.2f} | {curve} | {line.strip()}"


def _value(text):
    try:
        return ast.literal_eval(text)
    except ValueError:
        return text


if __name__ == "__main__":
    for line in filter(str.strip, sys.stdin):
        print(try_line(line), flush=True)
