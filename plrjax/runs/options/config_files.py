"""Options as TOML: the files that users write, and a run folder's ``config.toml``."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from plrjax._core.checks import describe_character
from plrjax._core.errors import ConfigError, refusing
from plrjax.runs.options import dotted
from plrjax.runs.options.changes import changed
from plrjax.runs.options.config import RunConfig
from plrjax.runs.options.presets import defaults, preset
from plrjax.saving import files, old_options

FORMAT_VERSION = 1  # Of config.toml and the logs. Checkpoints have a number of their own.
_OLD = RunConfig(preset="").replace(**old_options.DEFAULTS)


def read_config(path: files.PathName) -> RunConfig:
    """Reads the options of a run from a TOML file.

    Args:
        path: A file of up to 1 MB. The options that it leaves out come from the ``preset`` that it
            names.

    Returns:
        The config, whose names and types have been checked.

    Raises:
        ConfigError: If the file cannot be used. The message has its name, the key and the cause.
    """
    return _read(path, defaults)


def read_with_flags(path: str, flags: dict[str, Any]) -> RunConfig:
    """Reads a file, and applies flags. The file may have the section of a method that they name."""
    naming = {k: x for k, x in flags.items() if any(":" in word for word in x)}
    with refusing():
        env = " ".join(flags.get("env", ()))
        config = _read(path, lambda name, own: defaults(name, env or own), later=naming)
        return config.replace(**flags)


def read_stored(path: Path, imports: bool = True) -> RunConfig:
    """Reads a run's own file. An option that it lacks is newer than the run."""
    return _read(path, lambda name, _: replace(_OLD, preset=preset(name).preset), imports=imports)


def _read(path: files.PathName, start: Callable[[str, str], RunConfig], **how: Any) -> RunConfig:
    text = read_text(path, max_megabytes=1)
    with refusing(f"{path}: "):
        try:
            options = tomllib.loads(text)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{error}{_odd_character(text, str(error))}") from None
        if (version := _pop(options, "format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(f"format_version is {version!r}; this plrjax reads {FORMAT_VERSION}")
        name = dotted.convert("preset", _pop(options, "preset", "custom"), str)
        env = next((str(x) for key, x in options.items() if dotted.tidy(key) == "env"), "")
        return changed(start(name.lower(), env), options, merge_tables=False, **how)


def to_toml(config: RunConfig) -> str:
    """Returns every option as TOML, so that it means the same whatever becomes of the preset."""
    return tomli_w.dumps({"format_version": FORMAT_VERSION, **dotted.tables(config)})


def is_as_written(path: Path) -> bool:
    """Returns whether a file has the very form that ``to_toml`` gives, and so no user's comment."""
    text = read_text(path, max_megabytes=1)
    try:
        return text.startswith("format_version = ") and tomli_w.dumps(tomllib.loads(text)) == text
    except (tomllib.TOMLDecodeError, RecursionError):
        return False


def read_text(path: files.PathName, max_megabytes: int) -> str:
    """Reads a file in UTF-8, UTF-16 or UTF-32. A byte that is not text becomes U+FFFD."""
    try:
        with open(files.local(path), "rb") as file:
            data = file.read(max_megabytes * 10**6 + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    if len(data) > max_megabytes * 10**6:
        raise ConfigError(f"{path}: such a file can have at most {max_megabytes} MB")
    return data.decode(json.detect_encoding(data), errors="replace")


def _odd_character(text: str, error: str) -> str:
    """Names what a word processor or a web page has left at a fault, which may be invisible."""
    lines, place = text.split("\n"), re.search(r"line (\d+), column (\d+)", error)
    if place is None:
        return ""
    line, column = lines[int(place[1]) - 1].removesuffix("\r"), int(place[2]) - 1
    found = re.search(r"[^\t -~]", line[column:].partition("#")[0] or line[column:])
    return f": it has {describe_character(found[0])}; type that line anew" if found else ""


def _pop(options: dict[str, Any], name: str, default: Any) -> Any:
    keys = [key for key in options if dotted.tidy(key) == name]
    if len(keys) > 1:
        raise ValueError(f"{name} is given twice")
    return options.pop(keys[0]) if keys else default
