"""The baseline: levels drawn straight from the space."""

from jax.typing import ArrayLike

from plrjax._core import checks
from plrjax._core.types import Key
from plrjax.curricula.base import Curriculum, CurriculumState, Ticket


class Uniform(Curriculum[CurriculumState, Ticket]):
    """Independent draws from any space, also known as domain randomisation."""

    def init(self, key: Key, num_actors: int) -> CurriculumState:
        num_actors = checks.count("num_actors", num_actors)
        return CurriculumState.start()

    def sample(
        self, key: Key, state: CurriculumState, n: int, where: ArrayLike | None = None
    ) -> tuple[CurriculumState, Ticket]:
        levels = self.space.sample_batch(key, n)
        where = checks.mask("where", where, (n,))
        state, serial = state.count_draws(where)
        return state, Ticket(levels, serial, where)
