"""Writes that a kill, a power cut or a full disk cannot leave half done."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from plrjax.runs.errors import ConfigError

LOCK, PARTIAL = ".lock", ".partial"


def replace(path: Path, data: bytes) -> None:
    """Afterwards the file has its old content or the new."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.write_bytes(data)
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def append(path: Path, data: bytes) -> None:
    """If the write fails, none of it stays."""
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    if not path.is_dir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return
    with contextlib.suppress(OSError):  # Some systems cannot, and do not need to.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lifts the lock when its process dies, however that happens."""
    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise ConfigError(f"{folder} is in use: another process is writing to it") from None
    except NotImplementedError:
        raise ConfigError(f"{folder} is on a file system without locks; choose another") from None
    try:
        yield
    finally:
        lock.release()
