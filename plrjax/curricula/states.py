"""The counts that several curricula's states share."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, UInt32

from plrjax._core import checks
from plrjax._core.counters import Counter, tally
from plrjax._core.types import Metrics, PyTree
from plrjax.curricula.base import CurriculumState
from plrjax.scoring.trajectory import Trajectory


class ScoutingState(CurriculumState):
    """The counts of a curriculum that replays levels and can scout.

    Attributes:
        unseen_draws: The draws that were not replays. Robust PLR has none, once it has scouted.
        scouts_cut_off: The scouted rollouts that stopped before their first episode had ended.
    """

    unseen_draws: Counter
    scouts_cut_off: UInt32[Array, ""]

    @classmethod
    def _start(cls, **fields: PyTree) -> Self:
        return cls.start(unseen_draws=Counter.zeros(), scouts_cut_off=jnp.uint32(0), **fields)

    def _count_scouts(self, trajectory: Trajectory, wanted: Bool[Array, "n"]) -> Self:
        """Counts a scouted rollout, unless none of its n levels was wanted. Padding is no step."""
        valid = checks.mask("trajectory.valid", trajectory.valid, trajectory.reward.shape)
        steps = jnp.where(wanted.any(), valid.sum(dtype=jnp.uint32), 0)
        is_cut_off = wanted & ~(trajectory.done & valid).any(axis=0)
        cut_off = tally(self.scouts_cut_off, is_cut_off)
        return self.replace(scouted_steps=self.scouted_steps + steps, scouts_cut_off=cut_off)

    def _metrics(self) -> Metrics:
        return {"unseen_draws": self.unseen_draws.as_float(), "scouts_cut_off": self.scouts_cut_off}
