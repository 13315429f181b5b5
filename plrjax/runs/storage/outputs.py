"""The folder that a command writes its results to, which may have the user's own files too."""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from plrjax._core.errors import ConfigError
from plrjax.saving import files


class Outputs:
    """The files that one command writes to a folder.

    A file is replaced or deleted only if the command wrote it and nobody has changed it since. A
    hidden file in the folder records the checksums of what the command wrote.

    Args:
        folder: Where the files go.
        command: The command's name, such as ``"eval"``.
        unrecorded: Files that are known to be the command's, if the folder has no such record.
    """

    def __init__(self, folder: Path, command: str, unrecorded: Collection[str] = ()) -> None:
        self._folder, self._command, self._unrecorded = folder, command, unrecorded
        self._record = folder / f".plrjax-{command}.json"

    def check(self, names: Iterable[str]) -> None:
        """Raises if files of these names could not be written, or would replace the user's."""
        check_writable(self._folder)
        for name in sorted(set(names) - self._unchanged_files().keys()):
            if os.path.lexists(self._folder / name):
                raise would_overwrite(self._folder / name, self._command)

    def write(self, contents: Mapping[str, bytes]) -> None:
        """Writes these files, and deletes the command's other ones, which are out of date."""
        self.check(contents)
        earlier = self._unchanged_files()
        # The record is replaced first and keeps the earlier checksums, in case of a kill.
        record = {name: [checksum] for name, checksum in earlier.items()}
        for name, data in contents.items():
            record.setdefault(name, []).append(hashlib.sha256(data).hexdigest())
        named = {self._record.name: json.dumps(record).encode(), **contents}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with files.replacing(*(self._folder / name for name in named)) as partials:
                for partial, data in zip(partials, named.values(), strict=True):
                    partial.write_bytes(data)
            for name in earlier.keys() - contents.keys():
                (self._folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot write to {self._folder}: {error.strerror}") from error

    def _unchanged_files(self) -> dict[str, str]:
        """Returns the checksum of each file that is still as the command wrote it."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            if not self._record.exists():
                return self._checksums(self._unrecorded)
            record = json.loads(self._record.read_bytes())
            return {name: x for name, x in self._checksums(record).items() if x in record[name]}
        return {}

    def _checksums(self, names: Collection[str]) -> dict[str, str]:
        paths = (path for path in self._folder.iterdir() if path.name in names)
        return {x.name: files.checksum(x) for x in paths if x.is_file() and not x.is_symlink()}


def check_writable(folder: Path) -> None:
    """Raises now, and not after the work, if the folder cannot be made or written to."""
    nearest = next(x for x in (folder, *folder.absolute().parents) if os.path.lexists(x))
    if not nearest.is_dir():
        raise ConfigError(f"cannot write to {folder}: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot write to {nearest}; choose another out (--out)")


def would_overwrite(path: Path, command: str) -> ConfigError:
    """Returns the error for a path that holds a file which the command may not replace."""
    return ConfigError(
        f"{path} exists, and is not known to be an unchanged output of plrjax {command}; move it, "
        "or choose another out (--out)"
    )
