"""The suites' presets from the command line."""

import ctypes.util

import jax
import numpy as np
import pytest
from PIL import Image

import plrjax
from plrjax import cli, envs, runs
from plrjax.envs.wrappers import innermost
from plrjax.runs.options.presets import make_problem
from plrjax.runs.suites import SUITES
from tests.helpers import KEY
from tests.test_docs import ROOT, blocks

SMALL = "--updates 2 --num-actors 4 --num-steps 8 --eval-levels 4 --eval-max-steps 6"
MORE = {
    "playground": "--curriculum doraemon --box pole_1.mass_scale=0.5,4 gravity=5,15 "
    "--doraemon.start pole_1.mass_scale=1 --doraemon.round-size 4 --max-steps 4",
    "brax": "--max-steps 4",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SUITES)
def test_each_suite_trains_and_is_filmed(name, tmp_path):
    words = f"train custom --env {name}:{SUITES[name].example} {SMALL} {MORE.get(name, '')}"
    assert cli.main([*words.split(), f"--out={tmp_path}"]) == 0
    run = runs.load(tmp_path)
    assert np.isfinite(run.summary["mean"]["eval/return"])
    assert run.config.ppo == runs.preset(name).ppo  # With a suite, custom is as that preset.
    assert run.config.curriculum == ("doraemon" if name == "playground" else "rewind")
    assert isinstance(run.space, plrjax.Box if name == "playground" else plrjax.Seeds)
    if SUITES[name].has_physics and not ctypes.util.find_library("OSMesa"):
        pytest.skip("MuJoCo needs libosmesa6 to draw without a screen")
    assert cli.main(["watch", str(tmp_path), "--num-levels=1", "--max-frames=3"]) == 0
    with Image.open(tmp_path / "watch.gif") as film:
        assert film.n_frames >= 2
        assert np.asarray(film.convert("L"))[20:250, :300].std() > 5  # Below the caption.


def pendulum():
    return envs.from_brax("inverted_pendulum", backend="spring", max_steps=101)


def with_levels():
    return envs.Transformed(pendulum(), level=lambda key, level: {"gravity": 9.8})


def skipping():
    return envs.FrameSkip(with_levels(), 4, max_pool=False)


@pytest.mark.parametrize(
    ("name", "asked", "outer", "inner"),
    [("with_levels", 0, 101, 101), ("skipping", 0, 26, 101), ("skipping", 80, 80, 320)],
)
def test_a_wrapped_robot_keeps_its_limit_and_its_range_of_returns(name, asked, outer, inner):
    config = runs.preset("brax").replace(env=f"{__name__}:{name}", eval_max_steps=asked)
    problem = make_problem(config)
    assert (problem.max_steps, innermost(problem.eval_env).max_steps) == (outer, inner)
    assert problem.known_range == (0, 101)


def test_a_module_of_the_users_may_be_named_playground(tmp_path, monkeypatch):
    (tmp_path / "playground.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    assert runs.suites.named_in("playground:Walk") is None
    assert runs.suites.named_in("playground:CartpoleBalance") is SUITES["playground"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "package"), [("playground:ReacherEasy", "mujoco_playground"), ("brax:swimmer", "brax")]
)
def test_a_fault_in_a_suites_own_code_takes_one_line(name, package, tmp_path, capsys):
    assert cli.main(["train", "custom", "--env", name, f"--out={tmp_path}", *SMALL.split()]) != 0
    error = capsys.readouterr().err
    assert f"fails in {package}'s own code" in error.splitlines()[-1]
    assert "Traceback" not in error
    assert f"`{name}`" in (ROOT / "docs/guides/suites.md").read_text(encoding="utf-8")


def test_the_teacher_of_the_guide_does_not_widen_under_random_actions():
    names = {}
    exec(blocks(ROOT / "docs/guides/physics.md", "python")[0], names)
    driven = envs.Driven(names["env"], names["teacher"].replace(round_size=32), update_every=125)

    def step(state, key):
        action = jax.random.uniform(key, (32, 1), minval=-1)
        return driven.step(key, state, action).state, None

    @jax.jit
    def play():
        first = driven.reset(KEY, 32)[1]
        last, _ = jax.lax.scan(step, first, jax.random.split(KEY, 1000))
        return driven.metrics(first), driven.metrics(last)

    before, after = play()
    assert after["std/gravity"] <= 1.01 * before["std/gravity"]
    assert after["num_rounds"] == 4


def test_a_runs_teacher_measures_success_from_what_random_actions_get():
    config = runs.preset("playground").replace(max_steps=250, box={"gravity": (9.0, 10.0)})
    problem = make_problem(config)
    assert problem.known_range == (0, 250)
    assert problem.measured_range == pytest.approx((134, 250), abs=15)
