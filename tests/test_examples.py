"""Runs each example as a program."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


def run(name, folder, *arguments, optimised=False):
    """Most examples spend their time compiling, which is quicker without the optimiser."""
    env = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": str(not optimised)}
    command = [sys.executable, str(ROOT / "examples" / name), *arguments]
    result = subprocess.run(
        command, cwd=folder, env=env, capture_output=True, encoding="utf-8", check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def percentages(text):
    return list(map(int, re.findall(r"(\d+)%", text)))


def test_sampler_alone(capsys):
    path = ROOT / "examples/sampler_alone.py"
    assert len(path.read_text().splitlines()) <= 20
    names = runpy.run_path(str(path))
    rates, state, late = names["win_rate"], names["state"], np.asarray(names["drawn"][-50:])
    is_often_drawn = state.trials > 400
    assert is_often_drawn.sum() >= 5  # It has not settled on a single task.
    errors = state.scores - rates * (1 - rates)
    assert abs(errors[is_often_drawn]).max() < 0.02
    (share,) = percentages(capsys.readouterr().out)
    assert share == round(100 * np.mean((late > 0.395) & (late < 0.605)))
    assert 70 < share < 95  # Uniform draws would give 21, and a tenth are chosen by staleness.


@pytest.mark.slow
def test_robust_plr(tmp_path):
    assert len((ROOT / "examples/robust_plr.py").read_text().splitlines()) <= 40
    returns = re.findall(r"return (\d+) of 500", run("robust_plr.py", tmp_path, optimised=True))
    assert len(returns) == 4
    assert np.mean(list(map(int, returns))) > 400


TRAINERS = [
    pytest.param("own_ppo.py", 6, marks=pytest.mark.slow),  # Five lines, and one for the policy.
    pytest.param("rejax_ppo.py", 3, marks=pytest.mark.suites),
]


@pytest.mark.parametrize(("name", "num_marked"), TRAINERS)
def test_a_trainer_learns_with_its_marked_lines_and_is_plain_without(name, num_marked, tmp_path):
    assert min(percentages(run(name, tmp_path))) > 90
    lines = (ROOT / "examples" / name).read_text().splitlines()
    kept = [line.replace("# - ", "") for line in lines if not line.endswith("  # +")]
    assert len(lines) - len(kept) == num_marked
    assert not any(re.search(r"\bplrjax\b(?!\[)", line) for line in kept)
    (tmp_path / "plain.py").write_text("\n".join(kept))
    assert np.median(percentages(run(tmp_path / "plain.py", tmp_path))) < 10


@pytest.mark.suites
def test_self_play():
    names = runpy.run_path(str(ROOT / "examples/self_play.py"))
    exploitability, key = jax.jit(names["exploitability"]), jax.random.key(0)
    nash = jnp.array([[0, 1 / 3, 0, 0], [0, 0, 1 / 3, 1 / 3], [0, 1, 1, 1]])  # Kuhn 1950.
    assert names["expected_chips"](nash, nash) == pytest.approx(-1 / 18, abs=1e-6)
    assert exploitability(jax.scipy.special.logit(nash)[None]) == pytest.approx(0, abs=1e-6)
    assert exploitability(jnp.zeros((1, 3, 4))) == pytest.approx(11 / 24)  # Of random moves.

    one, other = 2 * jax.random.normal(key, (2, 3, 4))  # pgx pays what the formula says.
    chips, _ = jax.vmap(names["play"], (0, None, None))(jax.random.split(key, 10**5), one, other)
    a, b = jax.nn.sigmoid(one), jax.nn.sigmoid(other)
    by_formula = (names["expected_chips"](a, b) - names["expected_chips"](b, a)) / 2
    assert chips.mean() == pytest.approx(float(by_formula), abs=0.015)
    assert exploitability(jax.jit(names["train"])(key)) < 0.06


@pytest.mark.slow
def test_own_dqn(tmp_path):
    printed = run("own_dqn.py", tmp_path, optimised=True)
    assert int(re.search(r"(\d+) of 500", printed)[1]) > 400  # Rounding varies from CPU to CPU.


@pytest.mark.slow
def test_accel_own_levels(tmp_path):
    printed = run("accel_own_levels.py", tmp_path)
    first, *_, last = percentages(printed)
    assert first < 20 < 70 < last
    assert "tallest hurdle 9" in printed  # The generator stops at 1.


@pytest.mark.slow
def test_explore_by_disagreement(tmp_path):
    aimless, curious = percentages(run("explore_by_disagreement.py", tmp_path))
    assert curious > aimless + 15


@pytest.mark.slow
def test_gymnasium_seeds(tmp_path):
    won_first, *_, won_last, seen = percentages(run("gymnasium_seeds.py", tmp_path))
    assert won_last > won_first + 30
    assert seen == 100


@pytest.mark.suites
def test_choose_prompts(tmp_path, monkeypatch, capsys):
    """With a tiny model that has learned nothing, and so gets almost no sum right."""
    from tests.trainers import grpo

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", grpo.saved_model(tmp_path / "model"), "3"])
    names = runpy.run_path(str(ROOT / "examples/choose_prompts.py"), run_name="__main__")
    assert names["trainer"].curriculum.metrics()["num_seen"] == 12
    estimates = percentages(capsys.readouterr().out.partition("Estimated")[2])
    assert len(estimates) == 6
    assert max(estimates) < 50
    assert names["is_right"]([[{"content": x}] for x in ("3 + 9 = 12.", "112")], [12, 12]) == [1, 0]


@pytest.mark.slow
def test_compare_curricula(tmp_path):
    printed = run("compare_curricula.py", tmp_path, "--updates", "3", "--num-actors", "32")
    folder = tmp_path / "runs/demo"
    summary = json.loads((folder / "curriculum=uniform/summary.json").read_text())
    mean = summary["mean"]["eval/success"]
    assert f"curriculum=uniform is the baseline: mean success {mean:.2f} on 4 seeds" in printed
    assert (folder / "report/index.html").exists()
    with Image.open(folder / "demo.gif") as film:
        assert film.n_frames > 20
