"""The host side of training: presets, the run folder, evaluation, progress and pictures."""

from plrjax.runs.config import (
    ACCELOptions,
    ADROptions,
    ALPGMMOptions,
    ConfigError,
    DQNOptions,
    MazeOptions,
    PLROptions,
    PPOOptions,
    ReplayOptions,
    RunConfig,
    SFLOptions,
)
from plrjax.runs.display import evaluation_table, plot_curves, results_table
from plrjax.runs.evaluation import evaluate, read_mazes
from plrjax.runs.folder import Run
from plrjax.runs.loop import train
from plrjax.runs.presets import preset
from plrjax.runs.sheet import plot_levels

__all__ = [
    "ACCELOptions",
    "ADROptions",
    "ALPGMMOptions",
    "ConfigError",
    "DQNOptions",
    "MazeOptions",
    "PLROptions",
    "PPOOptions",
    "ReplayOptions",
    "Run",
    "RunConfig",
    "SFLOptions",
    "evaluate",
    "evaluation_table",
    "plot_curves",
    "plot_levels",
    "preset",
    "read_mazes",
    "results_table",
    "train",
]
