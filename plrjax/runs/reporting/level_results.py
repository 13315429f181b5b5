"""The files of ``plrjax eval --out``: each level's result, and the levels still failed."""

import collections
import io
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from plrjax import Box
from plrjax._core.control import take
from plrjax._core.types import PyTree
from plrjax.runs.problems import Problem
from plrjax.runs.reporting.heat_map import heat_map
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Row
from plrjax.runs.storage.outputs import Outputs
from plrjax.saving.snapshots import without_keys
from plrjax.training.evaluation import Evaluation, is_rejected, num_worst

RESULTS, FAILED, HEAT_MAP = "results.jsonl", "failed.jsonl", "heat_map.png"
RANDOM = "random"


class Played(NamedTuple):
    """A named set of levels, and their ``scores``, which have a leading axis over the replicas."""

    name: str
    levels: PyTree
    scores: Evaluation

    def means(self, measure: str) -> np.ndarray:
        """Returns each level's mean over the replicas, or NaN if any replica's is not finite."""
        values = self.scores.success if measure == "success" else self.scores.episode_return
        return np.where(is_rejected(self.scores), np.nan, values).mean(axis=0, dtype=float)


def check(out: Path, with_heat_map: bool = False) -> None:
    """Raises the errors that ``write`` would raise, before any level is played."""
    Outputs(out, "eval").check([RESULTS, FAILED, *[HEAT_MAP] * with_heat_map])


def write(
    out: Path, problem: Problem, sets: list[Played], measure: str, below: float | None, share: float
) -> None:
    """Writes every level's results, the failed levels, and for random levels of a box a heat map.

    A level has failed if its mean is NaN or is less than ``below``. If ``below`` is ``None``, the
    worst ``share`` of the other levels have failed instead.
    """
    rows = [row for played in sets for row in _rows(problem, played)]
    means = np.concatenate([played.means(measure) for played in sets])
    failed = _failed(rows, means, below, share)
    contents = {
        name: "".join(logs.to_json(row) + "\n" for row in chosen).encode()
        for name, chosen in ((RESULTS, rows), (FAILED, failed))
    }
    last = sets[-1].means(measure)
    if sets[-1].name == RANDOM and isinstance(problem.space, Box) and not np.isnan(last).all():
        figure = heat_map(problem.space, sets[-1].levels, last, measure)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
        contents[HEAT_MAP] = picture.getvalue()
    Outputs(out, "eval").write(contents)


def _failed(rows: list[Row], means: np.ndarray, below: float | None, share: float) -> list[Row]:
    """Returns the failed levels' rows, worst first.

    A level that was played several times is judged by the mean of all, and is listed by its worst
    row.
    """
    means = np.where(np.isnan(means), -np.inf, means)
    plays = collections.defaultdict(list)
    for i in np.argsort(means, kind="stable"):
        plays[str(rows[i]["level"])].append(i)
    levels = sorted((means[own].mean(), own[0]) for own in plays.values())
    if below is None:
        rejected = sum(mean == -np.inf for mean, _ in levels)
        return [rows[i] for _, i in levels[: rejected + num_worst(share, len(levels) - rejected)]]
    return [rows[i] for mean, i in levels if mean < below or mean == -np.inf]


def _rows(problem: Problem, played: Played) -> list[Row]:
    measures = jax.device_get(jax.jit(problem.describe)(played.levels))
    levels, scores = jax.device_get(without_keys(played.levels)), played.scores
    return [
        {
            "set": played.name,
            "level": problem.to_json(take(levels, i)),
            **({"success": scores.success[:, i].tolist()} if problem.has_success else {}),
            "return": scores.episode_return[:, i].tolist(),
            "measures": {name: values[i].item() for name, values in measures.items()},
        }
        for i in range(scores.success.shape[1])
    ]
