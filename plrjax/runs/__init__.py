"""The host side of training: options, run folders, checkpoints, evaluation and reports."""

from plrjax._core.errors import ConfigError, RunStopped
from plrjax.runs.engine.evaluation import evaluate
from plrjax.runs.engine.launch import resume, train
from plrjax.runs.engine.watching import watch
from plrjax.runs.methods.base import Method, Setup
from plrjax.runs.methods.dqn import DQNOptions, ReplayOptions
from plrjax.runs.methods.plr import ACCELOptions, PLROptions
from plrjax.runs.methods.ppo import MultiTaskOptions, PPOOptions
from plrjax.runs.methods.sfl import SFLOptions
from plrjax.runs.methods.teachers import ADROptions, ALPGMMOptions
from plrjax.runs.options.config import BitOptions, MazeOptions, RunConfig
from plrjax.runs.options.config_files import read_config
from plrjax.runs.options.presets import preset
from plrjax.runs.reporting.curves import plot_curves
from plrjax.runs.reporting.report import report
from plrjax.runs.reporting.sheet import plot_levels
from plrjax.runs.reporting.tables import evaluation_table, results_table
from plrjax.runs.storage.level_files import read_mazes
from plrjax.runs.storage.run import Run, load
from plrjax.runs.storage.saving import restore, save
from plrjax.saving import old_modules as _old_modules

_old_modules.keep_importable(_old_modules.RUNS)

__all__ = [
    "ACCELOptions",
    "ADROptions",
    "ALPGMMOptions",
    "BitOptions",
    "ConfigError",
    "DQNOptions",
    "MazeOptions",
    "Method",
    "MultiTaskOptions",
    "PLROptions",
    "PPOOptions",
    "ReplayOptions",
    "Run",
    "RunConfig",
    "RunStopped",
    "SFLOptions",
    "Setup",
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
    "watch",
]
