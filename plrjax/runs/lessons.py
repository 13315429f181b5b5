"""What a teacher did in one update, for ``lessons.jsonl``."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plrjax import ALPGMM, ALPGMMState, Curriculum, Teacher, TeacherTicket
from plrjax._core.control import take
from plrjax.spaces import as_points, corners
from plrjax.training import TrainState

NUM_LOGGED = 32


class Lesson(NamedTuple):
    """The draws of the first actors, and ALP-GMM's mixture after them, in the box's units.

    Attributes:
        is_new: Whether each draw was made in this update. Of actors that took the same one from a
            pool, only the first counts.
        was_fitted: Whether the mixture is new.
    """

    drawn: TeacherTicket
    is_new: jax.Array
    mixture: dict[str, jax.Array] | None = None
    was_fitted: jax.Array | None = None

    @staticmethod
    def of(teacher: Curriculum, before: TrainState, after: TrainState) -> "Lesson | None":
        """``None`` for a curriculum that is not a teacher."""
        if not isinstance(teacher, Teacher):
            return None
        assert isinstance(after.drawn, TeacherTicket)
        drawn = take(after.drawn, slice(NUM_LOGGED))
        old, new = before.curriculum, after.curriculum
        is_new = drawn.serial - old.num_draws.low - 1 < (new.num_draws - old.num_draws).low
        is_new &= ~jnp.tril(drawn.serial[:, None] == drawn.serial[None], -1).any(axis=1)
        if not isinstance(teacher, ALPGMM):
            return Lesson(drawn, is_new)
        assert isinstance(old, ALPGMMState)
        assert isinstance(new, ALPGMMState)
        box, fit = teacher.space, new.mixture
        widths = jnp.diff(corners(box), axis=0)
        mixture = {
            "weight": fit.weights,
            "probability": teacher.sample_weights(new),
            "alp": fit.means[:, -1],
            "mean": as_points(box, box.from_unit(fit.means[:, :-1])),
            "covariance": fit.covariances[:, :-1, :-1] * widths[None] * widths.T[None],
        }
        return Lesson(drawn, is_new, mixture, new.num_fits > old.num_fits)

    def to_json(self, lane: int) -> dict[str, Any]:
        """For one lane of a stack of lessons, on the host."""
        is_new = self.is_new[lane]
        row = {
            "levels": {name: x[lane, is_new].tolist() for name, x in self.drawn.levels.items()},
            "origin": self.drawn.origin[lane, is_new].tolist(),
        }
        if self.mixture is not None and self.was_fitted is not None and self.was_fitted[lane]:
            row["mixture"] = [
                {"origin": int(i)} | {name: x[lane, i].tolist() for name, x in self.mixture.items()}
                for i in np.flatnonzero(self.mixture["weight"][lane])
            ]
        return row
