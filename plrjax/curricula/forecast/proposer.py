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
        """The most rows of one update that the model is run on: at least four for each actor."""
        return 4 * self.num_parents


class Forecaster(LevelSettings, Proposer):
    """Proposes levels that a learned model expects to be possible, but hard.

    A network learns each new level's outcome y, from 0 to 1, from the episodes that are played
    anyway. The network predicts ``mean`` = E[y] and ``if_possible`` = E[y ** 2] / E[y]. Half of the
    candidates are fresh levels, and half are edits of the levels last replayed. The proposals are
    drawn from the candidates by::

        ease = 0.8 if_possible + 0.2 mean
        weight = (mean (1 - ease) ** hardness) ** (sharpness trust)

    ``trust`` is the slope of recent outcomes against their forecasts, from 0 to 1. So a model that
    predicts badly has little say. The features are standardised over levels of the space.
    ``Forecast`` is built on this class, and any ``PLR`` or ``ACCEL`` takes one as its ``proposer``:

    >>> import jax, plrjax
    >>> plr = plrjax.PLR(plrjax.Box({"height": (0.0, 1.0)}), proposer=Forecaster())
    >>> state = plr.init(jax.random.key(0), num_actors=8)
    >>> plr.proposer.predict(state.proposer, {"height": jnp.array([0.1, 0.9])}).tolist()
    [0.5, 0.5]
    """

    def init(self, key: Key, space: Space, num_actors: int) -> PyTree:
        model_key, parent_key = jax.random.split(key)
        model = self._model.init(model_key, space)  # First, as it may refuse the space.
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
        first = jnp.arange(n, dtype=jnp.int32)  # The first n candidates are always fresh.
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
        """Computes the outcome that the model expects on each of some levels.

        Args:
            state: The proposer's state, which ``PLR`` keeps as ``state.proposer``.
            levels: [n] levels, with the shapes and dtypes of the space's own.

        Returns:
            [n] the expected outcomes, from 0 to 1.
        """
        n = checks.batch_size("levels", levels)
        levels = checks.rows_like("levels", levels, _own(state).parents.levels, n)
        return self._model.predict(state.model, levels, jnp.zeros(n, bool)).mean

    def metrics(self, state: PyTree) -> Metrics:
        """Measures the model's forecasts of about the last 1,000 new levels, before it saw them.

        Args:
            state: The proposer's state, which ``PLR`` keeps as ``state.proposer``.

        Returns:
            Scalars by name. ``mean_outcome`` is the mean of those levels' outcomes, and
            ``forecast_error`` is the mean squared error. ``forecast_skill`` is 1 - error /
            variance, and at least -1: a constant forecast has 0, and a perfect one has 1.
            ``forecast_trust`` is the ``trust`` in the candidates' weights.
        """
        return self._model.metrics(_own(state).model)

    @property
    def _model(self) -> Model:
        return part(self, Model)

    def _candidates(self, key: Key, parents: Proposal, space: Space, n: int) -> Proposal:
        """Makes the candidates for n proposals: fresh levels first, and then any edited ones."""
        fresh_key, parent_key, edit_key = jax.random.split(key, 3)
        total = max(self.num_candidates * n, _FEWEST_CANDIDATES)
        checks.size("num_candidates times the number of draws", total, maximum=2**24)
        if not (self.num_edits and space.can_mutate):
            return _fresh(fresh_key, space, total)
        num_lines = math.ceil(total // 2 / self.num_edits)  # Each edit of a line is a child.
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
