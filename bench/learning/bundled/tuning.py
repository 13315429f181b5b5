"""Tries settings on seeds and levels that are never reported, and keeps every result.

Each line of standard input is a trial, such as `maze-60 plr plr.temperature=2 seeds=2`. What it
leaves out comes from the preset. A setting that was tried before gets new seeds. Trials that differ
only in floats train side by side, so on a GPU hundreds cost little more than one.
"""

import ast
import collections
import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from bench.learning.bundled.tasks import TASKS
from plrjax.runs.engine.program import Program
from plrjax.runs.engine.rows import Update
from plrjax.runs.options import budgets, dotted
from plrjax.runs.options.sweeps import Replica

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
    for trial in _records():
        if (trial["task"], trial["method"]) == (task, method):
            pooled[json.dumps(trial["options"])] += trial["scores"]
    found = [Setting(json.loads(options), scores) for options, scores in pooled.items()]
    return sorted(found, key=lambda x: (len(x.scores) < 2, -statistics.fmean(x.scores)))


def effort(task, method):
    """How many agents were trained to tune it."""
    return sum(len(setting.scores) for setting in settings(task, method))


class Trial(NamedTuple):
    task: str
    method: str
    options: dict
    seeds: range

    def config(self):
        return TASKS[self.task].config(self.method, self.options).replace(level_seed=LEVEL_SEED)


def parse(lines):
    used = collections.Counter()
    for record in _records():
        used[_name(record["task"], record["method"], record["options"])] += len(record["scores"])
    for task, method, *words in filter(None, map(str.split, lines)):
        changes = {name: _value(text) for name, text in (word.split("=") for word in words)}
        count = changes.pop("seeds", 1)
        options = TASKS[task].tuned_values(method, TASKS[task].config(method, changes))
        if fixed := changes.keys() - options.keys():
            raise ValueError(f"{min(fixed)} is not tuned for {method}; these are: {list(options)}")
        first = FIRST_SEED + used[name := _name(task, method, options)]
        used[name] += count
        yield Trial(task, method, options, range(first, first + count))


def batches(trials):
    """Yields a compiled program for each set of trials that can share one, and those trials."""
    groups = collections.defaultdict(list)
    for trial in trials:
        groups[_shape(trial.config())].append(trial)
    for shape, group in groups.items():
        seeds = np.array([seed for trial in group for seed in trial.seeds], np.int32)
        values = [dotted.values(trial.config()) for trial in group]
        counts = [len(trial.seeds) for trial in group]
        floats = {k: np.float32([v[k] for v in values]).repeat(counts) for k in shape.sweep}
        program = Program(shape.replace(seeds=len(seeds)))
        program.trace()
        program.compile()
        program.set_replicas(Replica(seeds, floats))
        yield program, group


def try_out(program, trials):
    """A seed's score is its mean held-out success, with the i-th of 8 evaluations weighted by i."""
    ends = np.cumsum([len(trial.seeds) for trial in trials])
    for trial, curves in zip(trials, np.split(_train(program), ends[:-1]), strict=True):
        scores = np.average(curves, axis=1, weights=range(1, _NUM_EVALUATIONS + 1))
        record = {"task": trial.task, "method": trial.method, "options": trial.options}
        with TRIALS.open("a") as file:
            print(json.dumps(record | {"scores": scores.round(3).tolist()}), file=file)
        curve = " ".join(f"{x:.2f}" for x in curves.mean(axis=0))
        print(f"{scores.mean():.2f} | {curve} | {_name(*trial[:3])}", flush=True)


def _shape(config):
    """The config with each float as a sweep over its default."""
    defaults = dotted.values(type(config)(preset=config.preset))
    floats = {
        name: defaults[name]
        for name, option in dotted.options(config).items()
        if option.kind is float and "." in name and name != "alp_gmm.bootstrap_std"
    }
    return config.replace(**floats).replace(sweep={name: [x] for name, x in floats.items()})


def _train(program):
    """Each lane's held-out success after each eighth of its budget."""
    config = program.experiment.config
    marks = np.arange(1, _NUM_EVALUATIONS + 1) * config.env_steps / _NUM_EVALUATIONS
    curves = np.full((config.seeds, _NUM_EVALUATIONS), np.nan)
    state, update = program.init(), 0
    while np.isnan(curves).any():
        update += 1
        state, outcome = program.step(state, update, budgets.at(config, update))
        outcome = outcome._replace(scouted_steps=jax.device_get(outcome.scouted_steps))
        steps = np.array(Update(update, outcome).env_steps(program.experiment))
        if (due := np.isnan(curves) & (steps[:, None] >= marks)).any():
            success = np.asarray(program.examine(state)[0]["eval/success"])
            curves = np.where(due, success[:, None], curves)
    return curves


def _records():
    return map(json.loads, TRIALS.read_text().splitlines())


def _name(task, method, options):
    return " ".join([task, method, *(f"{name}={value}" for name, value in options.items())])


def _value(text):
    try:
        return ast.literal_eval(text)
    except ValueError:
        return text


if __name__ == "__main__":
    for batch in batches(parse(sys.stdin)):
        try_out(*batch)
