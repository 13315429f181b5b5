"""What the curricula over a fixed set of tasks have in common."""

from typing import Annotated

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from plrjax._core import rules
from plrjax.curricula.base import Curriculum, State, Ticket
from plrjax.spaces import Finite


class TaskTicket(Ticket):
    """A ticket for a ``Finite`` space.

    Attributes:
        task: [B] each level's index in the space, or -1 in a masked row.
    """

    task: Int[Array, "B"]


class FiniteCurriculum(Curriculum[State, TaskTicket]):
    """A curriculum that chooses among the tasks of a ``Finite`` space."""

    space: Annotated[Finite, rules.instance(Finite, "Finite(space.sample_batch(key, n)) makes one")]

    def _issue(
        self, state: State, tasks: Int[Array, "B"], where: Bool[Array, "B"]
    ) -> tuple[State, TaskTicket]:
        """Counts the draws of some tasks, and makes their ticket."""
        state, serial = state.count_draws(where)
        return state, TaskTicket(self.space[tasks], serial, where, jnp.where(where, tasks, -1))
