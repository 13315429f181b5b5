"""ACCEL (Parker-Holder et al. 2022, arXiv 2203.01302): PLR that also edits its levels."""

from plrjax._core.config import part, static
from plrjax._core.types import Key
from plrjax.curricula.levels.edits import Edits, EditSettings, check_can_mutate
from plrjax.curricula.levels.plr import PLR, PLRState
from plrjax.curricula.levels.proposers import Proposer


class ACCELState(PLRState):
    """A ``PLRState`` whose ``proposer`` knows which levels are to have children."""


class ACCEL(EditSettings, PLR):
    """PLR that also scores children of the levels that were just replayed.

    A child is its parent after a few small random edits::

        child = mutate(... mutate(parent))        # num_edits times

    Children are offered to the buffer like new levels, and their parents stay. So edits compound,
    and the levels grow harder as the agent improves, beyond what the space would ever draw. ACCEL
    is ``PLR`` with the proposer ``Edits``, and the space needs a ``mutate``.

    If ``robust``, as published, ``scout`` scores one child of each level that was just replayed.
    There are as many children as actors, rounded up to whole batches of ``num_scouts``. If more
    levels than that were replayed, an evenly spaced sample of them gets a child each.

    >>> import jax, plrjax
    >>> accel = ACCEL(plrjax.Box({"height": (0.0, 1.0)}), capacity=100, num_edits=2)
    >>> accel.make_proposer().num_edits
    2

    Attributes:
        robust: Whether children and new levels are only scouted, as published. If false, nothing is
            scouted, and the agent trains on both.
        proposer: The ``Proposer`` of the new levels that are not children. With ``None``, they are
            drawn from the space.

    References:
        Parker-Holder et al. 2022, Evolving Curricula with Regret-Based Environment Design,
        arXiv 2203.01302.
    """

    robust: bool = static(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_can_mutate("ACCEL", self.space)

    def make_proposer(self) -> Proposer:
        return part(self, Edits, fresh=super().make_proposer())

    def init(self, key: Key, num_actors: int) -> ACCELState:
        return ACCELState(**vars(super().init(key, num_actors)))
