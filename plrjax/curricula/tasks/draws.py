"""Chooses tasks: replayed or unseen, at random or in order."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.arrays import TrueIndex, gather, positions
from plrjax._core.config import Config, static
from plrjax._core.control import when
from plrjax._core.counters import share_of
from plrjax._core.types import Key, Scalar
from plrjax.curricula.tasks.state import TaskSamplerState as State
from plrjax.sampling import draws
from plrjax.sampling.ranks import Ranks
from plrjax.sampling.transforms import Prioritization

SCHEDULES = ("proportionate", "fixed")


class DrawRule(Config):
    """The rule by which tasks are drawn. ``TaskSampler`` describes the fields."""

    prioritization: Prioritization
    replay_schedule: str = static()
    rho: Scalar
    nu: Scalar

    @jax.jit
    def weights(self, state: State) -> Float[Array, "N"]:
        """Returns P, the distribution that a replay is drawn from."""
        return self.prioritization.weights(*_evidence(_ranked(state)))

    @functools.partial(jax.jit, static_argnames=("n", "replace", "mode"))
    def draw(
        self,
        key: Key,
        state: State,
        n: int,
        replace: bool,
        mode: str,
        allowed: Bool[Array, "N"] | None,
        where: Bool[Array, "n"] | None,
    ) -> tuple[State, Int[Array, "n"]]:
        """Draws n tasks in a ``mode``: ``"scored"``, ``"random"`` or ``"sequential"``."""

        def placed(tasks: jax.Array) -> jax.Array:
            """Spreads the first draws over the unmasked rows, so that masked rows use up none."""
            if where is None:
                return tasks
            return jnp.where(where, gather(tasks, jnp.cumsum(where) - 1), -1)

        def draw_all(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            state = carry[0]
            if mode == "random":
                pool = jnp.ones_like(state.unseen) if allowed is None else allowed
                return state, placed(draws.uniform(key, n, pool, replace))
            if mode == "sequential":
                tasks = placed(_in_order(state, n, replace, allowed))
                last = tasks[n - 1 - jnp.argmax(tasks[::-1] >= 0)]
                following = jnp.where(last >= 0, (last + 1) % len(state.scores), state.next_task)
                return state.replace(next_task=following), tasks
            state = _ranked(state)
            tasks = placed(self._by_score(key, state, n, replace, allowed))
            return state.replace(clock=state.clock.tick(tasks, tasks >= 0)), tasks

        nothing = (state, jnp.full(n, -1, jnp.int32))
        # A loop that draws at every episode's end calls this on every step, mostly for no row.
        return draw_all(nothing) if where is None else when(where.any(), draw_all, nothing)

    def _by_score(
        self, key: Key, state: State, n: int, replace: bool, allowed: jax.Array | None
    ) -> jax.Array:
        share = self._replay_share(state)
        seen, unseen = ~state.unseen, state.unseen
        if replace and allowed is None:
            weights = self.prioritization.weights(*_evidence(state))
            return draws.with_replacement(key, n, weights, unseen, share)
        if allowed is not None:
            seen, unseen = seen & allowed, unseen & allowed
        log_weights = self.prioritization.log_weights(*_evidence(state))
        if replace:
            return draws.with_replacement(key, n, draws.restrict(log_weights, seen), unseen, share)
        return draws.without_replacement(key, n, log_weights, seen, unseen, share)

    def _replay_share(self, state: State) -> jax.Array:
        """Returns the probability that a draw is a replay."""
        if self.replay_schedule == "fixed":
            share = 1 - checks.scalar("nu", self.nu)
        else:
            share = share_seen(state)
        return jnp.where(has_seen_share(state, self.rho), share, 0)


def share_seen(state: State) -> Float[Array, ""]:
    """Returns the share of tasks that are seen, which is exactly 1 if all are."""
    num_seen = jnp.sum(~state.unseen, dtype=jnp.int32)
    num_tasks = len(state.unseen)
    return jnp.where(num_seen < num_tasks, num_seen.astype(jnp.float32) / num_tasks, 1)


def has_seen_share(state: State, rho: Scalar) -> Bool[Array, ""]:
    """Returns whether at least a share ``rho`` of the tasks is seen."""
    num_seen = jnp.sum(~state.unseen, dtype=jnp.int32)
    return num_seen >= share_of(len(state.unseen), checks.scalar("rho", rho))


def _in_order(state: State, n: int, replace: bool, allowed: jax.Array | None) -> jax.Array:
    """Returns the next n allowed tasks in order, with -1 in the rows for which none is left."""
    num_tasks = len(state.scores)
    row = jnp.arange(n, dtype=jnp.int32)
    if allowed is None:
        count, tasks = jnp.int32(num_tasks), (state.next_task + row) % num_tasks
    else:
        index = TrueIndex.of(allowed)
        passed = jnp.sum(allowed & (positions(allowed) < state.next_task), dtype=jnp.int32)
        count, tasks = index.count, index.nth((passed + row) % jnp.maximum(index.count, 1))
    return jnp.where(count > (0 if replace else row), tasks, -1)


def _ranked(state: State) -> State:
    """Brings the state's ranks up to date with its scores."""
    if state.ranks is None:
        return state
    return state.replace(ranks=state.ranks.refresh(state.scores, ~state.unseen))


def _evidence(state: State) -> tuple[jax.Array, jax.Array, jax.Array, Ranks | None]:
    """Returns the arguments of ``Prioritization.weights``."""
    return state.scores, state.staleness, ~state.unseen, state.ranks
