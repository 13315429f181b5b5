"""Choosing, checking and making a split in the routes: each layer's map from task to copy."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.arrays import broadcasting, is_at

Routes: TypeAlias = Int[Array, "layers tasks"]
Tasks: TypeAlias = ArrayLike | Sequence[int]
"""Indices of tasks, or a mask over them."""


class Split(NamedTuple):
    """A split of one copy of a layer, as the arguments of ``SplittingNetwork.split``.

    Attributes:
        layer: The index of the layer.
        copy: The index of the copy to clone.
        tasks_a: [tasks] a mask of the tasks that keep the copy.
        tasks_b: [tasks] a mask of the tasks that move to the clone.
        where: Whether to make the split at all.
    """

    layer: Int[Array, ""]
    copy: Int[Array, ""]
    tasks_a: Bool[Array, "tasks"]
    tasks_b: Bool[Array, "tasks"]
    where: Bool[Array, ""]


def num_copies(routes: Routes) -> Int[Array, "layers"]:
    """Returns how many copies each layer has in use.

    A split takes the first free copy and leaves no copy without a task, so there are no gaps.
    """
    return routes.max(axis=1) + 1


@broadcasting
def rerouted(
    routes: Routes,
    capacity: int,
    layer: ArrayLike,
    copy: ArrayLike,
    tasks_a: Tasks,
    tasks_b: Tasks,
    where: ArrayLike | None,
) -> tuple[Routes, Bool[Array, ""]]:
    """Returns the routes after a split, and whether the split was rejected as invalid.

    If the rejection is known while tracing, as it is outside ``jit``, this raises instead.
    """
    num_layers, num_tasks = routes.shape
    layer, copy = _index("layer", layer), _index("copy", copy)
    a, a_fits = _mask("tasks_a", tasks_a, num_tasks)
    b, b_fits = _mask("tasks_b", tasks_b, num_tasks)
    wanted = checks.mask("where", where, ())
    route, free = routes[layer], num_copies(routes)[layer]
    rules = {
        "layer must be from 0 to {last_layer}, got {layer}": (layer >= 0) & (layer < num_layers),
        "copy must be one of the {used} that layer {layer} has in use, got {copy}": (
            (copy >= 0) & (copy < free)
        ),
        "tasks_a must be from 0 to {last_task}, got {tasks_a}": a_fits,
        "tasks_b must be from 0 to {last_task}, got {tasks_b}": b_fits,
        "tasks_a and tasks_b must divide the copy's tasks, {own}, in two; got {a} and {b}": (
            a.any() & b.any() & ~(a & b).any() & ((a | b) == (route == copy)).all()
        ),
        "layer {layer} has all its {used} copies in use; raise max_copies": free < capacity,
    }
    is_valid = jnp.stack(list(rules.values())).all()
    is_rejected = wanted & ~is_valid
    if checks.is_concrete(is_rejected) and is_rejected:
        masks = {"a": a, "b": b, "own": route == copy}
        facts: dict[str, object] = {
            name: np.flatnonzero(mask).tolist() for name, mask in masks.items()
        }
        facts |= {"layer": layer, "copy": copy, "tasks_a": tasks_a, "tasks_b": tasks_b}
        broken = next(message for message, holds in rules.items() if not holds)
        raise ValueError(
            broken.format(last_layer=num_layers - 1, last_task=num_tasks - 1, used=free, **facts)
        )
    moves = wanted & is_valid & is_at(layer, num_layers)[:, None] & b
    return jnp.where(moves, free, routes), is_rejected


def sources(before: Routes, after: Routes, capacity: int) -> Int[Array, "layers copies"]:
    """Returns the copy that each copy was cloned from between two routes, or else its own index."""
    source = jnp.where(is_at(after, capacity), before[..., None], -1).max(axis=1)
    return jnp.where(source >= 0, source, jnp.arange(capacity, dtype=jnp.int32))


@broadcasting
def best_split(
    routes: Routes,
    capacity: int,
    distances: Float[Array, "layers tasks tasks"],
    counts: Float[Array, "tasks"],
    threshold: Float[Array, ""],
) -> Split:
    """Chooses the split between the two tasks that differ most; see ``choose_split``."""
    together = routes[:, :, None] == routes[:, None, :]
    is_known = (counts > 0) & (jnp.isfinite(distances) | ~together).all(axis=2)
    is_open = (is_known[:, None, :] | ~together).all(axis=2)
    is_open &= num_copies(routes)[:, None] < capacity
    is_pair = together & is_open[..., None] & np.tri(len(counts), k=-1, dtype=bool).T
    gaps = jnp.where(is_pair, distances / (1 / counts[:, None] + 1 / counts), 0)
    layer, i, j = (x.astype(jnp.int32) for x in jnp.unravel_index(gaps.argmax(), gaps.shape))
    own, apart = together[layer, i], distances[layer]
    b = own & (apart[j] < apart[i])
    return Split(layer, routes[layer, i], own & ~b, b, gaps.max() > threshold)


def _index(name: str, value: ArrayLike) -> jax.Array:
    checks.shape(name, value, ())
    return checks.integers(name, value)


def _mask(name: str, tasks: Tasks, num_tasks: int) -> tuple[jax.Array, jax.Array]:
    """Returns the tasks as a mask, and whether all of them are in range."""
    given = tasks if isinstance(tasks, np.ndarray) else jnp.asarray(tasks)
    if given.dtype == bool:
        return checks.mask(name, given, (num_tasks,)), jnp.bool_(True)
    checks.shape(name, given, (given.size,))
    found = is_at(checks.integers(name, given), num_tasks)
    return found.any(axis=0), found.any(axis=1).all()
