"""The user's own environments, networks and methods, named as ``module:attribute``."""

import contextlib
import importlib
import os
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn

from plrjax import Space
from plrjax._core import checks
from plrjax._core.errors import ConfigError, blaming
from plrjax.envs import Env, from_gymnax
from plrjax.envs.base import check_env
from plrjax.runs import suites
from plrjax.runs.options import dotted


def module(option: str, name: str, meaning: str, argument: Any) -> nn.Module:
    """Imports a linen module, or a function that makes one from the argument, and returns it."""
    found = find(option, name)
    if not isinstance(found, nn.Module):
        checks.function(f"{option} {name}, if it is no linen module,", found, f"of {meaning}")
        with blaming(option, name):
            found = found(argument)
    if not isinstance(found, nn.Module):
        raise TypeError(f"{option} {name} must give a linen module, got a {type(found).__name__}")
    return found


def function(option: str, name: str, signature: str) -> Any:
    """Imports a function or a linen module. A class is called to make one."""
    found = find(option, name)
    if isinstance(found, type):
        with blaming(option, name):
            found = found()
    checks.function(f"{option} {name}", found, signature)
    return found


def env(name: str, max_steps: int = 0) -> Env:
    if suite := suites.named_in(name):
        with blaming("env", name):
            limit = {"max_steps": max_steps} if max_steps else {}
            return suite.adapt(name.partition(":")[2].strip(), **limit)
    found = _made("env", name) if ":" in name else name
    if isinstance(found, str) or hasattr(found, "default_params"):
        with blaming("env", name):
            found = from_gymnax(found)
    check_env(f"env {name}", found)
    return found


def space(name: str) -> Space:
    found = _made("space", name)
    checks.instance(f"space {name}", found, Space, "a Box is one")
    return found


def _made(option: str, name: str) -> Any:
    """Imports an attribute, and calls it if it is a function or a class."""
    found = find(option, name)
    if callable(found) and (isinstance(found, type) or not hasattr(found, "step")):
        with blaming(option, name):
            return found()
    return found


def find(option: str, name: str) -> Any:
    module, _, path = (part.strip() for part in name.partition(":"))
    if not module or not path:
        raise ValueError(f"{option} must be written as module:attribute, got {name!r}")
    with blaming(option, name):
        found = importlib.import_module(module)
    for attribute in path.split("."):
        if not hasattr(found, attribute):
            hint = dotted.nearest(attribute, dir(found))
            raise ValueError(f"{option} {name}: there is no {attribute!r}; did you mean {hint!r}?")
        found = getattr(found, attribute)
    return found


@contextlib.contextmanager
def locating() -> Iterator[None]:
    """Turns a failed check into a ``ConfigError`` that names the user's line that led to it."""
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
