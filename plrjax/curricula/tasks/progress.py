"""Learning progress over a list of tasks (Kanitscheider et al. 2021, arXiv 2106.14876)."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core import checks, rules
from plrjax._core.arrays import first_true, gather
from plrjax._core.types import Key, Scalar
from plrjax.curricula.tasks.outcomes import Groups, Memory, OutcomeCurriculum, OutcomeState
from plrjax.sampling import noise, trees
from plrjax.sampling.trees import SumTree

_NUM_TRIES = 8  # A try is accepted about half the time. The last try is taken in any case.


class _Averages(Memory):
    """The memory of ``LearningProgress``.

    The table's columns are whether a task is seen, its fast average and its slow average.

    Attributes:
        live: 1 for each task that can be drawn by its progress.
        progress: Each task's progress. Its sum and that of ``squares`` give the mean and the
            standard deviation. A tree adds its sums up afresh, so they never drift.
        squares: The square of each task's progress.
    """

    live: SumTree
    progress: SumTree
    squares: SumTree


class LearningProgress(OutcomeCurriculum):
    """Draws the tasks whose success rate is moving, up or down.

    A task's first group of outcomes sets two averages, and the mean y of each later one moves
    them::

        fast += rate (y - fast)
        slow += rate (fast - slow)
        progress = abs(f(fast) - f(slow)),  f(p) = (1 - theta) p / (p + theta (1 - 2 p))

    Draws are independent, in proportion to the sigmoid of the z-score of progress, among the tasks
    that have had any progress or success. A task that is not yet seen is also drawn, as one with no
    progress, and ``predict`` gives NaN for it.

    >>> import plrjax
    >>> tasks = LearningProgress(plrjax.Finite(jnp.arange(4)))
    >>> tasks.sample_weights(tasks.init(jax.random.key(0), num_actors=2)).tolist()
    [0.25, 0.25, 0.25, 0.25]

    Attributes:
        space: The tasks, as a ``Finite`` space.
        rate: The step size of the fast and the slow average of a task's outcomes.
        theta: How much progress on rarely solved tasks is favoured. A lower value favours it more,
            and 0.5 not at all.
        uniform_prob: The share of draws that are uniform, so that a task that has only failed is
            tried again.

    References:
        Kanitscheider et al. 2021, Multi-task curriculum learning in a complex, visual,
        hard-exploration domain: Minecraft, arXiv 2106.14876.
    """

    _: dataclasses.KW_ONLY
    rate: rules.Fraction = 0.1
    theta: Annotated[Scalar, rules.within(1e-6, 1 - 1e-6)] = 0.1
    uniform_prob: rules.Fraction = 0.1

    _memory_type = _Averages

    def sample_weights(self, state: OutcomeState) -> Float[Array, "N"]:
        """Computes the distribution that a task is drawn from. This reads every task.

        Args:
            state: The curriculum's state.

        Returns:
            [N] each task's probability.
        """
        memory = self._own(state)
        weights = memory.live.values * _weights(memory, memory.progress.values)
        share = self._plain_share(memory)
        return share / len(weights) + (1 - share) * weights / weights.sum().clip(1e-30)

    def _start(self, key: Key) -> Memory:
        size = len(self.space)
        sums = SumTree.from_values(jnp.ones(size, jnp.float32)), *map(SumTree.empty, (size, size))
        return _Averages(jnp.zeros((size, 3), jnp.float32), *sums)

    @jax.jit
    def _draw(self, key: Key, memory: _Averages, where: jax.Array) -> jax.Array:
        """Draws by rejection sampling, because each update changes every task's weight."""
        try_key, test_key, coin_key, plain_key = jax.random.split(key, 4)
        n = len(where)
        tries = memory.live.sample(try_key, n * _NUM_TRIES)
        weights = _weights(memory, gather(memory.progress.rows.ravel(), tries))
        is_taken = (noise.uniform(test_key, tries.shape) < weights).reshape(n, _NUM_TRIES)
        first = jnp.minimum(first_true(is_taken)[0], _NUM_TRIES - 1)
        taken = gather(tries, jnp.arange(n, dtype=jnp.int32) * _NUM_TRIES + first)
        is_plain = noise.uniform(coin_key, (n,)) < self._plain_share(memory)
        return jnp.where(is_plain, noise.below(plain_key, (n,), len(self.space)), taken)

    def _revised(self, rows: jax.Array, groups: Groups) -> jax.Array:
        seen, fast, slow = rows.T
        rate = jnp.where(seen > 0, checks.scalar("rate", self.rate), 1)
        fast += rate * (groups.mean - fast)
        slow += rate * (fast - slow)
        return jnp.stack([jnp.ones_like(seen), fast, slow], axis=1)

    def _learn(self, memory: _Averages, rows: jax.Array, groups: Groups) -> Memory:
        progress = self._scores(rows)
        is_live = jnp.float32((progress > 0) | (rows[:, 1] > 0))
        return memory.replace(
            live=trees.assign(memory.live, groups.tasks, is_live),
            progress=trees.assign(memory.progress, groups.tasks, progress),
            squares=trees.assign(memory.squares, groups.tasks, progress**2),
        )

    def _expected(self, memory: Memory, tasks: jax.Array) -> jax.Array:
        seen, fast, _ = gather(memory.table, tasks).T
        return jnp.where(seen > 0, fast, jnp.nan)

    def _scores(self, rows: jax.Array) -> jax.Array:
        theta = checks.scalar("theta", self.theta)
        fast, slow = ((1 - theta) * p / (p + theta * (1 - 2 * p)) for p in rows.T[1:])
        return abs(fast - slow)

    def _plain_share(self, memory: _Averages) -> jax.Array:
        """Returns the share of uniform draws, which is 1 if no task can be drawn by progress."""
        share = checks.scalar("uniform_prob", self.uniform_prob)
        return jnp.where(memory.live.total() > 0, share, 1)


def _weights(memory: _Averages, progress: jax.Array) -> jax.Array:
    """Returns the sigmoid of the z-score of each progress."""
    count = memory.live.total().clip(1)
    mean, square = memory.progress.total() / count, memory.squares.total() / count
    variance = jnp.maximum(square - mean**2, 1e-6 * square)  # Less would be rounding.
    return jax.nn.sigmoid((progress - mean) / jnp.sqrt(variance).clip(1e-15))
