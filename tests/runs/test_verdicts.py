"""The rule behind a verdict, on simulated seeds, and its words, from logs written by hand."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from plrjax import cli, runs
from plrjax.runs.engine.comparing import beside_uniform
from plrjax.runs.reporting.differences import difference, num_that_learn
from plrjax.runs.reporting.variants import compare
from plrjax.runs.reporting.verdicts import verdicts
from tests.runs.helpers import rewrite, write_run
from tests.simulated_seeds import KINDS, false_rate, share_told


def test_the_interval_is_the_wider_of_welchs_and_students():
    few, many = np.array([0.5, 0.6, 0.7]), np.linspace(0, 0.1, 9)
    for own, baseline, equal_var in ((few, many, False), (few / 9, many * 9, True)):
        expected = scipy.stats.ttest_ind(own, baseline, equal_var=equal_var).confidence_interval()
        np.testing.assert_allclose(difference(own, baseline)[1:3], expected)
    expected = scipy.stats.ttest_ind(few, few / 2).confidence_interval(0.99)
    assert difference(few, few / 2, num_compared=5).low <= expected.low


def test_verdicts_at_the_edges():
    assert difference([1, 1, 1], [0, 0, 0], widest=1)[::3] == (1, "better")
    assert difference([0, 0, 0.1], [1, 1, 0.9], widest=1)[1::2] == (-1, "worse")
    assert difference([0, 0, 0], [0, 0, 0]) == (0, 0, 0, "cannot tell", None)
    assert difference([0.3] * 3, np.float32([0.3] * 3)).verdict == "cannot tell"
    assert difference([1, 1, math.nan], [0, 0, 0])[3:] == ("cannot tell", 3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sizes", [(3, 3), (5, 5), (20, 20), (3, 20)])
def test_equal_methods_seldom_get_a_verdict(kind, sizes):
    assert false_rate(kind, sizes, num_trials=1000) < 0.065  # 5%, and two standard errors.


@pytest.mark.slow
def test_a_sweep_of_equal_methods_seldom_gets_any_verdict():
    assert false_rate("normal", (5, 5), num_trials=400, num_methods=10) < 0.065


@pytest.mark.slow
def test_the_suggested_seeds_tell_a_difference_of_that_size():
    seeds = scipy.stats.zscore(np.arange(5), ddof=1)
    needed = difference(seeds + 1, seeds).seeds_to_tell
    assert needed == 17  # The textbook's number for an effect of 1, at a power of 0.8.
    assert 0.75 < share_told(1.0, needed, num_trials=1000) < 0.86


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([0, 0.9, 0.05, 1, math.nan], 2),
        ([0, 0.2, 0.4, 0.7, 1], None),  # They only vary.
        ([0.5, 0.5, 1], None),  # All of them learn.
        ([0, 0, 0.2], None),  # None comes near the best of another method.
    ],
)
def test_seeds_that_split_are_counted(results, expected):
    assert num_that_learn(results, untrained=0, best=1) == expected


def words(paths, baseline=""):
    return [row["words"] for row in verdicts(compare(paths)[0], baseline)]


def test_each_verdict_is_said_against_uniform(tmp_path):
    finals = {
        "plr": [0.9, 0.9, 0.9, 0.9],
        "sfl": [0.0, 0.0, 0.9, 0.9],
        "forecast": [0.3, 0.4, 0.5, 0.6],
        "uniform": [0.3, 0.3, 0.4, 0.4],
        "accel": [0.0, 0.0, 0.0, 0.0],
    }
    paths = [write_run(tmp_path / name, x, curriculum=name) for name, x in finals.items()]
    better, varied, split, baseline, worse = words(paths)
    # With 4 comparisons and 3 degrees of freedom, t is 5.39. The standard error is 0.0289.
    assert better == (
        "plr is better: mean success 0.90 on 4 seeds, a difference of +0.55 (+0.39 to +0.71)."
    )
    assert worse.startswith("accel is worse: mean success 0.00 on 4 seeds, a difference of -0.35")
    assert baseline == "uniform is the baseline: mean success 0.35 on 4 seeds."
    split, varied = sorted([split, varied], key=len, reverse=True)
    assert varied.startswith("Cannot tell whether forecast is better or worse")
    assert varied.endswith("If that difference is real, about 21 more seeds of each would tell.")
    assert "(-1.00 to +1.00). It would take over 100 seeds of each" in split
    assert split.endswith("Its seeds split: 2 of 4 learn, and the rest gain little.")


def test_the_baseline_is_the_best_uniform_or_the_first_or_the_one_named(tmp_path):
    def baseline_of(*given):
        return next(x for x in words(*given) if "is the baseline" in x).partition(" is ")[0]

    plr, sfl = (write_run(tmp_path / x, [y], curriculum=x) for x, y in (("plr", 0), ("sfl", 1)))
    swept = {"curriculum": "uniform", "seeds": 1, "sweep": {"ppo.clip": [0.1, 0.3]}}
    tuned = write_run(tmp_path / "tuned", [0.2, 0.6], **swept)
    assert baseline_of([plr, sfl, tuned]) == "tuned, ppo.clip=0.3"
    assert (baseline_of([plr, sfl]), baseline_of([sfl, plr])) == ("plr", "sfl")
    assert baseline_of([plr, sfl, tuned], " SFL") == baseline_of([plr, sfl], str(sfl)) == "sfl"
    assert words([plr, sfl])[0].endswith("A verdict needs 3 seeds of each.")
    with pytest.raises(runs.ConfigError, match=r"'accel' is no run, .*: sfl; plr"):
        runs.report([plr, sfl], tmp_path / "out", baseline="accel")


def test_a_live_run_gets_no_verdict_before_it_has_as_many_steps(tmp_path):
    done = write_run(tmp_path / "done", [0.5] * 3, curriculum="uniform")
    live = write_run(tmp_path / "live", [0.9] * 3, steps=10, finished=False)
    assert words([done, live])[1] == "live has not got that far yet."
    assert words([done, live], "live")[0].endswith("as the baseline has no result there yet.")


@pytest.mark.filterwarnings("ignore:.*NaN or infinite")
def test_a_method_whose_seeds_diverge_is_never_better(tmp_path):
    uniform = write_run(tmp_path / "uniform", [0.5, 0.51, 0.52], curriculum="uniform")
    lucky = write_run(tmp_path / "lucky", [0.9, 0.91, 0.92, math.nan, math.nan])
    said = words([uniform, lucky])[0]
    assert said.startswith("Cannot tell whether lucky is")
    assert "on 3 seeds, and NaN on 2 more" in said
    assert difference([0, 0, 0, math.nan], [1, 1, 1]).verdict == "worse"


@pytest.mark.parametrize("other", [{"box": {"gravity": (2, 5)}}, {"max_steps": 500}])
def test_runs_on_other_levels_or_time_limits_get_no_verdict_on_each_other(tmp_path, other):
    own = {"preset": "brax", "box": {"gravity": (5, 9)}, "max_steps": 100}
    paths = write_run(tmp_path / "a", [1], **own), write_run(tmp_path / "b", [1], **own | other)
    assert len(compare(paths)) == 2


def test_namesakes_are_told_apart_and_a_name_comes_before_a_curriculum(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for parent in "xy":
        Path(parent).mkdir()
    paths = [
        write_run(Path(x, "run"), [0], curriculum=y) for x, y in (("x", "sfl"), ("y", "accel"))
    ]
    paths += (
        write_run(Path("plr"), [0], curriculum="adr"),
        write_run(Path("z"), [1], curriculum="plr"),
    )
    for name, expected in (("", "x/run"), ("y", "y/run"), ("plr", "plr")):
        assert f"{expected} is the baseline: mean success 0.00 on 1 seed." in words(paths, name)


def test_a_returns_interval_stays_within_the_returns_that_levels_had(tmp_path):
    path = write_run(tmp_path / "run", [300, 480, 500])
    assert compare([path])[0].variants[0].final("eval/return").high > 600
    rewrite(path, lambda row: {"eval/lowest_return": 0, "eval/highest_return": 500})
    assert compare([path])[0].variants[0].final("eval/return").high == 500
    older = write_run(tmp_path / "older", [300, 480, 500], return_range=(20, 510))
    assert compare([older])[0].variants[0].final("eval/return").high == 510


@pytest.mark.parametrize(
    ("preset", "changes", "expected"),
    [
        ("custom", {"env": "CartPole-v1"}, ("uniform", "rewind")),
        ("mountain-car", {}, ("uniform", "forecast", "rewind", "plr")),
        ("mountain-car", {"sweep": {"curriculum": ["sfl", "uniform"]}}, ("uniform", "sfl")),
        (
            "mountain-car",
            {"curriculum": "adr", "sweep": {"curriculum": ["sfl"]}},
            ("uniform", "sfl", "adr"),
        ),
    ],
)
def test_compare_sweeps_the_curricula_that_suit_the_task_on_equal_steps(preset, changes, expected):
    config = runs.preset(preset).replace(updates=3, num_actors=5, num_steps=7, **changes)
    swept = beside_uniform(config, is_named="curriculum" in changes)
    assert (swept.sweep, swept.updates, swept.env_steps) == ({"curriculum": expected}, 0, 105)


@pytest.mark.slow
def test_compare_ends_with_the_verdict_and_is_resumed(tmp_path, capsys):
    sizes = "--updates 2 --num-actors 4 --num-steps 8 --eval-levels 4 --sweep curriculum=plr"
    folder = str(tmp_path / "run")
    assert cli.main(["compare", "--env", "Catch-bsuite", "--out", folder, *sizes.split()]) == 0
    out, err = capsys.readouterr()
    assert "curriculum=plr: update 2 (100%)" in err
    heading, baseline, other = out.splitlines()[-3:]
    assert heading == "Verdict after 64 steps:"
    assert baseline.startswith("- curriculum=uniform is the baseline: mean return")
    (found,) = json.loads((tmp_path / "run/report/report.json").read_text())["comparisons"]
    assert other[2:] in [row["verdict"]["words"] for row in found["rows"]]
    assert {len(row["seeds"]) for row in found["rows"]} == {5}
    assert cli.main(["compare", "--resume", folder]) == 0
    assert capsys.readouterr() == (out, "")
    assert cli.main(["compare", "--resume", folder, "--updates", "3"]) == 0
    assert (runs.load(folder).config.updates, runs.load(folder).config.env_steps) == (0, 96)
    assert cli.main(["compare"]) == cli.main(["compare", "CartPole-v1"]) == 2
    assert "use --env CartPole-v1" in capsys.readouterr().err
