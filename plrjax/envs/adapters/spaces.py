"""Action spaces in the style of gymnax and Gymnasium, converted exactly or refused by name.

Suites such as Craftax have their own copies of these classes. So a space is known by the name of
its class, or of a base class, together with all the attributes that go with that name.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks, nests
from plrjax._core.types import PyTree
from plrjax.envs.actions import ActionPart, ActionSpace, Continuous, Discrete, MultiDiscrete

_ATTRIBUTES = {
    "Discrete": ("n",),
    "MultiDiscrete": ("nvec",),
    "MultiBinary": ("n", "shape"),
    "Box": ("low", "high", "shape"),
    "Dict": ("spaces",),
    "Tuple": ("spaces",),
}
_MAX_CHOICES = 2**24  # The most choices of one element. A policy has an output for each choice.


def convert(space: Any) -> ActionSpace:
    """Returns the plrjax space that has the same actions as a foreign one. Choices count from 0.

    Raises:
        TypeError: If a part cannot be converted. The message names its place and its class.
    """
    nest = _as_nest(space, "action_space")
    parts = nests.parts(nest, "action_space")
    return nests.build(nest, [_convert_part(part, label) for label, part in parts.items()])


def foreign_action(declared: Any, current: Any, action: PyTree) -> PyTree:
    """Converts an action of ``convert(declared)`` to the values, shapes and dtypes of ``declared``.

    The action is clipped to the boxes of ``current``, which is the same space with the bounds of
    the level in play.
    """
    declared, current = (_as_nest(space, "action_space") for space in (declared, current))
    return nests.each(_foreign_part, declared, space=current, action=nests.plain(action))


def _kind(space: Any) -> str | None:
    """Returns which of the known classes a foreign space is, or ``None``."""
    for name in (cls.__name__ for cls in type(space).__mro__):
        if name in _ATTRIBUTES and all(hasattr(space, each) for each in _ATTRIBUTES[name]):
            return name
    return None


def _as_nest(space: Any, label: str) -> PyTree:
    """Returns a ``Dict`` or a ``Tuple`` space as a plain dict or tuple of its spaces."""
    inner = space.spaces if _kind(space) in ("Dict", "Tuple") else space
    if not isinstance(inner, Mapping | list | tuple):
        return space
    if not inner:
        raise _refusal(space, label, "it has no parts")
    if not isinstance(inner, Mapping):
        return tuple(_as_nest(part, f"{label}[{i}]") for i, part in enumerate(inner))
    if not all(isinstance(name, str) for name in inner):
        raise _refusal(space, label, f"its keys must be strings, got {list(inner)}")
    return {name: _as_nest(part, f"{label}[{name!r}]") for name, part in inner.items()}


def _convert_part(space: Any, label: str) -> ActionPart:
    if isinstance(space, ActionPart):
        return space
    if (kind := _kind(space)) is None:
        raise _refusal(
            space, label, f"the classes that can be converted are {', '.join(_ATTRIBUTES)}"
        )
    if _is_continuous(space):
        low, high = (np.broadcast_to(bound, space.shape) for bound in (space.low, space.high))
        return Continuous(low.shape, tuple(low.ravel()), tuple(high.ravel()))

    first, last = _choices(space)
    if kind != "Box" and math.prod(getattr(space, "shape", None) or first.shape) != first.size:
        raise _refusal(space, label, f"a {kind} cannot have the shape {space.shape}")
    sizes = last - first + 1
    if not sizes.size or not np.all((sizes >= 1) & (sizes <= _MAX_CHOICES)):
        raise _refusal(space, label, f"each element must have 1 to {_MAX_CHOICES:,} values")
    dtype = _dtype(space)
    limits = jnp.iinfo(dtype if jnp.issubdtype(dtype, jnp.integer) else np.int32)
    if first.min() < max(limits.min, -(2**31)) or last.max() > min(limits.max, 2**31 - 1):
        raise _refusal(space, label, "its values must fit 32 bits, and its own dtype")
    sizes = sizes.astype(int)
    return MultiDiscrete(tuple(sizes.ravel())) if sizes.ndim else Discrete(int(sizes))


def _foreign_part(declared: Any, current: Any, action: jax.Array) -> jax.Array:
    if isinstance(declared, ActionPart):
        return jnp.clip(action, *declared.corners) if isinstance(declared, Continuous) else action
    if _kind(declared) is None:  # Only a policy of the user's own can have made this action.
        return action
    action = jnp.asarray(action)
    if not _is_continuous(declared):
        first, _ = _choices(declared)
        if math.prod(action.shape) == first.size and first.ndim:
            action = action.reshape(first.shape)
        if first.any():
            action = action.astype(jnp.int32) + first.astype(np.int32)
    action = action.astype(_dtype(declared))
    for name in {"n", "nvec"}.intersection(_ATTRIBUTES.get(_kind(current) or "", ())):
        count, usual = getattr(current, name), getattr(declared, name)
        if not (checks.is_concrete(count) and np.array_equal(count, usual)):
            raise ValueError(
                "the number of actions depends on the level, but an agent has one action space; "
                "let action_space give the most actions whatever the parameters are, and forbid "
                "the others with an action_mask in the observation"
            )
    if _kind(current) != "Box":
        return action
    bounds = (jnp.asarray(bound).astype(action.dtype) for bound in (current.low, current.high))
    return jnp.clip(action, *(jnp.broadcast_to(bound, current.shape) for bound in bounds))


def _dtype(space: Any) -> Any:
    if (dtype := getattr(space, "dtype", None)) is None:
        dtype = np.float32 if _kind(space) == "Box" else np.int32
    return jax.dtypes.canonicalize_dtype(dtype)


def _is_continuous(space: Any) -> bool:
    return _kind(space) == "Box" and jnp.issubdtype(_dtype(space), jnp.floating)


def _choices(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns each element's first and last value, as floats, since a bound may be infinite."""
    kind = _kind(space)
    if kind == "MultiBinary":
        return np.zeros(space.shape), np.ones(space.shape)
    if kind == "Box":
        low, high = (np.full(space.shape, x, float) for x in (space.low, space.high))
        return np.ceil(low), np.floor(high)
    sizes = np.asarray(space.n if kind == "Discrete" else space.nvec, float)
    first = np.full(sizes.shape, getattr(space, "start", 0), float)
    return first, first + sizes - 1


def _refusal(space: Any, label: str, reason: str) -> TypeError:
    return TypeError(f"{label}, a {type(space).__name__}, cannot be converted: {reason}")
