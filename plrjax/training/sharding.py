"""The placement of a run's arrays when its actors are spread over several devices.

These functions put constraints on one program, which XLA then partitions. So no other code knows
about devices, and the random numbers are the same for any number of devices.
"""

from typing import TypeVar

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from plrjax._core import checks

Tree = TypeVar("Tree")


def check(mesh: Mesh, num_actors: int) -> None:
    """Checks that the mesh has automatic axes, and that its devices divide the actors evenly."""
    if not isinstance(mesh, Mesh) or set(mesh.axis_types) != {AxisType.Auto}:
        raise TypeError(
            "mesh must have automatic axes, as jax.sharding.Mesh(jax.devices(), 'actors') has; "
            f"got {mesh!r}"
        )
    if num_actors % mesh.size:
        raise ValueError(
            f"num_actors must be a multiple of the {mesh.size} devices, got {num_actors}"
        )


def spread(mesh: Mesh | None, batch: Tree) -> Tree:
    """Gives each device an equal part of the leading axis, if that axis divides evenly."""
    if mesh is None or checks.batch_size("the batch", batch) % mesh.size:
        return batch
    parts = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    return jax.lax.with_sharding_constraint(batch, parts)


def replicate(mesh: Mesh | None, tree: Tree) -> Tree:
    """Gives each device a full copy of the tree."""
    if mesh is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))
