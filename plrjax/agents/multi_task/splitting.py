"""A network whose layers start shared by all tasks, and are split between them as it learns."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from plrjax._core import checks, rules
from plrjax._core.arrays import is_at
from plrjax._core.types import PyTree, Scalar
from plrjax.agents.multi_task import base, splits
from plrjax.agents.multi_task.base import Layer
from plrjax.agents.multi_task.splits import Split, Tasks


class SplittingNetwork(rules.Checked, nn.Module):
    """An MLP in which each layer has copies, and a map says which copy each task uses.

    Room for all copies is made at the start, so a split changes values and no shapes. The network
    has two collections of variables:

    - ``params`` has ``layer_0``, ``layer_1``, ..., whose leading axis is the copy.
    - ``routes`` must not be trained. It has ``copy``, the map as [layers, tasks], and
      ``num_rejected``, a count of invalid splits.

    >>> network = SplittingNetwork(num_tasks=3, num_outputs=1, hidden_sizes=(4,))
    >>> variables = network.init(jax.random.key(0), jnp.ones(2), 0)
    >>> network.split(variables, 1, 0, [0, 2], [1])["routes"]["copy"].tolist()
    [[0, 0, 0], [0, 1, 0]]

    Attributes:
        num_tasks: The number of tasks. A task is an index from 0 to ``num_tasks - 1``.
        num_outputs: The number of outputs for each row. ``MultiTaskPPO`` needs one for each action,
            and one more for the value.
        hidden_sizes: The widths of the layers before the linear output layer, which can be split
            too.
        max_copies: How many copies each layer has room for. Time and memory grow with this number,
            even for unused copies. ``None`` gives one for each task, which cannot run out.
        activation: The function that follows every layer but the last.
    """

    num_tasks: rules.Size
    num_outputs: rules.Size
    hidden_sizes: rules.Sizes = (64, 64)
    max_copies: rules.Size | None = None
    activation: Annotated[base.Activation, rules.function("of one array")] = nn.tanh

    @property
    def layer_names(self) -> tuple[str, ...]:
        """The layers' keys in ``params``, from input to output."""
        return tuple(f"layer_{i}" for i in range(len(self.hidden_sizes) + 1))

    @property
    def capacity(self) -> int:
        """The number of copies that each layer has room for."""
        return min(self.max_copies or self.num_tasks, self.num_tasks)

    @nn.compact
    def __call__(self, inputs: ArrayLike, tasks: ArrayLike) -> Float[Array, "*batch outputs"]:
        """Passes each row through its task's copy of each layer.

        Args:
            inputs: [*batch, features] floats.
            tasks: [*batch] task indices, or one index for all rows.

        Returns:
            [*batch, num_outputs]. A row whose task is out of range gives zeros, and no gradient.
        """
        x, tasks = base.checked_rows(inputs, tasks)
        sizes = x.shape[-1], *self.hidden_sizes, self.num_outputs
        layers = [
            self.param(name, base.new_layer, self.capacity, sizes[i], sizes[i + 1])
            for i, name in enumerate(self.layer_names)
        ]
        if self.is_initializing():
            self.put_variable("routes", "copy", jnp.zeros((len(layers), self.num_tasks), jnp.int32))
            self.put_variable("routes", "num_rejected", jnp.int32(0))
        copies = [jnp.take(route, tasks, mode="clip") for route in self._routes(self.variables)]
        is_known = (tasks >= 0) & (tasks < self.num_tasks)
        return self._forward(layers, x, [jnp.where(is_known, copy, -1) for copy in copies])

    @nn.nowrap
    def num_copies(self, variables: PyTree) -> Int[Array, "layers"]:
        """Counts the copies that each layer has in use, which are always its first ones.

        Args:
            variables: The network's variables, with ``routes``.

        Returns:
            [layers] counts, each from 1 to ``capacity``.
        """
        return splits.num_copies(self._routes(variables))

    @nn.nowrap
    def split(
        self,
        variables: PyTree,
        layer: ArrayLike,
        copy: ArrayLike,
        tasks_a: Tasks,
        tasks_b: Tasks,
        where: ArrayLike | None = None,
    ) -> PyTree:
        """Clones a copy of a layer, and moves some of that copy's tasks to the clone.

        No output changes. Together, ``tasks_a`` and ``tasks_b`` must hold each of the copy's tasks
        once, and neither may be empty. A split that breaks these rules, or finds no free copy,
        raises. Under ``jit`` or ``vmap`` such a split changes nothing, and is counted in
        ``routes["num_rejected"]``.

        Args:
            variables: The network's variables, with ``params`` and ``routes``.
            layer: The index of the layer.
            copy: The index of the copy to clone.
            tasks_a: The tasks that keep the copy, as indices or as a [tasks] mask. A mask has the
                same shape for every split, so it needs no new compile.
            tasks_b: The tasks that move to the clone, as indices or as a [tasks] mask.
            where: A scalar flag that skips the split if it is false. ``None`` makes the split.

        Returns:
            The variables after the split.
        """
        routes, is_rejected = splits.rerouted(
            self._routes(variables), self.capacity, layer, copy, tasks_a, tasks_b, where
        )
        num_rejected = variables["routes"]["num_rejected"] + jnp.int32(is_rejected)
        after = {**variables, "routes": {"copy": routes, "num_rejected": num_rejected}}
        return after | {"params": self.follow_split(variables["params"], variables, after)}

    @nn.nowrap
    def follow_split(self, tree: PyTree, before: PyTree, after: PyTree) -> PyTree:
        """Repeats in an optimiser's state the cloning that splits have done to the parameters.

        Otherwise Adam would meet a new copy with moments of 0 and no bias correction left, and take
        steps several times too large.

        Args:
            tree: Any pytree that holds trees like ``params``, such as an optimiser's state. Those
                trees are found by their layers' names, so they must all belong to this network.
            before: The network's variables before the splits.
            after: The network's variables after the splits.

        Returns:
            ``tree``, in which each new copy has the entries of the copy that it was cloned from.
        """
        sources = splits.sources(self._routes(before), self._routes(after), self.capacity)
        by_name = dict(zip(self.layer_names, sources, strict=True))

        def clone(path: tuple[Any, ...], leaf: jax.Array) -> jax.Array:
            name = jax.tree_util.keystr(path[-2:-1], simple=True)
            has_copies = name in by_name and np.shape(leaf)[:1] == (self.capacity,)
            return jnp.asarray(leaf)[by_name[name]] if has_copies else leaf

        return jax.tree_util.tree_map_with_path(clone, tree)

    @nn.nowrap
    def task_gradients(
        self,
        variables: PyTree,
        inputs: ArrayLike,
        tasks: ArrayLike,
        loss: Callable[[jax.Array], jax.Array],
    ) -> dict[str, Layer]:
        """Computes the gradient of each task's mean loss, in the copy of each layer that it uses.

        The cost is one backward pass, through a network in which every task has its own copies.

        Args:
            variables: The network's variables, with ``params`` and ``routes``.
            inputs: [*batch, features] floats.
            tasks: [*batch] task indices, or one index for all rows.
            loss: A function from [*batch, num_outputs] outputs to [*batch] losses.

        Returns:
            A tree like ``params``, whose leading axis is the task instead of the copy. A task
            without rows has a gradient of 0.
        """
        x, tasks = base.checked_rows(inputs, tasks)
        checks.function("loss", loss, "from the outputs to a loss for each row")
        is_own = is_at(tasks, self.num_tasks).reshape(-1, self.num_tasks)

        def total(layers: list[Layer]) -> jax.Array:
            losses = loss(self._forward(layers, x, [tasks] * len(layers)))
            checks.shape("the result of loss", losses, tasks.shape)
            sums = jnp.where(is_own, losses.reshape(-1, 1), 0).sum(0)
            return (sums / jnp.maximum(is_own.sum(0, dtype=sums.dtype), 1)).sum()

        untied = [
            {part: jnp.asarray(array)[route] for part, array in variables["params"][name].items()}
            for name, route in zip(self.layer_names, self._routes(variables), strict=True)
        ]
        return dict(zip(self.layer_names, jax.grad(total)(untied), strict=True))

    @nn.nowrap
    def gradient_distances(self, gradients: dict[str, Layer]) -> Float[Array, "layers tasks tasks"]:
        """Computes the squared distance between the gradients of every two tasks, in each layer.

        Args:
            gradients: The result of ``task_gradients``.

        Returns:
            [layers, tasks, tasks] squared Euclidean distances.
        """

        def of_layer(name: str) -> jax.Array:
            if (count := checks.batch_size("gradients", gradients[name])) != self.num_tasks:
                raise ValueError(f"gradients must be of {self.num_tasks} tasks, got {count}")
            rows = jnp.hstack([part.reshape(count, -1) for part in gradients[name].values()])
            # Differences, as a Gram matrix would lose a small one between two large gradients.
            return jax.lax.map(lambda row: jnp.square(rows - row[None]).sum(1), rows)

        return jnp.stack([of_layer(name) for name in self.layer_names])

    @nn.nowrap
    def choose_split(
        self,
        variables: PyTree,
        distances: ArrayLike,
        counts: ArrayLike | None = None,
        threshold: Scalar = 0.0,
    ) -> Split:
        """Chooses the split that separates the two most different tasks that share a copy.

        Each of the copy's other tasks joins the nearer of the two. A mean gradient over few rows is
        far from any other by chance, so a distance is weighted by n_i n_j / (n_i + n_j), where n
        counts rows. A layer with no free copy is not split. Nor is a copy that has a task without
        rows, or a distance that is not finite.

        Args:
            variables: The network's variables, with ``routes``.
            distances: [layers, tasks, tasks], as from ``gradient_distances``.
            counts: [tasks] the number of rows behind each task's gradient. ``None`` gives each task
                1.
            threshold: The weighted distance that a pair of tasks must exceed to be separated.

        Returns:
            The arguments for ``split``, whose ``where`` is false if no pair exceeds the threshold.
        """
        routes = self._routes(variables)
        counts = jnp.ones(self.num_tasks) if counts is None else counts
        checks.shape("distances", distances, (*routes.shape, self.num_tasks))
        checks.shape("counts", counts, (self.num_tasks,))
        checks.non_negative("threshold", threshold)
        distances, counts = jnp.asarray(distances, jnp.float32), jnp.asarray(counts, jnp.float32)
        return splits.best_split(
            routes, self.capacity, distances, counts, checks.scalar("threshold", threshold)
        )

    @nn.nowrap
    def _forward(
        self, layers: Sequence[Layer], x: jax.Array, copies: Sequence[jax.Array]
    ) -> jax.Array:
        """Applies the layers in order. ``copies`` says which copy each row uses in each layer."""
        for i, (layer, copy) in enumerate(zip(layers, copies, strict=True)):
            x = base.own_copy(layer, self.activation(x) if i else x, copy)
        return x

    @nn.nowrap
    def _routes(self, variables: PyTree) -> Int[Array, "layers tasks"]:
        if "routes" not in variables:
            raise ValueError(
                f"variables must have routes beside params, as from init; got {list(variables)}"
            )
        routes = jnp.asarray(variables["routes"]["copy"])
        checks.shape("the routes in variables", routes, (len(self.layer_names), self.num_tasks))
        return routes
