"""Proposers: where the new levels of ``PLR`` come from."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from plrjax._core import checks
from plrjax._core.config import Config
from plrjax._core.description import Described
from plrjax._core.types import Key, PyTree
from plrjax.curricula.levels.scoring import LevelTicket
from plrjax.curricula.levels.state import LevelBufferState
from plrjax.scoring.totals import Totals
from plrjax.spaces import Space


class Proposal(NamedTuple):
    """New levels to try.

    Attributes:
        levels: [n] of them.
        num_edits: How many edits each is from a level of the space. By default, none.
    """

    levels: PyTree
    num_edits: Int[Array, "n"] | None = None


class Feedback(NamedTuple):
    """What a proposer is told of a rollout. Each draw that the rollout touched has one of K rows.

    Attributes:
        tickets: The draws, replays included. ``tickets.levels`` has their levels.
        totals: The episodes that closed on each. In a row that is padding, there are none.
        played: Whether the draw had steps in this rollout. Others only close an earlier episode.
        buffer: With the rollout's scores in it; or ``None`` if the rollout was scouted.
        has_success: Whether it had success flags. If not, ``totals.successes`` sums outcomes.
    """

    tickets: LevelTicket
    totals: Totals
    played: Bool[Array, "K"]
    buffer: LevelBufferState | None
    has_success: bool


class Proposer(Config, Described):
    """Chooses the new levels that ``PLR`` tries. This class draws them from the space.

    A subclass overrides ``propose``, and if it learns, ``init`` and ``update``. Its state is any
    pytree, which ``PLR`` keeps as ``state.proposer``. This one offers the harder of two draws:

    >>> import jax, plrjax
    >>> class Harder(Proposer):
    ...     def propose(self, key, state, space, n):
    ...         pairs = space.sample_batch(key, 2 * n)["height"].reshape(2, n)
    ...         return state, Proposal({"height": pairs.max(axis=0)})
    >>> plr = plrjax.PLR(plrjax.Box({"height": (0.0, 1.0)}), proposer=Harder())
    >>> key = jax.random.key(0)
    >>> _, drawn = plr.sample(key, plr.init(key, num_actors=8), 1000)
    >>> round(float(drawn.levels["height"].mean()), 1)
    0.7
    """

    def init(self, key: Key, space: Space, num_actors: int) -> PyTree:
        """The state before any level is proposed. By default, ``None``."""
        return None

    def propose(self, key: Key, state: PyTree, space: Space, n: int) -> tuple[PyTree, Proposal]:
        """Makes n new levels. ``PLR`` uses those in the rows that are not replays.

        Returns:
            The new state, and the levels, in the shapes and dtypes of the space's own.
        """
        return state, Proposal(space.sample_batch(key, n))

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        """Learns from a rollout, trained on or scouted. By default, nothing."""
        return state

    def wants_to_scout(self, state: PyTree) -> Bool[Array, ""]:
        """Whether Robust PLR should scout a batch beyond its share of new levels. By default, no.

        It goes on for as long as this is true, so ``scout`` must bring it to an end.
        """
        return jnp.bool_(False)

    def scout(
        self, key: Key, state: PyTree, space: Space, n: int, is_extra: Bool[Array, ""]
    ) -> tuple[PyTree, Proposal]:
        """Makes a batch for Robust PLR to scout. By default, as ``propose`` does.

        Args:
            is_extra: Whether it is one that ``wants_to_scout`` asked for.
        """
        return self.propose(key, state, space, n)


def completed(proposal: Proposal, like: PyTree) -> Proposal:
    """With its ``num_edits``, once its levels are known to be like a stack of as many others."""
    checks.instance("what a proposer gives", proposal, Proposal)
    n = checks.batch_size("levels", like)
    levels = checks.rows_like("the proposed levels", proposal.levels, like, n)
    edits = jnp.zeros(n, jnp.int32) if proposal.num_edits is None else proposal.num_edits
    checks.shape("the proposed num_edits", edits, (n,))
    return Proposal(levels, checks.integers("the proposed num_edits", edits))
