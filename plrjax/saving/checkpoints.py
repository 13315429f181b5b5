"""A folder of numbered checkpoints, of which the last two are kept.

A checkpoint is written under another name and then renamed, so it is there whole or not at all.
Each holds the arrays in orbax's format, a manifest that names them, and a checksum of every file.
"""

import itertools
import json
import os
import re
import shutil
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from plrjax._core.errors import ConfigError, refusing
from plrjax.saving import array_store, files, migrations
from plrjax.saving.descriptions import Description
from plrjax.saving.snapshots import Leaf, Snapshot

_ARRAYS, _MANIFEST, _CHECKSUMS = "arrays", "manifest.json", "checksums.json"
_NAME = re.compile(r"checkpoint-(\d{10})")
_NUM_KEPT = 2


class Checkpoint(NamedTuple):
    """The contents of one checkpoint.

    Attributes:
        number: The checkpoint's number, which is higher for a newer one.
        config: The description of the config that the state belongs to.
        state: The state, as host arrays.
        notes: Anything else to keep, as JSON.
    """

    number: int
    config: Description
    state: Snapshot
    notes: dict[str, Any]


class _Damaged(Exception):
    """The error for a checkpoint with a file that is missing or fails its checksum."""


def numbers(folder: Path) -> list[int]:
    """Returns the numbers of a folder's checkpoints, oldest first."""
    names = os.listdir(folder) if folder.is_dir() else []
    return sorted(int(found[1]) for name in names if (found := _NAME.fullmatch(name)))


def write(folder: Path, checkpoint: Checkpoint) -> None:
    """Adds a checkpoint. On failure this raises ``OSError``, and the earlier ones are kept."""
    partial = folder / files.PARTIAL
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        _write_contents(partial, checkpoint)
        partial.rename(path_of(folder, checkpoint.number))
        files.sync(folder)
        for old in numbers(folder)[:-_NUM_KEPT]:
            path_of(folder, old).rename(partial)  # So that none is ever seen half deleted.
            shutil.rmtree(partial)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read(folder: Path) -> Checkpoint | None:
    """Returns the newest intact checkpoint, or ``None`` if the folder has no checkpoints.

    Each newer checkpoint, being damaged, gives a warning.

    Raises:
        ConfigError: If all checkpoints are damaged, or the format is not known.
    """
    causes = []
    for number in reversed(numbers(folder)):
        try:
            checkpoint = _read_contents(path_of(folder, number), number)
        except _Damaged as cause:
            causes.append(f"{path_of(folder, number)} is damaged: {cause}")
            continue
        for message in causes:
            warnings.warn(f"{message}; falling back to checkpoint {number}", stacklevel=2)
        return checkpoint
    if causes:
        raise ConfigError(f"no checkpoint can be read; {causes[0]}")
    return None


def last_config(folder: Path) -> tuple[Description, int]:
    """Returns the config and the format of the newest checkpoint that has a sound manifest."""
    for number in reversed(numbers(folder)):
        try:
            manifest = _manifest(path_of(folder, number), verified=[_MANIFEST])
        except _Damaged:
            continue
        return manifest["config"], manifest["format_version"]
    return {}, migrations.FORMAT_VERSION


def set_aside(folder: Path, after: int) -> None:
    """Renames the newer checkpoints, which ``read`` found damaged, to free their numbers."""
    for path in (path_of(folder, number) for number in numbers(folder) if number > after):
        names = (path.with_suffix(".damaged" + "-again" * n) for n in itertools.count())
        path.rename(next(name for name in names if not name.exists()))


def path_of(folder: Path, number: int) -> Path:
    return folder / f"checkpoint-{number:010d}"


def _write_contents(path: Path, checkpoint: Checkpoint) -> None:
    leaves, arrays, version = checkpoint.state
    if filled := {str(i): x for i, x in enumerate(arrays) if x.size}:  # orbax refuses empty ones.
        array_store.write(path / _ARRAYS, filled)
    manifest = {
        "format_version": version,
        "config": checkpoint.config,
        "notes": checkpoint.notes,
        "leaves": [leaf._asdict() for leaf in leaves],
        "arrays": [{"shape": x.shape, "dtype": x.dtype.name} for x in arrays],
    }
    (path / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
    written = [file for file in sorted(path.rglob("*")) if file.is_file()]
    checksums = {file.relative_to(path).as_posix(): files.checksum(file) for file in written}
    (path / _CHECKSUMS).write_text(json.dumps(checksums), encoding="utf-8")
    for each in (*path.rglob("*"), path):
        files.sync(each)


def _read_contents(path: Path, number: int) -> Checkpoint:
    manifest = _manifest(path)
    arrays = [np.empty(x["shape"], jnp.dtype(x["dtype"])) for x in manifest["arrays"]]
    if any(x.size for x in arrays):
        for i, array in array_store.read(path / _ARRAYS).items():
            arrays[int(i)] = np.asarray(array, arrays[int(i)].dtype)
    leaves = [Leaf(x["name"], tuple(x["shape"]), x["kind"]) for x in manifest["leaves"]]
    state = Snapshot(leaves, arrays, manifest["format_version"])
    return Checkpoint(number, manifest["config"], state, manifest["notes"])


def _manifest(path: Path, verified: list[str] | None = None) -> dict[str, Any]:
    """Verifies the checksums of some files, by default all, and returns the manifest."""
    name = _CHECKSUMS
    try:
        checksums = json.loads((path / name).read_bytes())
        for name in verified or {_MANIFEST, *checksums}:
            if files.checksum(path / name) != checksums[name]:
                raise _Damaged(f"{name} has changed")
    except OSError as error:
        raise _Damaged(f"{name}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise _Damaged(f"{_CHECKSUMS} cannot be read") from error
    manifest = json.loads((path / _MANIFEST).read_bytes())
    with refusing(f"{path}: "):
        migrations.check(manifest["format_version"])
    return manifest
