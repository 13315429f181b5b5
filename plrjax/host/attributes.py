"""Sets a level's fields as attributes of a Gymnasium environment, so that each has its effect."""

import functools
import inspect
import math
import types
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import gymnasium

from plrjax._core import checks
from plrjax._core.types import PyTree
from plrjax.envs.adapters.quirks import quirks_of
from plrjax.envs.adapters.wrapping import layers


def set_attributes(env: Any, level: PyTree) -> dict[str, Any]:
    """Sets a level's fields on an environment, and returns the arguments for its ``reset``."""
    values = dict(level) if isinstance(level, Mapping) else {"seed": level}
    seed = checks.plain(values.pop("seed", None))
    if not isinstance(seed, int | None):
        raise TypeError(f"a level's seed must be an integer, got {seed!r}; see LevelEnv's apply=")
    inner, quirks = env.unwrapped, quirks_of(env.unwrapped)
    classes = tuple(cls for x in layers(env, "env", gymnasium.Wrapper) for cls in type(x).__mro__)
    for name in values:
        if not env.has_wrapper_attr(name):
            raise AttributeError(f"the level has {name!r}, and {env} has no such attribute")
        if name not in quirks.unread and _is_only_used_in_init(classes, name):
            _refuse(name, f"{type(inner).__name__} reads it only when it is made")
    for name, value in values.items():
        env.set_wrapper_attr(name, value)
    for name, rule in quirks.derived.items():
        if values.keys() & rule.sources and name not in values:
            setattr(inner, name, rule.value_for(inner))
    for name, feeds in quirks.without_effect(values):
        pairs = ((getattr(inner, x), quirks.derived[x].value_for(inner)) for x in feeds)
        if not all(math.isclose(actual, derived, rel_tol=1e-6) for actual, derived in pairs):
            _refuse(name, f"the level also sets {feeds[0]}")
    return {} if seed is None else {"seed": seed}


def _refuse(name: str, reason: str) -> NoReturn:
    raise ValueError(
        f"the level's field {name!r} would have no effect, as {reason}; give LevelEnv an apply= "
        "function that also sets the attributes which depend on it"
    )


@functools.cache
def _is_only_used_in_init(classes: tuple[type, ...], name: str) -> bool:
    """Returns whether only the constructors of these classes mention an attribute."""
    users = {
        label
        for cls in classes
        for label, member in vars(cls).items()
        if name in _mentions(member) or (label == name and inspect.isdatadescriptor(member))
    }
    return users == {"__init__"}


def _mentions(member: Any) -> Iterator[Any]:
    """Yields the names and the strings in the code of a function or a property."""
    if isinstance(member, property):
        yield from _mentions(member.fget)
    elif isinstance(member, types.FunctionType):
        yield from _mentions(inspect.unwrap(member).__code__)
    elif isinstance(member, types.CodeType):
        yield from member.co_names
        for constant in member.co_consts:
            yield from [constant] if isinstance(constant, str) else _mentions(constant)
