"""Two estimates of regret: from the agent's own TD errors, and from a solver."""

from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core import checks, rules
from plrjax._core.config import static
from plrjax._core.types import PyTree
from plrjax.scoring.episodes import last_valid_row
from plrjax.scoring.scorers import Scorer
from plrjax.scoring.totals import Totals
from plrjax.scoring.trajectory import Trajectory, require

_Solver = Callable[[PyTree], jax.Array]


class MNA(Scorer):
    """Maximised negative advantage: how far the agent fell short of the best that it expected.

    Let d be the TD errors. From each step t, n runs up to the end of the episode or the rollout::

        c[0] = 0,  c[n] = min(0, c[n - 1] + gamma ** (n - 1) d[t + n - 1])
        G[t] = -(1 - gae_lambda) sum over n of gae_lambda ** (n - 1) c[n]

    The weight that is left over goes to the last n. An episode scores the sum of G over its steps,
    and a level the mean over its episodes. A level that has no success now, and has never had an
    outcome above 0, may be impossible, and so scores 0. A rollout of T steps costs T * T operations
    for each actor.

    >>> errors, no = jnp.array([[2.0], [-3.0]]), jnp.zeros((2, 1), bool)
    >>> MNA(1.0, gae_lambda=0.5).signal(Trajectory(errors, no, no, td_error=errors)).tolist()
    [[1.5], [3.0]]

    Attributes:
        gamma: The discount, which should be the one that the TD errors were computed with.
        gae_lambda: How far the score looks ahead: from 0, for one step, to 1, for the rest of the
            episode.

    References:
        Mead et al. 2026, Improving Regret Approximation for Unsupervised Dynamic Environment
        Generation, arXiv 2601.14957. Here a time-out bootstraps, as in ``add_advantages``.
    """

    gamma: rules.Fraction = 0.99
    gae_lambda: rules.Fraction = 0.95

    @jax.jit
    def signal(self, trajectory: Trajectory) -> Float[Array, "T B"]:
        errors = require(trajectory, "td_error", "the score MNA").astype(jnp.float32)
        valid = checks.mask("trajectory.valid", trajectory.valid, errors.shape)
        gamma, decay = (
            checks.scalar(name, getattr(self, name)) for name in ("gamma", "gae_lambda")
        )
        num_steps = len(errors)
        padded = jax.tree.map(
            lambda x: jnp.pad(x, ((0, num_steps), (0, 0))), (errors, trajectory.done, valid)
        )

        # Every t looks one step further in each turn. G is also the weighted sum of c's changes.
        def look(n: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            total, c, discount, weight, goes_on = carry
            error, done, valid = (jax.lax.dynamic_slice_in_dim(x, n, num_steps) for x in padded)
            counts = goes_on & valid
            new = jnp.where(counts, jnp.minimum(c + discount * error, 0), c)
            new = jnp.where(counts & ~jnp.isfinite(error), jnp.nan, new)
            factors = jnp.where(counts, gamma, 1) * discount, jnp.where(counts, decay, 1) * weight
            return total + weight * (c - new), new, *factors, goes_on & ~(counts & done)

        zeros, ones = jnp.zeros_like(errors), jnp.ones_like(errors)
        first: tuple[jax.Array, ...] = zeros, zeros, ones, ones, valid
        last: Any = num_steps
        if trajectory.valid is not None:  # Scouts' rollouts are padded to the time limit.
            last = last_valid_row(valid)[-1].max()
        return jax.lax.fori_loop(0, last, look, first)[0]

    def score(self, memory: None, totals: Totals, levels: PyTree) -> tuple[None, Float[Array, "K"]]:
        assert totals.best_outcome is not None
        is_possible = (totals.successes > 0) | (totals.best_outcome > 0)
        return None, jnp.where(is_possible, totals.summed_signal / totals.episodes, 0)


class Regret(Scorer):
    """The true regret, for tasks where a solver can tell the best possible return::

        score = best_return(level) - the mean return of the level's episodes

    Returns are undiscounted, so a task that rewards speed must do so itself, as the maze does.

    >>> import plrjax
    >>> sampler = plrjax.TaskSampler(3, num_actors=2, strategy=Regret(lambda task: 10 * task))
    >>> played = Trajectory.from_episodes([4.0, 5.0])
    >>> sampler.update_with_rollouts(sampler.init(), [1, 2], played).scores.tolist()
    [0.0, 6.0, 15.0]

    Attributes:
        best_return: A JAX function from a level to the highest return that any policy can expect on
            it, such as ``Maze().best_return``. It is called under ``vmap`` in every update.

    References:
        Monette et al. 2025, An Optimisation Framework for Unsupervised Environment Design,
        arXiv 2505.20659, which discounts the returns.
    """

    best_return: Annotated[_Solver, rules.function("level -> a number")] = static()

    def score(self, memory: None, totals: Totals, levels: PyTree) -> tuple[None, Float[Array, "K"]]:
        best = jnp.asarray(jax.vmap(self.best_return)(levels), jnp.float32)
        checks.shape("best_return(level), for a batch,", best, totals.returns.shape)
        return None, best - totals.returns / totals.episodes
