"""Adds up a rollout's episodes by the draw that each was played on."""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from plrjax._core.control import select, take
from plrjax._core.types import PyTree
from plrjax.curricula.base import Ticket
from plrjax.scoring.episodes import Episodes, Owner, last_valid_row
from plrjax.scoring.totals import Totals

Drawn = TypeVar("Drawn", bound=Ticket | Owner)


class Attribution(NamedTuple, Generic[Drawn]):
    """The episodes of a rollout, added up by draw.

    There are K rows. Each draw that the rollout touched has one, and the other rows have no
    episodes.

    Attributes:
        tickets: The draws.
        totals: The sums over the episodes that closed on each draw.
        played: Whether the draw had steps in this rollout. A draw that had none only closes an
            episode from an earlier rollout.
    """

    tickets: Drawn
    totals: Totals
    played: Bool[Array, "K"]


def owner_of(drawn: Ticket, slot: ArrayLike = 0) -> Owner:
    """Returns what the tickets' episodes are played on, which is slot -1 for a masked ticket.

    ``slot`` is each ticket's task or part. Tickets that hold their own levels need none.
    """
    return Owner(jnp.where(drawn.valid, jnp.int32(slot), -1), drawn.serial)


def attribute(
    closed: Episodes, playing: Drawn, drawn: Drawn, valid: Bool[Array, "T B"] | None
) -> tuple[Drawn, Attribution[Drawn]]:
    """Adds up, draw by draw, the episodes that ``advance`` closed.

    Args:
        closed: [T + 1, B] the episodes.
        playing: [B] the tickets that the actors were on before the rollout.
        drawn: [B] or [T, B] the rollout's tickets.
        valid: [T, B] the trajectory's mask of real steps, if it has one.

    Returns:
        [B] the tickets that the actors are on after the rollout, and each draw's episodes.
    """
    num_rows, num_actors = closed.steps.shape
    rows = jnp.arange(num_rows, dtype=jnp.int32)[:, None]
    source = rows if valid is None else last_valid_row(valid)
    is_now = jnp.broadcast_to(source > 0, closed.steps.shape)

    if drawn.serial.ndim == 1:  # An actor's episodes are on its last ticket or on this one.
        totals = _join(*(Totals._of(closed.keep(half))._sum() for half in (~is_now, is_now)))
        attribution = Attribution(_join(playing, drawn), totals, _join(is_now[0], is_now[-1]))
        return select(is_now[-1], drawn, playing), attribution

    def flat(x: jax.Array) -> jax.Array:
        return x.reshape(x.shape[0] * num_actors, *x.shape[2:])

    def position(row: jax.Array) -> jax.Array:
        return flat(row * num_actors + jnp.arange(num_actors, dtype=jnp.int32)[None])

    # A draw's episodes all go to its first row.
    slot, serial, now = (x[1:] != x[:-1] for x in (closed.owner.slot, closed.owner.serial, is_now))
    begins = jnp.pad(slot | serial | now, ((1, 0), (0, 0)))
    to_come = Totals._of(closed)._from_here_on(~jnp.roll(begins, -1, axis=0))
    totals = jax.tree.map(flat, select(begins | (rows == 0), to_come, to_come._emptied()))
    tickets = _join(playing, jax.tree.map(flat, drawn))
    if valid is not None:
        tickets = take(tickets, position(source))
    return take(tickets, slice(-num_actors, None)), Attribution(tickets, totals, flat(begins))


def _join(first: PyTree, second: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), first, second)
