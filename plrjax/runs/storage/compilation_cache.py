"""Turns on JAX's persistent cache for the command line, and repairs it after a kill.

JAX writes an entry in place, and then the time of its use. A kill or a full disk can leave half an
entry, which JAX never replaces, or one without its time, which makes every later write fail.
"""

import contextlib
import os
import re
from pathlib import Path

import jax

from plrjax._core.errors import ConfigError
from plrjax.saving import files

_MAX_BYTES = 2 * 10**9
_ENTRY, _TIME, _LOCK = "-cache", "-atime", ".lockfile"  # JAX's names.


def turn_on() -> None:
    """Turns the cache on, unless the user has set one up, or its folder cannot be used."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with contextlib.suppress(OSError, RuntimeError, ConfigError):
        path = _folder()
        path.mkdir(parents=True, exist_ok=True)
        with files.locked(path, _LOCK, seconds=10):
            for entry in path.glob(f"*{_ENTRY}"):
                if not entry.with_name(entry.name.removesuffix(_ENTRY) + _TIME).exists():
                    entry.unlink()
        jax.config.update("jax_compilation_cache_dir", str(path))
        jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def drop_unreadable(warning: str) -> bool:
    """Deletes the damaged cache entry that a warning names, and returns whether it named one.

    Only JAX's warning about an entry in plrjax's own cache counts.
    """
    found = re.match(r"Error reading persistent compilation cache entry for '([\w.-]+)'", warning)
    if not found or jax.config.values["jax_compilation_cache_dir"] != str(_folder()):
        return False
    for file in _folder().glob(f"{found[1]}-*{_ENTRY}"):  # The warning names only the function.
        file.unlink(missing_ok=True)
    return True


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "plrjax")
