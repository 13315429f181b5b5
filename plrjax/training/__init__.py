"""Training loops and evaluation on held-out levels, all as pure functions."""

from plrjax.training.evaluation import Evaluation, WorstCase, evaluate, evaluate_worst
from plrjax.training.learner import Learner
from plrjax.training.paired import PAIRED, PAIREDState
from plrjax.training.trainer import Trainer, TrainState

__all__ = [
    "PAIRED",
    "Evaluation",
    "Learner",
    "PAIREDState",
    "TrainState",
    "Trainer",
    "WorstCase",
    "evaluate",
    "evaluate_worst",
]
