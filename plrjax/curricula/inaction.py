"""Tells from a curriculum's metrics that its draws are uniform in effect, and what to change.

This is plain Python, for a loop on the host. ``rename`` gives a field the name that users know.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from plrjax.curricula.adr import ADR
from plrjax.curricula.alp_gmm import ALPGMM
from plrjax.curricula.plr import PLR
from plrjax.curricula.sfl import SFL
from plrjax.curricula.task_plr import TaskPLR
from plrjax.curricula.task_sampler import TaskSampler

Numbers = Mapping[str, float]
Rename = Callable[[str], str]

_FEW_REPLAYS = 0.1  # The proportionate schedule replays as large a share of the draws as is seen.
_MANY_OUTCOMES = 2000


class WarmUp(NamedTuple):
    """What must be scored before a curriculum favours any level.

    Attributes:
        so_far: Reads from the metrics how many have been.
        fields: Those of the config that set ``needed``.
    """

    needed: int
    unit: str
    so_far: Callable[[Numbers], float]
    fields: tuple[str, ...]

    def message(self, delay: str, rename: Rename) -> str:
        return (
            f"draws are uniform in effect until {self.needed:,} {self.unit} have been scored, "
            f"which {delay}; see {' and '.join(map(rename, self.fields))}"
        )


def warm_up(config: Any) -> WarmUp | None:
    """``None`` for a curriculum that has none, or that gets through it by scouting."""
    if isinstance(config, ALPGMM):
        needed = config.num_bootstrap or config.fit_rate
        return WarmUp(needed, "draws", lambda x: x["num_outcomes"], ("num_bootstrap",))
    if isinstance(config, PLR) and not config.robust:
        needed, fields = round(float(config.min_fill) * config.capacity), ("min_fill", "capacity")
        return WarmUp(needed, "new levels", lambda x: max(x["num_offers"], x["size"]), fields)
    if not (count := _num_tasks(config)) or is_scouted(config):
        return None
    is_slow = config.replay_schedule == "proportionate"
    needed = round(max(float(config.rho), _FEW_REPLAYS * is_slow) * count)
    names = ("rho", "replay_schedule") if is_slow else ("rho",)
    return WarmUp(needed, "tasks", lambda x: round(x["share_seen"] * count), names)


def is_scouted(config: Any) -> bool:
    """Whether it finds its new levels in ``scout``."""
    return isinstance(config, SFL) or (isinstance(config, PLR | TaskPLR) and config.robust)


def reads_success(config: Any) -> bool:
    """Whether its scores are made of successes."""
    return isinstance(config, SFL) or _score(config)[1] == "learnability"


def causes(
    config: Any,
    metrics: Numbers,
    num_updates: int,
    patience: float,
    in_play: int = 0,
    rename: Rename = str,
) -> dict[str, str]:
    """A message for each cause of uniform draws, by a name for that cause.

    Args:
        patience: The updates that a warm-up may take.
        in_play: Levels that are being played, and may be scored at any moment.
    """
    if is_scouted(config) and not metrics["scouted_steps"]:
        return {"scout": "it finds its levels in scout, which has not been called"}
    if isinstance(config, PLR | SFL) and not config.replay_prob:
        return {"replay": f"no level is ever replayed, as {rename('replay_prob')} is 0"}
    if (warm := warm_up(config)) and (so_far := warm.so_far(metrics)) < warm.needed:
        total = math.ceil(num_updates * warm.needed / max(so_far + in_play, 1))
        if total > patience:
            delay = f"at this pace takes {total:,} updates"
            return {"warm-up": warm.message(delay, rename)}
        return {}
    if isinstance(config, ALPGMM) and metrics["num_fits"] and not metrics["top_alp"]:
        return {"range": f"all returns are equal, or clipped alike; see {rename('return_range')}"}
    if isinstance(config, ADR) and metrics["num_outcomes"] >= _MANY_OUTCOMES:
        fields = ", ".join(map(rename, ("start", "high_threshold", "return_range")))
        is_stuck = not metrics["num_expansions"] and metrics["openness"] < 1
        return {"range": f"no bound has moved out; see {fields}"} if is_stuck else {}
    if _has_equal_scores(config, metrics):
        field, _ = _score(config)
        equal = f"all scores are equal, at {metrics['top_score']:.3g}, so no level is favoured"
        return {"scores": f"{equal}; see {rename(field)}, and the rewards and success flags"}
    return {}


def scores_differ(metrics: Numbers) -> bool:
    """False too for a curriculum that keeps none."""
    top, mean = (metrics.get(name, 0) for name in ("top_score", "mean_score"))
    return not math.isclose(top, mean, rel_tol=1e-6)


def _has_equal_scores(config: Any, metrics: Numbers) -> bool:
    """Whether it keeps several scores, and they do not differ."""
    if not _score(config)[0]:
        return False
    count = round(metrics.get("size") or metrics.get("share_seen", 0) * _num_tasks(config))
    if isinstance(config, SFL) and metrics["top_score"]:  # It keeps only the best, which may tie.
        return False
    return count > 1 and not scores_differ(metrics)


def _num_tasks(config: Any) -> int:
    if isinstance(config, TaskPLR):
        return len(config.space)
    return config.num_tasks if isinstance(config, TaskSampler) and _score(config)[0] else 0


def _score(config: Any) -> tuple[str, Any]:
    """The field that has most say in its scores, and its value; ``""`` if it keeps none."""
    if isinstance(config, TaskSampler) and config.strategy not in ("random", "sequential"):
        return "strategy", config.strategy
    if isinstance(config, SFL):
        return "search_steps", config.search_steps
    return ("score", config.score) if isinstance(config, PLR | TaskPLR) else ("", None)
