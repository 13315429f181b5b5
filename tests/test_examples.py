"""Runs each example as a program."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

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


def test_sampler_alone(tmp_path):
    assert len((ROOT / "examples/sampler_alone.py").read_text().splitlines()) <= 20
    (share,) = percentages(run("sampler_alone.py", tmp_path))
    assert share > 70  # Uniform draws would give 21.


def test_own_ppo(tmp_path):
    _, won_first, *_, seen, won_last = percentages(run("own_ppo.py", tmp_path))
    assert seen == 100
    assert won_last > max(75, won_first + 10)


def test_own_dqn(tmp_path):
    printed = run("own_dqn.py", tmp_path, optimised=True)
    assert int(re.search(r"(\d+) of 500", printed)[1]) > 400  # Rounding varies from CPU to CPU.


def test_accel_own_levels(tmp_path):
    printed = run("accel_own_levels.py", tmp_path)
    first, *_, last = percentages(printed)
    assert first < 20 < 70 < last
    assert "tallest hurdle 9" in printed  # The generator stops at 1.


def test_explore_by_disagreement(tmp_path):
    aimless, curious = percentages(run("explore_by_disagreement.py", tmp_path))
    assert curious > aimless + 15


def test_gymnasium_seeds(tmp_path):
    won_first, *_, won_last, seen = percentages(run("gymnasium_seeds.py", tmp_path))
    assert won_last > won_first + 30
    assert seen == 100


def test_choose_prompts(tmp_path):
    at_random, by_learnability = percentages(run("choose_prompts.py", tmp_path, optimised=True))
    assert by_learnability > 2 * at_random


def test_compare_curricula(tmp_path):
    printed = run("compare_curricula.py", tmp_path, "seeds=2", "updates=3", "num_actors=32")
    for name in ("uniform", "robust-plr"):
        summary = json.loads((tmp_path / f"runs/bit-flipping-{name}/summary.json").read_text())
        assert [seed["seed"] for seed in summary["by_seed"]] == [0, 1]
        assert re.search(rf"{name} .*\) +{summary['mean']['eval/success']:.2f}±", printed)
    assert (tmp_path / "runs/bit-flipping-robust-plr/comparison.png").exists()
