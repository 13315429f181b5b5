"""The training step, and evaluation on held-out levels. Both are pure."""

from plrjax.training.evaluation import Evaluation, WorstCase, evaluate, evaluate_worst
from plrjax.training.trainer import Trainer, TrainState

__all__ = ["Evaluation", "TrainState", "Trainer", "WorstCase", "evaluate", "evaluate_worst"]
