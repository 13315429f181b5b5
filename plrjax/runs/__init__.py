"""The host side of training: presets, the run folder, progress and pictures."""

from plrjax.runs.config import ConfigError, PLROptions, PPOOptions, RunConfig
from plrjax.runs.display import plot_curves, results_table
from plrjax.runs.folder import Run
from plrjax.runs.loop import train
from plrjax.runs.presets import preset

__all__ = [
    "ConfigError",
    "PLROptions",
    "PPOOptions",
    "Run",
    "RunConfig",
    "plot_curves",
    "preset",
    "results_table",
    "train",
]
