"""ACCEL (Parker-Holder et al. 2022, arXiv 2203.01302): PLR that also edits its levels."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from plrjax._core import checks
from plrjax._core.arrays import TrueIndex, gather, gather_rows, is_last
from plrjax._core.config import static
from plrjax._core.control import select, take, when
from plrjax._core.types import Key, Private, PyTree, Scalar
from plrjax.curricula.earnings import Earnings
from plrjax.curricula.level_credit import LevelTicket
from plrjax.curricula.plr import PLR, PLRState
from plrjax.sampling import noise
from plrjax.sampling.draws import highest
from plrjax.sampling.handles import is_current


class ACCELState(PLRState):
    """A ``PLRState`` that knows whose children ``scout`` has yet to score."""

    parents: Private[LevelTicket]  # The parent of each child to come.
    num_born: Private[Int[Array, ""]]  # How many of them have been scored.


class ACCEL(PLR):
    """PLR that also scores children of the levels that were just replayed.

    Children are offered to the buffer like new levels, and their parents stay. The space needs a
    ``mutate``.

    Attributes:
        robust: If true, as published, ``scout`` scores one child of each level just replayed. There
            are as many children as actors, rounded up to whole batches of ``num_scouts``. If more
            levels than that were replayed, an even spread of them gets one. If false, nothing is
            scouted: children are drawn and trained on, like new levels.
        edit_prob: If not ``robust``, the share of children among the draws that are not replays.
        num_edits: Calls of ``mutate`` between a parent and its child.
        num_parents: If given, all children are of this many parents: the distinct levels with the
            highest scores, as the replay has just left them.

    The other fields are those of ``PLR``.
    """

    _: dataclasses.KW_ONLY
    robust: bool = static(default=True)
    edit_prob: Scalar = 0.5
    num_edits: int = static(default=5)
    num_parents: int | None = static(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fraction("edit_prob", self.edit_prob)
        checks.size("num_edits", self.num_edits)
        if self.num_parents is not None:
            checks.size("num_parents", self.num_parents)
        if not self.space.can_mutate:
            raise TypeError(
                f"ACCEL needs a space that can mutate levels, and this {type(self.space).__name__} "
                "cannot: use a Box, or Generated(sample, mutate)"
            )

    def init(self, key: Key, num_actors: int) -> ACCELState:
        fields = vars(super().init(key, num_actors))
        parents = jax.tree.map(jnp.copy, fields["playing"])  # Shared leaves cannot be donated.
        return ACCELState(**fields, parents=parents, num_born=jnp.int32(num_actors))

    def _is_due(self, state: PLRState) -> Bool[Array, ""]:
        return self._wants_new(state) | _expects_children(_own(state))

    @functools.partial(jax.jit, static_argnames="n")
    def _next_scouts(self, key: Key, state: PLRState, n: int) -> tuple[PLRState, LevelTicket]:
        state = _own(state)
        breeds = _expects_children(state) & ~self._wants_new(state)
        child = (state.num_born + jnp.arange(n, dtype=jnp.int32)) % self._num_actors(state)
        parents = take(state.parents, child)
        state = state.replace(num_born=state.num_born + jnp.where(breeds, jnp.int32(n), 0))
        state, tickets = super()._next_scouts(key, state, n)
        tickets = tickets.replace(valid=tickets.valid | breeds)
        return state, when(breeds, lambda old: self._children(key, parents, old), tickets)

    @functools.partial(jax.jit, static_argnames="n")
    def _sample(
        self, key: Key, state: PLRState, n: int, where: jax.Array
    ) -> tuple[PLRState, LevelTicket]:
        if self.robust:
            return super()._sample(key, state, n, where)
        key, coin_key, parent_key, edit_key = jax.random.split(key, 4)
        state, drawn = super()._sample(key, state, n, where)
        breeds = noise.uniform(coin_key, (n,)) < checks.scalar("edit_prob", self.edit_prob)
        breeds &= where & ~drawn.replayed & _expects_children(_own(state))
        parents = take(_own(state).parents, noise.below(parent_key, (n,), self._num_actors(state)))
        return state, when(
            breeds.any(),
            lambda old: select(breeds, self._children(edit_key, parents, old), old),
            drawn,
        )

    def _children(self, key: Key, parents: LevelTicket, tickets: LevelTicket) -> LevelTicket:
        """The tickets, with a child of each parent in place of their levels."""
        n = len(parents.serial)

        def edit(levels: PyTree, keys: jax.Array) -> tuple[PyTree, None]:
            edited = jax.vmap(self.space.mutate)(keys, levels)
            return checks.rows_like("mutate(levels)", edited, levels, n), None

        levels, _ = jax.lax.scan(edit, parents.levels, jax.random.split(key, (self.num_edits, n)))
        return tickets.replace(levels=levels, num_edits=parents.num_edits + self.num_edits)

    def _settle(self, state: PLRState, earnings: Earnings[LevelTicket]) -> PLRState:
        state, tickets = _own(super()._settle(state, earnings)), earnings.tickets
        replayed, n = earnings.played & tickets.replayed, self._num_actors(state)
        child = jnp.arange(n, dtype=jnp.int32)
        if self.num_parents is None:
            index = TrueIndex.of(replayed)
            count = index.count
            spread = (jnp.float32(child) * (count / n)).astype(jnp.int32).clip(max=count - 1)
            rows = index.nth(jnp.where(count > n, spread, child % jnp.maximum(count, 1)))
        else:
            stored = replayed & is_current(tickets.handle, state.buffer.generations)
            slots = jnp.where(stored, tickets.handle.slot, self.capacity)
            scores, distinct = gather(state.buffer.scores, slots), is_last(slots, self.capacity)
            best = highest(min(self.num_parents, n), scores, stored & distinct)
            count = jnp.sum(best >= 0, dtype=jnp.int32)
            rows = gather(best, child % jnp.maximum(count, 1))
        return state.replace(
            parents=gather_rows(tickets, rows),
            num_born=jnp.where(count > 0, jnp.int32(0), n),
        )


def _expects_children(state: ACCELState) -> Bool[Array, ""]:
    return state.num_born < len(state.parents.serial)


def _own(state: PLRState) -> ACCELState:
    return checks.state(state, ACCELState, "ACCEL")
