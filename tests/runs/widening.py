"""Methods that describe themselves by their classes alone, as a user would write them."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import struct

import plrjax
from plrjax import runs


class WideningState(plrjax.CurriculumState):
    width: jax.Array
    counts: jax.Array


class Widening(plrjax.Curriculum):
    """Draws from a corner of a box that grows with every update.

    Attributes:
        rate: How much the corner grows in an update, as a share
            of the ``space``.
        num_bins: The bins of the histogram of draws.
    """

    space: plrjax.Box
    rate: float = 0.125
    num_bins: int = struct.field(pytree_node=False, default=8)
    label: str = struct.field(pytree_node=False, default="Mixed Case")

    def init(self, key, num_actors):
        return WideningState.start(width=jnp.float32(0), counts=jnp.zeros(self.num_bins))

    def sample(self, key, state, n, where=None):
        where = jnp.ones(n, bool) if where is None else where
        points = state.width * jax.random.uniform(key, (n, 1))
        counts = state.counts.at[jnp.int32(points[:, 0] * self.num_bins)].add(1.0 * where)
        state, serial = state.replace(counts=counts).count_draws(where)
        return state, plrjax.Ticket(self.space.from_unit(points), serial, where)

    def update(self, state, drawn, trajectory):
        return state.replace(width=jnp.minimum(state.width + self.rate, 1))

    def metrics(self, state):
        return super().metrics(state) | {"width": state.width}

    def diagnose(self, metrics):
        return {} if metrics["width"] else {"stuck": "the corner has not grown; raise `rate`"}

    def snapshot(self, state):
        return {"counts": state.counts, "corner": {"width": state.width}}


class Huge(Widening):
    def snapshot(self, state):
        return {"everything": jnp.zeros((300, 300))}


class PLR(plrjax.PLR):
    """It has the name of one of plrjax's sections, and inherits its fields' docstrings."""


class Other:
    class Widening(Widening):
        rate: float = 0.5


@dataclasses.dataclass(frozen=True)
class Options:
    twice: float = 0.25


method = runs.Method(lambda setup, x: Widening(setup.endless, 2 * x.twice), {"widening": Options})
