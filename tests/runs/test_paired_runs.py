import json

import chex
import pytest

from plrjax import cli, runs
from tests.runs.helpers import arrays

SMALL = (
    "--maze.size 4 --maze.num-walls 3 --num-actors 8 --num-steps 8 --eval-levels 2 "
    "--ppo.cell none --ppo.hidden-sizes 4 --sweep paired.learning-rate=0,0.1"
)


@pytest.mark.default_compiler
def test_paired_sweeps_resumes_and_reports_like_any_run(tmp_path):
    out = tmp_path / "run"
    assert cli.main(["train", "maze-paired", *SMALL.split(), "--updates=3", f"--out={out}"]) == 0
    run = runs.resume(out, updates=6)
    again = runs.train(runs.read_config(out / "config.toml"), tmp_path / "again")
    chex.assert_trees_all_equal(arrays(run.state), arrays(again.state))

    moved = run.state.teacher.params["params"]["policy"].any(axis=(1, 2))
    assert moved.tolist() == [False, True]
    row, top = list(run.metrics())[-1], list(run.levels())[-1]["top"]
    assert row["env_steps"] == 6 * 2 * 8 * 8
    assert [x["score"] for x in top] == sorted(run.state.regrets[1].tolist(), reverse=True)
    runs.report(out, tmp_path / "report")
    (comparison,) = json.loads((tmp_path / "report/report.json").read_text())["comparisons"]
    assert comparison["title"].startswith("maze: 2 held-out")
    assert sorted(x["options"]["paired.learning_rate"] for x in comparison["rows"]) == [0, 0.1]
