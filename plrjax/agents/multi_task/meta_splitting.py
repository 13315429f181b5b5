"""A network that learns new tasks by mixing the layers of a frozen splitting network."""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from plrjax._core import checks, rules
from plrjax._core.arrays import positions
from plrjax._core.types import PyTree
from plrjax.agents.multi_task import base
from plrjax.agents.multi_task.splitting import SplittingNetwork


class MetaSplittingNetwork(rules.Checked, nn.Module):
    """A network that learns only how each new task mixes the copies in a ``SplittingNetwork``.

    For task t, a layer gives sum_c w[t, c] activation(x kernel_c + bias_c), where w[t] is a softmax
    over the copies in use. ``params`` holds only that softmax's ``logits``,
    [layers, tasks, copies]. The splitting network's variables are in ``frozen``, so no optimiser
    sees them. Get the first variables from ``adopt``, since ``init`` would freeze an untrained
    network.

    Attributes:
        network: The splitting network that was trained and split.
        num_tasks: The number of new tasks, whose indices start from 0 again.
    """

    network: Annotated[SplittingNetwork, rules.instance(SplittingNetwork)]
    num_tasks: rules.Size

    @property
    def num_outputs(self) -> int:
        """The number of outputs for each row, which is the same as the splitting network's."""
        return self.network.num_outputs

    @nn.nowrap
    def adopt(self, variables: PyTree) -> PyTree:
        """Builds this network's variables around those of a trained splitting network.

        Args:
            variables: The variables of ``network``, with its ``params`` and ``routes``.

        Returns:
            Variables with ``params`` and ``frozen``, in which every task mixes the copies evenly.
        """
        shape = len(self.network.num_copies(variables)), self.num_tasks, self.network.capacity
        logits = jnp.zeros(shape, jnp.float32)
        return {"params": {"logits": logits}, "frozen": {"network": variables}}

    @nn.nowrap
    def mixing_weights(self, variables: PyTree) -> Float[Array, "layers tasks copies"]:
        """Computes the weight that each new task gives to each copy of each layer.

        Args:
            variables: This network's variables, as from ``adopt``.

        Returns:
            [layers, tasks, copies] weights, which sum to 1 over the copies. A copy that is not in
            use has the weight 0.
        """
        if "frozen" not in variables:
            raise ValueError(
                f"variables must have frozen beside params, as from adopt; got {list(variables)}"
            )
        used = self.network.num_copies(variables["frozen"]["network"])
        logits = variables["params"]["logits"]
        checks.shape("logits", logits, (len(used), self.num_tasks, self.network.capacity))
        in_use = positions(logits) < used[:, None, None]
        return nn.softmax(jnp.where(in_use, logits, -jnp.inf))

    @nn.compact
    def __call__(self, inputs: ArrayLike, tasks: ArrayLike) -> Float[Array, "*batch outputs"]:
        """Passes each row through its task's mixture of each layer's copies.

        Args:
            inputs: [*batch, features] floats.
            tasks: [*batch] indices of new tasks, or one index for all rows.

        Returns:
            [*batch, num_outputs]. A row whose task is out of range gives zeros, and no gradient.
        """
        x, tasks = base.checked_rows(inputs, tasks)
        if self.is_initializing():
            new = self.adopt(self.network.clone(parent=None).init(self.make_rng("params"), x, 0))
            self.put_variable("params", "logits", new["params"]["logits"])
            self.put_variable("frozen", "network", new["frozen"]["network"])
        weights = jnp.take(self.mixing_weights(self.variables), tasks, axis=1, mode="clip")
        layers = jax.lax.stop_gradient(self.variables["frozen"]["network"]["params"])
        names = self.network.layer_names
        for name, weight in zip(names, weights, strict=True):
            outputs = base.every_copy(layers[name], x)
            outputs = outputs if name == names[-1] else self.network.activation(outputs)
            x = (weight[..., None] * outputs).sum(-2)
        return jnp.where(((tasks >= 0) & (tasks < self.num_tasks))[..., None], x, 0)
