"""Turns a level into gymnax parameters, such that every field of the level has its effect."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks
from plrjax.envs.adapters.quirks import quirks_of


def fields_by_name(params: Any) -> dict[str, dataclasses.Field]:
    """Returns the dataclass fields of the parameters, or none if they are not a dataclass."""
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    return {field.name: field for field in fields}


def override(params: Any, values: Mapping[str, Any]) -> Any:
    """Sets parameters by name, and refuses any that is unknown, static or without effect."""
    if not values:
        return params
    fields = fields_by_name(params)
    for name in values:
        checks.one_of("a level's field", name, [*fields, "seed"])
    for name, feeds in quirks_of(params).without_effect(values):
        reason = f"the level also sets {feeds[0]!r}" if feeds else "gymnax never reads it"
        raise ValueError(f"the level's field {name!r} would have no effect: {reason}")
    changes = {}
    for name, value in values.items():
        if not fields[name].metadata.get("pytree_node", True):
            raise ValueError(f"the parameter {name!r} is static, so it cannot differ by level")
        checks.shape(f"level[{name!r}]", value, np.shape(getattr(params, name)))
        changes[name] = _as_declared(jnp.asarray(value), fields[name].type)
    return dataclasses.replace(params, **changes)


def _as_declared(value: jax.Array, annotation: Any) -> jax.Array:
    """Casts a value to its parameter's declared type. Floats for an int or a bool are rounded."""
    if annotation in (int, "int"):
        return jnp.round(value).astype(int)
    if annotation in (bool, "bool"):
        return jnp.round(value.astype(float)).astype(bool)
    return value.astype(float) if annotation in (float, "float") else value


def recompute_derived(params: Any, defaults: Any, given: Collection[str] = ()) -> Any:
    """Recomputes the derived parameters that are not among the names ``given`` by a level.

    A derived parameter that differs from its default was chosen by the user. It keeps its value,
    unless the level sets a parameter that it follows from.
    """
    for name, rule in quirks_of(params).derived.items():
        if name not in given:
            value = jnp.asarray(getattr(params, name))
            fresh = rule.value_for(params)
            stale = jnp.isclose(value, getattr(defaults, name), rtol=1e-6, atol=0)
            stale |= any(source in given for source in rule.sources)
            params = dataclasses.replace(params, **{name: jnp.where(stale, fresh, value)})
    return params
