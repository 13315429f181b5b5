"""The user's own environment, space and network, which options name as ``module:attribute``."""

import contextlib
import importlib
import os
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax

from plrjax import Space
from plrjax._core import checks
from plrjax.envs import Env, from_gymnax, maze
from plrjax.envs.base import check_env
from plrjax.runs import dotted
from plrjax.runs.config import RunConfig
from plrjax.runs.errors import ConfigError
from plrjax.runs.problems import Mazes, Problem

_MAX_STEPS = 1000


def problem(config: RunConfig, preset: Problem | None = None) -> Problem:
    """Made of the parts that the options name, and for the others those of a preset."""
    if preset is None:
        if not (config.env and config.space):
            raise ValueError("name a preset, or give both env and space")
        preset = Problem(_env(config.env), _space(config.space), _MAX_STEPS)
        env, space = preset.env, preset.space
    else:
        env = _env(config.env) if config.env else preset.env
        space = _space(config.space) if config.space else preset.space
    level = jax.eval_shape(lambda: space.sample(jax.random.key(0)))
    if isinstance(level, maze.MazeLevel):
        return Mazes(env, space, preset.max_steps, preset.encoder, preset.return_range)
    return Problem(env, space, preset.max_steps, None, preset.return_range)


def network(name: str, env: Env) -> nn.Module:
    found = _find("network", name)
    if not isinstance(found, nn.Module):
        checks.function(f"network {name}, if it is no linen module,", found, "of the action space")
        with _blaming("network", name):
            found = found(env.action_space)
    if not isinstance(found, nn.Module):
        raise TypeError(f"network {name} must give a linen module, got a {type(found).__name__}")
    return found


def _env(name: str) -> Env:
    found = _made("env", name) if ":" in name else name
    if isinstance(found, str) or hasattr(found, "default_params"):
        with _blaming("env", name):
            found = from_gymnax(found)
    check_env(f"env {name}", found)
    return found


def _space(name: str) -> Space:
    found = _made("space", name)
    if not isinstance(found, Space):
        raise TypeError(
            f"space {name} must be a plrjax Space, such as a Box, got a {type(found).__name__}"
        )
    return found


def _made(option: str, name: str) -> Any:
    """The attribute, or what it returns if it is a function or a class."""
    found = _find(option, name)
    if callable(found) and (isinstance(found, type) or not hasattr(found, "step")):
        with _blaming(option, name):
            return found()
    return found


def _find(option: str, name: str) -> Any:
    module, _, path = (part.strip() for part in name.partition(":"))
    if not module or not path:
        raise ValueError(f"{option} must be written as module:attribute, got {name!r}")
    with _blaming(option, name):
        found = importlib.import_module(module)
    for attribute in path.split("."):
        if not hasattr(found, attribute):
            hint = dotted.nearest(attribute, dir(found))
            raise ValueError(f"{option} {name}: there is no {attribute!r}; did you mean {hint!r}?")
        found = getattr(found, attribute)
    return found


@contextlib.contextmanager
def _blaming(option: str, name: str) -> Iterator[None]:
    """The user's code may raise anything."""
    try:
        yield
    except Exception as error:
        raise ConfigError(f"{option} {name}: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def locating() -> Iterator[None]:
    """As ``refusing``, and names any line of the user's own code that led to the error."""
    try:
        yield
    except (ValueError, TypeError) as error:
        installed = str(Path(__file__).parents[1]) + os.sep, sysconfig.get_path("stdlib"), "<"
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            f for f in frames if not (f.filename.startswith(installed) or "-packages" in f.filename)
        ]
        place = f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
        raise ConfigError(f"{place}{error}") from error
