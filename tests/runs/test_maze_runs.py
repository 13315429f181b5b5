"""The maze presets, budgets in steps, the sheet of levels, and ``plrjax eval``."""

import json
import shutil
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

from plrjax import ACCEL, PLR, SFL, Generated, Sequential, TaskPLR, Uniform, cli, runs
from plrjax._core.control import take
from plrjax.envs import maze
from plrjax.runs.engine import evaluation
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.problems import Mazes
from tests.helpers import KEY
from tests.runs.helpers import traced

pytestmark = pytest.mark.slow

FLAGS = """
    --curriculum accel --seeds 2 --env-steps 2.5e3 --eval-every 4 --eval-levels 8 --num-actors 8
    --num-steps 16 --plr.capacity 32 --ppo.memory-size 8 --ppo.hidden-sizes 8 --maze.size 5
    --maze.num-walls 12 --maze.max-steps 30 --accel.robust true --plr.score max_mc --pool-size 8
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "maze"
    assert cli.main(["train", "maze", "--out", str(path), *FLAGS.split()]) == 0
    return path


def read(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


def test_a_budget_in_steps_counts_scouted_ones(out):
    rows = [row for row in read(out / "metrics.jsonl") if row["seed"] == 1]
    # Two batches warm up. Then come a replay and, after the first, children and a quarter batch.
    # A scouted batch takes two rollouts, since the time limit is 30 steps.
    batches = [0] + [n + 2 * (2 + (n - 1) + n // 4) for n in range(1, 7)]
    assert [row["env_steps"] for row in rows] == [128 * n for n in batches]
    assert rows[-2]["env_steps"] < 2500 <= rows[-1]["env_steps"]
    assert "eval/success" in rows[-1]


def test_the_run_shows_its_top_levels(out):
    snapshots, row = read(out / "levels.jsonl"), read(out / "metrics.jsonl")[-1]
    assert [(s["update"], s["seed"]) for s in snapshots] == [(u, s) for u in (4, 6) for s in (0, 1)]
    top = snapshots[-1]["top"]
    scores = [entry["score"] for entry in top]
    assert scores == sorted(scores, reverse=True)
    assert (len(top), scores[0]) == (32, row["curriculum/top_score"])
    levels = maze.from_text("\n".join(entry["level"] for entry in top))
    lengths = np.asarray(maze.shortest_path(levels))
    assert [entry["measures"]["path_length"] or -1 for entry in top] == lengths.tolist()
    assert row["top/path_length"] == pytest.approx(lengths[lengths > 0].mean())
    assert row["top/walls"] == pytest.approx(levels.walls.sum() / 32)
    image = matplotlib.image.imread(out / "levels.png")[..., :3]
    assert (np.round(image * 255) == (0, 158, 115)).all(axis=-1).sum() > 1000  # The goals.


def test_a_run_folder_of_format_1_opens_whole_and_goes_on(tmp_path):
    """The folder stands for those that users have, so it must never be made anew."""
    path = shutil.copytree(Path(__file__).parent / "stored/format-1", tmp_path / "run")
    stored = runs.load(path)
    before, top = list(stored.metrics()), list(stored.levels())[-1]["top"]
    assert (len(before), stored.summary["update"]) == (20, 9)
    assert stored.state.agent.num_updates.tolist() == [9, 9]
    buffer = take(stored.state.curriculum.buffer, 1)
    best = np.flatnonzero(buffer.scores == top[0]["score"])
    assert top[0]["level"] in [maze.to_text(buffer.levels[i]) for i in best]

    with pytest.raises(runs.ConfigError, match="a config of another kind"):
        runs.save(path / "checkpoints", {"mine": 1}, 0)
    longer = runs.resume(path, updates=11)
    assert list(longer.metrics())[:20] == before
    assert longer.state.agent.num_updates.tolist() == [11, 11]
    assert "1. run" in runs.report(path, tmp_path / "report").read_text()


def test_the_call_that_began_a_run_of_format_1_resumes_it(tmp_path):
    path = shutil.copytree(Path(__file__).parent / "stored/format-1", tmp_path / "run")
    config = runs.read_config(path / "config.toml")  # The preset gives the newer options.
    assert config.ppo.mask_actions
    with pytest.raises(runs.ConfigError, match=r"another run: .*ppo\.scale_rewards"):
        runs.train(config.replace(ppo={"scale_rewards": True}), path, resume=True)
    resumed = runs.train(config, path, resume=True)
    assert (resumed.summary["update"], resumed.config.ppo.mask_actions) == (9, False)


def test_eval_by_family_and_on_the_worst_levels(out, capsys):
    assert cli.main(["eval", str(out), "--random-levels=50", "--worst-share=0.15", "--json"]) == 0
    rows = {row["name"]: row for row in json.loads(capsys.readouterr().out)}
    families, sizes = list(maze.held_out()), ["9x9", "13x13", "15x15", "19x19"]
    counts = {"held-out": 512, "random": 50, "random, worst 15%": 8}
    assert {n: row["num_levels"] for n, row in rows.items()} == counts | dict.fromkeys(
        families + sizes, 128
    )
    for parts in (families, sizes):
        mean = np.mean([rows[name]["success"] for name in parts], axis=0)
        np.testing.assert_allclose(mean, rows["held-out"]["success"])
    assert np.mean(rows["random, worst 15%"]["success"]) < np.mean(rows["random"]["success"])


def test_eval_on_a_users_file(out, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[red]a.txt").write_bytes(b"\xef\xbb\xbf>g\r\n\r\n>#G\r\n")
    assert cli.main(["eval", str(out), "--levels", "[red]a.txt", "--num-episodes", "50"]) == 0
    table = [line.split() for line in capsys.readouterr().out.splitlines() if "[red]a.txt" in line]
    whole, easy, walled = table
    assert (whole[1:3], walled[1:]) == (
        ["2", "1"],
        ["maze", "2", "1", "1", "0.00±0.00", "0.00±0.00"],
    )
    assert float(easy[4].partition("±")[0]) > 0.7


@pytest.mark.parametrize(
    ("arguments", "damage", "cause"),
    [
        ("nowhere", {}, "nowhere is not a run folder"),
        ("run --levels none.txt", {}, "none.txt: No such file"),
        ("run --levels run/config.toml", {}, "run/config.toml, line 1: 'f' is not a cell"),
        ("run --worst-share 10", {}, "worst_share must be"),
        ("run --worst-share 0.5 --levels a.txt", {}, "--worst-share is for random levels"),
        ("run", {"config.toml": (b"clip = 0.2", b"clip = 0")}, "config.toml: ppo.clip must be"),
        ("run --episode 3", {}, "did you mean --num-episodes"),
        ("run", {"checkpoints": None}, "run has no checkpoint"),
        (
            "run",
            {"config.toml": (b"memory_size = 8", b"memory_size = 9")},
            "memory_size = 8, not 9",
        ),
        ("run", {"config.toml": (b"version = 1", b"version = 2")}, "format_version is 2"),
        ("run", {"config.toml": (b"seeds =", b"seedz =")}, "did you mean 'seeds'"),
    ],
)
def test_bad_input_to_eval_gets_one_line(
    out, arguments, damage, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(out, "run")
    for name, change in damage.items():
        path = tmp_path / "run" / name
        path.write_bytes(path.read_bytes().replace(*change)) if change else shutil.rmtree(path)
    assert cli.main(["eval", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_random_levels_for_eval_are_solvable_and_the_search_gives_up():
    problem = Mazes.of(runs.preset("maze").replace(maze={"num_walls": 200}))
    levels = evaluation.solvable_levels(KEY, problem, 300)
    assert maze.is_solvable(levels).tolist() == [True] * 300
    walled = Generated(lambda key: maze.from_text(">#G")[0])
    with pytest.raises(runs.ConfigError, match="fewer than 1 in 1000"):
        evaluation.solvable_levels(KEY, Mazes(problem.env, walled, 1), 300)


@pytest.mark.parametrize(
    ("preset", "changes", "kind"),
    [
        ("maze", {"curriculum": "uniform"}, Uniform),
        ("maze", {"curriculum": "sfl"}, SFL),
        ("maze", {"curriculum": "sequential", "num_tasks": 9}, Sequential),
        ("maze", {"curriculum": "plr", "num_tasks": 9}, TaskPLR),
        ("maze-published", {}, PLR),
        ("cartpole", {"curriculum": "accel"}, ACCEL),
        ("mountain-car", {"curriculum": "plr", "num_tasks": 0}, PLR),
    ],
)
def test_curricula_and_presets_combine(preset, changes, kind):
    experiment = Experiment(runs.preset(preset).replace(**changes))
    curriculum, _, top = traced(experiment)
    assert curriculum is kind
    assert top.scores.shape == (32,)


def test_a_part_of_the_suite_covers_its_families_and_sizes():
    names = maze.to_text(maze.concatenate(maze.held_out().values())).split()
    suite = ["".join(names[i : i + 19]) for i in range(0, len(names), 19)]
    problem = Mazes.of(runs.preset("maze"))
    for count in (4, 512):
        chosen = problem.held_out(problem.space.sample_batch(KEY, count), seed=0)
        index = np.array(
            [suite.index("".join(x.split())) for x in maze.to_text(chosen).split("\n\n")]
        )
        assert len(set(index)) == count
        assert {*np.bincount(index // 128), *np.bincount(index // 32 % 4)} == {count // 4}


def test_eval_says_when_the_limit_forbids_success_and_the_limit_can_be_raised(
    out, tmp_path, capsys
):
    """The first maze winds for 286 moves and 22 turns. The second takes 31 steps, 1 too many."""
    rows = [
        "." * 23 if i % 2 == 0 else ["#" * 22 + ".", "." + "#" * 22][i // 2 % 2] for i in range(23)
    ]
    rows[0], rows[-1] = ">" + rows[0][1:], "G" + rows[-1][1:]
    (path := tmp_path / "long.txt").write_text("\n".join([*rows, "", ">" + "." * 30 + "G"]))
    assert maze.shortest_path(runs.read_mazes(path)).tolist() == [286, 31]
    assert cli.main(["eval", "--num-episodes=1", "--levels", str(path), str(out)]) == 0
    printed = capsys.readouterr()
    assert "the limit of 30 steps forbids success on 2 of the 2 mazes" in printed.err
    assert "take up to 308; raise max_steps (--max-steps)" in printed.err
    assert "time limit" in printed.out
    with pytest.warns(UserWarning, match="limit of 250 steps forbids success on 1 of the 2"):
        whole, *_ = runs.evaluate(out, path, max_steps=250)
    assert (whole["num_unsolvable"], whole["num_too_long"]) == (0, 1)


def test_a_longer_evaluation_raises_the_mazes_own_limit():
    problem = Experiment(runs.preset("maze").replace(eval_max_steps=450, success_at="any")).problem
    assert (problem.env.env.max_steps, problem.eval_env.env.max_steps) == (250, 450)
