"""Forecast: a model chooses the new levels, and a buffer replays the hardest that were possible."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from plrjax._core import checks, rules
from plrjax._core.arrays import gather_rows, spread_of
from plrjax._core.config import part, static
from plrjax._core.control import put
from plrjax._core.description import Causes, Numbers, row_by_row
from plrjax._core.types import THREEFRY, Key, Metrics, PyTree
from plrjax.curricula.base import Curriculum, ScoredLevels, check_rollout
from plrjax.curricula.diagnosis import why_uniform
from plrjax.curricula.forecast.model import Model, ModelState
from plrjax.curricula.forecast.proposer import Forecaster
from plrjax.curricula.forecast.settings import LevelSettings
from plrjax.curricula.levels.plr import PLR, PLRState
from plrjax.curricula.levels.scoring import LevelTicket
from plrjax.scoring import outcomes
from plrjax.scoring.scorers import Scorer
from plrjax.scoring.totals import Totals
from plrjax.scoring.trajectory import Trajectory

_DECAY = 0.8  # The share of a level's earlier outcomes that remains after each episode.
_STALENESS_COEF = 0.1
_NUM_SHOWN = 128  # Levels that a snapshot has the forecasts of.


class Forecast(LevelSettings, Curriculum[PLRState, LevelTicket]):
    """Learns to predict the agent's outcome on a level, and draws those that are just within reach.

    Forecast needs only returns or success flags, works over any space, and scouts nothing. A draw
    is either a new level or a replay. A ``Forecaster`` chooses each new level among candidates.
    Replays come from a buffer, by the rank of::

        score = best ** (1 / 8) (1 - mean)

    ``best`` is the level's highest outcome, and ``mean`` its recent mean, in which the model's
    forecast counts as the first episode. So one lucky success is replayed at once, long before a
    model could learn from it, and a level that has never had a good outcome is not.

    >>> import jax, plrjax
    >>> forecast, key = Forecast(plrjax.Box({"height": (0.0, 1.0)})), jax.random.key(0)
    >>> def step(state, key):
    ...     state, drawn = forecast.sample(key, state, 32)
    ...     played = Trajectory.from_episodes(drawn.levels["height"] < 0.5)
    ...     return forecast.update(state, drawn, played), None
    >>> state, _ = jax.lax.scan(step, forecast.init(key, 32), jax.random.split(key, 30))
    >>> forecast.predict(state, {"height": jnp.array([0.1, 0.9])}).round(1).tolist()
    [1.0, 0.0]

    Attributes:
        space: The space that levels come from. If it can mutate levels, they grow beyond what it
            would draw.
        replay_prob: The share of draws that are replays from the buffer.
        capacity: The most levels that the buffer holds.
    """

    _: dataclasses.KW_ONLY
    replay_prob: rules.Fraction = 0.3
    capacity: rules.Size = static(default=1024)

    def init(self, key: Key, num_actors: int) -> PLRState:
        return self._plr().init(key, num_actors)

    def sample(
        self, key: Key, state: PLRState, n: int, where: ArrayLike | None = None
    ) -> tuple[PLRState, LevelTicket]:
        return self._plr().sample(key, _own(state), n, where)

    def update(self, state: PLRState, drawn: LevelTicket, trajectory: Trajectory) -> PLRState:
        trajectory = check_rollout(drawn, trajectory, LevelTicket)
        own, has_success = _own(state).proposer, trajectory.success is not None
        score = _Unmastered(part(self, Model), own.model, has_success, own.most_rows)
        return self._plr().replace(score=score).update(state, drawn, trajectory)

    @row_by_row
    def predict(self, state: PLRState, levels: PyTree) -> Float[Array, "n"]:
        """Computes the outcome that the model expects on each of some levels.

        Args:
            state: The curriculum's state.
            levels: [n] levels, with the shapes and dtypes of the space's own.

        Returns:
            [n] the expected outcomes, from 0 to 1.
        """
        return part(self, Forecaster).predict(_own(state).proposer, levels)

    def metrics(self, state: PLRState) -> Metrics:
        """Computes scalars to log.

        Args:
            state: The curriculum's state.

        Returns:
            The metrics of ``PLR``, and the metrics of ``Forecaster``.
        """
        return self._plr().metrics(_own(state)) | part(self, Forecaster).metrics(state.proposer)

    def scored_levels(self, state: PLRState) -> ScoredLevels:
        return self._plr().scored_levels(state)

    def diagnose(self, metrics: Numbers) -> Causes:
        return why_uniform(metrics, metrics["size"], "outcome")

    def snapshot(self, state: PLRState) -> dict[str, PyTree]:
        """Shows what the model expects on some typical levels.

        Args:
            state: The curriculum's state.

        Returns:
            ``forecast``, with [128] fixed ``levels`` of the space and their expected ``outcomes``.
        """
        levels = self.space.sample_batch(jax.random.key(2, impl=THREEFRY), _NUM_SHOWN)
        return {"forecast": {"levels": levels, "outcomes": self.predict(state, levels)}}

    def _plr(self) -> PLR:
        score = _Unmastered(part(self, Model))
        own = {"score": score, "proposer": part(self, Forecaster), "min_fill": 0.0}
        return part(self, PLR, staleness_coef=_STALENESS_COEF, **own)


class _Unmastered(Scorer):
    """The score of ``Forecast``. The fields after ``model`` are needed only in ``update``."""

    model: Model
    learned: ModelState | None = None
    has_success: bool = static(default=False)
    most_rows: int = static(default=0)

    def init(self) -> PyTree:
        return {name: jnp.float32(0) for name in ("weight", "mean", "best")}

    def signal(self, trajectory: Trajectory) -> Float[Array, "T B"]:
        return outcomes.signal(trajectory)

    def score(self, memory: PyTree, totals: Totals, levels: PyTree) -> tuple[PyTree, jax.Array]:
        assert self.learned is not None
        learned, count = self.learned, totals.episodes
        results = self.model.results(learned, totals, self.has_success)
        outcome, is_new = self.model.outcomes(learned, results), memory["weight"] == 0

        # Most rows may be padding. A level that is left out here goes by its own outcome alone.
        rows, found = spread_of(is_new & (totals.steps > 0), self.most_rows)
        forecast = self.model.predict(learned, gather_rows(levels, rows), rows < 0).mean
        rows = jnp.where(jnp.arange(len(rows)) < found, rows, len(is_new))
        mean = put(jnp.where(is_new, outcome, memory["mean"]), rows, forecast)
        weight = jnp.where(is_new, 1, memory["weight"] * _DECAY**count) + count
        mean += (outcome - mean) * count / weight
        best = jnp.maximum(memory["best"], outcome)
        return {"weight": weight, "mean": mean, "best": best}, best ** (1 / 8) * (1 - mean)


def _own(state: PLRState) -> PLRState:
    if not hasattr(checks.state(state, PLRState, "Forecast").proposer, "model"):
        raise TypeError("state must come from Forecast.init, got that of a PLR")
    return state
