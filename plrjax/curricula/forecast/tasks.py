"""Forecast over a list of tasks, such as prompts: the model's prior, and each task's own record."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core import checks, rules
from plrjax._core.arrays import gather, gather_rows
from plrjax._core.config import part
from plrjax._core.types import Key, Metrics
from plrjax.curricula.forecast.model import Model, ModelState, Prediction, Results
from plrjax.curricula.forecast.settings import Settings
from plrjax.curricula.tasks.outcomes import Groups, Memory, OutcomeCurriculum, OutcomeState
from plrjax.sampling import noise
from plrjax.sampling.candidates import Candidates

_PRIOR = 2.0  # The episodes that the model's forecast counts as.
_NUM_STEPS = 4  # Adam's steps in an update.
_DECAY = 0.5  # The share of a task's earlier outcomes that remains after each new group.


class _Forecasts(Memory):
    """The memory of ``TaskForecast``.

    The table's columns are a task's number of groups, its decaying count of episodes, and the mean
    and the variance of its outcomes.
    """

    model: ModelState
    group_size: Float[Array, ""]  # The episodes that a task had in the last update, on average.


class TaskForecast(Settings, OutcomeCurriculum):
    """Forecast for a long list of tasks that wear out, such as a language model's prompts.

    A network learns from a task's features what its group of outcomes will be: their ``mean``, from
    0 to 1, and their ``variance``. So the network can judge tasks that were never drawn. Its
    forecast counts as two episodes beside the task's own episodes. A draw takes distinct tasks from
    some candidates, with weights of about::

        (mean (variance / mean) ** hardness) ** sharpness / (1 + groups so far) ** novelty

    A task whose outcomes do not vary gives a group-relative method no gradient, and has little
    weight whatever its mean. A model that predicts badly has little say, as in ``Forecaster``.

    >>> import plrjax
    >>> forecast, key = TaskForecast(plrjax.Finite(jnp.linspace(0, 1, 1000))), jax.random.key(0)
    >>> def step(state, key):
    ...     state, drawn = forecast.sample(key, state, 16)
    ...     played = plrjax.Trajectory.from_episodes(drawn.levels < 0.5)
    ...     return forecast.update(state, drawn, played), None
    >>> state, _ = jax.lax.scan(step, forecast.init(key, 16), jax.random.split(key, 20))
    >>> forecast.predict(state, [100, 900]).round(1).tolist()
    [1.0, 0.0]

    Attributes:
        space: The tasks, as a ``Finite`` space. For text, ``plrjax.host.prompt_space`` makes one.
        novelty: How strongly a task's earlier draws count against it, so that the agent cannot
            learn a few tasks by heart. Use 0 if a task gives new episodes each time.
        uniform_prob: The approximate share of draws that are uniform, whatever the model says.
        num_candidates: The number of candidates for each task that is drawn.
        history_size: The number of latest groups of outcomes that the model is fitted to.
    """

    novelty: rules.NonNegative = dataclasses.field(default=8.0, kw_only=True)

    _memory_type = _Forecasts

    def metrics(self, state: OutcomeState) -> Metrics:
        """Computes scalars to log.

        Args:
            state: The curriculum's state.

        Returns:
            The metrics of every curriculum, ``num_seen``, and the metrics of ``Forecaster``.
        """
        return super().metrics(state) | self._model.metrics(state.memory.model)

    @property
    def _model(self) -> Model:
        return part(self, Model, outcome="success", return_range=None)  # Groups hold outcomes.

    def _start(self, key: Key) -> Memory:
        table = jnp.zeros((len(self.space), 4), jnp.float32)
        return _Forecasts(table, self._model.init(key, self.space), jnp.float32(1))

    @jax.jit
    def _draw(self, key: Key, memory: _Forecasts, where: jax.Array) -> jax.Array:
        candidate_key, coin_key, luck_key = jax.random.split(key, 3)
        candidates = Candidates.of(candidate_key, len(self.space), where, self.num_candidates)
        beliefs = self._beliefs(memory, candidates.entries)
        prior, posterior = (x.worth(self.hardness, memory.group_size) for x in beliefs)
        doubt = 1 - self._model.metrics(memory.model)["forecast_trust"]
        worth = checks.scalar("sharpness", self.sharpness) * (posterior - doubt * prior)
        visits = gather(memory.table, candidates.entries)[:, 0]
        worth -= checks.scalar("novelty", self.novelty) * jnp.log1p(visits)

        # Some candidates are taken whatever they are worth, so that a wrong forecast is found out.
        share = jnp.float32(where.sum(dtype=jnp.int32)) / jnp.float32(candidates.num_in_play)
        coins = noise.uniform(coin_key, worth.shape)
        is_plain = coins < share * checks.scalar("uniform_prob", self.uniform_prob)
        luck = noise.gumbel(luck_key, worth.shape)
        return candidates.best(jnp.where(is_plain, 1e30 * (1 - coins), worth + luck))

    def _revised(self, rows: jax.Array, groups: Groups) -> jax.Array:
        visits, count, mean, spread = rows.T
        count = _DECAY * count + groups.episodes
        share = groups.episodes / count.clip(1)
        mean, spread = (
            mean + share * (groups.mean - mean),
            spread + share * (_spread(groups) - spread),
        )
        return jnp.stack([visits + 1, count, mean, spread], axis=1)

    def _learn(self, memory: _Forecasts, rows: jax.Array, groups: Groups) -> Memory:
        results = Results(groups.mean * jnp.nan, groups.mean, _ease(groups.mean, _spread(groups)))
        tasks, results = jax.tree.map(lambda x: x[: self.history_size], (groups.tasks, results))
        levels, count = gather_rows(self.space.levels, tasks), groups.size.clip(max=len(tasks))
        unedited = jnp.zeros(len(tasks), bool)
        model = self._model.learn(memory.model, levels, unedited, results, count, _NUM_STEPS)
        size = groups.episodes.sum() / jnp.float32(groups.size)
        return memory.replace(model=model, group_size=jnp.where(size > 0, size, memory.group_size))

    def _expected(self, memory: _Forecasts, tasks: jax.Array) -> jax.Array:
        return self._beliefs(memory, tasks)[1].mean

    def _scores(self, rows: jax.Array) -> jax.Array:
        *_, mean, spread = rows.T
        return jnp.exp(Prediction(mean, _ease(mean, spread)).worth(self.hardness))

    def _beliefs(self, memory: _Forecasts, tasks: jax.Array) -> tuple[Prediction, Prediction]:
        """Returns the model's forecast alone, and then combined with each task's own outcomes."""
        levels = gather_rows(self.space.levels, tasks)
        prior = self._model.predict(memory.model, levels, jnp.zeros(len(tasks), bool))
        _, count, mean, spread = gather(memory.table, tasks).T
        own = count / (count + _PRIOR)
        mean = own * mean + (1 - own) * prior.mean
        spread = own * spread + (1 - own) * prior.mean * (1 - prior.if_possible)
        return prior, Prediction(mean, _ease(mean, spread))


def _spread(groups: Groups) -> jax.Array:
    """Returns each group's variance. A lone outcome has none, and counts as a success rate."""
    return jnp.where(groups.episodes > 1, groups.variance, groups.mean * (1 - groups.mean))


def _ease(mean: jax.Array, spread: jax.Array) -> jax.Array:
    """Returns 1 - variance / mean: the mean for right-or-wrong outcomes, and 1 for equal ones."""
    return (1 - spread / mean.clip(1e-12)).clip(0, 1)
