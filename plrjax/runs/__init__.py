"""The host side of training: options, run folders, checkpoints, evaluation and reports."""

from plrjax.runs.config import (
    ACCELOptions,
    ADROptions,
    ALPGMMOptions,
    BitOptions,
    DQNOptions,
    MazeOptions,
    MultiTaskOptions,
    PLROptions,
    PPOOptions,
    ReplayOptions,
    RunConfig,
    SFLOptions,
)
from plrjax.runs.config_files import read_config
from plrjax.runs.curves import plot_curves
from plrjax.runs.errors import ConfigError, RunStopped
from plrjax.runs.evaluation import evaluate, read_mazes
from plrjax.runs.launch import resume, train
from plrjax.runs.presets import preset
from plrjax.runs.reporting.report import report
from plrjax.runs.run import Run, load
from plrjax.runs.sheet import plot_levels
from plrjax.runs.storage.saving import restore, save
from plrjax.runs.tables import evaluation_table, results_table

__all__ = [
    "ACCELOptions",
    "ADROptions",
    "ALPGMMOptions",
    "BitOptions",
    "ConfigError",
    "DQNOptions",
    "MazeOptions",
    "MultiTaskOptions",
    "PLROptions",
    "PPOOptions",
    "ReplayOptions",
    "Run",
    "RunConfig",
    "RunStopped",
    "SFLOptions",
    "evaluate",
    "evaluation_table",
    "load",
    "plot_curves",
    "plot_levels",
    "preset",
    "read_config",
    "read_mazes",
    "report",
    "restore",
    "results_table",
    "resume",
    "save",
    "train",
]
