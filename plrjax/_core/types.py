"""Type aliases, and the shape letters used in every signature.

T: time steps. B: a batch of levels or actors. A: a sampler's actors. N: tasks or slots.
K: the rows of one batched call.
"""

from typing import Annotated, Any, TypeAlias, TypeVar

import jax

Key: TypeAlias = jax.Array
"""A typed key or an old-style ``PRNGKey`` array."""

THREEFRY = "threefry2x32"
"""The generator whose keys give the same numbers in any batch and on any device."""

PyTree: TypeAlias = Any
"""Any pytree of arrays."""

Scalar: TypeAlias = float | jax.Array
"""A float hyperparameter. It is a pytree leaf, so it may be traced or vmapped."""

Metrics: TypeAlias = dict[str, jax.Array]
"""Scalars by name."""

_Field = TypeVar("_Field")

Private: TypeAlias = Annotated[_Field, "private"]
"""Marks a field that is a state's own bookkeeping: not in the reference, and free to change."""
