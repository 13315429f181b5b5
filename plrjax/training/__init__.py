"""The training step, and evaluation on held-out levels. Both are pure."""

from plrjax.training.evaluation import Evaluation, evaluate
from plrjax.training.trainer import Trainer, TrainState

__all__ = ["Evaluation", "TrainState", "Trainer", "evaluate"]
