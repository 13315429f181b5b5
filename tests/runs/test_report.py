"""The report, from logs that are written by hand."""

import json
import re
import resource
from html.parser import HTMLParser

import numpy as np
import pytest
import scipy.stats

from plrjax import cli, runs
from plrjax.runs.reporting import figures, sheet
from plrjax.runs.reporting.estimates import estimate
from plrjax.runs.reporting.variants import MEASURES, compare
from plrjax.runs.storage import folder, logs
from tests.runs.helpers import NAME, rewrite, write_run


def test_the_interquartile_mean_and_its_interval():
    assert estimate(np.array([100.0, 1, 2, 3, 6, -50, 0, 7])).value == 3
    assert np.isnan(estimate(np.array([0.5, 0.6]))[1:]).all()
    with_gaps = estimate(
        np.array([[1, 1, np.nan], [np.nan, 2, np.nan], [2, 3, np.nan], [6, 4, np.nan]])
    )
    np.testing.assert_array_equal(with_gaps.value, [3, 2.5, np.nan])
    assert with_gaps.low[0] == estimate(np.array([1.0, 2, 6])).low
    three = np.array([1.0, 2, 6])  # Their interquartile mean is their mean.
    exact = scipy.stats.ttest_1samp(three, 0).confidence_interval()
    np.testing.assert_allclose(estimate(three)[1:], exact, atol=0.15)
    assert estimate(three / 6, (0, 1))[1:] == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("num_seeds", [3, 4, 5, 8])
def test_the_interval_covers_the_truth(num_seeds):
    _, low, high = estimate(np.random.default_rng(0).normal(size=(num_seeds, 1500)))
    assert 0.93 < np.mean((low < 0) & (high > 0)) < 0.98


def test_runs_are_ranked_by_their_measure(tmp_path):
    paths = [
        write_run(tmp_path / name, [x], curriculum=name) for name, x in (("plr", 1), ("sfl", 0))
    ]
    for path, episode_return in zip(paths, (5, 50), strict=True):
        rows = [row | {"eval/return": episode_return} for row in logs.read(path / logs.METRICS)]
        (path / logs.METRICS).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def best(**options):
        return compare(paths, **options)[0].variants[0].name

    assert (best(), best(measure="return")) == ("plr", "sfl")
    folder.write_config(paths[0], folder.stored_config(paths[0]).replace(measure="return"))
    assert (best(), best(measure="success")) == ("sfl", "plr")


@pytest.fixture
def blank_pictures(monkeypatch):
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda self, file, **_: file.write(b"x")
    )


@pytest.mark.usefixtures("blank_pictures")
def test_a_logged_success_that_no_flag_gave_is_not_reported(tmp_path):
    high = write_run(tmp_path / "high", [0.0], measure="success")
    low = write_run(tmp_path / "low", [1.0], curriculum="sfl")
    for path, episode_return in ((high, -200), (low, -900)):
        rewrite(path, lambda row, x=episode_return: {"has_success": False, "eval/return": x})
    with pytest.warns(match="flags no success"):
        page = runs.report([low, high], tmp_path / "out", measure="success").read_text()
    assert "success" not in re.sub(r"<img.*?>", "", page)
    (found,) = json.loads((tmp_path / "out/report.json").read_text())["comparisons"]
    assert (found["measure"], [row["name"] for row in found["rows"]]) == ("return", ["high", "low"])
    assert {row["final"]["eval/success"]["value"] for row in found["rows"]} == {None}


@pytest.mark.usefixtures("blank_pictures")
def test_a_seed_without_a_result_is_left_out_with_a_warning(tmp_path):
    path = write_run(tmp_path / "run", [0.2, 0.9, 0.4])
    rewrite(path, lambda row: dict.fromkeys(MEASURES) if row["seed"] == 1 else {})
    with pytest.warns(match="run: up to 256 held-out levels a seed are left out for NaN"):
        page = runs.report(path, tmp_path / "out").read_text()
    assert "left out for NaN" in page
    assert page.count("<td>0.30<") == 4


@pytest.mark.usefixtures("blank_pictures")
def test_a_report_replaces_only_what_a_report_wrote(tmp_path):
    run, out = write_run(tmp_path / "run", [1.0]), tmp_path / "out"
    other = write_run(tmp_path / "other", [1.0], curriculum="sfl")
    runs.report([run, other], out)
    (out / ".plrjax-report.json").unlink()  # Then report.json alone says which files are its own.
    runs.report(run, out)
    assert not (out / "task-1-taught-2.png").exists()
    for name in ("task-1-taught-2.png", "index.html"):
        (out / name).write_text("mine")
        with pytest.raises(runs.ConfigError, match=f"{name} exists, and is not known"):
            runs.report([run, other], out)
        assert (out / name).read_text() == "mine"
        (out / name).unlink()
    for path in out.glob("[!.]*"):
        path.unlink()
    assert runs.report(run, out).exists()


def test_pictures_do_not_mislead(tmp_path):
    path = write_run(tmp_path / "run", [1.0])
    (path / logs.CLOCK).write_text(
        "".join(f'{{"update": {i}, "seconds": {i / 5}}}\n' for i in range(3))
    )
    (comparison,) = compare([path])
    figure = figures.curves(comparison, "seconds")
    figure.draw_without_rendering()
    assert "0.4" in [label.get_text() for label in figure.axes[0].get_xticklabels()]

    for measures, lines in (({"seed": 9}, []), ({"task": 3}, [1]), ({"seed": 9, "mass": 0.5}, [2])):
        top = [{"level": {}, "score": 1.0, "measures": measures}]
        (path / logs.LEVELS).write_text(
            json.dumps({"update": 1, "seed": 0, "env_steps": 9, "top": top})
        )
        figure = sheet.level_figure(*comparison.variants[0].sources[0])
        assert [len(axis.lines) for axis in figure.axes] == lines  # The dots, and their mean.


@pytest.mark.usefixtures("blank_pictures")
def test_a_full_disk_leaves_the_earlier_report_and_blocks_no_later_one(tmp_path):
    run, out = write_run(tmp_path / "run", [1.0]), tmp_path / "report"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for _ in range(2):
        before = {path: path.read_bytes() for path in out.glob("*")}
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
        try:
            with pytest.raises(runs.ConfigError, match="cannot write to"):
                runs.report(run, out)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert {path: path.read_bytes() for path in out.glob("*")} == before
        (out / "task-9-steps.png.partial").touch()  # As a kill leaves.
        assert "1. run" in runs.report(run, out).read_text()
        assert not list(out.glob("*.partial"))


def test_runs_are_pooled_by_seed_split_by_setting_and_ranked_at_equal_steps(tmp_path):
    paths = [
        write_run(tmp_path / "slow", [0.8, 1.0], steps=4000, curriculum="sfl"),
        write_run(tmp_path / "a", [0.0, 0.4]),
        write_run(tmp_path / "b", [0.6, 1.0], first_seed=2, checkpoint_every=5),
        write_run(tmp_path / "again", [0.1], first_seed=1),
        write_run(tmp_path / "swept", [0.3, 0.7], seeds=1, sweep={"ppo.clip": [0.1, 0.3]}),
        write_run(tmp_path / "other task", [1.0], eval_levels=7),
    ]
    first, second = compare([*paths, tmp_path / "b/../a"])
    assert (first.steps, len(second.variants)) == (1000, 1)
    assert {v.name: v.at("eval/success", "env_steps", 1000).value for v in first.variants} == (
        pytest.approx(
            {
                "swept, ppo.clip=0.3": 0.7,
                "a and 1 more": 0.5,
                "swept, ppo.clip=0.1": 0.3,
                "slow": 0.225,
                "again": 0.1,
            }
        )
    )
    slow = first.variants[3]
    assert first.differences()[3] == {"curriculum": "sfl", "ppo.clip": 0.2}
    assert slow.final("eval/return").value == pytest.approx(0.9)
    assert slow.at("eval/return", "seconds", 1.0).value == pytest.approx(0.225)


def test_a_live_run_is_not_pooled_and_does_not_set_the_steps(tmp_path):
    done = write_run(tmp_path / "done", [0.5], preset="maze")
    live = write_run(tmp_path / "live", [0.9], 10, False, preset="maze", first_seed=1)
    same = write_run(tmp_path / "same task", [0.1], preset="maze-published", eval_max_steps=250)
    short = write_run(tmp_path / "short", [1.0], preset="maze", maze={"max_steps": 20})
    first, second = compare([live, done, same, short])
    assert ([v.name for v in first.variants], first.steps) == (["done", "same task", "live"], 1000)
    assert second.title == "maze: 512 held-out levels, up to 20 steps"


def test_runs_on_other_levels_are_not_compared(tmp_path):
    changes = {}, {"bits": {"num_bits": 20}}, {"level_seed": 1}
    paths = [
        write_run(tmp_path / str(i), [1], preset="bit-flipping", **x) for i, x in enumerate(changes)
    ]
    assert len(compare(paths)) == 3


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_page_stands_alone_and_users_text_stays_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = write_run(
        tmp_path / NAME, [0.38, 0.4, 0.42], finished=False, env="<script>alert(2)</script>:x"
    )
    with (run / logs.METRICS).open("a") as file:
        file.write('{"update": 3, "eval/')
    (tmp_path / "report").mkdir()
    earlier = {"comparisons": [], "files": ["old.png", f"../{NAME}/config.toml"]}
    for name in ("report.json", "old.png", "notes.txt"):
        (tmp_path / "report" / name).write_text(json.dumps(earlier))
    assert cli.main(["report", NAME]) == 0
    out, err = capsys.readouterr()
    assert (out.splitlines()[0], err) == ("Report: report/index.html", "")
    assert out.endswith(f"- {NAME} has mean success 0.40 on 3 seeds.\n")

    page = Page((tmp_path / "report/index.html").read_text(encoding="utf-8"))
    for text in (
        f"1. {NAME}",
        f"{NAME} has mean",
        "<script>alert(2)</script>:x",
        "0.40\n0.35 to 0.45",
        "not finished",
    ):
        assert text in page.text
    assert "script" not in dict(page.tags)
    links = [own[name] for _, own in page.tags for name in ("src", "href") if name in own]
    assert [link[:22] for link in links] == ["data:image/png;base64,"] * 3
    pictures = {f"task-1-{x}.{y}" for x in ("steps", "time", "taught-1") for y in ("png", "pdf")}
    names = {path.name for path in (tmp_path / "report").iterdir()}
    assert names == {
        "index.html",
        "report.json",
        "notes.txt",
        "old.png",
        ".plrjax-report.json",
        *pictures,
    }
    assert (run / "config.toml").exists()
    (row,) = json.loads((tmp_path / "report/report.json").read_text())["comparisons"][0]["rows"]
    assert row["final"]["eval/success"] == pytest.approx(
        {"value": 0.4, "low": 0.35, "high": 0.45}, abs=0.002
    )


def test_what_a_report_refuses(tmp_path):
    run = write_run(tmp_path / "run", [1.0])
    for folders, out, cause in (
        ([], "new", "at least one run folder"),
        (tmp_path, "new", "is not a run folder"),
        (run, "run", "neither empty nor a report"),
    ):
        with pytest.raises(runs.ConfigError, match=re.escape(cause)):
            runs.report(folders, tmp_path / out)
    (run / logs.METRICS).unlink()
    with pytest.raises(runs.ConfigError, match="no run has"), pytest.warns(match="is left out"):
        runs.report(run, tmp_path / "new")
    assert not (tmp_path / "new").exists()
