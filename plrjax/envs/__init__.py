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
from plrjax.envs.adapters.gymnax import from_gymnax
from plrjax.envs.base import Env, EnvStep
from plrjax.envs.tasks.bit_flipping import BitFlipping, BitLevel, RandomBits
from plrjax.envs.tasks.continuous_grid import ContinuousGrid
from plrjax.envs.tasks.crossed_controls import CrossedControls
from plrjax.envs.tasks.hypercube import Hypercube
from plrjax.envs.tasks.imagination import Imagination, disagreement
from plrjax.envs.wrappers import SuccessAtAnyStep, Transformed
from plrjax.envs.wrappers.difficulty import (
    IrrelevantFeatures,
    RewardDelay,
    RewardNoise,
    TransitionNoise,
)
from plrjax.envs.wrappers.pixels import FrameSkip, FrameStack, Grayscale, Resize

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
