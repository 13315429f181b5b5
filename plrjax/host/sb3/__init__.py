"""Curricula and prioritized replay for Stable-Baselines3. They need the extra ``sb3``.

Importing this package keeps JAX on the CPU, unless ``JAX_PLATFORMS`` says otherwise.
"""

from plrjax._core.errors import needing
from plrjax.host import beside_torch

with needing("sb3"):
    from plrjax.host.sb3.algorithms import PrioritizedDQN, PrioritizedSAC
    from plrjax.host.sb3.buffers import BalancedBuffer, PrioritizedBuffer
    from plrjax.host.sb3.curricula import CurriculumCallback, CurriculumVecEnv

beside_torch.keep_on_cpu()

__all__ = [
    "BalancedBuffer",
    "CurriculumCallback",
    "CurriculumVecEnv",
    "PrioritizedBuffer",
    "PrioritizedDQN",
    "PrioritizedSAC",
]
