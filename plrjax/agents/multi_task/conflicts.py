"""Evidence, gathered over many batches, that tasks which share a copy have opposed gradients."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core.arrays import is_at
from plrjax._core.nodes import Node
from plrjax._core.types import PyTree, Scalar
from plrjax.agents.multi_task.base import Layer
from plrjax.agents.multi_task.splits import Split
from plrjax.agents.multi_task.splitting import SplittingNetwork


class Conflicts(Node):
    """Running sums of how each task's gradient differs from those of the tasks that share its copy.

    One batch's policy gradients are mostly noise, so their distances alone would split at random.

    A task's *deviation* is its gradient minus the mean gradient of the tasks that share its copy in
    the same batch. Without that subtraction, two tasks would differ just for being played at
    different stages of learning.

    Attributes:
        sums: Each task's deviation times its number of rows, summed over batches.
        counts: The number of rows that each task has had.
        squares: For each layer, rows times squared deviation, summed over tasks and batches.
        freedom: The degrees of freedom in ``squares``. ``squares / freedom`` estimates the variance
            of one row's gradient.
    """

    sums: dict[str, Layer]
    counts: Float[Array, "tasks"]
    squares: Float[Array, "layers"]
    freedom: Float[Array, "layers"]

    @classmethod
    def none(cls, network: SplittingNetwork, variables: PyTree) -> Self:
        """Returns the sums before any batch."""

        def zeros(*shape: int) -> jax.Array:
            return jnp.zeros(shape, jnp.float32)

        count, depth = network.num_tasks, len(network.layer_names)
        sums = jax.tree.map(lambda x: zeros(count, *x.shape[1:]), variables["params"])
        return cls(sums, zeros(count), zeros(depth), zeros(depth))

    def add(
        self,
        network: SplittingNetwork,
        variables: PyTree,
        gradients: dict[str, Layer],
        counts: Float[Array, "tasks"],
    ) -> Self:
        """Adds a batch's ``task_gradients``, given the number of rows that each task had in it."""
        sums: dict[str, Layer] = {}
        squares, freedom = [], []
        for name, route in zip(network.layer_names, variables["routes"]["copy"], strict=True):
            rows = jnp.where(route[:, None] == route[None], counts[None], 0)
            shares = rows / jnp.maximum(rows.sum(axis=1, keepdims=True), 1)
            sums[name], square = {}, jnp.float32(0)
            for part, gradient in gradients[name].items():
                deviation = gradient - jnp.tensordot(shares, gradient, 1, precision="highest")
                total = jax.vmap(jnp.multiply)(deviation, counts)
                sums[name][part] = self.sums[name][part] + total
                square += (total * deviation).sum()
            is_played = is_at(route, network.capacity) & (counts > 0)[:, None]
            squares.append(square)
            freedom.append(jnp.maximum(is_played.sum(0) - 1, 0).sum(dtype=jnp.float32))
        return self.replace(
            sums=sums,
            counts=self.counts + counts,
            squares=self.squares + jnp.stack(squares),
            freedom=self.freedom + jnp.stack(freedom),
        )

    def choose(self, network: SplittingNetwork, variables: PyTree, threshold: Scalar) -> Split:
        """Calls ``choose_split`` with distances in units of each layer's gradient variance.

        The weighted distance is then about 1 between tasks that agree, and grows with the number of
        batches between tasks that do not.
        """
        counts = jnp.maximum(self.counts, 1)
        means = jax.tree.map(lambda x: jax.vmap(jnp.divide)(x, counts), self.sums)
        precision = jnp.where(self.squares > 0, self.freedom / self.squares, 0)
        distances = network.gradient_distances(means) * precision[:, None, None]
        return network.choose_split(variables, distances, self.counts, threshold)
