"""Turns a level into gymnax parameters, such that every field of the level has its effect."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks


class _Derived(NamedTuple):
    sources: tuple[str, ...]
    formula: Callable[..., jax.Array]


class _Quirks(NamedTuple):
    """Parameters that an environment stores although they follow from others, or never reads."""

    derived: Mapping[str, _Derived] = {}
    unread: tuple[str, ...] = ()


def _half(length: jax.Array) -> jax.Array:
    return length / 2


# By the module of the parameters' class, or of a base class. That sees through wrappers.
_QUIRKS = {
    "gymnax.environments.classic_control.cartpole": _Quirks(
        derived={
            "total_mass": _Derived(("masscart", "masspole"), jnp.add),
            "polemass_length": _Derived(("masspole", "length"), jnp.multiply),
        },
        unread=("masscart",),
    ),
    "gymnax.environments.classic_control.acrobot": _Quirks(
        derived={
            "link_com_pos_1": _Derived(("link_length_1",), _half),
            "link_com_pos_2": _Derived(("link_length_2",), _half),
        },
        unread=("link_length_2",),
    ),
    "gymnax.environments.minatar.asterix": _Quirks(unread=("shot_cool_down",)),
    "gymnax.environments.minatar.seaquest": _Quirks(
        unread=("ramp_interval", "enemy_move_interval")
    ),
}


def _quirks(params: Any) -> _Quirks:
    modules = (cls.__module__ for cls in type(params).__mro__)
    return next((_QUIRKS[module] for module in modules if module in _QUIRKS), _Quirks())


def field_names(params: Any) -> list[str]:
    """The names of the parameters; none if they are not a dataclass."""
    if not dataclasses.is_dataclass(params):
        return []
    return [field.name for field in dataclasses.fields(params)]


def override(params: Any, values: Mapping[str, Any]) -> Any:
    """Sets parameters by name. One that is unknown, static or without effect raises."""
    for name in values:
        checks.one_of("a level's field", name, [*field_names(params), "seed"])
    if not values:
        return params
    fields = {field.name: field for field in dataclasses.fields(params)}
    quirks = _quirks(params)
    changes = {}
    for name, value in values.items():
        feeds = [target for target, rule in quirks.derived.items() if name in rule.sources]
        if name in quirks.unread and all(target in values for target in feeds):
            reason = f"the level also sets {feeds[0]!r}" if feeds else "gymnax never reads it"
            raise ValueError(f"the level's field {name!r} would have no effect: {reason}")
        if not fields[name].metadata.get("pytree_node", True):
            raise ValueError(f"the parameter {name!r} is static, so it cannot differ by level")
        checks.shape(f"level[{name!r}]", value, np.shape(getattr(params, name)))
        changes[name] = _as_declared(jnp.asarray(value), fields[name].type)
    return dataclasses.replace(params, **changes)


def _as_declared(value: jax.Array, annotation: Any) -> jax.Array:
    """Rounds a ``Box``'s floats for parameters that count or switch, and so on."""
    if annotation in (int, "int"):
        return jnp.round(value).astype(int)
    if annotation in (bool, "bool"):
        return jnp.round(value.astype(float)).astype(bool)
    return value.astype(float) if annotation in (float, "float") else value


def recompute_derived(params: Any, defaults: Any, given: Collection[str] = ()) -> Any:
    """Recomputes the derived parameters that are not among the names ``given`` by a level.

    One that has left its default was chosen by the user, and stays unless a source is ``given``.
    """
    for name, rule in _quirks(params).derived.items():
        if name not in given:
            value = jnp.asarray(getattr(params, name))
            fresh = rule.formula(*(getattr(params, source) for source in rule.sources))
            stale = jnp.isclose(value, getattr(defaults, name), rtol=1e-6, atol=0)
            stale |= any(source in given for source in rule.sources)
            params = dataclasses.replace(params, **{name: jnp.where(stale, fresh, value)})
    return params
