"""Trails: episodes from their true starts, across any restarts, as lists of kept states.

A node is the index of a state in the archive's store. Trails that fork share their earlier nodes.
"""

from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core.control import take
from plrjax._core.nodes import Node
from plrjax._core.segments import accumulate
from plrjax._core.types import PyTree, Scalar
from plrjax.scoring.trajectory import Trajectory

Tree = TypeVar("Tree")


class Marks(Node):
    """What is known of each of N nodes.

    Attributes:
        time: The steps from the true start to the state.
        total: The rewards of those steps.
        value: The agent's value of the state, when it was last asked.
        rarity: How rare the observation was, when it was last counted.
    """

    time: Int[Array, "N"]
    total: Float[Array, "N"]
    value: Float[Array, "N"]
    rarity: Float[Array, "N"]


class Trails(Node):
    """K trails of L nodes each.

    Attributes:
        nodes: [K, L] evenly spaced in time, with repeats on a short trail; or -1 for no trail.
        root: A number for the true start.
        length: The steps from the true start to the end, which lies after the last node.
        total: The rewards of those steps.
        terminated: Whether the episode terminated at the end.
        weight: A factor on the regrets, which starts at 1 and fades.
    """

    nodes: Int[Array, "K L"]
    root: Int[Array, "K"]
    length: Int[Array, "K"]
    total: Float[Array, "K"]
    terminated: Bool[Array, "K"]
    weight: Float[Array, "K"]

    @classmethod
    def empty(cls, count: int, size: int) -> Self:
        types = jnp.int32, jnp.int32, jnp.float32, bool, jnp.float32
        return cls(jnp.full((count, size), -1, jnp.int32), *(jnp.zeros(count, x) for x in types))

    @property
    def present(self) -> Bool[Array, "K"]:
        return self.nodes[:, 0] >= 0

    def only(self, where: Bool[Array, "K"]) -> Self:
        return self.replace(nodes=jnp.where(where[:, None], self.nodes, -1))

    def regrets(self, marks: Marks, gamma: Scalar, usual: Scalar) -> Float[Array, "K L"]:
        """Returns how much more than its value each node is known to be worth.

        A later node's value is believed only up to the most that the trail went on to earn from
        any node. Otherwise the archive would fill with the states that the agent most overrates.

        Args:
            usual: The usual value of a state, which a trail is taken to earn after its end.
        """
        time, total, value = (x[self.nodes].T for x in (marks.time, marks.total, marks.value))
        reward = jnp.diff(total, axis=0, append=self.total[None])
        discount = gamma ** jnp.float32(jnp.diff(time, axis=0, append=self.length[None]))

        def earlier(later: PyTree, row: tuple[jax.Array, ...]) -> tuple[PyTree, jax.Array]:
            (best, earned, most), (reward, discount, value) = later, row
            best, earned = reward + discount * best, reward + discount * earned
            most = jnp.maximum(most, earned)
            return (jnp.fmax(best, jnp.minimum(value, most)), earned, most), best - value

        after = jnp.where(self.terminated, 0, jnp.float32(usual))
        last = jnp.where(self.terminated, 0, jnp.minimum(value[-1], after))
        first = last, after, jnp.full_like(last, -jnp.inf)
        regrets = jax.lax.scan(earlier, first, (reward, discount, value), reverse=True)[1].T
        known = self.present[:, None] & jnp.isfinite(regrets)
        return jnp.where(known, jnp.maximum(regrets, 0), 0) * self.weight[:, None]

    def rarities(self, marks: Marks) -> Float[Array, "K L"]:
        return jnp.where(self.present[:, None], marks.rarity[self.nodes], 0)

    def best(self, scores: Float[Array, "K"], count: int) -> Self:
        """Keeps the trails with the highest scores, and at most one from each true start."""
        scores = jnp.where(self.present, scores, -jnp.inf)
        order = jnp.lexsort((-scores, self.root))
        is_first = jnp.append(True, jnp.diff(self.root[order]) != 0)
        top, index = jax.lax.top_k(jnp.where(is_first, scores[order], -jnp.inf), count)
        return take(self, order[index]).only(top > -jnp.inf)


def joined(*parts: Tree) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


class Place(NamedTuple):
    """A trail's row, or -1 for a true start; and a column of its nodes."""

    trail: Int[Array, "*batch"]
    slot: Int[Array, "*batch"]


class History(NamedTuple):
    """Where each step of a rollout stands on its trail.

    Attributes:
        first: The row of the first step of its episode, or 0 if that began before the rollout.
        parent: The place that the episode went on from.
        time: The steps from the true start to this one.
        total: The rewards of those steps.
        reward: This step's reward, or 0 if that is not finite.
    """

    first: Int[Array, "T B"]
    parent: Place
    time: Int[Array, "T B"]
    total: Float[Array, "T B"]
    reward: Float[Array, "T B"]


def follow(
    trajectory: Trajectory,
    parents: Trails,
    marks: Marks,
    starts: Place,
    restarted: Bool[Array, "B"],
) -> History:
    """Places the steps of a rollout on their trails.

    Args:
        starts: [J, B]. A restarted actor's j-th episode began at the node in row ``j % J``. For
            any other actor, row 0 names the trail whose end its first episode goes on from.
    """
    reward = jnp.float32(jnp.where(jnp.isfinite(trajectory.reward), trajectory.reward, 0))
    begins = jnp.pad(trajectory.done[:-1], ((1, 0), (0, 0)))
    ones = jnp.ones_like(begins, jnp.int32)
    steps, so_far = accumulate(lambda a, b: jax.tree.map(jnp.add, a, b), (ones, reward), ~begins)
    episode = jnp.cumsum(begins, axis=0, dtype=jnp.int32)
    node = parents.nodes[starts]
    time = jnp.where(restarted[None], marks.time[node], parents.length[starts.trail])
    total = jnp.where(restarted[None], marks.total[node], parents.total[starts.trail])
    parent, time, total = jax.tree.map(
        lambda x: jnp.take_along_axis(x, episode % len(x), axis=0), (starts, time, total)
    )
    has_parent = (parent.trail >= 0) & (restarted[None] | (episode == 0))
    time, total = jnp.where(has_parent, time, 0), jnp.where(has_parent, total, 0)
    parent = parent._replace(trail=jnp.where(has_parent, parent.trail, -1))
    first = jnp.arange(len(reward), dtype=jnp.int32)[:, None] + 1 - steps
    return History(first, parent, time + steps - 1, total + so_far - reward, reward)


def extend(
    history: History,
    terminated: Bool[Array, "T B"],
    last: Int[Array, "B"],
    parents: Trails,
    marks: Marks,
    visits: Int[Array, "S B"],
    next_root: Int[Array, ""],
) -> Trails:
    """Returns each actor's trail up to and including its step ``last``.

    Each of L evenly spaced times takes the nearest node, from the parent's up to the fork or from
    the episode's own ``visits``.
    """
    (num_steps, n), size = terminated.shape, parents.nodes.shape[1]
    actors, stride = jnp.arange(n, dtype=jnp.int32), num_steps // len(visits)
    (first, place, time, total, reward), ended = jax.tree.map(
        lambda x: x[last, actors], (history, terminated)
    )
    parent = take(parents, place.trail)
    inherits = (place.trail >= 0) & parent.present
    earliest, latest = -(-first // stride), last // stride
    has_visit, offset = earliest <= latest, time - last  # A step's time is its row plus the offset.
    times = marks.time[parent.nodes]
    fork = times[actors, place.slot]
    end = jnp.where(has_visit, latest * stride + offset, fork)
    wanted = jnp.linspace(0, 1, size, dtype=jnp.float32)[None] * jnp.float32(end)[:, None]

    midpoints = jnp.float32(times[:, 1:] + times[:, :-1]) / 2
    slots = (midpoints[:, None] < wanted[:, :, None]).sum(axis=2, dtype=jnp.int32)
    old = jnp.take_along_axis(parent.nodes, jnp.minimum(slots, place.slot[:, None]), axis=1)
    rows = jnp.int32(jnp.round((wanted - jnp.float32(offset)[:, None]) / stride))
    new = visits[rows.clip(earliest[:, None], latest[:, None]), actors[:, None]]
    is_old = 2 * wanted < jnp.float32(fork + earliest * stride + offset)[:, None]
    nodes = jnp.where(inherits[:, None] & (is_old | ~has_visit[:, None]), old, new)
    root = jnp.where(inherits, parent.root, next_root + first * n + actors)
    made = Trails(nodes, root, time + 1, total + reward, ended, jnp.ones(n, jnp.float32))
    return made.only(inherits | has_visit)
