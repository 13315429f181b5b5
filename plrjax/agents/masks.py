"""Action masks: an observation's ``action_mask`` is true for the actions that are allowed."""

from collections.abc import Mapping
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import nests
from plrjax._core.types import PyTree
from plrjax.agents.distributions import Categorical, Distribution, Joint, MultiCategorical
from plrjax.envs.observations import ACTION_MASK


def mask_of(observation: PyTree) -> PyTree:
    """Returns the observation's action mask, which is a key or an attribute; or ``None``.

    A wrapper may have put the observation inside a dict, so a dict's values are searched too. If
    several values have masks, the result is a dict of those masks.
    """
    mask = nests.field(observation, ACTION_MASK)
    if mask is not None or not isinstance(observation, Mapping):
        return mask
    masks = {name: x for name, part in observation.items() if (x := mask_of(part)) is not None}
    return masks if len(masks) > 1 else next(iter(masks.values()), None)


def masked_values(values: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Returns logits or Q-values with -inf for the actions that the mask forbids.

    A row whose mask forbids everything, as an episode's last observation may, is left unchanged.
    """
    if mask is None:
        return values
    _check_shape(mask, values.shape)
    return jnp.where(_all_if_none(_as_booleans(mask)), values, -jnp.inf)


def masked(distribution: Distribution, mask: PyTree) -> Distribution:
    """Restricts a distribution to the allowed actions.

    Args:
        distribution: A ``Categorical``, a ``MultiCategorical``, or a ``Joint`` of them.
        mask: For a ``Categorical``, [*batch, n]. For a ``MultiCategorical``, either
            [*batch, choices, largest size] or the choices' masks concatenated. For a ``Joint``,
            masks nested as its parts are, where a dict may leave parts out. ``None`` allows
            everything.

    Returns:
        A distribution of the same class, in which forbidden actions have a logit of -inf.
    """
    if mask is None:
        return distribution
    if isinstance(distribution, Categorical):
        return distribution.replace(logits=masked_values(distribution.logits, mask))
    if isinstance(distribution, Joint):
        return distribution.replace(parts=_masked_parts(nests.plain(distribution.parts), mask))
    if not isinstance(distribution, MultiCategorical):
        _refuse(f"a {type(distribution).__name__} cannot be masked")
    logits, sizes = distribution.logits, np.array(distribution.sizes)[:, None]
    is_real = np.arange(sizes.max()) < sizes
    _check_shape(mask, logits.shape, (*logits.shape[:-1], *is_real.shape))
    if mask.shape == logits.shape:
        mask = mask[..., is_real.cumsum().reshape(is_real.shape) - 1]
    allowed = _all_if_none(_as_booleans(mask) & np.broadcast_to(is_real, mask.shape))
    return distribution.replace(logits=jnp.where(allowed[..., is_real], logits, -jnp.inf))


def _masked_parts(parts: PyTree, mask: PyTree) -> PyTree:
    if isinstance(parts, Distribution) or mask is None:
        return masked(parts, mask)
    if isinstance(parts, dict) and isinstance(mask, Mapping) and mask.keys() <= parts.keys():
        return {name: _masked_parts(part, mask.get(name)) for name, part in parts.items()}
    if isinstance(parts, tuple) and isinstance(mask, tuple) and len(mask) == len(parts):
        structure = jax.tree.structure(parts, lambda x: x is not parts)  # Keeps a named tuple.
        return jax.tree.unflatten(structure, map(_masked_parts, parts, mask))
    return _refuse(f"it is built as {nests.form(mask)}, but the actions as {nests.form(parts)}")


def _as_booleans(mask: jax.Array) -> jax.Array:
    """Converts a mask to booleans.

    A numeric mask is either 1 for allowed and 0 for forbidden, or meant to be added to logits: 0
    for allowed and very negative for forbidden.
    """
    if mask.dtype == bool:
        return mask
    return (mask > 0) | ((mask == 0) & (mask <= 0).all(axis=-1, keepdims=True))


def _all_if_none(allowed: jax.Array) -> jax.Array:
    """Allows every action in the rows that allow none."""
    return allowed | ~allowed.any(axis=-1, keepdims=True)


def _check_shape(mask: PyTree, *shapes: tuple[int, ...]) -> None:
    if (shape := getattr(mask, "shape", None)) not in shapes:
        found = f"is built as {nests.form(mask)}" if shape is None else f"has the shape {shape}"
        _refuse(f"it {found}, but this batch needs the shape {shapes[-1]}")


def _refuse(cause: str) -> NoReturn:
    raise ValueError(
        f"the observation's {ACTION_MASK} cannot be obeyed: {cause}; change it with "
        "Transformed(env, observation=...), or give the agent mask_actions=False"
    )
