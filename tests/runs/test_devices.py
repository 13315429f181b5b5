"""Several devices and processes give what one device gives."""

import socket

import chex
import jax
import numpy as np
import pytest

from plrjax import cli, runs
from plrjax._core.control import take
from tests.runs.helpers import arrays, finish, start
from tests.runs.on_devices import SEEDS


def on_cpus(count, *arguments):
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}
    return start("-m", "tests.runs.on_devices", *arguments, **variables)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    """Its first lane is the run `ACTORS`."""
    if jax.default_backend() != "cpu":
        pytest.skip("an accelerator rounds differently from the CPUs that it is compared with")
    return runs.train(SEEDS, tmp_path_factory.mktemp("one"))


def assert_same(path, expected, lanes):
    """Adam's two moments are running means of the gradients and their squares."""
    state, expected = arrays(runs.load(path).state), take(arrays(expected.state), lanes)
    assert all(np.any(x) for x in jax.tree.leaves(state.agent.optimizer))
    chex.assert_trees_all_close(
        state.agent.optimizer, expected.agent.optimizer, rtol=1e-3, atol=1e-7
    )
    chex.assert_trees_all_close(state, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_four_devices(one_device, tmp_path):
    finish(on_cpus(4, tmp_path))
    assert_same(tmp_path / "seeds", one_device, slice(None))
    assert_same(tmp_path / "actors", one_device, slice(1))


@pytest.mark.slow
def test_two_processes_stop_together_and_resume(one_device, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for printed in finish(*(on_cpus(2, tmp_path, port, number) for number in range(2))):
        assert "plrjax: stopped by SIGTERM\n" in printed
        assert "stopped by SIGTERM; the checkpoint of update 10 is kept" in printed
    assert not (tmp_path / "unused").exists()
    assert_same(tmp_path / "actors", one_device, slice(1))
    assert [row["update"] for row in runs.load(tmp_path / "actors").metrics()] == [*range(22)]


def test_distributed_leaves_the_cluster_to_jax(monkeypatch, capsys):
    def initialize(*given, **named):
        raise ValueError(f"no cluster, and {len(given) + len(named)} arguments")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    for flags, cause in (
        ("--distributed", "cannot join the other processes: no cluster, and 0 arguments"),
        ("--process-id 1", "must be given together"),
        ("--coordinator a:1 --num-processes 2 --process-id 2", "process_id must be at most 1"),
        ("--coordinator a --num-processes 2 --process-id 0", "must be HOST:PORT, got 'a'"),
    ):
        assert cli.main(["train", "maze", *flags.split()]) == 2
        assert cause in capsys.readouterr().err
