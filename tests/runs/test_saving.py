"""``save`` and ``restore``, and the writes under them."""

import errno
import json
import os
import resource
from argparse import Namespace
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax import runs
from plrjax.runs.storage import logs
from plrjax.saving import array_store, checkpoints, files, snapshots
from tests.helpers import KEY
from tests.runs.helpers import BOX, arrays, finish, start, three

PLR = plrjax.PLR(BOX, capacity=8)


def test_any_state_comes_back_as_it_was(tmp_path):
    state = {
        "key": jax.random.split(KEY, 3),
        "other key": jax.random.key(1, impl="rbg"),
        "old key": jax.random.PRNGKey(2),
        "half": jnp.array([1.5, jnp.nan, -0.0], jnp.bfloat16),
        "empty": jnp.zeros((0, 3), bool),
        "weak": jnp.full(2, 0.5),
        "host": (np.array([2**40]), np.float64(0.1), None, 2**40, 0.1, True),
        "curriculum": PLR.init(KEY, 2),
    }
    runs.save(tmp_path / "a/b", PLR, state)
    back = runs.restore(tmp_path / "a/b", PLR, state)
    for old, new in zip(jax.tree.leaves(state), jax.tree.leaves(back), strict=True):
        assert type(old) is type(new)
        assert not isinstance(old, jax.Array) or jax.typeof(old) == jax.typeof(new)
        assert np.asarray(arrays(old)).tobytes() == np.asarray(arrays(new)).tobytes()


@pytest.mark.parametrize("name", ["run[1]", "a|b\\c", "**?", "日本 %20#{x}"])
def test_a_folder_may_have_any_name_and_may_move(name, tmp_path):
    runs.save(tmp_path / name, None, 7)
    assert runs.restore(tmp_path / name, None, 0) == 7
    assert runs.restore((tmp_path / name).rename(tmp_path / "moved"), None, 0) == 7


def test_a_loop_goes_on_from_the_last_of_two(tmp_path):
    replay = plrjax.PrioritizedReplay(8)
    state = replay.init(0.0)
    with pytest.raises(FileNotFoundError, match="No checkpoint"):
        runs.restore(tmp_path, replay, (0, state))
    for step in range(3):
        state = jax.jit(replay.add)(state, jnp.full(2, step + 1.0))
        runs.save(tmp_path, replay, (step, state))
    assert checkpoints.numbers(tmp_path) == [2, 3]
    traced = jax.jit(lambda x: x)(replay)  # Its floats have become float32 arrays.
    step, back = runs.restore(tmp_path, traced, (0, jax.eval_shape(replay.init, 0.0)))
    assert step == 2
    chex.assert_trees_all_equal(back, state)


@pytest.mark.parametrize(
    ("config", "other", "cause"),
    [
        (PLR, PLR.replace(temperature=0.5), "config.temperature = 1, not 0.5"),
        (PLR, PLR.replace(robust=not PLR.robust), "config.robust = "),
        (PLR, plrjax.ACCEL(BOX), "config = PLR, not ACCEL"),
        (BOX, plrjax.Box({"distance": (1, 6)}), r"bounds\['distance'\]\[1\] = 5, not 6"),
        (
            three(),
            jax.tree.map(lambda x: x + 1, three()),
            r"levels\['distance'\] = float32\[3\] with",
        ),
        ({"rate": 0.1, "a": PLR}, {"a": PLR, "rate": 0.2}, r"config\['rate'\] = 0.1, not 0.2"),
        (Namespace(rate=1), Namespace(rate=2), r"config\['rate'\] = 1, not 2"),
    ],
)
def test_another_config_is_refused_by_its_field(config, other, cause, tmp_path):
    runs.save(tmp_path, config, 1)
    for function in (runs.save, runs.restore):
        with pytest.raises(runs.ConfigError, match=cause):
            function(tmp_path, other, 2)
    assert runs.restore(tmp_path, config, 0) == 1


def test_another_state_is_refused_by_its_leaf(tmp_path):
    runs.save(tmp_path, None, {"a": jnp.zeros(2)})
    for like, cause in (
        ({"a": jnp.zeros(3)}, r"\['a'\] was saved as float32\[2\], and is now float32\[3\]"),
        ({"a": jnp.zeros(2, int)}, r"and is now int32\[2\]"),
        ({"b": jnp.zeros(2)}, r"\['b'\] was not saved"),
        ({}, "now has no place"),
    ):
        with pytest.raises(runs.ConfigError, match=cause):
            runs.restore(tmp_path, None, like)
    with pytest.raises(TypeError, match=r"state\['a'\] must be a number or an array"):
        runs.save(tmp_path, None, {"a": "text"})
    runs.save(tmp_path, None, 3 * 10**9)
    with pytest.raises(runs.ConfigError, match="saved as 3000000000, which no int32 holds"):
        runs.restore(tmp_path, None, jnp.int32(0))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: runs.save(tmp_path, None, x))(1)


def test_damage_to_any_file_is_found(tmp_path):
    for value in (1, 2):
        runs.save(tmp_path, None, value)
    found = [path for path in (tmp_path / "checkpoint-0000000002").rglob("*") if path.is_file()]
    assert len(found) > 4
    for path in found:
        data = path.read_bytes()
        path.write_bytes(bytes([data[0] ^ 1]) + data[1:] if data else b"x")
        with pytest.warns(UserWarning, match="is damaged: .*falling back to checkpoint 1"):
            assert runs.restore(tmp_path, None, 0) == 1
        path.write_bytes(data)
    assert runs.restore(tmp_path, None, 0) == 2


def test_a_large_state_is_written_in_chunks_and_comes_back(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(array_store, "_LARGE_BYTES", 2**20)
    state = {"frames": np.random.default_rng(0).integers(256, size=(1999, 84, 84), dtype=np.uint8)}
    runs.save(tmp_path, None, state | {"step": 3})
    assert max(path.stat().st_size for path in tmp_path.rglob("*")) < 1.01 * 2**23
    assert not caplog.records
    back = runs.restore(tmp_path, None, state | {"step": 0})
    chex.assert_trees_all_equal(back, state | {"step": 3})


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        take = snapshots.take
        patch.setattr(snapshots, "take", lambda *x, **k: take(*x, **k)._replace(version=5))
        runs.save(tmp_path, None, 1)
    with pytest.raises(runs.ConfigError, match="format_version is 5; this plrjax reads 1 to 4"):
        runs.restore(tmp_path, None, 1)


def test_a_write_that_the_system_cuts_short_leaves_nothing(tmp_path):
    noise, log = np.random.default_rng(0).random(2**20), tmp_path / "log"
    runs.save(tmp_path, None, noise)
    files.append(log, b"one\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            runs.save(tmp_path, None, noise + 1)
        for write in (files.append, files.replace):
            with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
                write(log, noise.tobytes())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {*os.listdir(tmp_path)} - {".lock"} == {"checkpoint-0000000001", "log"}
    assert log.read_bytes() == b"one\n"
    np.testing.assert_array_equal(runs.restore(tmp_path, None, noise), noise)


def test_logs_are_read_and_cut_whatever_their_line_ends(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b'\xef\xbb\xbf{"update": 0}\r\n\r\n{"update": 1}\n{"update": 2}\n{"upd')
    assert [row["update"] for row in logs.read(path)] == [0, 1, 2]
    assert (logs.rewind(path, 5), logs.rewind(path, 1)) == (2, 1)
    logs.append(path, [{"update": 2, "loss": float("nan")}])
    assert json.loads(path.read_bytes().splitlines()[-1]) == {"update": 2, "loss": None}
    files.append(path, b"damage\n")
    with pytest.raises(runs.ConfigError, match="log, line 5: this is not a row"):
        list(logs.read(path))


def test_thinning_keeps_whole_updates_and_both_ends():
    rows = [{"update": update, "seed": seed} for update in range(22) for seed in range(2)]
    assert [row["update"] for row in logs.thinned(rows, 2)] == [0, 0, 8, 8, 16, 16, 21, 21]
    assert logs.thinned(rows, 22) == rows


@pytest.mark.slow
def test_the_compilation_cache_recovers_from_a_kill(tmp_path):
    script = """if True:
        import sys, jax
        from plrjax import cli

        def compile_two(**options):
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            for function in (jax.lax.sin, jax.lax.cos):
                jax.jit(function)(1.0)

        cli._report = compile_two
        jax.config.update("jax_compilation_cache_dir", None)
        sys.exit(cli.main(["report", "unused"]))
    """

    def entries():
        assert finish(start("-c", script, XDG_CACHE_HOME=str(tmp_path))) == [""]
        return sorted(tmp_path.glob("plrjax/*-cache"))

    for entry in (first := entries()):
        entry.write_bytes(entry.read_bytes()[:20])
    Path(str(first[0]).replace("-cache", "-atime")).unlink()
    assert entries() == first
    assert [entry.stat().st_size > 20 for entry in first] == [True, True]
