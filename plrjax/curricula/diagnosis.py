"""The checks that several curricula's ``diagnose`` share, and the rule for when a loop warns.

This is plain Python, and reads metrics as numbers.
"""

import math
import warnings

from plrjax._core.description import (
    WARM_UP,
    Causes,
    Described,
    Numbers,
    all_needs,
    causes_of,
    under,
)
from plrjax._core.types import Scalar

EQUAL_SCORES = "scores"
"""The cause of uniform draws in a curriculum whose levels all have the same score."""

CHECK_AT = (10, 30, 100, 300, 1000)
"""The counts of updates after which a loop that is not a run calls ``warn_if_idle``."""

_PATIENCE = 100  # Updates that a warm-up may take without a warning.
_MANY_LEVELS = 1000  # A warm-up of fewer levels never gets a warning, however slow it is.
_FEW_DRAWS = 100  # After fewer draws, the scores may well be equal by chance.


def why_uniform(metrics: Numbers, num_scores: float, field: str, replay_prob: Scalar = 1) -> Causes:
    """Returns why a curriculum that replays its best levels favours none, if that is so.

    Args:
        num_scores: How many scores it has that ought to differ.
        field: The field that has the most say in those scores.
    """
    if not replay_prob:
        return {"replay": "no level is ever replayed, as `replay_prob` is 0"}
    if metrics.get("unseen_draws") == metrics.get("num_draws", 0):
        return {WARM_UP: "no level has been replayed yet"}
    if num_scores < 2 or scores_differ(metrics):
        return {}
    equal = f"all scores are equal, at {metrics['top_score']:.3g}, so no level is favoured"
    return {EQUAL_SCORES: f"{equal}; see `{field}`, and the rewards and success flags"}


def scores_differ(metrics: Numbers) -> bool:
    """Returns whether a curriculum, or any of its parts, has two scores that differ."""
    tops = (name for name in metrics if name.rpartition("/")[2] == "top_score")
    pairs = ((metrics[x], metrics.get(x.removesuffix("top_score") + "mean_score", 0)) for x in tops)
    return not all(math.isclose(top, mean, rel_tol=1e-6) for top, mean in pairs)


def kind_of(cause: str) -> str:
    """Returns a cause's own name, without the names of the parts that it was found in."""
    return cause.rpartition("/")[2]


def worth_a_warning(
    method: Described,
    metrics: Numbers,
    num_updates: int,
    patience: float,
    in_play: int = 0,
    smallest: int = 0,
) -> Causes:
    """Returns what ``method.diagnose`` finds, except the warm-ups that will end soon enough.

    Args:
        num_updates: The updates that have been made.
        patience: The updates that a warm-up may take.
        in_play: Levels that are being played, and so may be scored at any moment.
        smallest: A warm-up of fewer levels than this is never too slow.
    """
    causes = causes_of(method, metrics)
    due = {cause: message for cause, message in causes.items() if kind_of(cause) != WARM_UP}
    for path, needs in all_needs(method.needs()):
        if (warm_up := needs.warm_up) and warm_up.size >= smallest and path + WARM_UP in causes:
            so_far = warm_up.so_far(under(path, metrics)) + in_play
            total = math.ceil(num_updates * round(float(warm_up.size)) / max(so_far, 1))
            if total > patience and so_far < warm_up.size and not needs.scouting:
                pace = f"At this pace that takes {total:,} updates"
                due[path + WARM_UP] = f"{causes[path + WARM_UP]}. {pace}"
    return due


def warn_if_idle(method: Described, metrics: Numbers, num_updates: int, warned: set[str]) -> None:
    """Warns of each cause that ``diagnose`` finds and ``warned`` lacks, and adds it to that set."""
    if scores_differ(metrics):  # If they are equal later, all levels have been mastered.
        warned.add(EQUAL_SCORES)
    excused = EQUAL_SCORES in warned or metrics.get("num_draws", _FEW_DRAWS) < _FEW_DRAWS
    due = worth_a_warning(method, metrics, num_updates, _PATIENCE, 0, _MANY_LEVELS)
    for cause, message in due.items():
        if cause not in warned and not (excused and kind_of(cause) == EQUAL_SCORES):
            warned.add(cause)
            warnings.warn(f"{type(method).__name__}: {message}", stacklevel=5)
