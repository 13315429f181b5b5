"""What the curricula over a fixed set of tasks have in common."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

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

    space: Finite

    def __post_init__(self) -> None:
        if not isinstance(self.space, Finite):
            raise TypeError(
                f"{type(self).__name__} needs a plrjax.Finite space, got "
                f"{type(self.space).__name__}; make one with Finite(levels), "
                "Finite(box.grid(n)) or Finite(space.sample_batch(key, n))"
            )
        super().__post_init__()

    def _issue(
        self, state: State, tasks: Int[Array, "B"], where: Bool[Array, "B"]
    ) -> tuple[State, TaskTicket]:
        """Counts the draws of some tasks, and makes their ticket."""
        state, serial = state.count_draws(where)
        return state, TaskTicket(self.space[tasks], serial, where, jnp.where(where, tasks, -1))
