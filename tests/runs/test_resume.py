"""A run that is stopped, however that happens, goes on as if it had not been."""

import contextlib
import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import chex
import pytest

from plrjax import cli, runs
from plrjax.runs.engine.program import Program
from plrjax.runs.options import budgets
from plrjax.runs.options.config_files import to_toml
from plrjax.runs.storage import folder, logs
from plrjax.saving import checkpoints, files
from tests.runs.helpers import TINY, arrays, rows, start


@pytest.fixture(scope="module", autouse=True)
def _one_program():
    """These runs differ only in what is no part of the program, so they can share it."""
    program = Program(TINY)
    like = program.trace()
    program.compile()
    program.trace, program.compile = (
        lambda trained: like,
        lambda meanwhile, _: meanwhile and meanwhile(),
    )

    def shared(config):
        program.experiment.config = config
        return program

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("plrjax.runs.engine.launch.Program", shared)
        for name in ("curves.plot_curves", "sheet.plot_levels"):
            patch.setattr(f"plrjax.runs.reporting.{name}", lambda *arguments: None)
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return runs.train(TINY, tmp_path_factory.mktemp("unbroken"), progress=False)


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken.folder, tmp_path / "copy")


def assert_same(path, run):
    chex.assert_trees_all_equal(arrays(runs.load(path).state), arrays(run.state))
    for name in (logs.METRICS, logs.LEVELS):
        assert (path / name).read_bytes() == (run.folder / name).read_bytes()


def saved(path):
    return checkpoints.numbers(path / "checkpoints")


def at_update(monkeypatch, update, action):
    """Calls ``action(state)`` before that update, once. It may return another state."""
    step, pending = Program.step, [action]

    def hooked(self, state, number, budget):
        if number == update and pending:
            state = pending.pop()(state) or state
        return step(self, state, number, budget)

    monkeypatch.setattr(Program, "step", hooked)


def test_the_last_two_checkpoints_are_kept_and_a_finished_run_stays_as_it_is(unbroken, copy):
    assert saved(copy) == [8, 12]
    assert [row["update"] for row in rows(copy / logs.CLOCK)] == [0, 5, 10, 12]
    assert runs.resume(copy).summary == unbroken.summary
    (copy / "summary.json").unlink()
    assert runs.load(copy).summary == {}
    assert runs.resume(copy).summary["by_seed"] == unbroken.summary["by_seed"]
    assert_same(copy, unbroken)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_saves_and_exits(name, unbroken, tmp_path, monkeypatch, capsys):
    number, out = signal.Signals[name], tmp_path / "run"
    handler = signal.getsignal(number)
    at_update(monkeypatch, 7, lambda state: signal.raise_signal(number))
    (tmp_path / "a.toml").write_text(to_toml(TINY))
    command = ["train", str(tmp_path / "a.toml"), "--resume", str(out)]
    assert cli.main(command) == 1
    kept = f"the checkpoint of update 7 is kept: plrjax train --resume {out}"
    assert f"stopped by {name}; {kept}" in capsys.readouterr().err
    assert (saved(out), signal.getsignal(number)) == ([4, 7], handler)
    assert cli.main(command) == 0
    assert_same(out, unbroken)


def test_sigterm_while_compiling_stops_as_ctrl_c_does(tmp_path, monkeypatch, capsys):
    def init(self):
        with contextlib.suppress(Exception):  # As JAX has around its cache.
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Program, "init", init)
    (tmp_path / "a.toml").write_text(to_toml(TINY))
    assert cli.main(["train", str(tmp_path / "a.toml"), f"--out={tmp_path}/run"]) == 1
    assert capsys.readouterr().err.endswith("plrjax: stopped by SIGTERM\n")
    assert (os.listdir(tmp_path), signal.getsignal(signal.SIGTERM)) == (["a.toml"], signal.SIG_DFL)


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_folder_with_no_results_blocks_nothing(
    has_checkpoint, resume, unbroken, tmp_path, monkeypatch
):
    mistaken = TINY.replace(ppo={"clip": 0.9})
    if has_checkpoint:
        at_update(monkeypatch, 1, lambda state: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            runs.train(mistaken, tmp_path)
    else:
        folder.write_config(tmp_path, mistaken)
        with pytest.raises(runs.ConfigError, match="has a run already"):  # It may be the user's.
            runs.train(TINY, tmp_path)
        (tmp_path / files.LOCK).touch()
        for name in ("wandb", logs.LEVELS, "notes.txt"):  # No such run has made these.
            (tmp_path / name).touch()
            with pytest.raises(runs.ConfigError, match="has a run already"):
                runs.train(TINY, tmp_path)
            (tmp_path / name).unlink()
        (tmp_path / folder.CONFIG).write_text(to_toml(mistaken) + "# Mine.\n")
        with pytest.raises(runs.ConfigError, match="has another run"):
            runs.train(TINY, tmp_path, resume=True)
        folder.write_config(tmp_path, mistaken)
    assert_same(runs.train(TINY, tmp_path, resume=resume).folder, unbroken)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_refused_at_the_start(code, tmp_path, monkeypatch):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(runs.ConfigError, match="on a file system without locks"):
        runs.train(TINY, tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_a_url_is_refused_and_a_tilde_is_home(unbroken, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for url in ("gs://bucket/run", Path("s3://bucket/run")):
        for use in (
            lambda url: runs.train(TINY, url),
            lambda url: runs.report(unbroken.folder, url),
            lambda url: runs.save(url, None, 1),
            runs.load,
        ):
            with pytest.raises(runs.ConfigError, match="bucket/run is a URL"):
                use(url)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    runs.save("~/saved", None, 1)
    assert os.listdir(tmp_path) == ["home"]


def test_checkpoints_follow_the_clock(tmp_path):
    runs.train(TINY.replace(updates=3, checkpoint_every=0, checkpoint_seconds=1e-9), tmp_path)
    assert saved(tmp_path) == [2, 3]


def test_a_nan_stops_the_run_and_is_never_saved(unbroken, tmp_path, monkeypatch):
    def poison(state):
        layer = state.agent.params["network"]["params"]["value_out"]
        layer["bias"] = layer["bias"].at[1].set(float("nan"))

    at_update(monkeypatch, 8, poison)  # A checkpoint is due after it.
    message = "seed 1, update 8: the loss is nan; .* keeps the checkpoint of update 4"
    with pytest.raises(runs.RunStopped, match=message):
        runs.train(TINY, tmp_path)
    assert rows(tmp_path / logs.METRICS)[-1]["agent/loss"] is None
    assert_same(runs.resume(tmp_path).folder, unbroken)


@pytest.mark.parametrize("failing", ["_write_contents", "append"])
def test_a_full_disk_keeps_the_checkpoint_before(failing, unbroken, tmp_path, monkeypatch, capsys):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill(state):
        while saved(tmp_path) != [0, 4]:
            time.sleep(0.01)
        patch.setattr(checkpoints if failing == "_write_contents" else files, failing, full)

    at_update(monkeypatch, 6, fill)
    message = "cannot write to .*: No space left on device; the checkpoint of update 4 is kept"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(runs.RunStopped, match=message):
        runs.train(TINY, tmp_path)
    assert sorted(os.listdir(tmp_path / "checkpoints")) == [f"checkpoint-{n:010}" for n in (0, 4)]
    assert cli.main(["train", "--resume", str(tmp_path)]) == 0
    assert_same(tmp_path, unbroken)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(unbroken, copy, capsys):
    (copy / "checkpoints/checkpoint-0000000012/manifest.json").write_text("{}")
    with (copy / logs.METRICS).open("a") as file:
        file.write('{"update": 1')
    assert cli.main(["train", "--resume", str(copy)]) == 0
    assert "manifest.json has changed; falling back to checkpoint 8" in capsys.readouterr().err
    assert (copy / "checkpoints/checkpoint-0000000012.damaged").is_dir()
    assert_same(copy, unbroken)


def test_a_finished_run_is_extended_and_its_config_reproduces_that(unbroken, copy, tmp_path):
    assert cli.main(["train", "--resume", str(copy), "--env-steps", "500"]) == 0
    config = copy / "config.toml"
    config.write_text(config.read_text().replace("env_steps = 500", "env_steps = 600"))
    longer = runs.resume(copy, checkpoint_every=0)
    assert longer.config.earlier_budgets == ((12, 12, 0), (16, 0, 500))
    assert [row["update"] for row in longer.evaluations()][::2] == [0, 5, 10, 12, 15, 16, 19]
    assert list(longer.metrics())[:26] == list(unbroken.metrics())
    clock = [row["seconds"] for row in logs.read(copy / logs.CLOCK)]
    assert len(clock) == 7
    assert clock == sorted(clock)  # It goes on where the checkpoint left it.
    assert cli.main(["train", str(config), "--out", str(tmp_path / "again")]) == 0
    assert_same(tmp_path / "again", longer)


def test_an_extension_that_was_cut_short_can_be_given_up(unbroken, copy, monkeypatch):
    at_update(monkeypatch, 18, lambda state: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        runs.resume(copy, updates=24, checkpoint_every=0)
    assert runs.train(TINY, copy, resume=True).summary["by_seed"] == unbroken.summary["by_seed"]
    assert runs.read_config(copy / "config.toml") == TINY
    assert_same(copy, unbroken)


def test_a_new_run_is_removed_only_if_it_fails_before_a_checkpoint(tmp_path, monkeypatch):
    out = tmp_path / "a/b"
    with monkeypatch.context() as patch:
        patch.setattr(Program, "init", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            runs.train(TINY, out)
    assert not any(tmp_path.iterdir())
    at_update(monkeypatch, 11, lambda state: files.append(out / logs.METRICS, b'"eval/\n'))
    with pytest.raises(runs.RunStopped, match=r"trained and saved, but .*metrics.jsonl, line 21"):
        runs.train(TINY, out)
    assert saved(out) == [8, 12]


def test_a_new_budget_cuts_the_history_at_the_checkpoint():
    stored = TINY.replace(updates=30).replace(earlier_budgets=[[5, 5, 0], [20, 20, 0]])
    used = budgets.Budget(20, 0)
    assert budgets.continued(TINY.replace(updates=30), stored, 8, used) == stored
    history = budgets.continued(TINY.replace(updates=9), stored, 8, used).earlier_budgets
    assert history == ((5, 5, 0), (8, 20, 0))


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("arguments", "removed", "cause"),
    [
        ("--resume copy --updates 10", "", "has made 12 updates and 384 steps, so the budget must"),
        ("--resume copy --ppo.clip 0.3", "", "another run: it was saved with ppo.clip = 0.2, not"),
        ("--resume copy --out b", "", "not allowed with argument --resume"),
        ("--resume other", "", "other is not a run folder"),
        ("copy", "", "copy is a folder; give a TOML file, or --resume copy"),
        ("copy/config.toml --out copy", "", "copy has a run already"),
        ("copy/config.toml --out .", "", "exists and is not an empty folder"),
        ("copy/config.toml --resume .", "", "exists and is not an empty folder"),
        ("copy/config.toml --out copy/config.toml", "", "exists and is not an empty folder"),
        ("copy/config.toml --out copy/config.toml/a", "", "cannot write to"),
        ("--resume copy", "checkpoints", "has results and no checkpoint"),
        ("--resume copy", "checkpoints/*/arrays", "no checkpoint can be read"),
    ],
)
def test_a_refusal_changes_nothing(arguments, removed, cause, copy, monkeypatch, capsys):
    monkeypatch.chdir(copy.parent)
    for path in list(copy.glob(removed)) if removed else []:
        shutil.rmtree(path)
    before = contents(copy.parent)
    assert cli.main(["train", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert contents(copy.parent) == before


def test_each_run_gets_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with folder.claimed(TINY, None, False) as first, folder.claimed(TINY, None, False) as second:
        assert (first[0], second[0]) == (Path("runs/custom-plr"), Path("runs/custom-plr-2"))


@pytest.mark.slow
def test_sigkill_during_a_save_and_a_second_writer(tmp_path):
    """`bench/speed/kills.py` is the full trial."""
    config, out = TINY.replace(updates=40, checkpoint_every=3), tmp_path / "run"
    (tmp_path / "a.toml").write_text(to_toml(config))
    command = "-m", "plrjax", "train", tmp_path / "a.toml", "--resume", out
    with start(*command) as process:
        while not (len(saved(out)) > 1 and (out / "checkpoints/.partial/arrays").exists()):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.0005)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(runs.ConfigError, match="another process is writing to it"):
                runs.resume(out)
        finally:
            process.kill()
    assert max(saved(out)) < 40
    runs.resume(out)
    assert_same(out, runs.train(config, tmp_path / "unbroken"))


def test_trackers_follow_a_resumed_run_with_no_network(copy, monkeypatch, tmp_path):
    accumulators = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    wandb = pytest.importorskip("wandb")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with wandb.init(mode="offline", dir=tmp_path, settings={"console": "off"}) as own_run:
        run = runs.resume(copy, updates=21, tensorboard=True, wandb="offline")
        assert (wandb.run, dict(own_run.summary)) == (own_run, {})
        own_run.log({"mine": 1})  # It raises if the run has been finished.
    events = accumulators.EventAccumulator(str(copy / "tensorboard/seed-1")).Reload()
    own = [row for row in run.evaluations() if row["seed"] == 1]
    assert [(x.step, x.value) for x in events.Scalars("eval/return")] == [
        (row["env_steps"], row["eval/return"]) for row in own
    ]
    (log,) = copy.glob("wandb/offline-run-*/*.wandb")
    mean = run.summary["mean"]["eval/return"]
    assert b"eval/return" in log.read_bytes()
    assert json.dumps(mean).encode() in log.read_bytes()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(runs.ConfigError, match=r"pip install 'plrjax\[tensorboard\]'"):
        runs.train(TINY.replace(tensorboard=True))
