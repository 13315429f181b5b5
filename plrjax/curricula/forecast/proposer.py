"""The proposer of Forecast: many candidates, of which a model picks the promising ones."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from plrjax._core import checks, rings
from plrjax._core.arrays import gather_rows, spread_of
from plrjax._core.config import part
from plrjax._core.control import strongly_typed
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.curricula.forecast.model import Model, ModelState, Prediction
from plrjax.curricula.forecast.settings import LevelSettings
from plrjax.curricula.levels.edits import descendants
from plrjax.curricula.levels.proposers import Feedback, Proposal, Proposer
from plrjax.sampling import noise
from plrjax.sampling.trees import SumTree
from plrjax.spaces import Space

_FEWEST_CANDIDATES, _FEWEST_PARENTS = 128, 64


class _ForecasterState(Node):
    model: ModelState
    parents: Proposal  # A ring of the levels that were last replayed.
    head: Int[Array, ""]

    @property
    def num_parents(self) -> int:
        return checks.batch_size("parents", self.parents)

    @property
    def most_rows(self) -> int:
        """Of one update, that the model is run on. There is a parent for each actor at least."""
        return 4 * self.num_parents


class Forecaster(LevelSettings, Proposer):
    """Proposes levels that a learned model expects to be possible, but hard.

    A network learns each new level's outcome y, from 0 to 1, from the episodes that are played
    anyway. It gives ``mean`` = E[y] and ``if_possible`` = E[y ** 2] / E[y]. Candidates are fresh
    levels and, as many again, edits of the levels last replayed. They are drawn by::

        ease = 0.8 if_possible + 0.2 mean
        weight = (mean (1 - ease) ** hardness) ** (sharpness trust)

    ``trust`` is the slope of recent outcomes against their forecasts, from 0 to 1. So a model that
    predicts badly has little say. ``Forecast`` is built on this, and any ``PLR`` or ``ACCEL`` takes
    it as its ``proposer``:

    >>> import jax, plrjax
    >>> plr = plrjax.PLR(plrjax.Box({"height": (0.0, 1.0)}), proposer=Forecaster())
    >>> state = plr.init(jax.random.key(0), num_actors=8)
    >>> plr.proposer.predict(state.proposer, {"height": jnp.array([0.1, 0.9])}).tolist()
    [0.5, 0.5]

    Attributes:
        features: What the model sees of a level. A function from one level to any pytree of
            numbers; or a linen module from [n] levels to [n, features], which is trained too. By
            default, all the level's numbers. They are standardised over levels of the space.
        outcome: ``"return"`` is a draw's mean return, scaled to [0, 1]. ``"success"`` is its share
            of successes. ``"both"`` is the smaller of the two, or without a flag the return.
        return_range: (low, high), the returns that count as 0 and 1. By default a return counts
            by its place among the recent ones, as in ``EpisodeTracker``.
        hardness: With flags alone, the weight peaks at a success rate of 1 / (1 + hardness).
        sharpness: 0 draws the candidates evenly.
        uniform_prob: The share of proposals that are plain draws from the space.
        num_candidates: For each proposal. A call makes at least 128.
        num_edits: A child is from 1 to this many calls of ``mutate`` from its parent. With 0, or a
            space that cannot mutate, all candidates are fresh.
        history_size: The latest draws, which the model is fitted to.
        hidden_sizes: The network's layers.
        learning_rate: Adam's.
    """

    def init(self, key: Key, space: Space, num_actors: int) -> PyTree:
        model_key, parent_key = jax.random.split(key)
        model = self._model.init(model_key, space)  # It may refuse, so it comes first.
        parents = _fresh(parent_key, space, max(num_actors, _FEWEST_PARENTS))
        return _ForecasterState(model, parents, jnp.int32(0))

    def propose(self, key: Key, state: PyTree, space: Space, n: int) -> tuple[PyTree, Proposal]:
        candidate_key, choice_key, coin_key = jax.random.split(key, 3)
        candidates = self._candidates(candidate_key, _own(state).parents, space, n)
        assert candidates.num_edits is not None
        forecast = self._model.predict(state.model, candidates.levels, candidates.num_edits > 0)
        weights = self._weights(forecast, self.metrics(state)["forecast_trust"])
        chosen = SumTree.from_values(weights).sample(choice_key, n)
        is_plain = noise.uniform(coin_key, (n,)) < checks.scalar("uniform_prob", self.uniform_prob)
        first = jnp.arange(n, dtype=jnp.int32)  # These are always fresh.
        return state, gather_rows(candidates, jnp.where(is_plain, first, chosen))

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        tickets, totals, size = feedback.tickets, feedback.totals, _own(state).num_parents
        drawn, model = Proposal(tickets.levels, tickets.num_edits), self._model

        # Replays are left out, or the model would learn only the levels that were hard.
        is_new = tickets.valid & ~tickets.replayed & (totals.episodes > 0)
        rows, count = spread_of(is_new, min(state.most_rows, self.history_size))
        (levels, num_edits), totals = gather_rows((drawn, totals), rows)
        results = model.results(state.model, totals, feedback.has_success)
        state = state.replace(model=model.learn(state.model, levels, num_edits > 0, results, count))

        rows, count = spread_of(feedback.played & tickets.replayed, size)
        parents, head = rings.append(state.parents, state.head, gather_rows(drawn, rows), count)
        return state.replace(parents=parents, head=head)

    def predict(self, state: PyTree, levels: PyTree) -> Float[Array, "n"]:
        """The outcome to expect on each of [n] levels of the space, from 0 to 1."""
        n = checks.batch_size("levels", levels)
        levels = checks.rows_like("levels", levels, _own(state).parents.levels, n)
        return self._model.predict(state.model, levels, jnp.zeros(n, bool)).mean

    def metrics(self, state: PyTree) -> Metrics:
        """How well it predicted about the last 1,000 new levels, before it learned from them.

        ``forecast_error`` is the mean squared error, and ``mean_outcome`` their mean.
        ``forecast_skill`` is 1 - error / variance, and at least -1: a constant forecast has 0, and
        a perfect one 1. ``forecast_trust`` is ``trust``.
        """
        return self._model.metrics(_own(state).model)

    @property
    def _model(self) -> Model:
        return part(self, Model)

    def _candidates(self, key: Key, parents: Proposal, space: Space, n: int) -> Proposal:
        fresh_key, parent_key, edit_key = jax.random.split(key, 3)
        total = max(self.num_candidates * n, _FEWEST_CANDIDATES)
        checks.size("num_candidates times the number of draws", total, maximum=2**24)
        if not (self.num_edits and space.can_mutate):
            return _fresh(fresh_key, space, total)
        num_lines = math.ceil(total // 2 / self.num_edits)  # Each gives a child at every edit.
        size = checks.batch_size("parents", parents)
        chosen = gather_rows(parents, noise.below(parent_key, (num_lines,), size))
        return jax.tree.map(
            lambda fresh, edited: jnp.concatenate([fresh, edited.reshape(-1, *fresh.shape[1:])]),
            _fresh(fresh_key, space, total // 2),
            descendants(edit_key, space, chosen, self.num_edits),
        )

    def _weights(self, forecast: Prediction, trust: jax.Array) -> Float[Array, "candidates"]:
        sharpness = checks.scalar("sharpness", self.sharpness)
        return jax.nn.softmax(sharpness * trust * forecast.worth(self.hardness))


def _fresh(key: Key, space: Space, n: int) -> Proposal:
    return Proposal(strongly_typed(space.sample_batch(key, n)), jnp.zeros(n, jnp.int32))


def _own(state: PyTree) -> _ForecasterState:
    return checks.state(state, _ForecasterState, "Forecaster")
