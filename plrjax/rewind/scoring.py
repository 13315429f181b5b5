"""Puts a value and a rarity on each state of a rollout, and offers its trails to the archive."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core import checks
from plrjax._core.types import Key, PyTree, Scalar
from plrjax.curricula.restarts import Sights, Visits
from plrjax.rewind.archive import Archive, ValueOf
from plrjax.rewind.cells import Cells
from plrjax.rewind.trails import History, Marks
from plrjax.rollouts import Policy, recall
from plrjax.scoring.trajectory import Trajectory, add_advantages, require

_TIME_COST = 0.75  # Below 1, since the last states of an episode may be the ones that matter.
_LAMBDA = 0.95


class StateScorer(NamedTuple):
    """What scoring a state takes.

    Attributes:
        limit: The time limit of an episode.
        value_of: The agent's values along sequences of observations. With ``None``, the archive's
            table of cells has values of its own.
    """

    gamma: Scalar
    limit: int
    value_of: ValueOf | None = None

    def offer(
        self,
        archive: Archive,
        trajectory: Trajectory,
        history: History,
        visits: Visits,
        is_training: bool = False,
        must_keep: bool = False,
    ) -> Archive:
        """Counts and scores the states of a rollout, and offers its trails to the archive.

        A rollout of training also ages the archive by one update, and teaches the table's values.
        With ``must_keep``, the trails enter the archive whatever their regret.
        """
        stride, value_of = visits.stride(len(trajectory.reward)), self.value_of
        valid = checks.mask("trajectory.valid", trajectory.valid, trajectory.reward.shape)
        states = visits.observation, visits.env_state
        states, time, total, valid = _rows(
            (states, history.time[::stride], history.total[::stride], valid[::stride])
        )
        table, cells = archive.cells.add(states[0], valid)
        if value_of is None:
            if is_training:
                table = table.fit(cells, _errors(trajectory, table.value(cells), self.gamma))
            value, value_of = table.value(cells), functools.partial(_table_values, table)
        elif is_training and trajectory.value is not None:
            value = jnp.float32(trajectory.value[::stride])
        else:
            value = value_of(Sights(visits.observation, valid.reshape(-1, len(visits.at_start))))
        found = Marks(time, total, value.ravel(), table.rarity(cells) * self._earliness(time))
        archive = archive.replace(cells=table)
        if is_training:
            archive = archive.refreshed(value_of, self._earliness)
        return archive.offer(trajectory, history, states, found, self.gamma, is_training, must_keep)

    def _earliness(self, time: jax.Array) -> jax.Array:
        """Returns a factor on rarity, since a state late in its episode leaves little time."""
        return 1 - _TIME_COST * jnp.minimum(jnp.float32(time) / self.limit, 1)


def values_along(key: Key, policy: Policy, sights: Sights) -> Float[Array, "L n"]:
    """Returns the values of observations to an agent that has seen those before them."""
    if policy.initial_memory is not None:
        return jnp.float32(recall(key, policy, sights)[1].value)
    value = policy.act(key, None, _rows(sights.observation))[1].value
    return jnp.float32(value).reshape(sights.is_new.shape)


def _table_values(table: Cells, sights: Sights) -> Float[Array, "L n"]:
    return table.value(table.of(_rows(sights.observation))).reshape(sights.is_new.shape)


def _rows(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


def _errors(trajectory: Trajectory, values: Float[Array, "S*B"], gamma: Scalar) -> jax.Array:
    """Returns the lambda-returns minus the values of the visited states, which hold in between."""
    stride = trajectory.reward.size // len(values)
    value = jnp.repeat(values.reshape(-1, trajectory.reward.shape[1]), stride, axis=0)
    next_value = jnp.where(trajectory.done, value, jnp.concatenate([value[1:], value[-1:]]))
    trajectory = trajectory.replace(value=value, next_value=next_value)
    return require(add_advantages(trajectory, gamma, _LAMBDA), "advantage", "")[::stride].ravel()
