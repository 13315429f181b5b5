"""The two rules for which levels of a batch get a slot.

Both only decide. The levels themselves are written once, afterwards.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core.arrays import TrueIndex, first_true, gather
from plrjax._core.control import put, when
from plrjax.curricula.level_state import LevelBufferState
from plrjax.sampling.ranks import Ranks
from plrjax.sampling.transforms import Prioritization


class Offers(NamedTuple):
    """A batch, in which each distinct level is *led* by its first row.

    Attributes:
        scores: Each row's own.
        leader: The first row with the same level, or K if this row is no offer.
        last: For a leader, the last row with its level.
        home: For a leader, the slot that holds its level. N if none does, and in other rows.
    """

    scores: Float[Array, "K"]
    leader: Int[Array, "K"]
    last: Int[Array, "K"]
    home: Int[Array, "K"]


class Seats(NamedTuple):
    """For each leader, its level's slot after the batch or N, and whether it has just entered."""

    slots: Int[Array, "K"]
    entered: Bool[Array, "K"]


def by_lowest_score(state: LevelBufferState, offers: Offers) -> Seats:
    """Duplicates are updated first. Then the best stay, and a tie goes to the earlier."""
    capacity, num_rows = len(state.scores), len(offers.scores)
    scores = gather(offers.scores, offers.last)
    stored = put(jnp.where(state.filled, state.scores, -jnp.inf), offers.home, scores)
    is_new = (offers.leader == jnp.arange(num_rows)) & (offers.home == capacity)

    # The i-th best newcomer challenges the i-th lowest slot. Empty slots come first, in order.
    k = min(num_rows, capacity)
    lowest, victims = jax.lax.top_k(-stored, k)
    best, rows = jax.lax.top_k(jnp.where(is_new, scores, -jnp.inf), k)
    wins = best > -lowest
    entered = jnp.zeros(num_rows, bool).at[rows].set(wins)

    evicted = jnp.zeros(capacity, bool).at[victims].set(wins)
    stays = jnp.where(gather(evicted, offers.home), capacity, offers.home)
    taken = gather(victims, jnp.cumsum(entered, dtype=jnp.int32) - 1)
    return Seats(jnp.where(entered, taken, stays), entered)


class _Progress(NamedTuple):
    """A buffer part of the way through a batch, without its levels."""

    done: Int[Array, ""]
    scores: Float[Array, "N"]
    staleness: Float[Array, "N"]
    size: Int[Array, ""]
    ranks: Ranks | None
    seats: Seats


def by_lowest_weight(rule: Prioritization, state: LevelBufferState, offers: Offers) -> Seats:
    """One offer at a time, each against the slot with the smallest P. It takes O(K N)."""
    capacity, num_rows = len(state.scores), len(offers.scores)
    wanted = TrueIndex.of(offers.leader < num_rows)
    order = wanted.nth(jnp.arange(num_rows, dtype=jnp.int32))
    leaders, scores = gather(offers.leader, order), gather(offers.scores, order)
    full = jnp.ones(capacity, bool)  # P matters only once the buffer is.

    def next_write(now: _Progress) -> tuple[jax.Array, jax.Array]:
        """The next offer to get a slot, and which. Those that lose only add to staleness."""
        score_term = rule.score_term(now.scores, full, now.ranks)

        def challenge(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            i = carry[0] + 1
            weights = score_term + rule.staleness_term(now.staleness + (i - now.done), full)
            victim = _weakest(weights, now.scores)
            slot = jnp.where(gather(scores, i) > gather(now.scores, victim), victim, capacity)
            slot = jnp.where(now.size < capacity, now.size, slot)
            home = gather(now.seats.slots, gather(leaders, i))
            return i, jnp.where(home < capacity, home, slot)

        def lost(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
            return (carry[1] == capacity) & (carry[0] + 1 < wanted.count)

        return jax.lax.while_loop(lost, challenge, (now.done - 1, jnp.int32(capacity)))

    def write(now: _Progress) -> _Progress:
        i, slot = next_write(now)
        score, own = gather(scores, i), jnp.arange(num_rows) == gather(leaders, i)
        slots, entered = now.seats
        return _Progress(
            done=i + 1,
            scores=put(now.scores, slot, score),
            staleness=(now.staleness + (i + 1 - now.done)).at[slot].set(0, mode="drop"),
            size=jnp.minimum(jnp.maximum(now.size, slot + 1), capacity),
            ranks=None if now.ranks is None else now.ranks.set(slot[None], score[None]),
            seats=Seats(
                jnp.where(own, slot, jnp.where(slots == slot, capacity, slots)),
                entered | (own & (slots != slot)),
            ),
        )

    seats = Seats(offers.home, jnp.zeros(num_rows, bool))
    first = _Progress(jnp.int32(0), state.scores, state.staleness, state.size, state.ranks, seats)
    return jax.lax.while_loop(lambda now: now.done < wanted.count, write, first).seats


def _weakest(weights: jax.Array, scores: jax.Array) -> jax.Array:
    """The slot with the smallest weight, and among several the lowest score."""
    smallest = weights == weights.min()
    first, count = first_true(smallest)
    return when(
        count > 1, lambda _: jnp.where(smallest, scores, jnp.inf).argmin().astype(jnp.int32), first
    )
