"""A multi-task network with shared layers, followed by one head for each task."""

from typing import Annotated

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from plrjax._core import rules
from plrjax._core.arrays import is_at
from plrjax.agents.multi_task import base


class TrunkNetwork(rules.Checked, nn.Module):
    """An MLP whose first layers, the trunk, serve all tasks, and whose last are each task's own.

    The parameters are named ``trunk_0``, ``trunk_1``, ... and then ``head_0``, ``head_1``, ... The
    leading axis of a head's parameters is the task.

    Attributes:
        num_tasks: The number of tasks. A task is an index from 0 to ``num_tasks - 1``.
        num_outputs: The number of outputs for each row. ``MultiTaskPPO`` needs one for each action,
            and one more for the value.
        hidden_sizes: The widths of the trunk's layers, which all tasks share.
        head_sizes: The widths of the hidden layers in each task's head, before its linear output.
        task_input: Whether the trunk also gets the task as an input, one-hot.
        activation: The function that follows every layer but the last.
    """

    num_tasks: rules.Size
    num_outputs: rules.Size
    hidden_sizes: rules.Sizes = (64, 64)
    head_sizes: rules.Sizes = ()
    task_input: rules.Flag = False
    activation: Annotated[base.Activation, rules.function("of one array")] = nn.tanh

    @nn.compact
    def __call__(self, inputs: ArrayLike, tasks: ArrayLike) -> Float[Array, "*batch outputs"]:
        """Passes each row through the trunk, and then through its task's head.

        Args:
            inputs: [*batch, features] floats.
            tasks: [*batch] task indices, or one index for all rows.

        Returns:
            [*batch, num_outputs]. A row whose task is out of range gives zeros, and no gradient.
        """
        x, tasks = base.checked_rows(inputs, tasks)
        if self.task_input:
            x = jnp.concatenate([x, is_at(tasks, self.num_tasks).astype(x.dtype)], axis=-1)
        for i, size in enumerate(self.hidden_sizes):
            dense = nn.Dense(size, kernel_init=nn.initializers.lecun_uniform(), name=f"trunk_{i}")
            x = self.activation(dense(x))
        for i, size in enumerate((*self.head_sizes, self.num_outputs)):
            x = self.activation(x) if i else x
            heads = self.param(f"head_{i}", base.new_layer, self.num_tasks, x.shape[-1], size)
            x = base.own_copy(heads, x, tasks)
        return x
