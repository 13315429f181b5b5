import chex
import numpy as np
import pytest

from plrjax import PLR, Forecast, Rewind, Uniform, cli, runs
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.engine.program import Program
from plrjax.runs.storage import logs
from tests.runs.helpers import TINY, Walk, arrays

LOCKS = TINY.replace(
    env="tests.rewind.envs:SHORT_LOCK",
    space="",
    eval_max_steps=0,
    curriculum="rewind",
    num_actors=8,
).replace(plr={"capacity": runs.preset("custom").plr.capacity})


class Hopeless(Walk):
    def step(self, key, state, action):
        return super().step(key, state, 0 * action)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.train(LOCKS, tmp_path_factory.mktemp("rewind"), progress=False)


@pytest.mark.parametrize(
    ("options", "inner"),
    [({}, Uniform), ({"box": {"length": (0.3, 1.0)}}, Forecast), ({"num_tasks": 8}, Uniform)],
)
def test_an_environment_of_ones_own_trains_under_rewind(options, inner):
    config = runs.preset("custom").replace(env="CartPole-v1", **options)
    rewind = Experiment(config).learners[0].curriculum
    assert (type(rewind), type(rewind.curriculum)) == (Rewind, inner)


def test_the_options_of_a_curriculum_that_was_not_named_get_a_warning():
    config = runs.preset("custom").replace(env="CartPole-v1", plr={"temperature": 0.123})
    found = Experiment(config).without_effect()
    assert found["unused"].startswith("plr.temperature can have no effect on rewind")
    assert not Experiment(config.replace(curriculum="uniform")).without_effect()


def test_rewind_takes_the_agents_discount_and_any_inner_curriculum():
    config = LOCKS.replace(ppo={"gamma": 0.7}, rewind={"curriculum": "plr"}, plr={"capacity": 9})
    rewind = Experiment(config).learners[0].curriculum
    assert (rewind.gamma, type(rewind.curriculum), rewind.curriculum.capacity) == (0.7, PLR, 9)
    assert Experiment(config.replace(rewind={"gamma": 0.5})).learners[0].curriculum.gamma == 0.5


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (LOCKS.replace(rewind={"curriculum": "rewind"}), "other than rewind"),
        (LOCKS.replace(rewind={"share": 1.5}), "rewind.share"),
        (LOCKS.replace(curriculum="mixture", mixture={"curricula": ("rewind",)}), "the whole"),
        (runs.preset("maze").replace(curriculum="rewind", rewind={"curriculum": "paired"}), "loop"),
    ],
)
def test_what_cannot_be_built_is_refused(config, cause):
    with pytest.raises(ValueError, match=cause):
        Experiment(config)


@pytest.mark.slow
def test_a_teacher_inside_rewind_logs_its_draws_among_many_restarted_actors(tmp_path):
    config = TINY.replace(curriculum="rewind", seeds=1, updates=3, num_actors=64)
    config = config.replace(rewind={"curriculum": "alp-gmm", "share": 1.0})
    config = config.replace(env=f"{__name__}:Hopeless", alp_gmm={"num_bootstrap": 16})
    lessons = list(runs.train(config, tmp_path, progress=False).lessons())
    assert [len(row["origin"]) > 0 for row in lessons] == [True] * 3


@pytest.mark.slow
def test_a_run_resumes_exactly(run, tmp_path, monkeypatch):
    step = Program.step

    def failing(self, state, number, budget):
        if number == 10:
            raise RuntimeError("lost")
        return step(self, state, number, budget)

    with monkeypatch.context() as patch:
        patch.setattr(Program, "step", failing)
        with pytest.raises(RuntimeError, match="lost"):
            runs.train(LOCKS, tmp_path, progress=False)
    resumed = runs.train(LOCKS, tmp_path, progress=False, resume=True)
    chex.assert_trees_all_equal(arrays(resumed.state), arrays(run.state))
    assert (tmp_path / logs.METRICS).read_bytes() == (run.folder / logs.METRICS).read_bytes()


@pytest.mark.slow
def test_watch_and_the_report_show_the_restarts(run, tmp_path):
    seen = []

    def render(state):
        seen.append(int(state))
        return np.zeros((4, 4))

    runs.watch(run.folder, "restarts", render=render, num_levels=8)
    assert seen[:8] == sorted(seen[:8])
    assert seen[7] > 1
    shares = [row["arrays"]["restarts_by_part_of_trail"] for row in run.snapshots()]
    np.testing.assert_allclose(np.sum(shares[-1]), 1, rtol=1e-3)
    assert cli.main(["report", str(run.folder), f"--out={tmp_path}"]) == 0
    assert list(tmp_path.rglob("*taught*.png"))
