"""Runs under Forecast: their options, their log and their picture."""

import matplotlib.image
import numpy as np
import pytest

from plrjax import Finite, Forecast, runs
from plrjax.envs import maze
from plrjax.runs.engine.experiment import Experiment
from tests.runs.helpers import TINY, rows, traced

MAZE = runs.preset("maze").replace(curriculum="forecast")


def num_walls(level):
    return level.walls.sum()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Preset", maze.features), ("level", None), (f"{__name__}:num_walls", num_walls)],
)
def test_features_are_the_presets_the_levels_or_the_users(name, expected):
    experiment = Experiment(MAZE.replace(forecast={"features": name}))
    curriculum = experiment.learner({}, None).curriculum
    assert curriculum == Forecast(experiment.problem.space, expected, return_range=(0, 1))


def test_other_features_are_refused():
    with pytest.raises(ValueError, match="preset, level or module:attribute, got 'walls'"):
        Experiment(MAZE.replace(forecast={"features": "walls"}))


def test_it_takes_a_fixed_set_of_tasks():
    experiment = Experiment(TINY.replace(curriculum="forecast", num_tasks=5))
    assert isinstance(experiment.learner({}, experiment.levels[1]).curriculum.space, Finite)
    assert "curriculum/forecast_skill" in traced(experiment)[1].metrics


@pytest.mark.default_compiler
def test_a_run_logs_and_draws_what_the_model_has_learned(tmp_path):
    config = TINY.replace(curriculum="forecast", updates=100, eval_every=50, checkpoint_every=0)
    run = runs.train(config.replace(ppo={"learning_rate": 0.0}), tmp_path / "run", progress=False)
    forecast = rows(run.folder / "levels.jsonl")[-1]["forecast"]
    assert np.corrcoef(forecast["measures"]["distance"], forecast["outcomes"])[0, 1] < -0.8
    assert len(matplotlib.image.imread(run.folder / "levels.png")) > 600  # Two rows of panels.
    assert runs.report(run.folder, tmp_path / "report").exists()
