"""A run's measure, and its warnings of a curriculum that does nothing."""

import contextlib
import io
import json
import re
import shutil
import warnings

import pytest

from plrjax import cli, runs
from plrjax.runs.engine import troubles
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options.config_files import to_toml
from plrjax.runs.options.presets import PRESETS
from plrjax.runs.suites import SUITES
from tests.runs.helpers import HERE, TINY


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """Every return is positive, and the levels hold typed keys."""
    path, printed = tmp_path_factory.mktemp("dense"), io.StringIO()
    parts = {"env": f"{HERE}:Dense", "space": f"{HERE}:seeded_levels"}
    (path / "a.toml").write_text(to_toml(TINY.replace(**parts, plr={"score": "learnability"})))
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        assert cli.main(["train", "--tensorboard", str(path / "a.toml"), f"--out={path}/run"]) == 0
    return runs.load(path / "run"), printed.getvalue()


@pytest.mark.slow
def test_without_a_success_flag_the_return_is_shown_everywhere(dense, tmp_path, capsys):
    run, printed = dense
    assert run.config.tensorboard
    assert (run.summary["measure"], run.summary["mean"]["eval/success"]) == ("return", None)
    assert {x for row in run.metrics() for name, x in row.items() if name.endswith("/success")} == {
        None
    }
    assert f"update 12 (100%), held-out return {run.summary['mean']['eval/return']:.2f}" in printed
    assert [
        line for line in printed.splitlines() if "success" in line and "warning" not in line
    ] == []
    assert {key for key in list(run.metrics())[-1] if key.startswith("top/")} == {"top/distance"}

    page = runs.report(run.folder, tmp_path).read_text()
    assert "return at 384 steps" in page
    assert "final success" not in page

    assert cli.main(["eval", str(run.folder), "--random-levels=5"]) == 0
    heading, *table = filter(None, map(str.split, capsys.readouterr().out.splitlines()))
    assert heading == ["levels", "number", "unsolvable", "return"]
    assert [(row[0], row[1]) for row in table[1:3]] == [("held-out", "4"), ("random", "5")]


@pytest.mark.slow
def test_a_finished_run_can_name_another_measure_but_no_success_without_a_flag(dense, tmp_path):
    folder = shutil.copytree(dense[0].folder, tmp_path / "run")
    (mine := folder / "tensorboard/mine.txt").touch()
    with pytest.warns(match="flags no success, so the measure is worst_decile_return and not"):
        runs.resume(folder, measure="worst_decile_success")
    assert json.loads((folder / "summary.json").read_text())["measure"] == "worst_decile_return"
    assert mine.exists()
    assert len(list(folder.glob("tensorboard/seed-0/*"))) == 1


def said(config, *rows, is_last=False):
    """The warnings before training, or else those of some updates' rows."""
    watch = troubles.Watch(Experiment(config), config)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for update, row in enumerate(rows, 1):
            usual = {"seed": 0, "update": update, "train/success": 0.5, "train/return": 0.5}
            named = {k if "/" in k else f"curriculum/{k}": x for k, x in row.items()}
            (watch.after_training if is_last else watch.after_update)([usual | named])
        if not rows:
            watch.before_training()
    return [str(each.message) for each in caught]


ONE = TINY.replace(seeds=1, updates=100, plr={"capacity": 4000})
SLOW = {"plr": {"min_fill": 0.5}}


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        (
            SLOW,
            "2,000 new .* see plr.min_fill and plr.capacity.* 500 updates, and the run has 100$",
        ),
        (SLOW | {"env_steps": 320}, "at least 500 updates, and the run has 10$"),
        ({"sweep": {"plr.min_fill": [0.01, 0.9]}}, "^with plr.min_fill=0.9: .* 3,600 new levels"),
        ({"num_tasks": 999, "plr": {"rho": 1}}, "999 tasks .* see plr.rho. .* 250 updates"),
        ({"curriculum": "alp-gmm"}, "250 draws .* see alp_gmm.num_bootstrap"),
        (
            SLOW | {"curriculum": "robust-plr", "env_steps": 9999},
            "lower plr.min_fill. That takes 16,000 steps",
        ),
        ({"curriculum": "sfl", "env_steps": 9999}, "lower sfl.num_candidates.* 204,800 steps"),
        (
            {
                "curriculum": "robust-plr",
                "num_tasks": 999,
                "env_steps": 999,
                "plr": {"robust_rho": 1},
            },
            "lower plr.robust_rho. That takes 7,992 steps",
        ),
        (
            {"curriculum": "uniform", "agent": "dqn", "network": "", "dqn": {"min_size": 4000}},
            "nothing is learned until 4,000 steps .* dqn.min_size.* 125 updates",
        ),
        (
            {"curriculum": "accel", "num_tasks": 9, "plr": {"capacity": 8}},
            "num_tasks has no effect: accel has endless levels",
        ),
        (
            SLOW | {"curriculum": "mixture", "mixture": {"curricula": ["uniform", "plr"]}},
            "2,000 new levels .* see plr.min_fill and",
        ),
        (
            {"num_tasks": 9, "plr": {"min_fill": 0.1}},
            "^plr.min_fill can have no effect on plr and ppo with a fixed set of tasks",
        ),
    ],
)
def test_what_the_options_show_is_said_before_training(changes, warning):
    (message,) = said(ONE.replace(**changes))
    assert re.search(warning, message)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.suites] if name in SUITES else [])
        for name in sorted(PRESETS.keys() - {"custom", "maze-published"})
    ],
)
def test_a_preset_starts_without_a_warning(name):
    assert said(runs.preset(name)) == []


SCORED = {"size": 9, "num_offers": 2000, "top_score": 2.0, "mean_score": 1.0}


@pytest.mark.parametrize(
    ("changes", "rows", "warning"),
    [
        ({}, [SCORED] * 10, None),
        (
            SLOW,
            [SCORED | {"num_offers": 6, "size": 6}] * 10,
            "see plr.min_fill .* At this pace that takes 2,000 updates",
        ),
        ({}, [SCORED | {"num_offers": 500}] * 10, None),
        ({}, [SCORED | {"top_score": 1.0}] * 100, "all scores are equal, at 1, .* see plr.score"),
        ({}, [SCORED] + [SCORED | {"top_score": 1.0}] * 9, None),
        ({}, [SCORED | {"train/success": 1.0}] * 10, None),
        ({}, [SCORED | {"num_rejected": 2}] * 3, "2 episodes were skipped"),
        ({}, [SCORED | {"scouts_cut_off": 7}] * 10, "7 scouts were cut off"),
        (
            {"curriculum": "adr"},
            [{"num_outcomes": 2000, "num_expansions": 0, "openness": 0.0}] * 10,
            "no bound has moved out; see adr.start, adr.high_threshold and return_range",
        ),
        (
            {"curriculum": "alp-gmm"},
            [{"num_outcomes": 999, "num_fits": 1, "top_alp": 0.0}] * 10,
            "all returns are equal, or are clipped alike; see return_range",
        ),
        ({"plr": {"replay_prob": 0}}, [SCORED] * 10, "as plr.replay_prob is 0"),
        (
            {"curriculum": "adr", "return_range": (0, 1)},
            [{"train/return": 70.0, "num_expansions": 1}] * 10,
            "clipped to 0 to 1; see return_range",
        ),
    ],
)
def test_what_the_first_updates_show_is_said_once(changes, rows, warning):
    messages = said(ONE.replace(**changes), *rows)
    assert [bool(re.search(warning, x)) for x in messages] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("changes", "row", "message"),
    [
        ({}, SCORED | {"num_rejected": 7}, "7 episodes were skipped"),
        ({}, SCORED | {"unseen_draws": 9, "num_draws": 9}, "no level has been replayed"),
        ({"env_steps": 100}, SCORED | {"scouted_steps": 100}, "scouting used up env_steps"),
        ({}, SCORED | {"agent/replay_num_rejected": 4}, "4 priorities were skipped"),
        ({}, SCORED | {"eval/finished": 0.75}, "25% of the held-out episodes were cut short"),
        (
            {"curriculum": "uniform", "agent": "dqn", "network": ""},
            {"agent/replay_size": 999},
            "nothing is learned until 1,000 steps are stored; lower dqn.min_size",
        ),
        ({"curriculum": "alp-gmm"}, {"num_fits": 0, "num_outcomes": 9}, "no mixture is fitted"),
        (
            {"curriculum": "adr"},
            {"num_expansions": 0, "openness": 0, "num_outcomes": 9},
            "no bound has moved",
        ),
        ({"curriculum": "doraemon"}, {"num_rounds": 0}, "not moved yet; lower doraemon.round_size"),
    ],
)
def test_what_never_happened_is_said_at_the_end(changes, row, message):
    (found,) = said(ONE.replace(**changes), row, is_last=True)
    assert re.match(f"seed 0: .*{message}", found)


def test_a_warning_from_a_mixture_names_the_option_of_its_own_part():
    parts = {"curricula": ["plr", "sfl"]}
    config = ONE.replace(curriculum="mixture", mixture=parts, sfl={"replay_prob": 0})
    row = {f"curriculum/{part}/{k}": x for part in ("plr", "sfl") for k, x in SCORED.items()}
    (found,) = said(config, *[row | {"curriculum/sfl/scouted_steps": 1}] * 10)
    assert found == "seed 0: in its part sfl, no level is ever replayed, as sfl.replay_prob is 0"


@pytest.mark.parametrize(
    "changes",
    [
        {"curriculum": "stages", "stages": {"curricula": ["uniform", "sfl"], "until": ["steps=9"]}},
        {"curriculum": "stages", "stages": {"curricula": ["uniform", "adr"], "until": ["steps=9"]}},
        {"curriculum": "mixture", "mixture": {"curricula": ["uniform", "sfl"], "weights": [1, 0]}},
    ],
)
def test_a_part_that_is_not_in_use_gets_no_warning_of_the_others_returns(changes):
    row = {"stage": 0, "train/success": 1.0, "train/return": 70.0}
    assert said(ONE.replace(return_range=(0, 1), **changes), *[row] * 10) == []
