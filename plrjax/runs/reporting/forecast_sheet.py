"""A picture of what Forecast's model has learned, and of how well it predicts."""

from typing import Any

import numpy as np

from plrjax.runs.reporting.curves import of_first_seed, style_against_steps
from plrjax.runs.storage.logs import Logs, Row, number, thinned

_MAX_UPDATES = 250
_QUALITIES = {"forecast_skill": "skill", "forecast_trust": "trust", "mean_outcome": "mean outcome"}


def draw_forecasts(panel: Any, run: Logs, snapshots: list[Row], names: list[str]) -> None:
    """Draws one replica's first and last forecasts against each measure, and its model's skill."""
    panel.suptitle("the outcome that its model expects on levels of the space", fontsize=10)
    *axes, last = panel.subplots(1, len(names) + 1, squeeze=False).flat
    times = {row["update"]: row["forecast"] for row in (snapshots[0], snapshots[-1])}
    for axis, name in zip(axes, names, strict=True):
        for (update, forecast), colour in zip(reversed(times.items()), ("C0", "0.7"), strict=False):
            points = np.array([forecast["measures"][name], forecast["outcomes"]], float)
            axis.plot(*points, ".", color=colour, markersize=4, label=f"update {update:,}")
        axis.set_xlabel(name.replace("_", " "), parse_math=False)
        axis.set_ylim(-0.02, 1.02)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].legend(frameon=False, fontsize="small")

    own = of_first_seed(run, snapshots[0].get("setting", 0), run.metrics())
    rows = thinned((row for row in own if row["update"]), _MAX_UPDATES)
    for name, label in _QUALITIES.items():
        values = [number(row.get(f"curriculum/{name}")) for row in rows]
        last.plot([row["env_steps"] for row in rows], values, label=label)
    style_against_steps(last, "on new levels")
    last.set_xlabel("environment steps")
    last.legend(frameon=False, fontsize="small")
