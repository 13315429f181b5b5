"""The states that Rewind keeps, and the trails that run through them."""

import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.control import put, repeated, take
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree, Scalar
from plrjax.curricula.restarts import Sights
from plrjax.rewind.cells import Cells
from plrjax.rewind.trails import History, Marks, Place, Trails, extend, joined
from plrjax.sampling.trees import SumTree
from plrjax.scoring.trajectory import Trajectory

ValueOf = Callable[[Sights], Float[Array, "L n"]]

_FADE = 0.99  # Of a trail's regrets in each update, so that a lucky trail does not stay for ever.
_USUAL_DECAY = 0.9
_LEAD_IN = 16


class Archive(Node):
    """A store of N states, with two sets of K trails through them, and one trail for each actor.

    Attributes:
        states: [N] observations, and [N] states of the environment.
        marks: [N] what is known of each state.
        promising: [K] the trails with the highest regret anywhere on them.
        rare: [K] the trails with the rarest observation anywhere on them.
        ongoing: [B] each actor's episode so far, if it outlasted the last rollout.
        cells: The counts of observations.
        next_root: The number that the next true start gets.
        usual: Two decaying sums over the steps from true starts: of the rewards, and of the shares
            of the future that each step discounts away.
    """

    states: tuple[PyTree, PyTree]
    marks: Marks
    promising: Trails
    rare: Trails
    ongoing: Trails
    cells: Cells
    next_root: Int[Array, ""]
    usual: Float[Array, "2"]

    @classmethod
    def empty(cls, example: PyTree, capacity: int, num_actors: int, trail_size: int) -> Self:
        """Makes an archive whose store has room for all its trails, even if none share a node."""
        size = (2 * capacity + num_actors) * trail_size
        return cls(
            repeated(example, size),
            Marks(*(jnp.zeros(size, x) for x in (jnp.int32, *[jnp.float32] * 3))),
            Trails.empty(capacity, trail_size),
            Trails.empty(capacity, trail_size),
            Trails.empty(num_actors, trail_size),
            Cells.empty(example[0]),
            jnp.int32(0),
            jnp.zeros(2, jnp.float32),
        )

    @property
    def trails(self) -> Trails:
        """All the trails, in the order that a ``Place`` counts them."""
        return joined(self.promising, self.rare, self.ongoing)

    @property
    def best_return(self) -> jax.Array:
        """The highest return of a promising trail, or minus infinity."""
        return self.promising.total.max(initial=-jnp.inf, where=self.promising.present)

    @property
    def usual_value(self) -> jax.Array:
        """The mean value of a state from a true start, going by the rewards alone; at first 0."""
        return self.usual[0] / jnp.maximum(self.usual[1], 1e-3)

    def regrets(self, gamma: Scalar) -> Float[Array, "K L"]:
        return self.promising.regrets(self.marks, gamma, self.usual_value)

    def with_usual(
        self, reward: jax.Array, terminated: jax.Array, where: Bool[Array, "T B"], gamma: Scalar
    ) -> Self:
        """Adds the steps in a mask to the sums behind ``usual_value``."""
        lost = jnp.where(terminated, 1, jnp.maximum(1 - jnp.float32(gamma), 1e-3))
        sums = jnp.stack([reward.sum(where=where), lost.sum(where=where)])
        return self.replace(usual=_USUAL_DECAY * self.usual + sums)

    def lead_in(self, places: Place) -> Sights:
        """Returns some evenly spaced observations of the way from the true start to [B] places."""
        slots = jnp.arange(_LEAD_IN + 1, dtype=jnp.int32)[:, None] * places.slot[None] // _LEAD_IN
        return take(self._sights(self.trails.nodes[places.trail[None], slots]), slice(-1))

    def _sights(self, nodes: Int[Array, "L n"]) -> Sights:
        return Sights(take(self.states[0], nodes), nodes != jnp.roll(nodes, -1, axis=0))

    def resumed(self, at_start: Bool[Array, "B"]) -> Place:
        """Returns the place that each actor goes on from, if it is not restarted."""
        n, size = self.ongoing.nodes.shape
        rows = 2 * len(self.rare.nodes) + jnp.arange(n, dtype=jnp.int32)
        return Place(jnp.where(at_start, -1, rows), jnp.full(n, size - 1, jnp.int32))

    def refreshed(self, value_of: ValueOf, weigh: Callable[[jax.Array], jax.Array]) -> Self:
        """Ages the archive by one update, and scores its kept states afresh."""

        def renew(old: jax.Array, nodes: jax.Array, new: jax.Array) -> jax.Array:
            return put(old, jnp.where(nodes >= 0, nodes, len(old)).ravel(), new.ravel())

        nodes = self.promising.nodes.T
        value = renew(self.marks.value, nodes, value_of(self._sights(nodes)))
        nodes = self.rare.nodes.ravel()
        rarity = self.cells.rarity(self.cells.of(take(self.states[0], nodes)))
        rarity = renew(self.marks.rarity, nodes, rarity * weigh(self.marks.time[nodes]))
        return self.replace(
            marks=self.marks.replace(value=value, rarity=rarity),
            promising=self.promising.replace(weight=self.promising.weight * _FADE),
            cells=self.cells.aged(),
        )

    def offer(
        self,
        trajectory: Trajectory,
        history: History,
        states: tuple[PyTree, PyTree],
        found: Marks,
        gamma: Scalar,
        tracks: bool,
        must_keep: bool = False,
    ) -> Self:
        """Lets each actor offer two trails, and keeps the states of those that are taken.

        One trail ends with the actor's episode that paid most above the rollout's mean reward, and
        the other at its rarest observation.

        Args:
            trajectory: [T, B]. No trail ends at a step that is not ``valid``.
            states: [S * B] the visited observations and states, in time-major order.
            found: [S * B] their marks.
            tracks: Whether these are the loop's own actors, whose episodes go on.
            must_keep: Whether the promising trails that are offered are kept whatever their regret.
        """
        (num_steps, n), size = trajectory.reward.shape, len(self.marks.time)
        valid = checks.mask("trajectory.valid", trajectory.valid, (num_steps, n))
        marks = joined(self.marks, found)
        visits = size + jnp.arange(len(found.time), dtype=jnp.int32).reshape(-1, n)
        rows, stride = jnp.arange(num_steps, dtype=jnp.int32)[:, None], num_steps // len(visits)

        paid = history.total + history.reward - jnp.take_along_axis(history.total, history.first, 0)
        excess = paid - history.reward.mean(where=valid) * jnp.float32(rows + 1 - history.first)
        ends = valid & (trajectory.done | (rows == num_steps - 1))
        rarity = jnp.where(valid[::stride], found.rarity.reshape(-1, n), -1)
        lasts = [jnp.where(ends, excess, -jnp.inf).argmax(axis=0), rarity.argmax(axis=0) * stride]
        lasts += [jnp.full(n, num_steps - 1)] * tracks
        given = self.trails, marks, visits, self.next_root
        made = jax.vmap(
            lambda last: extend(history, trajectory.terminated, last, *given).only(valid[0])
        )(jnp.int32(jnp.stack(lasts)))

        capacity = len(self.rare.nodes)
        promising, rare = joined(self.promising, take(made, 0)), joined(self.rare, take(made, 1))
        rarities = jnp.append(self.rare.rarities(marks).max(axis=1), rarity.max(axis=0))
        regrets = promising.regrets(marks, gamma, self.usual_value).max(axis=1)
        regrets = regrets.at[capacity:].set(jnp.inf) if must_keep else regrets
        return self.replace(
            promising=promising.best(regrets, capacity),
            rare=rare.best(rarities, capacity),
            ongoing=take(made, 2).only(~trajectory.done[-1]) if tracks else self.ongoing,
            next_root=self.next_root + num_steps * n,
        )._with_states(states, found)

    def _with_states(self, states: PyTree, found: Marks) -> Self:
        """Moves the new states that some trail has, numbered from N, into slots that none has."""
        size, count, nodes = len(self.marks.time), len(found.time), self.trails.nodes.ravel()
        is_used, yes = jnp.zeros(size + count, bool), jnp.bool_(True)
        is_used = put(is_used, jnp.where(nodes < 0, size + count, nodes), yes)
        free = jnp.flatnonzero(~is_used[:size], size=count, fill_value=size)
        slots = jnp.int32(jnp.where(is_used[size:], free[jnp.cumsum(is_used[size:]) - 1], size))

        def renumbered(trails: Trails) -> Trails:
            nodes = trails.nodes
            return trails.replace(nodes=jnp.where(nodes >= size, slots[nodes - size], nodes))

        return self.replace(
            states=put(self.states, slots, states),
            marks=put(self.marks, slots, found),
            promising=renumbered(self.promising),
            rare=renumbered(self.rare),
            ongoing=renumbered(self.ongoing),
        )

    def chances(self, gamma: Scalar, rare_share: Scalar) -> Float[Array, "2K L"]:
        """Returns each place's chance of being drawn. They are all 0 in an empty archive."""
        by_regret = _shares(self.regrets(gamma), 2)
        by_rarity = _shares(self.rare.rarities(self.marks), 4)
        rare_share = jnp.where(by_regret.any(), rare_share, 1)
        return jnp.concatenate([by_regret * (1 - rare_share), by_rarity * rare_share])


def draw(key: Key, chances: Float[Array, "K L"], shape: tuple[int, ...]) -> Place:
    """Draws places independently, in proportion to their chances."""
    index = SumTree.from_values(chances.ravel()).sample(key, math.prod(shape))
    return Place(*jnp.divmod(jnp.maximum(index, 0).reshape(shape), chances.shape[1]))


def _shares(scores: jax.Array, power: int) -> jax.Array:
    """Returns shares in proportion to a power of the scores, or zeros if no score is above 0."""
    weights = jnp.where(scores > 0, scores / scores.max(), 0) ** power
    return weights / jnp.maximum(weights.sum(), 1)
