"""Trains the tiny run on the devices that this process has. `test_devices.py` starts it.

Arguments: a folder, and for one of two processes the coordinator's port and the process's number.
"""

import signal
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from plrjax import cli, runs
from plrjax.runs.engine import processes
from plrjax.runs.engine.program import Program
from plrjax.runs.options.config_files import to_toml
from tests.runs.helpers import TINY

ACTORS = TINY.replace(
    curriculum="robust-plr", seeds=1, num_actors=8, updates=21, checkpoint_every=0, shard="actors"
)
SEEDS = ACTORS.replace(
    sweep={"plr.temperature": [ACTORS.plr.temperature, 0.3]}, seeds=2, shard="seeds"
)


def shard_shapes(run):
    leaves = run.state.actors.observation, run.state.curriculum.buffer.scores
    return [leaf.addressable_shards[0].data.shape for leaf in leaves]


def one_process(folder):
    with pytest.raises(runs.ConfigError, match="multiple of the 3 devices, got 4"):
        runs.train(SEEDS.replace(devices=3), folder / "none")
    with pytest.raises(runs.ConfigError, match="num_actors must be a multiple of the 3 devices"):
        runs.train(ACTORS.replace(devices=3), folder / "none")
    by_actor = runs.train(ACTORS.replace(devices=4), folder / "actors")
    assert shard_shapes(by_actor) == [(1, 2, 2), (1, 8)]
    by_seed = runs.train(SEEDS.replace(devices=0), folder / "seeds")
    assert shard_shapes(by_seed) == [(1, 8, 2), (1, 8)]


def started_from(folder):
    """A sweep of curricula, from trained agents, on all devices."""
    config = ACTORS.replace(devices=0, updates=1, init_from=str(folder / "actors"))
    config = config.replace(ppo={"learning_rate": 0}, sweep={"curriculum": ["uniform", "plr"]})
    return runs.train(config, folder / "started")


def two_processes(folder, port, number):
    """Only the second process gets SIGTERM, and only the first is told the real folder."""
    step = Program.step

    def hooked(self, state, update, budget):
        if (number, update) == (1, 3):
            signal.raise_signal(signal.SIGTERM)
        return step(self, state, update, budget)

    def trace(self, trained):
        Program.trace = real_trace
        if number == 1:
            signal.raise_signal(signal.SIGTERM)
        return real_trace(self, trained)

    real_trace, Program.trace, Program.step = Program.trace, trace, hooked
    (toml := folder / f"{number}.toml").write_text(to_toml(ACTORS))
    out = folder / ("actors", "unused")[number]
    flags = f"--coordinator=127.0.0.1:{port} --num-processes=2 --process-id={number}".split()
    assert cli.main(["train", str(toml), f"--out={out}", *flags]) == 1
    assert not out.exists()  # That SIGTERM came before compiling.
    assert processes.most_on_one_machine() == 2
    assert cli.main(["train", str(toml), f"--out={out}", "--devices=0"]) == 1
    assert jax.device_count() == 2 * jax.local_device_count() == 4
    with pytest.raises(runs.ConfigError, match="has a run already"):
        runs.train(ACTORS.replace(devices=0), out)
    run = runs.resume(out)
    assert shard_shapes(run) == [(1, 2, 2), (1, 8)]

    for each in started_from(folder).runs:
        pairs = (jax.tree.leaves(x.state.agent.params["network"]) for x in (each, run))
        assert all(map(np.array_equal, *pairs))

    runs.save(folder / "own", None, run.state.actors)
    back = runs.restore(folder / "own", None, run.state.actors).observation
    pairs = zip(
        back.addressable_shards, run.state.actors.observation.addressable_shards, strict=True
    )
    assert all(np.array_equal(a.data, b.data) for a, b in pairs)


if __name__ == "__main__":
    path, *numbers = sys.argv[1:]
    (two_processes if numbers else one_process)(Path(path), *map(int, numbers))
