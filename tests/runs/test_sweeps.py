"""Seeds and settings under one vmap."""

import chex
import jax
import numpy as np
import pytest
import rich

from plrjax import runs
from plrjax._core.control import take
from plrjax.host import Actor
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options import dotted, sweeps
from tests.runs.helpers import TINY, arrays

SWEEP = {"ppo.learning_rate": [0.0, 0.05], "plr.temperature": [0.1, 0.5, 1.0]}


@pytest.mark.slow
def test_each_lane_is_the_run_that_it_stands_for(tmp_path, monkeypatch, capsys):
    traces, step = [], Experiment.step
    monkeypatch.setattr(Experiment, "step", lambda *given: traces.append(1) or step(*given))
    run = runs.train(TINY.replace(sweep=SWEEP, first_seed=3), tmp_path / "sweep")
    assert len(traces) == 1
    alone = runs.train(
        TINY.replace(first_seed=3, ppo={"learning_rate": 0.05}, plr={"temperature": 0.5}),
        tmp_path / "alone",
    )
    chex.assert_trees_all_close(
        take(arrays(run.state), slice(6, 8)), arrays(alone.state), atol=1e-4
    )
    bias = run.state.agent.params["network"]["params"]["value_out"]["bias"]
    assert (bias[:, 0] != 0).tolist() == [False, False, True, True] * 3

    options = {"plr.temperature": 0.5, "ppo.learning_rate": 0.05}
    assert run.summary["by_setting"][3] == {
        "setting": 3,
        "sweep": options,
        "mean": alone.summary["mean"],
    }
    row = list(run.metrics())[-5]
    assert (row["seed"], row["setting"], row["sweep/plr.temperature"]) == (4, 3, 0.5)
    assert sweeps.name_of(row) == "seed 4 with plr.temperature=0.5, ppo.learning_rate=0.05"

    returns = run.state.agent.params["returns"]
    unit = np.sqrt(returns.mean**2 + returns.variance)  # Of the learned values.
    for index in (6, 9):
        value = Actor.from_run(run.folder, index).act(np.zeros((1, 2))).value
        assert value == pytest.approx(float(bias[index, 0] * unit[index]))

    results = runs.evaluate(run.folder, random_levels=10)
    assert [(row["sweep"], len(row["return"])) for row in results[9:12]] == [(options, 2)] * 3
    assert results[9]["return"] != results[6]["return"] == results[0]["return"]  # Untrained.
    rich.print(runs.results_table([run]), runs.evaluation_table(results))
    printed = capsys.readouterr().out
    assert (printed.count("plr.temperature=1"), printed.count(" 0.5, 0.05 ")) == (2, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "sections"),
    [
        ({"curriculum": "sfl"}, ("ppo", "sfl")),
        ({"curriculum": "accel", "agent": "dqn", "network": ""}, ("dqn", "replay", "plr")),
        ({"num_tasks": 4}, ("plr",)),
        ({"curriculum": "alp-gmm", "alp_gmm": {"bootstrap_mean": {"distance": 2}}}, ("alp_gmm",)),
        ({"curriculum": "adr", "return_range": (0, 1)}, ("adr",)),
    ],
)
def test_every_float_option_can_be_traced(changes, sections):
    config = TINY.replace(**changes)
    sweep = {
        name: [0.5 if option.value is None else option.value]
        for name, option in dotted.options(config).items()
        if option.kind in (float, float | None) and name.startswith(sections)
    }
    experiment = Experiment(config.replace(sweep=sweep))
    state, step = experiment.state_shapes(), jax.vmap(experiment.step, (0, 0, None, None, None))
    lanes, tasks = sweeps.Replica.shapes(experiment.config), experiment.level_shapes[1]
    assert jax.eval_shape(step, lanes, state, tasks, np.int32(1), np.ones(2))[0] == state
