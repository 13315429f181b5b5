"""What the multi-task networks share: dense layers that have copies, of which a row uses one."""

from collections.abc import Callable
from typing import TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from plrjax._core import checks
from plrjax._core.arrays import is_at
from plrjax._core.types import Key

Activation: TypeAlias = Callable[[jax.Array], jax.Array]
Layer: TypeAlias = dict[str, jax.Array]
"""A ``kernel`` [copies, inputs, outputs] and a ``bias`` [copies, outputs]."""


def new_layer(key: Key, num_copies: int, num_inputs: int, num_outputs: int) -> Layer:
    """Returns a layer with equal copies, so that their number does not change its first outputs."""
    kernel = nn.initializers.lecun_uniform()(key, (num_inputs, num_outputs), jnp.float32)
    return {
        "kernel": jnp.broadcast_to(kernel, (num_copies, *kernel.shape)),
        "bias": jnp.zeros((num_copies, num_outputs), jnp.float32),
    }


def every_copy(layer: Layer, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch copies n"]:
    """Applies every copy of a layer to every row, in one matrix product.

    Gathering a kernel for each row would move far more memory.
    """
    checks.shape("inputs", x, (*x.shape[:-1], layer["kernel"].shape[1]))
    products = jnp.tensordot(x, layer["kernel"], (-1, 1))
    return products + jnp.broadcast_to(layer["bias"], products.shape)


def own_copy(
    layer: Layer, x: Float[Array, "*batch inputs"], copy: jax.Array
) -> Float[Array, "*batch n"]:
    """Applies to each row its own copy of a layer. A row whose copy is out of range gives zeros."""
    is_own = is_at(copy, len(layer["bias"]))
    return jnp.where(is_own[..., None], every_copy(layer, x), 0).sum(-2)


def checked_rows(inputs: ArrayLike, tasks: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Checks a network's arguments, and returns the inputs in float32 and a task for each row."""
    x, index = jnp.asarray(inputs, jnp.float32), checks.integers("tasks", tasks)
    if x.ndim == 0:
        raise ValueError("inputs must have a last axis of features, got a scalar")
    checks.shape("tasks", index, x.shape[:-1], ())
    return x, jnp.broadcast_to(index, x.shape[:-1])
