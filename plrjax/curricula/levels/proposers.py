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
    """The new levels that a ``Proposer`` wants to be tried.

    Attributes:
        levels: [n] the levels.
        num_edits: [n] how many edits each level is from a level of the space. ``None`` means 0 for
            all.
    """

    levels: PyTree
    num_edits: Int[Array, "n"] | None = None


class Feedback(NamedTuple):
    """What a proposer is told of a rollout. Each draw that the rollout touched has one of K rows.

    Attributes:
        tickets: [K] the draws, including replays. ``tickets.levels`` has their levels.
        totals: [K] the sums over the episodes that closed on each draw. A row of padding has no
            episodes.
        played: [K] whether the draw had steps in this rollout. A draw that had none only closes an
            episode from an earlier rollout.
        buffer: The buffer's state with the rollout's scores in it, or ``None`` if the rollout was
            scouted.
        has_success: Whether the rollout had success flags. If not, ``totals.successes`` sums
            outcomes.
    """

    tickets: LevelTicket
    totals: Totals
    played: Bool[Array, "K"]
    buffer: LevelBufferState | None
    has_success: bool


class Proposer(Config, Described):
    """Chooses the new levels that ``PLR`` tries. This class draws them from the space.

    A subclass overrides ``propose``, and if it learns, ``init`` and ``update``. A proposer's state
    is any pytree, which ``PLR`` keeps as ``state.proposer``. This example offers the harder of two
    draws:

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
        """Makes the state before any level is proposed.

        Args:
            key: A random key.
            space: The curriculum's space.
            num_actors: B, the number of environments that are played side by side.

        Returns:
            The state, which is any pytree of arrays. By default it is ``None``.
        """
        return None

    def propose(self, key: Key, state: PyTree, space: Space, n: int) -> tuple[PyTree, Proposal]:
        """Makes n new levels. ``PLR`` uses the levels in the rows that are not replays.

        Args:
            key: A random key.
            state: The proposer's state.
            space: The curriculum's space.
            n: The number of levels to make. It is static.

        Returns:
            The new state, and [n] the levels, with the shapes and dtypes of the space's own.
        """
        return state, Proposal(space.sample_batch(key, n))

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        """Learns from a rollout that was trained on or scouted. By default, it learns nothing.

        Args:
            state: The proposer's state.
            feedback: [K] the rollout's draws, and what their episodes added up to.

        Returns:
            The new state.
        """
        return state

    def wants_to_scout(self, state: PyTree) -> Bool[Array, ""]:
        """Says whether Robust PLR should scout a batch beyond its share of new levels.

        Robust PLR scouts for as long as the answer is true, so this proposer's ``scout`` must make
        it false in the end.

        Args:
            state: The proposer's state.

        Returns:
            A scalar flag, which is false by default.
        """
        return jnp.bool_(False)

    def scout(
        self, key: Key, state: PyTree, space: Space, n: int, is_extra: Bool[Array, ""]
    ) -> tuple[PyTree, Proposal]:
        """Makes a batch of levels for Robust PLR to scout. By default, it calls ``propose``.

        Args:
            key: A random key.
            state: The proposer's state.
            space: The curriculum's space.
            n: The number of levels to make. It is static.
            is_extra: A scalar flag that is true if ``wants_to_scout`` asked for this batch.

        Returns:
            The new state, and [n] the levels, with the shapes and dtypes of the space's own.
        """
        return self.propose(key, state, space, n)


def completed(proposal: Proposal, like: PyTree) -> Proposal:
    """Checks the proposal's shapes against the batch ``like``, and fills in ``num_edits``."""
    checks.instance("what a proposer gives", proposal, Proposal)
    n = checks.batch_size("levels", like)
    levels = checks.rows_like("the proposed levels", proposal.levels, like, n)
    edits = jnp.zeros(n, jnp.int32) if proposal.num_edits is None else proposal.num_edits
    checks.shape("the proposed num_edits", edits, (n,))
    return Proposal(levels, checks.integers("the proposed num_edits", edits))
