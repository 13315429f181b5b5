"""The proposer of ACCEL: children of the levels that were just replayed."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from plrjax._core import checks, rules
from plrjax._core.arrays import gather, gather_rows, is_last, spread_of
from plrjax._core.config import Config, static
from plrjax._core.control import select, take, when
from plrjax._core.description import Needs
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.curricula.levels.proposers import Feedback, Proposal, Proposer, completed
from plrjax.curricula.levels.scoring import LevelTicket, blank_tickets
from plrjax.sampling import noise
from plrjax.sampling.draws import highest
from plrjax.sampling.handles import is_current
from plrjax.spaces import Space


class _EditsState(Node):
    parents: LevelTicket  # The parent of each child to come.
    num_born: Int[Array, ""]  # How many of those children have been scouted.
    fresh: PyTree = None

    @property
    def expects_children(self) -> Bool[Array, ""]:
        return self.num_born < len(self.parents.serial)


class EditSettings(Config):
    """The fields that ``Edits`` and ``ACCEL`` share.

    Attributes:
        edit_prob: The share of children among the draws that are not replays. It applies only if
            the curriculum is not robust.
        num_edits: The number of random edits between a parent and its child.
        num_parents: How many of the levels just replayed have children: the distinct ones with the
            highest scores after the replay. With ``None``, all of them do.
    """

    _: dataclasses.KW_ONLY
    edit_prob: rules.Fraction = 0.5
    num_edits: rules.Size = static(default=5)
    num_parents: rules.Size | None = static(default=None)


class Edits(EditSettings, Proposer):
    """Proposes children of the levels that were just replayed, made by the space's ``mutate``.

    ``ACCEL(space)`` is ``PLR(space, robust=True, proposer=Edits())``. Robust PLR scouts one child
    for each actor after every replay, besides its usual share of fresh levels. Plain PLR trains on
    children in place of some fresh levels.

    Attributes:
        fresh: The proposer of the levels that are not children.
    """

    _: dataclasses.KW_ONLY
    fresh: Annotated[Proposer, rules.instance(Proposer)] = dataclasses.field(default=Proposer())

    def needs(self) -> Needs:
        return Needs(rollouts="ACCEL breeds from a whole rollout's levels")

    def init(self, key: Key, space: Space, num_actors: int) -> PyTree:
        check_can_mutate("Edits", space)
        parents = blank_tickets(space.sample(key), num_actors)
        return _EditsState(parents, jnp.int32(num_actors), self.fresh.init(key, space, num_actors))

    def propose(self, key: Key, state: PyTree, space: Space, n: int) -> tuple[PyTree, Proposal]:
        fresh_key, coin_key, parent_key, edit_key = jax.random.split(key, 4)
        fresh, proposal = self.fresh.propose(fresh_key, _own(state).fresh, space, n)
        breeds = noise.uniform(coin_key, (n,)) < checks.scalar("edit_prob", self.edit_prob)
        breeds &= state.expects_children
        parents = take(state.parents, noise.below(parent_key, (n,), len(state.parents.serial)))
        return state.replace(fresh=fresh), when(
            breeds.any(),
            lambda old: select(breeds, self._children(edit_key, space, parents), old),
            completed(proposal, parents.levels),
        )

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        state = state.replace(fresh=self.fresh.update(_own(state).fresh, feedback))
        tickets, played, buffer = feedback.tickets, feedback.played, feedback.buffer
        if buffer is None:
            return state
        replayed, n = played & tickets.replayed, len(state.parents.serial)
        if self.num_parents is None:
            best, count = spread_of(replayed, n)
        else:
            capacity = len(buffer.scores)
            stored = replayed & is_current(tickets.handle, buffer.generations)
            slots = jnp.where(stored, tickets.handle.slot, capacity)
            scores, distinct = gather(buffer.scores, slots), is_last(slots, capacity)
            best = highest(min(self.num_parents, n), scores, stored & distinct)
            count = jnp.sum(best >= 0, dtype=jnp.int32)
        rows = gather(best, jnp.arange(n, dtype=jnp.int32) % jnp.maximum(count, 1))
        num_born = jnp.where(count > 0, jnp.int32(0), n)
        return state.replace(parents=gather_rows(tickets, rows), num_born=num_born)

    def wants_to_scout(self, state: PyTree) -> Bool[Array, ""]:
        return _own(state).expects_children | self.fresh.wants_to_scout(state.fresh)

    def scout(
        self, key: Key, state: PyTree, space: Space, n: int, is_extra: Bool[Array, ""]
    ) -> tuple[PyTree, Proposal]:
        breeds = is_extra & _own(state).expects_children
        child = (state.num_born + jnp.arange(n, dtype=jnp.int32)) % len(state.parents.serial)
        parents = take(state.parents, child)
        fresh, proposal = self.fresh.scout(key, state.fresh, space, n, is_extra)
        state = state.replace(
            num_born=state.num_born + jnp.where(breeds, jnp.int32(n), 0),
            fresh=select(breeds, state.fresh, fresh),
        )
        proposal = completed(proposal, parents.levels)
        return state, when(breeds, lambda _: self._children(key, space, parents), proposal)

    def _children(self, key: Key, space: Space, parents: LevelTicket) -> Proposal:
        first = Proposal(parents.levels, parents.num_edits)
        return take(descendants(key, space, first, self.num_edits), -1)


def descendants(key: Key, space: Space, parents: Proposal, num_edits: int) -> Proposal:
    """Returns each of n levels after one edit, after two, and so on, as [num_edits, n] levels."""
    n = checks.batch_size("parents", parents)

    def edit(old: Proposal, keys: jax.Array) -> tuple[Proposal, Proposal]:
        assert old.num_edits is not None
        edited = jax.vmap(space.mutate)(keys, old.levels)
        new = Proposal(checks.rows_like("mutate(levels)", edited, old.levels, n), old.num_edits + 1)
        return new, new

    return jax.lax.scan(edit, parents, jax.random.split(key, (num_edits, n)))[1]


def check_can_mutate(owner: str, space: Space) -> None:
    """Checks that a space has a ``mutate``. ``owner`` names the method that needs it."""
    if not space.can_mutate:
        raise TypeError(
            f"{owner} needs a space that can mutate levels, and this {type(space).__name__} "
            "cannot: use a Box, or Generated(sample, mutate)"
        )


def _own(state: PyTree) -> _EditsState:
    return checks.state(state, _EditsState, "ACCEL")
