"""Files of levels: mazes as text, and levels of any space as JSON."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks
from plrjax._core.errors import ConfigError, refusing
from plrjax._core.types import PyTree
from plrjax.envs import maze
from plrjax.runs.options.config_files import read_text
from plrjax.runs.problems import Problem, by_name
from plrjax.saving.files import PathName
from plrjax.saving.snapshots import with_key_of, without_keys

_MAX_MEGABYTES = 200
_NOT_BLANK = re.compile(r"[^\s\ufeff]")  # Files that were joined may have a BOM each.


def read_mazes(path: PathName) -> maze.MazeLevel:
    """Reads mazes from a text file, as ``maze.from_text`` reads them from a string.

    Args:
        path: A file of up to 10 MB, in UTF-8, UTF-16 or UTF-32.

    Returns:
        The file's mazes, stacked on a leading axis.

    Raises:
        ConfigError: If the file cannot be read. The message has its name, the line and the cause.
    """
    text = read_text(path, max_megabytes=10)
    with refusing(f"{path}, "):
        return maze.from_text(text)


def is_json(path: PathName) -> bool:
    return Path(path).suffix.lower() in (".jsonl", ".json", ".ndjson")


def read_levels(path: PathName, problem: Problem) -> PyTree:
    """Reads stacked levels from a file of mazes as text, or from a JSON file.

    In JSON, each level stands alone or is the ``"level"`` of a larger object.
    """
    if not is_json(path):
        if not problem.plays_mazes:
            raise ConfigError(
                f"{path}: maze files need a maze run; other levels go in a .jsonl or .json file"
            )
        return read_mazes(path)
    like = jax.eval_shape(problem.space.sample, jax.random.key(0))
    fields, levels = by_name(jax.eval_shape(without_keys, like)), list[Any]()
    for place, found in _entries(str(path), read_text(path, _MAX_MEGABYTES)):
        is_wrapped = isinstance(found, dict) and isinstance(found.get("level"), dict | str)
        given = found["level"] if is_wrapped else found
        with refusing(f"{place}: "):
            levels.append(_maze(given) if problem.plays_mazes else _leaves(given, fields))
    if not levels:
        raise ConfigError(f"{path} has no levels")
    if problem.plays_mazes:
        return maze.concatenate(levels)
    stacked = jax.tree.unflatten(jax.tree.structure(like), map(np.stack, zip(*levels, strict=True)))
    return jax.tree.map(with_key_of, jax.tree.map(jnp.asarray, stacked), like)


def _entries(path: str, text: str) -> Iterator[tuple[str, Any]]:
    """Yields each JSON value in a text, or each item of a list, with its place for messages."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while following := _NOT_BLANK.search(text, end):
        line, start = line + text.count("\n", start, following.start()), following.start()
        place = f"{path}, line {line}"
        with refusing(f"{place}: "):
            try:
                found, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                raise ValueError(f"it is not JSON: {error}") from None
            except RecursionError:
                raise ValueError("it is nested too deeply") from None
        if isinstance(found, list):
            yield from ((f"{place}, item {i} of the list", x) for i, x in enumerate(found, 1))
        else:
            yield place, found


def _maze(given: Any) -> maze.MazeLevel:
    if not isinstance(given, str):
        raise TypeError("a maze must be a string, with \\n between its rows")
    return maze.from_text(given)


def _leaves(given: Any, fields: Mapping[str, jax.ShapeDtypeStruct]) -> list[np.ndarray]:
    """Checks one level from JSON, and returns its arrays in the order of ``fields``."""
    if not isinstance(given, dict):
        raise TypeError(f"a level must be an object with the fields {', '.join(fields)}")
    spelt, values = {name.lower(): name for name in fields}, {}
    for key, value in given.items():
        name: Any = key if key in fields else spelt.get(key.strip().lower(), key)
        checks.one_of("a level's field", name, fields)
        if name in values:
            raise ValueError(f"the field {name!r} is given twice")
        values[name] = _array(name, value, fields[name])
    if missing := [name for name in fields if name not in values]:
        raise ValueError(f"the level lacks the field {missing[0]!r}")
    return [values[name] for name in fields]


def _array(name: str, value: Any, like: jax.ShapeDtypeStruct) -> np.ndarray:
    array = np.asarray(value, object)
    if not all(isinstance(x, int | float) and abs(x) < 3e38 for x in array.flat):
        raise TypeError(f"{name} must have finite numbers, in rows of equal length")
    checks.shape(name, array, like.shape)
    exact = np.asarray(value)
    with np.errstate(all="ignore"):
        cast = exact.astype(float if exact.dtype == object else exact.dtype).astype(like.dtype)
    if not jnp.issubdtype(like.dtype, jnp.floating) and np.any(cast != exact):
        raise ValueError(f"{name} must fit the dtype {like.dtype}")
    return cast
