"""MoPPS (Qu et al. 2025, arXiv 2507.04632): Thompson sampling for tasks of middling success."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp

from plrjax._core import checks, rules
from plrjax._core.arrays import gather
from plrjax._core.config import static
from plrjax._core.types import Key
from plrjax.curricula.tasks.outcomes import Groups, Memory, OutcomeCurriculum
from plrjax.sampling import noise
from plrjax.sampling.candidates import Candidates


class _Posteriors(Memory):
    """The memory of ``MoPPS``. The table's columns are a task's trials and successes."""


class MoPPS(OutcomeCurriculum):
    """Keeps a Beta over each task's success rate, and draws the tasks that may be near ``target``.

    A draw takes some candidates, samples a rate from each one's Beta(a, b), and keeps the
    candidates whose rates are nearest to the target. Both a and b start at 1, and a group of n
    outcomes with a success rate p gives::

        a = decay a + (1 - decay) + n p
        b = decay b + (1 - decay) + n (1 - p)

    For right-or-wrong outcomes, p is their mean. For outcomes between 0 and 1, p is the rate at
    which right-or-wrong outcomes would vary as much, on the same side of a half as their mean. So a
    task that always earns the same partial reward, and gives no gradient, is not taken for half
    solved.

    MoPPS knows nothing of a task until it has drawn it, so it needs several passes over the list.
    The tasks of one draw are distinct, if the list has enough.

    >>> import plrjax
    >>> mopps, key = MoPPS(plrjax.Finite(jnp.arange(2))), jax.random.key(0)
    >>> state, drawn = mopps.sample(key, mopps.init(key, num_actors=2), 2)
    >>> played = plrjax.Trajectory.from_episodes(jnp.tile(drawn.task, (6, 1)))
    >>> mopps.predict(mopps.update(state, drawn, played), [0, 1]).tolist()
    [0.125, 0.875]

    Attributes:
        space: The tasks, as a ``Finite`` space.
        target: The success rate that the drawn tasks should be near.
        decay: The share of a task's earlier outcomes that remains after each update in which the
            task is played.
        num_candidates: The number of candidates for each task that is drawn.

    References:
        Qu et al. 2025, Can Prompt Difficulty be Online Predicted for Accelerating RL Finetuning of
        Reasoning Models?, arXiv 2507.04632.
    """

    _: dataclasses.KW_ONLY
    target: rules.Fraction = 0.5
    decay: rules.Fraction = 1.0
    num_candidates: Annotated[int, rules.size(maximum=1024)] = static(default=8)

    _memory_type = _Posteriors

    def _start(self, key: Key) -> Memory:
        return _Posteriors(jnp.zeros((len(self.space), 2), jnp.float32))

    @jax.jit
    def _draw(self, key: Key, memory: Memory, where: jax.Array) -> jax.Array:
        candidate_key, rate_key = jax.random.split(key)
        candidates = Candidates.of(candidate_key, len(self.space), where, self.num_candidates)
        trials, successes = gather(memory.table, candidates.entries).T
        rates = noise.beta(rate_key, 1 + successes, 1 + (trials - successes).clip(0))
        return candidates.best(self._nearness(rates))

    def _revised(self, rows: jax.Array, groups: Groups) -> jax.Array:
        new = jnp.stack([groups.episodes, groups.episodes * _success_rate(groups)], axis=1)
        return checks.scalar("decay", self.decay) * rows + new

    def _expected(self, memory: Memory, tasks: jax.Array) -> jax.Array:
        return _means(gather(memory.table, tasks))

    def _scores(self, rows: jax.Array) -> jax.Array:
        return self._nearness(_means(rows))

    def _nearness(self, rates: jax.Array) -> jax.Array:
        return 1 - abs(rates - checks.scalar("target", self.target))


def _success_rate(groups: Groups) -> jax.Array:
    """Solves p (1 - p) = variance for p. A lone outcome has no variance, and is p itself."""
    grading = groups.mean * (1 - groups.mean) - groups.variance  # 0 for right-or-wrong outcomes.
    side = jnp.where(groups.mean > 0.5, 1, -1).astype(jnp.float32)
    matched = 0.5 + side * jnp.sqrt((0.25 - groups.variance).clip(0))
    return jnp.where((groups.episodes > 1) & (grading > 1e-6), matched, groups.mean)


def _means(rows: jax.Array) -> jax.Array:
    """Returns the mean of each row's Beta."""
    return (1 + rows[:, 1]) / (2 + rows[:, 0])
