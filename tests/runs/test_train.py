"""The command line, and the run folder that it leaves."""

import contextlib
import io
import json
import statistics
import tomllib

import matplotlib.image
import numpy as np
import pytest

from plrjax import cli, runs
from plrjax.runs.engine.experiment import Experiment
from tests.runs.helpers import agent_of

SMALL = {
    "--seeds": 2,
    "--first-seed": 5,
    "--updates": 13,
    "--eval-every": 12,
    "--num-actors": 4,
    "--num-steps": 32,
    "--num-tasks": 6,
    "--eval-levels": 10,
    "--eval-episodes": 8,
    "--ppo.hidden-sizes": 8,
    "--plr.temperature": 0.5,
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out, printed = tmp_path_factory.mktemp("runs") / "a [b]" / "run", io.StringIO()
    flags = [f"{flag}={value}" for flag, value in SMALL.items()]
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        assert cli.main(["train", "cartpole", "--out", str(out), *flags]) == 0
    return out, printed.getvalue()


def test_the_run_folder(finished):
    out, printed = finished
    config = tomllib.loads((out / "config.toml").read_text())
    assert config.pop("format_version") == 1
    assert (config["preset"], config["curriculum"]) == ("cartpole", "robust-plr")
    assert (config["ppo"]["hidden_sizes"], config["plr"]["temperature"]) == ([8], 0.5)
    assert runs.preset("cartpole").replace(**config).updates == 13

    lines = (out / "metrics.jsonl").read_text().splitlines()
    rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert [(row["update"], row["seed"]) for row in rows] == [
        (u, s) for u in range(14) for s in (5, 6)
    ]
    assert {row["update"] for row in rows if "eval/success" in row} == {0, 12, 13}
    scouted = rows[-1]["curriculum/scouted_steps"]
    assert rows[-1]["env_steps"] == 13 * 4 * 32 + scouted
    assert scouted >= 2 * 4 * 32  # Two batches scout the six tasks, until their episodes end.
    assert rows[-1]["curriculum/scouts_cut_off"] == 0
    assert rows[-1]["eval/finished"] == 1
    assert rows[-1]["agent/loss"] != rows[-2]["agent/loss"]

    summary = json.loads((out / "summary.json").read_text())
    mean = statistics.fmean(row["eval/return"] for row in rows[-2:])
    assert summary["mean"]["eval/return"] == mean
    assert [row["seed"] for row in summary["by_seed"]] == [5, 6]
    assert matplotlib.image.imread(out / "curves.png").std() > 0.05
    for expected in ("update 12 (92%)", "worst 10%", "seed 6", f"{mean:.2f}±", str(out)):
        assert expected in printed


@pytest.mark.slow
def test_a_run_without_mazes_shows_its_levels_and_can_be_evaluated(finished, tmp_path):
    out, _ = finished
    row = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])
    top = json.loads((out / "levels.jsonl").read_text().splitlines()[-1])["top"]
    assert (len(top), top[0]["score"]) == (6, row["curriculum/top_score"])
    assert row["top/length"] == pytest.approx(statistics.fmean(x["level"]["length"] for x in top))
    assert matplotlib.image.imread(out / "levels.png").std() > 0.05

    held_out, *others = runs.evaluate(out, num_episodes=20, random_levels=20)
    assert [x["num_levels"] for x in (held_out, *others)] == [10, 20, 2]
    assert held_out["return"][1] == pytest.approx(row["eval/return"], rel=0.4)
    (tmp_path / "maze.txt").write_text(">G")
    with pytest.raises(runs.ConfigError, match="maze files need a maze run"):
        runs.evaluate(out, tmp_path / "maze.txt")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required: command"),
        ("train", "train needs a preset, a TOML file or --resume"),
        ("train mountaincar", "did you mean 'mountain-car'"),
        ("train cartpole --curriculum robust", "did you mean 'robust-plr'"),
        ("train cartpole --seed 3", "did you mean --seeds"),
        ("compare cartpole --baseline plr", "it is for plrjax report"),
        ("train cartpole --seeds two", "seeds must be a whole number, got 'two'"),
        ("train cartpole --updates 0", "the run needs a budget"),
        ("train maze --curriculum sequential", "num_tasks must be at least 1"),
        ("train maze --eval-levels 513", "must be at most 512"),
        ("train maze --pool-size -1", "pool_size must be at least 0"),
        ("train maze --out=", "out must name a folder"),
        ("train bit-flipping --bits.num-bits 0", "bits.num_bits must be at least 1"),
        ("train maze --maze.size 1000", "maze.size must be at most 128"),
        ("train maze --plr.evict oldest", "plr.evict must be one of"),
        (
            "train maze --curriculum sfl --sfl.num-candidates 9",
            "sfl.capacity must be at most num_candidates",
        ),
        ("train cartpole --first-seed -1", "first_seed must be at least 0"),
        ("train cartpole --ppo.cell rnn", "cell must be one of none, gru, lstm"),
        ("train pendulum --ppo.continuous tanh", "ppo.continuous must be one of gaussian, squa"),
        ("train cartpole --ppo.learning-rate nan", "learning_rate must be finite"),
        ("train cartpole --ppo.num-minibatches 7", "num_minibatches must divide"),
        ("train cartpole --plr.temperature 0", "temperature must be positive"),
        ("train cartpole --agent sac", "agent must be one of ppo, dqn"),
        ("train cartpole-dqn --replay.buffer prioritised", "did you mean 'prioritized'"),
        ("train cartpole-dqn --replay.capacity 10", "dqn.min_size must be at most 10"),
        ("train cartpole-dqn --dqn.scale-rewards 2", "must be true or false, got '2'"),
        ("train cartpole --plr.score given", "needs trajectory.score"),
        ("train maze --curriculum adr", "ADR needs levels from a Box"),
        (
            "train pendulum --curriculum adr --adr.start mass=1",
            "key of start must be one of l, m; got 'mass'",
        ),
        ("train pendulum --adr.start 1", "takes NAME=VALUE, once for each name; got '1'"),
        ("train pendulum --curriculum adr --adr.low-threshold 0.9", "adr.low_threshold, to be be"),
        (
            "train pendulum --alp-gmm.bootstrap-mean l=9",
            "alp_gmm.bootstrap_mean['l'] must be at most",
        ),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(
    arguments, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert cli.main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not any(tmp_path.iterdir())


@pytest.mark.default_compiler
def test_dqn_learns_cartpole_and_its_normalisers_are_saved(tmp_path):
    flags = ["--seeds=1", "--eval-levels=16", f"--out={tmp_path}"]
    assert cli.main(["train", "cartpole-dqn", *flags]) == 0
    run = runs.load(tmp_path)
    untrained, *trained = (row["eval/return"] for row in run.metrics() if "eval/return" in row)
    assert untrained < 475 <= max(trained)  # DQN dips, and when it does differs between machines.
    assert run.state.agent.params["observations"].count.low == 300 * 16 * 32


@pytest.mark.parametrize("buffer", ["uniform", "prioritized", "ranked", "unreal", "balanced"])
def test_each_buffer_can_be_chosen(buffer):
    config = runs.preset("cartpole-dqn").replace(replay={"buffer": buffer, "beta": 0.7})
    agent = agent_of(config)
    assert type(agent.replay).__name__ == f"{buffer.title()}Replay"
    assert agent.replay.beta == {"uniform": 0.4, "balanced": 0}.get(buffer, 0.7)
    assert (agent.final_beta is None) == (buffer == "balanced")


def test_help_has_the_options_and_their_defaults(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["train", "--help-on", "all"])
    assert "--ppo.gamma X The discount factor. (default: 0.99; 0.995 for maze," in " ".join(
        capsys.readouterr().out.split()
    )


def test_held_out_levels_are_not_trained_on():
    held_out, tasks = Experiment(runs.preset("mountain-car")).levels
    assert sorted(tasks) == ["force", "goal_position"]
    trained, held_out = ({*map(tuple, np.stack([*x.values()], 1))} for x in (tasks, held_out))
    assert (len(trained), len(held_out), trained & held_out) == (1024, 256, set())


@pytest.mark.default_compiler
def test_hindsight_solves_bits_that_plain_dqn_does_not(tmp_path):
    config = runs.preset("hindsight").replace(
        updates=100,
        eval_levels=128,
        bits={"num_bits": 14},
        num_steps=14,
        dqn={"hidden_sizes": (64,)},
    )
    config = config.replace(
        dqn={"learning_rate": 0.01}, sweep={"replay.hindsight_share": [0.0, 0.8]}
    )
    plain, relabelled = runs.train(config, tmp_path, progress=False).summary["by_seed"]
    assert plain["eval/success"] < 0.2 < 0.7 < relabelled["eval/success"]
