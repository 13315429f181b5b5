"""Claims a run folder, so that a run has it to itself and writes over nothing."""

import contextlib
import dataclasses
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import plrjax
from plrjax._core.errors import ConfigError, refusing
from plrjax.runs.options import config_files, dotted
from plrjax.runs.options.config import RunConfig
from plrjax.runs.storage import logs
from plrjax.saving import checkpoints, files
from plrjax.saving.files import PathName

CONFIG, SUMMARY, CHECKPOINTS = "config.toml", "summary.json", "checkpoints"

Claim = tuple[Path, RunConfig]

_LEFTOVERS = {files.LOCK, CONFIG + files.PARTIAL}  # Of a run killed in its first moment.
_RECORDS = (*logs.ALL, CHECKPOINTS, "tensorboard", "wandb")


@contextlib.contextmanager
def claimed(config: RunConfig, out: PathName | None, resume: bool) -> Iterator[Claim]:
    """Yields a locked folder and its stored options: a new one, or with ``resume`` an old one.

    If a new run fails before its first checkpoint, all that was made for it is removed. If it is
    killed before its first update, the next run takes its place.
    """
    if out == "":
        raise ConfigError("out must name a folder, got an empty string")
    made: list[Path] = []
    path = files.local(out or "runs")
    try:
        with contextlib.ExitStack() as stack:
            try:
                if out is None:
                    name = "sweep" if "curriculum" in config.sweep else config.curriculum
                    name = name.rpartition(":")[2]
                    path = _unused(path / f"{config.preset}-{name}", made)
                _is_new(path, config, resume)  # Before the lock's file is made there.
                _make(path, made)
                stack.enter_context(files.locked(path))
                if is_new := _is_new(path, config, resume):
                    _remove(path, _RECORDS)
                    config = dataclasses.replace(config, plrjax_version=plrjax.__version__)
                    write_config(path, config)
            except OSError as error:
                raise ConfigError(f"cannot write to {path}: {error.strerror}") from error
            try:
                yield path, config if is_new else stored_config(path)
            except BaseException:
                if is_new and not any(path.glob(f"**/{CHECKPOINTS}/checkpoint-*")):
                    _remove(path, (*_RECORDS, CONFIG, files.LOCK))
                raise
    except BaseException:
        with contextlib.suppress(OSError):
            for each in reversed(made):
                each.rmdir()
        raise


def stored_config(path: Path, imports: bool = True) -> RunConfig:
    """Reads a run folder's options. Unless ``imports``, it runs none of the user's code."""
    if not (path / CONFIG).is_file():
        raise ConfigError(f"{path} is not a run folder: it has no {CONFIG}")
    return config_files.read_stored(path / CONFIG, imports)


def as_begun(path: Path | None, config: RunConfig) -> tuple[RunConfig, list[str], list[str]]:
    """Gives the run's stored values to the options that are newer than it, or now automatic.

    So the call that began a run also resumes it, under any later release.

    Args:
        path: The folder to resume, if any.

    Returns:
        That config, the folders of any sweep that has begun, and the options that it sweeps.
    """
    if path is None or not (path / CONFIG).is_file():
        return _scaled_like_source(config), [], []
    stored = stored_config(path)
    if config_files.is_as_written(path / CONFIG):
        given, then, now = map(
            dotted.values, (config, stored, config_files.read_config(path / CONFIG))
        )
        newer = {k: x for k, x in then.items() if x != now[k] == given.get(k)}
        automatic = {k: then[k] for k, x in given.items() if x is None and k in then}
        config = dotted.assign(config, newer | automatic)
    return config, [x.name for x in members(path) if x != path], list(stored.sweep)


def _scaled_like_source(config: RunConfig) -> RunConfig:
    """Makes automatic scaling that of the agents of ``init_from``, whose weights depend on it."""
    if not config.init_from:
        return config
    with refusing("init_from: "):
        source = stored_config(files.local(config.init_from))
    given, then = dotted.values(config), dotted.values(source)
    names = (f"{source.agent}.{name}" for name in ("normalize_observations", "scale_rewards"))
    return dotted.assign(config, {k: then[k] for k in names if given.get(k, False) is None})


def members(path: Path) -> list[Path]:
    """Returns the runs that have begun in a sweep's folder, or for any other folder that itself."""
    return sorted(file.parent for file in path.glob(f"*=*/{CONFIG}")) or [path]


def write_config(path: Path, config: RunConfig) -> None:
    files.replace(path / CONFIG, config_files.to_toml(config).encode())


def _is_new(path: Path, config: RunConfig, resume: bool) -> bool:
    if not path.exists() or (path.is_dir() and set(os.listdir(path)) <= _LEFTOVERS):
        return True
    if not (path / CONFIG).is_file():
        raise ConfigError(f"{path} exists and is not an empty folder; choose another")
    if _is_abandoned(path):
        return not (resume and stored_config(path) == config)
    if not resume:
        raise ConfigError(f"{path} has a run already; choose another folder, or resume that run")
    return False


def _is_abandoned(path: Path) -> bool:
    """Returns whether a run began here and made no update, and no file here is the user's own."""
    names, saved = set(os.listdir(path)), path / CHECKPOINTS
    if not names & {files.LOCK, CHECKPOINTS} or not config_files.is_as_written(path / CONFIG):
        return False
    config = stored_config(path, imports=False)
    own = {CONFIG, CHECKPOINTS, logs.METRICS, logs.SNAPSHOTS, logs.CLOCK, *_LEFTOVERS}
    own |= {"tensorboard"} if config.tensorboard else set()
    own |= {"wandb"} if config.wandb != "off" else set()
    first = {checkpoints.path_of(saved, 0).name, files.PARTIAL}
    if not names <= own or (saved.exists() and not set(os.listdir(saved)) <= first):
        return False
    return not any(row["update"] for row in logs.read(path / logs.METRICS))


def _remove(path: Path, names: Iterable[str]) -> None:
    for entry in (path / name for name in names):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink(missing_ok=True)


def _make(path: Path, made: list[Path]) -> None:
    missing = [each for each in (path, *path.parents) if not each.exists()]
    path.mkdir(parents=True, exist_ok=True)
    made += reversed(missing)


def _unused(stem: Path, made: list[Path]) -> Path:
    """Makes the first of a series of folders that nobody else has."""
    _make(stem.parent, made)
    path, suffixes = stem, itertools.count(2)
    while True:
        try:
            path.mkdir()
        except FileExistsError:
            path = stem.with_name(f"{stem.name}-{next(suffixes)}")
        else:
            made.append(path)
            return path
