"""Writes that a kill, a power cut or a full disk cannot leave half done."""

import contextlib
import errno
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from plrjax._core.errors import ConfigError

LOCK, PARTIAL = ".lock", ".partial"

PathName = str | os.PathLike[str]


def local(path: PathName) -> Path:
    """Converts a user's path to a ``Path``. Refuses a URL, which would make a folder ``gs:``."""
    if os.path.lexists(path):
        return Path(path)
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise ConfigError(
            f"{path} is a URL, and plrjax uses local folders only; name one, and copy it to the "
            "bucket with a tool such as rclone"
        )
    return Path(os.path.expanduser(path))  # A shell leaves the ~ of --out=~/runs.


def listed(paths: PathName | Iterable[PathName]) -> list[PathName]:
    """Returns a list of paths, given one path or several."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def checksum(path: Path) -> str:
    """Returns a file's SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def replace(path: Path, data: bytes) -> None:
    """Writes a file so that, whatever happens, it has either its old content or the new."""
    with replacing(path) as (partial,):
        partial.write_bytes(data)


@contextlib.contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yields a temporary path for each path, and renames them into place, in order, at the end.

    If the block fails, as on a full disk, none of the files is changed.
    """
    partials = [path.with_name(path.name + PARTIAL) for path in paths]
    try:
        yield partials
        for partial in partials:
            sync(partial)
        for partial, path in zip(partials, paths, strict=True):
            partial.replace(path)
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)


def append(path: Path, data: bytes) -> None:
    """Appends to a file. If the write fails, the file is cut back to what it was."""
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
def locked(folder: Path, name: str = LOCK, seconds: float = 0) -> Iterator[None]:
    """Holds a folder's lock, or raises ``ConfigError`` if that is not free within ``seconds``.

    The system lifts the lock when its process dies, however that happens. A marker file would
    instead outlive a job that is killed, and keep the folder in use.
    """
    lock = filelock.FileLock(folder / name, fallback_to_soft=False)
    try:
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        raise ConfigError(f"{folder} is in use: another process is writing to it") from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        (folder / name).unlink(missing_ok=True)
        raise ConfigError(
            f"{folder} is on a file system without locks; choose another, or mount it with flock"
        ) from None
    try:
        yield
    finally:
        lock.release()
