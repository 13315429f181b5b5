"""Entries of methods: ours, a user's, combinations, sweeps over them, and starting from a run."""

import collections
import dataclasses
import json
import os
import re
import signal
import sys
import tomllib

import chex
import numpy as np
import pytest

from plrjax import PLR, Mixture, Stages, cli, runs
from plrjax._core.control import take
from plrjax.host import Actor
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.engine.loop import Loop
from plrjax.runs.engine.plan import plan
from plrjax.runs.engine.program import Program
from plrjax.runs.methods import entries
from plrjax.runs.options import sweeps
from plrjax.runs.options.config_files import to_toml
from plrjax.runs.options.dotted import Words
from tests.runs.helpers import TINY, arrays, traced

OWN = "tests.runs.own_methods"
HASTY = TINY.replace(agent=f"{OWN}:hasty", network="", updates=4, plr={"score": f"{OWN}:seven"})

pytestmark = pytest.mark.filterwarnings("ignore:.*(run's end|uniform until|scores are equal)")


def command(config, folder, *flags):
    (folder / "a.toml").write_text(to_toml(config))
    return cli.main(["train", *flags, str(folder / "a.toml"), f"--out={folder}/run"])


def test_a_users_entry_gets_flags_toml_sweeps_resuming_and_a_report(tmp_path, monkeypatch):
    flags = f"--curriculum {OWN}:Near --sweep near.reach=1.5,3 --near.limit 5 --near.sizes 2 3"
    assert command(HASTY, tmp_path, *flags.split()) == 0
    assert cli.main(["train", f"--resume={tmp_path}/run", "--updates=6"]) == 0
    run = runs.load(tmp_path / "run")
    assert dataclasses.astuple(run.config.near) == (2.0, 5, "Mixed Case", (2, 3))
    assert run.state.agent.params.tolist() == [1.5] * 4
    farthest = run.state.actors.levels["distance"].reshape(2, -1).max(axis=1)
    assert farthest[0] <= 1.5 < farthest[1] <= 3
    assert Actor.from_run(run.folder).act(np.zeros((9, 2))).action.all()

    monkeypatch.setitem(sys.modules, OWN, None)  # A report imports nothing.
    page = runs.report(run.folder, tmp_path / "report").read_text()
    assert "near.reach = 1.5" in page
    with pytest.raises(runs.ConfigError, match="ModuleNotFoundError"):
        runs.load(run.folder)


def test_none_is_an_options_value_in_python_toml_and_flags(tmp_path):
    config = TINY.replace(curriculum=f"{OWN}:Near")
    (path := tmp_path / "a.toml").write_text(to_toml(config))
    assert runs.read_config(path) == config
    five = config.replace(near={"limit": 5.0})
    assert (config.near.limit, five.near.limit) == (None, 5)
    words = cli._parser(["--near.limit"]).parse_args(["train", "--near.limit", "None"])
    assert five.replace(**{"near.limit": vars(words)["near.limit"]}) == config
    assert config.replace(**json.loads(json.dumps(dataclasses.asdict(five)))) == five
    assert five.replace(curriculum="plr") == TINY


def test_help_shows_a_users_options(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["train", f"--curriculum={OWN}:Near", "--help"])
    printed = " ".join(capsys.readouterr().out.split())
    assert "--near.reach X the farthest 100% of goals (default: 2.0) --near.limit N" in printed


def test_a_function_is_a_curriculum_and_a_score_may_be_a_class():
    assert traced(Experiment(TINY.replace(curriculum=f"{OWN}:small_plr")))[0] is PLR
    experiment = Experiment(TINY.replace(plr={"score": f"{OWN}:Distance"}))
    assert type(experiment.learner({}, None).curriculum.score).__name__ == "Distance"


def test_a_curriculum_may_compute_its_floats_with_jax():
    like = Program(TINY.replace(curriculum=f"{OWN}:computed")).trace()
    assert len(like.curriculum.parts) == 2


@pytest.mark.slow
def test_a_scores_own_options_are_swept(tmp_path):
    config = HASTY.replace(plr={"score": f"{OWN}:far"}, sweep={"far.factor": [1, 10]}, seeds=1)
    buffer = runs.train(config, tmp_path, progress=False).state.curriculum.buffer
    assert buffer.filled.all()
    np.testing.assert_allclose(buffer.scores / buffer.levels["distance"], [[1] * 8, [10] * 8], 1e-6)


@pytest.mark.slow
def test_a_float_that_a_closure_holds_is_swept_and_one_with_no_effect_is_not(tmp_path):
    sweep = {"power.power": [1, 2], "plr.alpha": [0.5, 1]}
    config = HASTY.replace(plr={"score": f"{OWN}:power"}, sweep=sweep, seeds=1)
    with pytest.warns(UserWarning, match="plr.alpha is not swept, as it has no effect on plr"):
        run = runs.train(config, tmp_path, progress=False)
    np.testing.assert_allclose(run.state.curriculum.buffer.scores[:, 0], [7, 49], rtol=1e-5)


def test_a_file_may_have_the_section_of_a_method_that_a_flag_names(tmp_path):
    (path := tmp_path / "a.toml").write_text("curriculum = 'plr'\n[near]\nreach = 4")
    assert cli._config(str(path), {"curriculum": Words([f"{OWN}:Near"])}).near.reach == 4


@pytest.mark.slow
def test_a_whole_loop_of_a_users_own(tmp_path, capsys):
    assert command(TINY.replace(curriculum=f"{OWN}:counting", env_steps=12), tmp_path) == 0
    run = runs.resume(tmp_path / "run", env_steps=20)
    assert run.state["chance"].tolist() == [1, 1]
    assert [row["env_steps"] for row in run.metrics()][::2] == [0, 5, 10, 15, 20]
    assert runs.evaluate(run.folder, random_levels=4)[0]["return"][0] > 0.5
    assert "1. run" in runs.report(run.folder, tmp_path / "report").read_text()


@pytest.mark.slow
def test_a_sweep_of_curricula_trains_stops_resumes_and_reports(tmp_path, monkeypatch, capsys):
    check_in, out = Loop._check_in, tmp_path / "run"

    def stop_in_the_second(loop, update, *rest):
        if update == 2 and loop._config.curriculum == "plr":
            os.kill(os.getpid(), signal.SIGTERM)
        check_in(loop, update, *rest)

    flags = f"--sweep curriculum=uniform,PLR,{OWN}:Near plr.temperature=0.1,1"
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_check_in", stop_in_the_second)
        assert command(HASTY, tmp_path, *flags.split()) == 1
    assert capsys.readouterr().err.strip().endswith(f"--resume {out}")
    assert [bool(x.summary) for x in (runs.load(out), *runs.load(out).runs)] == [False, True, False]

    assert cli.main(["train", f"--resume={out}"]) == 0
    assert "uniform" in capsys.readouterr().out
    run = runs.load(out)
    names = ["curriculum=uniform", "curriculum=plr", f"curriculum={OWN}@Near"]
    assert [x.folder.name for x in run.runs] == list(run.summary) == names
    assert [x.state.agent.num_updates.tolist() for x in run.runs] == [[4] * 2, [4] * 4, [4] * 2]
    assert run.runs[1].state.curriculum.buffer.scores[:, 0].tolist() == [7] * 4

    runs.report(out, tmp_path / "report")
    (comparison,) = json.loads((tmp_path / "report/report.json").read_text())["comparisons"]
    curricula = sorted(row["options"]["curriculum"] for row in comparison["rows"])
    assert curricula == ["plr", "plr", f"{OWN}:Near", "uniform"]
    rows = runs.evaluate(out, random_levels=4)
    assert (rows[6]["setting"], rows[6]["sweep"]) == (
        2,
        {"curriculum": "plr", "plr.temperature": 1},
    )
    with pytest.raises(runs.ConfigError, match="has another run"):
        runs.resume(out, seeds=3)
    with pytest.raises(runs.ConfigError, match="the budget must be larger"):
        runs.resume(out, updates=2)
    runs.resume(out / names[0], updates=5)
    assert [x.summary["update"] for x in runs.resume(out).runs] == [5, 4, 4]
    (out / "config.toml").write_text(to_toml(run.config.replace(updates=6)))  # Stopped at once.
    assert [x.summary["update"] for x in runs.resume(out).runs] == [6, 6, 6]
    with pytest.raises(runs.ConfigError, match="has several runs; name one"):
        Actor.from_run(out)


def test_a_sweep_of_sizes_and_names_skips_the_runs_that_would_be_the_same():
    sweep = {"curriculum": ["uniform", "plr"], "plr.capacity": [4, 8], "ppo.hidden_sizes": [[2, 3]]}
    parts = plan(TINY.replace(sweep=sweep)).programs
    assert list(parts) == [
        "curriculum=uniform,ppo.hidden_sizes=2+3",
        "curriculum=plr,plr.capacity=4,ppo.hidden_sizes=2+3",
        "curriculum=plr,plr.capacity=8,ppo.hidden_sizes=2+3",
    ]
    configs = [program.experiment.config for program in parts.values()]
    assert [(x.plr.capacity, x.sweep) for x in configs[1:]] == [(4, {}), (8, {})]

    sweep = {"space": [TINY.space, "a:" + "b" * 300]}
    config = TINY.replace(curriculum="adr", adr={"start": {"x": 2}}, sweep=sweep)
    for setting in sweeps.static_settings(config):
        assert len(sweeps.folder_name(setting)) < 255
        assert sweeps.fixed_at(config, setting).adr.start == {"x": 2}


def test_a_size_that_is_never_read_is_not_swept_unless_its_runs_have_begun():
    config = TINY.replace(num_tasks=4, sweep={"plr.capacity": [4, 8], "plr.rho": [0.5, 1]})
    with pytest.warns(UserWarning, match="plr.capacity is not swept, as it has no effect on plr"):
        fresh = plan(config)
    assert (list(fresh.programs), fresh.config.sweep) == ([""], {"plr.rho": (0.5, 1)})
    begun = ["plr.capacity=4", "plr.capacity=8"]
    with pytest.warns(UserWarning, match="is not swept"):
        resumed = plan(config, begun, config.sweep)
    assert (list(resumed.programs), resumed.config) == (begun, config)


def test_a_sweeps_runs_are_each_built_and_traced_once(tmp_path, monkeypatch):
    calls = collections.Counter()

    def counted(name, method):
        return lambda *given: calls.update([name]) or method(*given)

    for name in ("__init__", "init", "step", "examine"):
        monkeypatch.setattr(Experiment, name, counted(name, getattr(Experiment, name)))
    sweep = {"curriculum": ["uniform", f"{OWN}:Near"], "plr.capacity": [4, 8], "plr.eps": [0, 1]}
    with pytest.warns(UserWarning, match="is not swept"):
        run = runs.train(HASTY.replace(sweep=sweep, updates=1), tmp_path, progress=False)
    assert len(run.runs) == 2
    assert calls == dict.fromkeys(("__init__", "init", "step", "examine"), 2)


def test_the_options_of_methods_that_are_not_in_use_refuse_no_run(tmp_path):
    def nonsense(cls):
        return {x.name: -1 for x in dataclasses.fields(cls) if x.type in (int, float)}

    changes = {name: nonsense(cls) for name, cls in entries.SECTIONS.items()}
    config = HASTY.replace(curriculum="uniform", **changes, sweep={"dqn.gamma": [0.1, 0.2]})
    with pytest.warns(UserWarning, match="dqn.gamma is not swept, as it has no effect on uniform"):
        run = runs.train(config.replace(multi_task={"sharing": "trunk"}), tmp_path, progress=False)
    assert [row["seed"] for row in run.summary["by_seed"]] == [0, 1]


COMBINED = f"""
curriculum = "stages"
[stages]
curricula = ["Uniform", "mixture"]
spaces = ["{OWN}:NEAR", "-"]
until = ["mean_return = 99, steps = 64"]
[mixture]
curricula = ["robust-plr", "{OWN}:Near"]
weights = [3, 1]
[near]
reach = 1.25
"""


@pytest.mark.slow
def test_stages_and_a_mixture_from_toml(tmp_path):
    config = HASTY.replace(**tomllib.loads(COMBINED))
    stages = Experiment(config).learner({}, None).curriculum
    assert (type(stages), type(mixture := stages.curricula[1])) == (Stages, Mixture)
    assert (stages.space.bounds, mixture.weights) == ({"distance": (1, 1.5)}, (3, 1))
    assert mixture.curricula[1].space.bounds == {"distance": (1, 1.25)}
    assert command(config, tmp_path) == 0
    rows = list(runs.load(tmp_path / "run").metrics())[2::2]
    assert [row["curriculum/stage"] for row in rows] == [0, 1, 1, 1]
    scouted = [row["curriculum/mixture/robust-plr/scouted_steps"] for row in rows]
    assert scouted == [0, 0, 32, 32]
    assert [row["env_steps"] for row in rows] == [32, 64, 96 + 32, 128 + 32]


@pytest.mark.slow
def test_a_run_starts_from_anothers_agents(tmp_path):
    first = runs.train(TINY, tmp_path / "first", progress=False)
    config = TINY.replace(init_from=str(first.folder), seeds=3, ppo={"learning_rate": 0})
    second = runs.train(config.replace(updates=1), tmp_path / "second", progress=False)
    before, after = first.state.agent.params, second.state.agent.params
    expected = take(arrays(before["network"]), np.array([0, 1, 0]))
    chex.assert_trees_all_equal(arrays(after["network"]), expected)
    assert after["returns"].count.low.tolist() == [(12 + 1) * 4 * 8] * 3  # The scale goes on.
    assert second.state.agent.num_updates.tolist() == [1] * 3
    assert next(second.evaluations())["eval/return"] == first.summary["by_seed"][0]["eval/return"]

    with pytest.raises(runs.ConfigError, match=r"first do not fit this run: .*policy_0"):
        runs.train(config.replace(network=""), tmp_path / "third")
    assert not (tmp_path / "third").exists()
    first.folder.rename(tmp_path / "gone")
    assert runs.resume(second.folder, updates=2).summary["update"] == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"--curriculum {OWN}:Near --near.raech 1", "did you mean 'near.reach'"),
        (f"--curriculum {OWN}:Near --near.limit 1.5", "near.limit must be a whole number, got 1.5"),
        (f"--curriculum {OWN}:Near --near.reach 0", "Near: ValueError: bounds['distance'] must"),
        ("--near.reach 1", "unknown option 'near.reach'"),
        (f"--curriculum {OWN}:NEAR", "must give a plrjax Curriculum, got a Box"),
        (f"--agent {OWN}:seven", "seven: AttributeError"),
        (f"--plr.score {OWN}:NEAR", "plr.score must be one of"),
        (f"--curriculum {OWN}:odd", "odd.where has the type <class 'set'>, which no option can"),
        (f"--curriculum {OWN}:clash", "another method has a section 'ppo'"),
        (
            f"--curriculum {OWN}:shadow",
            "the section 'seeds': ValueError: it needs a name of its own",
        ),
        ("--sweep curriculum=plr,acel", "with curriculum=acel: curriculum must be one of"),
        ("--sweep devices=1,2", "devices cannot be swept"),
        ("--curriculum mixture", "mixture.curricula must name curricula"),
        ("--curriculum mixture --mixture.curricula mixture", "other than stages and itself"),
        ("--curriculum mixture --mixture.curricula plr --mixture.weights 1 2", "a list of 1"),
        ("--curriculum stages --stages.curricula plr sfl --stages.until step=1", "mean 'steps'"),
        ("--curriculum stages --stages.curricula plr sfl --stages.until steps", "NAME=NUMBER"),
        (f"--plr.score {OWN}:power --power.power 0", "AssertionError: it must be positive"),
        (f"--curriculum {OWN}:unreadable", "'unreadable': NameError: name 'Nowhere'"),
        (f"--curriculum {OWN}:stamping", "the logs have a 'update' of their own"),
        (
            f"--curriculum {OWN}:growing",
            "['chance'] (float32[]) became state['chance'] (float32[2])",
        ),
        ("--sweep plr.score=max_mc,given", "with plr.score=given: the score 'given' needs"),
        ("--sweep init_from=,nowhere", "nowhere is not a run folder"),
        ("--init-from nowhere", "init_from: nowhere is not a run folder"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(flags, cause, tmp_path, capsys):
    assert command(TINY, tmp_path, *flags.split(), "--seeds=1") == 2
    *before, line = capsys.readouterr().err.splitlines()
    assert not [x for x in before if not re.search("compiling|update 0|warning", x)]
    assert cause in line
    assert not (tmp_path / "run").exists()
