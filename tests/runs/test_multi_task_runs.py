"""The preset multi-task."""

import numpy as np
import pytest

from plrjax import TaskPLR, cli, runs
from plrjax.agents import ActorCritic, SplittingNetwork, TrunkNetwork
from plrjax.runs.engine.experiment import Experiment
from tests.runs.helpers import HERE, agent_of, arrays, traced

PRESET = runs.preset("multi-task")
SMALL = PRESET.replace(seeds=2, updates=30, num_tasks=4, eval_levels=32, eval_every=30)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    config = SMALL.replace(ppo={"hidden_sizes": (16,), "learning_rate": 0.02})
    return runs.train(config, tmp_path_factory.mktemp("run"), progress=False)


@pytest.mark.default_compiler
def test_it_splits_and_learns_what_no_shared_network_can(finished):
    assert min(seed["eval/success"] for seed in finished.summary["by_seed"]) > 0.7
    routes = runs.load(finished.folder).state.agent.params["routes"]
    assert not routes["num_rejected"].any()
    for lane in np.asarray(routes["copy"]):
        assert len(set(map(tuple, lane.T))) == 4


@pytest.mark.default_compiler
def test_it_is_evaluated_and_resumed_as_any_other(finished, tmp_path):
    held_out, *_ = runs.evaluate(finished.folder, random_levels=20)
    assert min(held_out["success"]) > 0.7

    runs.train(finished.config.replace(updates=3), tmp_path / "broken", progress=False)
    resumed = runs.resume(tmp_path / "broken", updates=30, progress=False)
    unbroken = runs.train(resumed.config, tmp_path / "unbroken", progress=False)
    np.testing.assert_equal(list(resumed.metrics()), list(unbroken.metrics()))
    np.testing.assert_equal(*(arrays(run.state.agent.params) for run in (resumed, unbroken)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, SplittingNetwork(8, 5, (32, 32), max_copies=4)),
        ({"sharing": "shared"}, SplittingNetwork(8, 5, (32, 32), max_copies=1)),
        (
            {"sharing": "trunk", "head_layers": 1, "task_input": True},
            TrunkNetwork(8, 5, (32,), (32,), task_input=True),
        ),
    ],
)
def test_an_option_chooses_the_network(options, expected):
    config = PRESET.replace(multi_task=options)
    assert agent_of(config).network == expected


def test_a_threshold_that_nothing_reads_is_not_swept_and_dqn_ignores_the_sharing():
    sweep = {"multi_task.split_threshold": [1, 2]}
    assert Experiment(PRESET.replace(sweep=sweep)).idle == []
    assert Experiment(PRESET.replace(sweep=sweep, multi_task={"sharing": "trunk"})).idle == [*sweep]
    assert type(agent_of(PRESET.replace(agent="dqn"))).__name__ == "DQN"


@pytest.mark.slow
def test_the_plain_agent_serves_it_too():
    experiment = Experiment(PRESET.replace(multi_task={"sharing": "none"}))
    assert isinstance(agent_of(experiment.config).network, ActorCritic)
    assert traced(experiment)[0] is TaskPLR


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("multi-task --multi-task.sharing split", "did you mean 'splitting'"),
        ("multi-task --multi-task.max-copies 0", "multi_task.max_copies must be at least 1"),
        (
            "multi-task --multi-task.sharing trunk --multi-task.head-layers 3",
            "multi_task.head_layers must be at most 2",
        ),
        ("multi-task --multi-task.split-threshold nan", "multi_task.split_threshold must be"),
        ("multi-task --num-tasks 0", "num_tasks must be at least 1"),
        ("multi-task --ppo.cell gru", "no ppo.cell"),
        ("maze --ppo.cell none --multi-task.sharing trunk", "needs a Finite space"),
        (f"multi-task --env {HERE}:Walk --space {HERE}:three", "a dict of features and task"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["train", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
