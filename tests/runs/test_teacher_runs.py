"""Runs under ALP-GMM and ADR: their options, their log and their picture."""

import json

import matplotlib.image
import numpy as np
import pytest

from plrjax import ADR, ALPGMM, cli, runs
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.reporting.sheet import level_figure
from tests.runs.helpers import TINY, traced

SMALL = "--seeds 2 --updates 12 --num-actors 4 --num-steps 100 --eval-levels 2 --ppo.hidden-sizes 4"


def train(out, flags):
    """Gives the second seed's lessons, each with its metrics."""
    assert cli.main(["train", "pendulum", f"--out={out}", *SMALL.split(), *flags.split()]) == 0
    lessons, metrics = (
        [row for row in map(json.loads, (out / name).read_text().splitlines()) if row["seed"] == 1]
        for name in ("lessons.jsonl", "metrics.jsonl")
    )
    assert [len(row["origin"]) for row in lessons] == [4, 0] * 6  # An episode is two rollouts.
    red, _, blue, _ = matplotlib.image.imread(out / "levels.png").T
    assert min(np.sum(red > blue + 0.3), np.sum(blue > red + 0.3)) > 5  # Outlines, and draws.
    return [row | lesson for row, lesson in zip(metrics[1:], lessons, strict=True)]


@pytest.mark.slow
def test_alp_gmm_logs_its_draws_and_each_new_mixture(tmp_path):
    rows = train(
        tmp_path,
        "--alp-gmm.fit-rate 8 --alp-gmm.max-components 2 "
        "--alp-gmm.bootstrap-mean m=1.3 --alp-gmm.bootstrap-std 0",
    )
    assert [row["update"] for row in rows if "mixture" in row] == [4, 8, 12]
    assert rows[0]["origin"] == [-2] * 4
    np.testing.assert_allclose(rows[0]["levels"]["m"], 1.3, rtol=1e-6)
    components = rows[3]["mixture"]
    mean = sum(component["weight"] * np.array(component["mean"]) for component in components)
    lengths = rows[0]["levels"]["l"] + rows[2]["levels"]["l"]
    np.testing.assert_allclose(mean, [np.mean(lengths), 1.3], rtol=1e-5)
    assert sum(component["probability"] for component in components) == pytest.approx(1)


@pytest.mark.default_compiler
def test_adr_logs_the_history_of_its_bounds(tmp_path):
    thresholds = "--adr.low-threshold 0 --adr.high-threshold 0"
    rows = train(tmp_path, f"--curriculum adr --adr.start l=1.4 --adr.queue-size 1 {thresholds}")
    assert runs.read_config(tmp_path / "config.toml").adr.start == {"l": 1.4, "m": 0.7}
    assert rows[0]["levels"] == {"l": [np.float32(1.4)] * 4, "m": [np.float32(0.7)] * 4}
    lows = [row["curriculum/low/l"] for row in rows]
    np.testing.assert_allclose(lows[:2], [1.4, 1.35], rtol=1e-6)
    assert lows == sorted(lows, reverse=True)


@pytest.mark.parametrize(
    ("preset", "changes", "kind"),
    [
        ("mountain-car", {"curriculum": "adr"}, ADR),
        ("cartpole", {"curriculum": "alp-gmm", "agent": "dqn"}, ALPGMM),
    ],
)
def test_they_serve_the_other_presets_with_a_box(preset, changes, kind):
    experiment = Experiment(runs.preset(preset).replace(num_tasks=0, eval_levels=1, **changes))
    curriculum, outcome, _ = traced(experiment)
    assert curriculum is kind
    assert outcome.lesson.levels.keys() == experiment.problem.space.bounds.keys()


@pytest.mark.slow
def test_draws_from_a_pool_are_logged_once_each(tmp_path):
    config = TINY.replace(curriculum="adr", seeds=1, updates=4, pool_size=3, return_range=(0, 1))
    lessons = list(runs.train(config, tmp_path, progress=False).lessons())
    assert [row["update"] for row in lessons] == [1, 2, 3, 4]
    assert all(1 <= len(row["origin"]) <= 3 for row in lessons)


@pytest.mark.default_compiler
def test_teachers_in_a_combination_are_logged_and_drawn_as_they_are_alone(tmp_path):
    parts = {"curricula": ("adr", "mixture"), "until": ("steps=1",)}
    config = runs.preset("pendulum").replace(
        curriculum="stages", stages=parts, mixture={"curricula": ("uniform", "doraemon")}
    )
    small = {"num_actors": 16, "eval_levels": 2, "ppo": {"hidden_sizes": (4,)}}
    run = runs.train(config.replace(seeds=1, updates=2, **small), tmp_path, progress=False)
    first, second = run.lessons()
    assert len(first["origin"]) == 16
    assert len(second["origin"]) == list(run.metrics())[-1]["curriculum/mixture/doraemon/num_draws"]
    assert "2 standard deviations" in level_figure(run, 0).get_suptitle()


@pytest.mark.parametrize("preset", ["custom", "mountain-car"])
def test_no_range_of_returns_is_assumed_of_another_environment(preset):
    own = {"env": "Pendulum-v1", "box": {"m": (0.5, 2.0)}, "num_tasks": 0}
    config = runs.preset(preset).replace(curriculum="forecast", **own)
    for given, expected in (((), None), ((-1500, 0), (-1500, 0))):
        learner = Experiment(config.replace(return_range=given)).learner({}, None)
        assert learner.curriculum.return_range == expected
