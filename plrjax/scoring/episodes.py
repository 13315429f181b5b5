"""Cuts per-step signals into episodes, and carries unfinished episodes to the next rollout.

An episode *finishes* when the environment ends it. It *closes*, and gets its score, when it
finishes or when its actor moves to another draw. Training and scouting both come through here.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from plrjax._core.control import select, take
from plrjax._core.nodes import Node
from plrjax._core.segments import accumulate
from plrjax.scoring.trajectory import Trajectory


class Owner(Node):
    """What a step was played on: a slot in a store, and which draw of that slot it was."""

    slot: Int[Array, "..."]
    serial: UInt32[Array, "..."]


class Episodes(Node):
    """A batch of episodes: one for each actor while they are open, or any array of closed ones.

    Attributes:
        owner: The draw that the episode is played on.
        steps: The episode's length. 0 means that there is no episode here.
        mean: The mean of the episode's signal, or 0 if the signal was ever NaN or infinite.
        episode_return: The sum of the episode's rewards.
        success: The success flag that the episode has if it stops here, from 0 to 1. If there are
            no flags, this is 0 or the outcome.
        finished: Whether the environment ended the episode.
        has_nan: Whether the episode's signal was ever NaN or infinite.
        is_leftover: Whether the episode is unfinished and follows a finished one on the same draw.
        outcome: The place of the episode's return, from 0 to 1, if the tracker was asked for it.
        grading: y (1 - y), if the outcome y stands in for a flag. It is 0 for a y of 0 or 1.
    """

    owner: Owner
    steps: Int[Array, "..."]
    mean: Float[Array, "..."]
    episode_return: Float[Array, "..."]
    success: Float[Array, "..."]
    finished: Bool[Array, "..."]
    has_nan: Bool[Array, "..."]
    is_leftover: Bool[Array, "..."]
    outcome: Float[Array, "..."] | None = None
    grading: Float[Array, "..."] | None = None

    @classmethod
    def none(cls, num_actors: int) -> "Episodes":
        """Returns the open episodes of actors that have not played yet."""
        # Separate arrays, because a state in which two leaves share a buffer cannot be donated.
        types = (jnp.int32, jnp.float32, jnp.float32, jnp.float32, bool, bool, bool)
        owner = Owner(jnp.full(num_actors, -1, jnp.int32), jnp.zeros(num_actors, jnp.uint32))
        return cls(owner, *(jnp.zeros(num_actors, dtype) for dtype in types))

    def keep(self, where: jax.Array) -> "Episodes":
        """Drops the episodes where the mask is false."""
        return self.replace(steps=jnp.where(where, self.steps, 0))

    def scorable(self) -> "Episodes":
        """Drops the episodes on masked draws, and the leftovers after a finished episode."""
        return self.keep(~self.is_leftover & (self.owner.slot != -1))

    @property
    def sound(self) -> Bool[Array, "..."]:
        """A mask of the episodes that can be scored and had no NaN or infinity."""
        return (self.scorable().steps > 0) & ~self.has_nan


@functools.partial(jax.jit, static_argnames="is_last")
def advance(
    ongoing: Episodes,
    owner: Owner,
    signal: Float[Array, "T B"],
    trajectory: Trajectory,
    is_last: bool = False,
) -> tuple[Episodes, Episodes]:
    """Adds a rollout to the actors' open episodes.

    Args:
        ongoing: [B] the episodes that were open before the rollout.
        owner: [T, B] what each step was played on, or [B] for all steps.
        signal: [T, B] the score's signal.
        trajectory: [T, B] the rollout, whose rewards, endings, successes and ``valid`` mask are
            read.
        is_last: Whether all actors stop here, which closes every episode.

    Returns:
        The episodes that are still open, [B], and those that closed, [T + 1, B], each at its last
        step. Row 0 holds the earlier open episodes whose actors turned up on another draw.
    """

    def after(first: jax.Array, rest: jax.Array) -> jax.Array:
        """Puts the open episode first, as one long step, so that it needs no special case."""
        return jnp.concatenate(
            [first[None], jnp.broadcast_to(rest, signal.shape).astype(first.dtype)]
        )

    valid = jnp.ones(signal.shape, bool) if trajectory.valid is None else trajectory.valid
    owner = jax.tree.map(after, ongoing.owner, owner)
    done = after(ongoing.finished, trajectory.done & valid)
    success = None if trajectory.success is None else after(ongoing.success, trajectory.success)
    if trajectory.valid is not None:
        source = last_valid_row(valid)  # A step that is not valid repeats the row before it.
        owner, success = jax.tree.map(lambda x: jnp.take_along_axis(x, source, 0), (owner, success))

    changed = (owner.slot[1:] != owner.slot[:-1]) | (owner.serial[1:] != owner.serial[:-1])
    moves_on = jnp.pad(changed, ((0, 1), (0, 0)), constant_values=is_last)
    closes = done | moves_on

    steps = ongoing.steps.astype(jnp.float32)
    total = jnp.where(ongoing.has_nan, jnp.nan, ongoing.mean * steps)
    steps, total, episode_return, num_finished = _running_sums(
        (after(steps, valid), closes),
        (after(total, jnp.where(valid, signal, 0)), closes),
        (after(ongoing.episode_return, jnp.where(valid, trajectory.reward, 0)), closes),
        (after(ongoing.is_leftover.astype(jnp.float32), done[1:]), moves_on),
    )
    has_nan = ~jnp.isfinite(total)
    episodes = Episodes(
        owner=owner,
        steps=steps.astype(jnp.int32),
        mean=jnp.where(has_nan, 0, total / jnp.maximum(steps, 1)),
        episode_return=jnp.where(jnp.isfinite(episode_return), episode_return, 0),
        success=jnp.zeros_like(total) if success is None else jnp.nan_to_num(success).clip(0, 1),
        finished=done,
        has_nan=has_nan,
        is_leftover=(num_finished > 0) & ~done,
    )

    last = take(episodes, -1)
    fresh = Episodes.none(len(last.steps))
    if is_last:
        return fresh, episodes.keep(closes)
    fresh = fresh.replace(owner=last.owner, is_leftover=last.finished)
    still_open = select(valid.any(axis=0), select(last.finished, fresh, last), ongoing)
    return still_open, episodes.keep(closes)


def _running_sums(*series: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
    """Sums each (values, stops) pair over time, starting again after every stop.

    The series are stacked, because the cost is mostly per step.
    """
    values, stops = (jnp.stack(arrays, axis=1) for arrays in zip(*series, strict=True))
    return jnp.unstack(accumulate(jnp.add, values, ~jnp.roll(stops, 1, axis=0)), axis=1)


def last_valid_row(valid: Bool[Array, "T B"]) -> Int[Array, "T+1 B"]:
    """Returns, for each row of ``advance``'s closed episodes, the latest row that was played."""
    row = jnp.arange(1, len(valid) + 1, dtype=jnp.int32)[:, None]
    return jax.lax.cummax(jnp.pad(jnp.where(valid, row, 0), ((1, 0), (0, 0))), axis=0)
