"""The curriculum that draws every task in turn."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Int

from plrjax._core import checks
from plrjax._core.types import Key
from plrjax.curricula.base import CurriculumState
from plrjax.curricula.tasks.base import FiniteCurriculum, TaskTicket


class SequentialState(CurriculumState):
    """The state of a ``Sequential``.

    Attributes:
        next_task: The index of the task that is drawn next.
    """

    next_task: Int[Array, ""]


class Sequential(FiniteCurriculum[SequentialState]):
    """Draws the tasks of a ``Finite`` space in order, and starts again after the last.

    >>> import jax, plrjax
    >>> key = jax.random.key(0)
    >>> sequential = Sequential(plrjax.Finite(jnp.arange(3)))
    >>> sequential.sample(key, sequential.init(key, num_actors=5), 5)[1].task.tolist()
    [0, 1, 2, 0, 1]

    Attributes:
        space: The tasks, as a ``Finite`` space.
    """

    def init(self, key: Key, num_actors: int) -> SequentialState:
        num_actors = checks.count("num_actors", num_actors)
        return SequentialState.start(next_task=jnp.int32(0))

    def sample(
        self, key: Key, state: SequentialState, n: int, where: ArrayLike | None = None
    ) -> tuple[SequentialState, TaskTicket]:
        checks.state(state, SequentialState, "Sequential")
        n, where = checks.draws(n, where)
        following = state.next_task + jnp.cumsum(where, dtype=jnp.int32)
        state = state.replace(next_task=following[-1] % len(self.space))
        return self._issue(state, (following - 1) % len(self.space), where)
