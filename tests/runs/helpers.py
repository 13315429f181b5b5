"""A run that is quick to compile, made of parts that options name as a user's would be."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import plrjax
from plrjax import runs
from plrjax.agents import ActorCritic
from plrjax.envs import Discrete, EnvStep
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options import sweeps
from plrjax.runs.options.sweeps import Replica
from plrjax.runs.reporting.variants import MEASURES
from plrjax.runs.storage import folder, logs
from plrjax.saving.snapshots import without_keys

ROOT = Path(__file__).parents[2]
HERE = "tests.runs.helpers"


@dataclasses.dataclass(frozen=True)
class Walk:
    """A slippery walk to the level's distance, within six steps."""

    action_space = Discrete(2)

    def reset(self, key, level):
        state = jnp.stack([level["distance"], 0.0])
        return state, state

    def step(self, key, state, action):
        state += jnp.stack([-1.0 * action * (jax.random.uniform(key) < 0.9), 1.0])
        arrived = state[0] <= 0
        return EnvStep(state, state, arrived * 1.0, arrived | (state[1] >= 6), False, {})


class Misshapen(Walk):
    def step(self, key, state, action):
        return state + jnp.ones(3)


class Dense(Walk):
    """Pays on every step, and flags no success."""

    def step(self, key, state, action):
        step = super().step(key, state, action)
        return step._replace(reward=10 + step.reward)


class Drawn(Walk):
    """States its time limit, flags success, and draws the distance that is left as a bar."""

    max_steps = 6

    def step(self, key, state, action):
        step = super().step(key, state, action)
        return step._replace(info={"success": step.reward > 0})

    def render(self, state):
        return np.tile(np.arange(10) < state[0], (10, 1))


def twice_the_distance(level):
    return {"twice": 2 * level["distance"]}


BOX = plrjax.Box({"distance": (1.0, 5.0)})


def three():
    return plrjax.Finite({"distance": np.array([1.0, 2.0, 3.0], np.float32)})


def odd_levels():
    def sample(key):
        return {"distance": jax.random.uniform(key), "more": (key, jnp.ones((2, 3)))}

    return plrjax.Generated(sample)


def seeded_levels():
    return plrjax.Generated(
        lambda key: {"distance": 2.0, "noise": key, "seed": jax.random.bits(key)}
    )


def linear(action_space):
    return ActorCritic(action_space, hidden_sizes=())


def broken():
    raise KeyError("oops")


TINY = runs.preset("custom").replace(
    env=f"{HERE}:Walk",
    space=f"{HERE}:BOX",
    network=f"{HERE}:linear",
    eval_max_steps=6,
    curriculum="plr",
    seeds=2,
    updates=12,
    num_actors=4,
    num_steps=8,
    eval_levels=4,
    eval_every=5,
    checkpoint_every=4,
    plr={"capacity": 8},
    ppo={"num_epochs": 1, "num_minibatches": 2},
)


def traced(experiment):
    """The type of the curriculum, and the shapes of an update's outcome and of the top levels."""
    kinds = []

    def once(held_out, tasks):
        lane = Replica(np.int32(0), {})
        learner = experiment.learner({}, tasks)
        kinds.append(type(getattr(learner, "curriculum", learner)))
        state = experiment.init(lane, tasks)
        after, outcome = experiment.step(lane, state, tasks, np.int32(1), jnp.ones(2))
        assert jax.eval_shape(lambda: after) == jax.eval_shape(lambda: state)
        return outcome, experiment.examine(lane, after, tasks, held_out)[1]

    outcome, top = jax.eval_shape(once, *experiment.level_shapes)
    return kinds[0], outcome, top


def agent_of(config):
    experiment = Experiment(config)
    return experiment.learner({}, jax.tree.map(jnp.zeros_like, experiment.level_shapes[1])).agent


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def arrays(state):
    return jax.device_get(without_keys(state))


def start(*arguments, **variables):
    """Python in a process of its own, with the same compiler settings and cache."""
    is_quick = jax.config.read("jax_disable_most_optimizations")
    env = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": str(is_quick)} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=ROOT, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def finish(*processes):
    """Returns what each printed."""
    try:
        printed = [process.communicate(timeout=900)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), printed
    return printed


NAME = '_<img src=x onerror=alert(1)> $\\frac$ &amp; "日本"'


def write_run(path, finals, steps=1000, finished=True, preset="cartpole", **changes):
    """Each lane's results rise in a straight line from 0, over 4 seconds."""
    config = runs.preset(preset).replace(**{"seeds": len(finals)} | changes)
    path.mkdir()
    folder.write_config(path, config)
    for update in range(3):
        stamps = [
            {"update": update, "env_steps": steps * update // 2} | label
            for label in sweeps.labels(config)
        ]
        metrics = [
            stamp | dict.fromkeys(MEASURES, final * update / 2)
            for stamp, final in zip(stamps, finals, strict=True)
        ]
        logs.append(path / logs.METRICS, metrics)
        logs.append(path / logs.CLOCK, [{"update": update, "seconds": 2.0 * update}])
        top = [{"level": {}, "score": 1.0, "measures": {NAME: update}}]
        logs.append(path / logs.LEVELS, [stamp | {"top": top} for stamp in stamps])
    if finished:
        (path / folder.SUMMARY).write_text("{}")
    return path


def rewrite(path, change):
    rows = [row | change(row) for row in logs.read(path / logs.METRICS)]
    (path / logs.METRICS).write_text("".join(logs.to_json(row) + "\n" for row in rows))
