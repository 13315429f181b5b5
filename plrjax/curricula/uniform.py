"""The baseline: levels drawn straight from the space."""

from jax.typing import ArrayLike

from plrjax._core import checks
from plrjax._core.types import Key
from plrjax.curricula.base import Curriculum, CurriculumState, Ticket


class Uniform(Curriculum[CurriculumState, Ticket]):
    """Independent draws from any space, also known as domain randomisation.

    Uniform sampling is the baseline that every other curriculum has to beat.

    >>> import jax, plrjax
    >>> key = jax.random.key(0)
    >>> uniform = Uniform(plrjax.Box({"mass": (1.0, 2.0)}))
    >>> state, drawn = uniform.sample(key, uniform.init(key, num_actors=4), 4)
    >>> drawn.levels["mass"].shape
    (4,)

    Attributes:
        space: The space that levels are drawn from.
    """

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

    @property
    def is_fixed(self) -> bool:
        """Whether draws are the space's own, as they are unless a subclass overrides a method.

        The methods that count are ``sample`` and ``update``.
        """
        return type(self).sample is Uniform.sample and type(self).update is Uniform.update
