"""Options from TOML, flags and ``replace``; the user's own parts; and what is refused."""

import argparse
import dataclasses
import os
import tomllib
import types

import jax
import numpy as np
import pytest

import plrjax
from plrjax import TaskPLR, cli, runs
from plrjax.runs.engine import memory
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options import dotted, flags, run_flags
from plrjax.runs.options.config_files import to_toml
from plrjax.runs.options.presets import PRESETS
from plrjax.runs.problems import Mazes
from plrjax.runs.storage import folder
from tests.runs.helpers import HERE, TINY, traced

CLEAN = """\
preset = "pendulum"
curriculum = "adr"
env_steps = 10000000
[ppo]
gamma = 1.0
hidden_sizes = [8, 8]
[adr.start]
l = 0.5
[sweep]
"ppo.learning_rate" = [0.001, 0.003]
"""
MESSY = """
 Preset = " Pendulum "

CURRICULUM="ADR"   # A comment.
env-steps = 1e7
ppo.Gamma = 1
"ppo.hidden-sizes" = [ 8, 8.0, ]
adr.start = { l = 0.5 }

[Sweep.PPO]
learning-rate = [1e-3, 3e-3]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [CLEAN, MESSY, MESSY.replace("\n", "\r\n")])
def test_a_file_reads_the_same_however_it_was_saved(text, encoding, tmp_path):
    (path := tmp_path / "a.toml").write_bytes(text.encode(encoding))
    base = runs.preset("pendulum")
    expected = dataclasses.replace(
        base,
        curriculum="adr",
        updates=0,
        env_steps=10**7,
        ppo=dataclasses.replace(base.ppo, gamma=1.0, hidden_sizes=(8, 8)),
        adr=dataclasses.replace(base.adr, start={"l": 0.5}),
        sweep={"ppo.learning_rate": (1e-3, 3e-3)},
    )
    assert to_toml(runs.read_config(path)) == to_toml(expected)


@pytest.mark.parametrize("name", PRESETS)
def test_a_written_config_reads_back(name, tmp_path):
    config = runs.preset(name).replace(
        updates=5,
        env_steps=2**40,
        earlier_budgets=[[3, 3, 0]],
        space="My.Module:Space",
        sweep={"plr.temperature": np.array([0.1, 1])},
    )
    (tmp_path / "a.toml").write_text(to_toml(config))
    assert runs.read_config(tmp_path / "a.toml") == config


def test_every_option_has_a_flag_that_sets_it():
    parser = argparse.ArgumentParser()
    run_flags.add_run_options(parser)
    config = TINY.replace(
        return_range=(-2, 3),
        tensorboard=True,
        sweep={"ppo.clip": [0.1, 0.3]},
        adr={"start": {"x": 1}},
        alp_gmm={"bootstrap_mean": {"x": 2}},
    )
    options, words = dotted.values(config), []
    del options["preset"], options["earlier_budgets"], options["plrjax_version"]
    for name, value in options.items():
        if isinstance(value, dict):
            value = tuple(f"{k}={str(x).strip('()')}" for k, x in value.items())
        words += [flags.flag(name), *map(str, value if isinstance(value, tuple) else [value])]
    other = runs.preset("maze-published").replace(**vars(parser.parse_args(words)))
    assert dataclasses.replace(other, preset="custom") == config
    with pytest.raises(ValueError, match=r"start from preset\('custom'\)"):
        other.replace(preset="custom")


@pytest.mark.parametrize(
    "flag",
    [
        "--tensorboard",
        "--accel.robust false",
        "--ppo.hidden-sizes 8 8",
        "--return-range -1e3 0",
        "--sweep ppo.clip=0.1,0.2",
    ],
)
def test_no_flag_swallows_the_preset(flag):
    def parse(words):
        return cli._parser().parse_args(["train", *words.split()])

    assert parse(f"{flag} maze") == parse(f"maze {flag}")
    assert parse(f"{flag} maze --seeds 2") == parse(f"maze {flag} --seeds 2")


def test_an_option_that_a_run_folder_lacks_keeps_its_default_and_not_the_presets(tmp_path):
    (tmp_path / "config.toml").write_text('preset = "maze"')
    assert runs.read_config(tmp_path / "config.toml").ppo.cell == "gru"
    assert folder.stored_config(tmp_path).ppo.cell == "none"


def test_only_a_stored_config_gets_the_old_defaults(tmp_path):
    (tmp_path / "config.toml").write_text('preset = "maze"')
    for config, masks in (
        (runs.RunConfig(preset="maze"), True),
        (runs.read_config(tmp_path / "config.toml"), True),
        (folder.stored_config(tmp_path), False),
    ):
        assert (config.ppo.mask_actions, config.dqn.mask_actions) == (masks, masks)


def test_a_run_records_the_version_that_began_it_before_it_trains(tmp_path):
    with folder.claimed(TINY.replace(plrjax_version="0.0.9"), tmp_path, resume=False):
        stored = tomllib.loads((tmp_path / "config.toml").read_text())
    assert stored["plrjax_version"] == plrjax.__version__ == "0.2.0"


def test_a_config_made_by_hand_is_checked():
    with pytest.raises(runs.ConfigError, match=r"ppo\.clip must be a number, got 'wide'"):
        runs.train(dataclasses.replace(TINY, ppo=runs.PPOOptions(clip="wide")))


def test_what_a_change_implies():
    published = runs.preset("maze-published").replace(earlier_budgets=[[1, 1, 0]])
    assert (published.updates, published.env_steps) == (0, 245_760_000)
    short = published.replace(updates=5)
    assert (short.updates, short.env_steps, short.earlier_budgets) == (5, 0, ())

    swept = TINY.replace(sweep={"ppo.clip": [0.1]}).replace(sweep={"ppo": {"gamma": [0.9]}})
    assert swept.sweep == {"ppo.clip": (0.1,), "ppo.gamma": (0.9,)}
    assert swept.replace(ppo={"clip": 0.3}).sweep == {"ppo.gamma": (0.9,)}
    assert swept.replace(sweep={}) == TINY
    assert runs.preset("pendulum").replace(space="a:b").adr.start == {}


OWN = f"env = '{HERE}:Walk'\nspace = '{HERE}:BOX'\n"
MANY = list(np.linspace(0.1, 0.9, 33).tolist())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seedz = 3", "a.toml: unknown option 'seedz'; did you mean 'seeds'?"),
        ("gamma = 0.9", "unknown option 'gamma'; did you mean 'ppo.gamma'?"),
        ("[ppo]\nlearningrate = 1", "did you mean 'ppo.learning_rate'?"),
        ("[pop]\ngamma = 1", "no method of this run has that section, and 'ppo' is the nearest"),
        ("[ppo]\nseeds = 1", "did you mean 'seeds'?"),
        ("ppo = 3", "ppo is a section"),
        ("seeds = 'two'", "seeds must be a whole number, got 'two'"),
        ("seeds = 2.5", "seeds must be a whole number, got 2.5"),
        ("seeds = true", "seeds must be a whole number, got True"),
        ("seeds = inf", "seeds must be a whole number, got inf"),
        ("tensorboard = 1", "tensorboard must be true or false"),
        ("ppo.hidden_sizes = 8", "ppo.hidden_sizes must be a list"),
        ("ppo.gamma = [0.9, 0.99]", "ppo.gamma must be a number"),
        ("seeds = 1\nSeeds = 2", "seeds is given twice"),
        ("seeds =", "a.toml: Invalid value"),
        ("seeds = 1\r\nupdates\xa0= 2", "(at line 2, column 8): it has U+00A0 (no-break space)"),
        ("preset = \u201cmaze\u201d", "it has U+201C (left double quotation mark)"),
        ("preset = 'maez'", "did you mean 'maze'"),
        ("format_version = 2", "format_version is 2; this plrjax reads 1"),
        pytest.param("#" * 10**6 + "\n", "at most 1 MB", id="large"),
        pytest.param("a = " + "[" * 10**5, "nested too deeply", id="deep"),
        ("seeds = 1", "name a preset, or give env"),
        (OWN + "ppo.gamma = 1.5", "ppo.gamma must be between 0 and 1, got 1.5"),
        (OWN + "curriculum = 'acel'", "did you mean 'accel'"),
        (OWN + "return_range = [1, 0]", "return_range must go from low to high"),
        (OWN + "earlier_budgets = [[1]]", "each of earlier_budgets must be"),
        (OWN + "checkpoint_seconds = -1", "checkpoint_seconds must be finite and at least 0"),
        (OWN + "wandb = 'ofline'", "did you mean 'offline'"),
        (OWN + "devices = 999", "devices must be at most the"),
        (OWN + "shard = 'actor'", "did you mean 'actors'"),
        (OWN + "sweep.num_actors = [4, 0]", "with num_actors=0: num_actors must be at least"),
        (OWN + "sweep.ppo.gama = [1]", "sweep: unknown option 'ppo.gama'; did you mean 'ppo.gamma"),
        (OWN + "sweep.ppo.gamma = [0.9, 2]", "ppo.gamma must be between 0 and 1, got 2"),
        (OWN + "sweep.ppo.gamma = [1, 1]", "needs values that differ"),
        (OWN + "sweep.ppo.gamma = 1", "sweep.ppo.gamma must be a list"),
        (OWN + "sweep.updates = [1, 2]", "sweep: updates cannot be swept"),
        pytest.param(
            OWN + f"sweep.ppo.gamma = {MANY}\nsweep.ppo.clip = {MANY}", "1,024 settings", id="many"
        ),
        (OWN.replace("Walk", "Wlak"), "there is no 'Wlak'; did you mean 'Walk'?"),
        (OWN.replace("Walk", "broken"), "broken: KeyError: 'oops'"),
        (OWN.replace("Walk", "BOX"), "must be an Env, got a Box without 'reset'"),
        (OWN.replace("BOX", "Walk"), "must be a plrjax Space, got Walk; a Box is one"),
        (OWN.replace("helpers", "none"), "No module named 'tests.runs.none'"),
        (OWN + "network = 'linear'", "network must be written as module:attribute"),
        (OWN + "network = 'builtins:str'", "must give a linen module, got a str"),
        (OWN + "network = 'plrjax.agents:QNetwork'", "needs an initial_memory method for ppo"),
        (OWN.replace("Walk", "Misshapen"), "helpers.py, line "),
        (OWN + "eval_episodes = 1e9", "eval_levels times eval_episodes must be at most"),
        (OWN + "num_actors = 1e9", "num_actors must be at most 16,777,216"),
        (OWN + "agent = 'dqn'\ndqn.batch_size = 1e9", "dqn.batch_size must be at most"),
        (OWN + "curriculum = 'sfl'\nsfl.search_steps = 1e9", "sfl.search_steps times sfl.num_"),
        (OWN + "ppo.hidden_sizes = [1e9]\nseeds = 1e3", "lower hidden_sizes, memory_size,"),
        (
            OWN + "curriculum = 'plr'\nplr.temperature = 1e-38",
            "plr.temperature must be at least 1.2e-38",
        ),
        (OWN + "ppo.learning_rate = 1e39", "ppo.learning_rate must fit a float32"),
        (OWN + "measure = 'reward'", "measure must be one of auto, success,"),
        (OWN + "success_at = 'any'", "the environment must give info['success']"),
        (OWN + "seeds = 1e9", "GB of memory, of which"),
        (OWN + "agent = 'dqn'\nreplay.capacity = 1e9\nseeds = 1e4", "GB for the agents and any re"),
    ],
)
def test_a_bad_file_gets_one_line_before_any_compiling(text, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("plrjax.runs.engine.program.Program.compile", pytest.fail)
    (tmp_path / "a.toml").write_text(text)
    assert cli.main(["train", "a.toml"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["a.toml"]


def test_memory_is_judged_by_the_compilers_plan_and_a_containers_limit(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("3000000\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    device = types.SimpleNamespace(platform="cpu")
    mesh = types.SimpleNamespace(local_devices=[device])
    double = jax.jit(lambda x: 2 * x)
    small, large = (double.lower(np.zeros(n, np.float32)).compile() for n in (370_000, 380_000))
    memory.check_compiled([small], (), mesh)
    with pytest.raises(runs.ConfigError, match="by the compiler's plan, and this machine has"):
        memory.check_compiled([small, large], (), mesh)

    with pytest.raises(runs.ConfigError, match="machine, which 2 of its processes share, has"):
        memory.check_compiled([small], (), mesh, sharers=2)
    (tmp_path / "cgroup.procs").write_text(f"{os.getpid()}\n")  # Each then has a limit of its own.
    memory.check_compiled([small], (), mesh, sharers=2)

    vars(device).update(platform="gpu", device_kind="card", memory_stats={"bytes_limit": 99}.copy)
    with pytest.raises(runs.ConfigError, match="one card has"):
        memory.check_compiled([small], (), mesh)


def test_a_module_in_the_current_folder_can_be_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "My_Levels.py").write_text("import plrjax\nbox = plrjax.Box({'lenght': (0, 1)})")
    assert cli.main(["train", "custom", "--env=CartPole-v1", "--space=My_Levels:box"]) == 2
    assert "did you mean 'length'" in capsys.readouterr().err


def test_a_finite_space_is_the_set_of_tasks():
    experiment = Experiment(TINY.replace(space=f"{HERE}:three"))
    assert experiment.levels[1]["distance"].tolist() == [1, 2, 3]
    assert type(experiment.learner({}, experiment.levels[1]).curriculum) is TaskPLR


def test_levels_may_be_any_pytree():
    experiment = Experiment(TINY.replace(space=f"{HERE}:odd_levels", curriculum="uniform"))
    _, _, top = traced(experiment)
    assert {name: x.shape for name, x in top.measures.items()} == {
        "distance": (32,),
        "more.1": (32,),
    }
    level = jax.tree.map(lambda x: np.zeros(x.shape[1:], int), top.levels)
    expected = {"distance": 0, "more.0": [0, 0], "more.1": [[0, 0, 0]] * 2}
    assert experiment.problem.to_json(level) == expected


def test_a_preset_keeps_what_is_not_replaced():
    config = runs.preset("maze").replace(space="plrjax.envs.maze:RandomMazes", eval_max_steps=9)
    problem = Experiment(config).problem
    assert (type(problem), problem.max_steps, problem.encoder.kind) == (Mazes, 9, "dense")


@pytest.mark.parametrize("env", ["", "CartPole-v1", "jumanji:Snake-v1"])
def test_max_steps_is_refused_where_an_environment_has_its_own(env):
    with pytest.raises(ValueError, match="max_steps is for playground and brax"):
        Experiment(runs.preset("cartpole").replace(env=env, max_steps=9))
