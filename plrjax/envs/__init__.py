"""The environment protocol, the adapter for gymnax, the bundled tasks, and wrappers."""

from plrjax.envs import maze
from plrjax.envs.actions import (
    ActionSpace,
    Continuous,
    Discrete,
    MultiDiscrete,
    Simplex,
    random_action,
)
from plrjax.envs.base import Env, EnvStep
from plrjax.envs.bit_flipping import BitFlipping, BitLevel, RandomBits
from plrjax.envs.continuous_grid import ContinuousGrid
from plrjax.envs.crossed_controls import CrossedControls
from plrjax.envs.difficulty import IrrelevantFeatures, RewardDelay, RewardNoise, TransitionNoise
from plrjax.envs.gymnax_adapter import from_gymnax
from plrjax.envs.hypercube import Hypercube
from plrjax.envs.imagination import Imagination, disagreement
from plrjax.envs.pixels import FrameSkip, FrameStack, Grayscale, Resize
from plrjax.envs.wrappers import SuccessAtAnyStep, Transformed

__all__ = [
    "ActionSpace",
    "BitFlipping",
    "BitLevel",
    "Continuous",
    "ContinuousGrid",
    "CrossedControls",
    "Discrete",
    "Env",
    "EnvStep",
    "FrameSkip",
    "FrameStack",
    "Grayscale",
    "Hypercube",
    "Imagination",
    "IrrelevantFeatures",
    "MultiDiscrete",
    "RandomBits",
    "Resize",
    "RewardDelay",
    "RewardNoise",
    "Simplex",
    "SuccessAtAnyStep",
    "Transformed",
    "TransitionNoise",
    "disagreement",
    "from_gymnax",
    "maze",
    "random_action",
]
