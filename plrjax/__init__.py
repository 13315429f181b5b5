"""Curricula and replay for reinforcement learning in JAX: what an agent trains on next.

The bundled agents, trainer and run folders are in ``plrjax.agents``, ``plrjax.training`` and
``plrjax.runs``, which load when you import them.
"""

from plrjax import envs
from plrjax._core.counters import Counter
from plrjax.curricula.accel import ACCEL, ACCELState
from plrjax.curricula.adr import ADR, ADRState
from plrjax.curricula.alp_gmm import ALPGMM, ALPGMMState
from plrjax.curricula.alp_history import Progress
from plrjax.curricula.base import Curriculum, CurriculumState, Ticket
from plrjax.curricula.finite import TaskTicket
from plrjax.curricula.level_buffer import LevelBuffer, LevelDraw
from plrjax.curricula.level_credit import LevelTicket
from plrjax.curricula.level_state import LevelBufferState
from plrjax.curricula.plr import PLR, PLRState
from plrjax.curricula.scouting import Play
from plrjax.curricula.sequential import Sequential, SequentialState
from plrjax.curricula.sfl import SFL, SFLState
from plrjax.curricula.task_plr import TaskPLR, TaskPLRState
from plrjax.curricula.task_sampler import TaskSampler
from plrjax.curricula.task_state import TaskSamplerState
from plrjax.curricula.teacher import Teacher, TeacherState, TeacherTicket
from plrjax.curricula.uniform import Uniform
from plrjax.mixtures.gaussians import Mixture
from plrjax.replay.balanced import BalancedReplay
from plrjax.replay.base import Replay, ReplayBatch, ReplayState
from plrjax.replay.normalizers import Normalizer, NormalizerState, RewardScaler, RewardScalerState
from plrjax.replay.prioritized import PrioritizedReplay
from plrjax.replay.ranked import RankedReplay
from plrjax.replay.returns import NStep, n_step
from plrjax.replay.uniform import UniformReplay
from plrjax.replay.unreal import UnrealReplay
from plrjax.rollouts import Actors, Decision, Policy, Steps, restart, rollout, start
from plrjax.sampling.handles import Handle
from plrjax.sampling.trees import MaxTree, MinTree, SumTree
from plrjax.scoring.scores import Score
from plrjax.scoring.trajectory import Trajectory, add_advantages
from plrjax.spaces import Box, Finite, Generated, Nested, Space

__version__ = "0.1.0"

__all__ = [
    "ACCEL",
    "ADR",
    "ALPGMM",
    "PLR",
    "SFL",
    "ACCELState",
    "ADRState",
    "ALPGMMState",
    "Actors",
    "BalancedReplay",
    "Box",
    "Counter",
    "Curriculum",
    "CurriculumState",
    "Decision",
    "Finite",
    "Generated",
    "Handle",
    "LevelBuffer",
    "LevelBufferState",
    "LevelDraw",
    "LevelTicket",
    "MaxTree",
    "MinTree",
    "Mixture",
    "NStep",
    "Nested",
    "Normalizer",
    "NormalizerState",
    "PLRState",
    "Play",
    "Policy",
    "PrioritizedReplay",
    "Progress",
    "RankedReplay",
    "Replay",
    "ReplayBatch",
    "ReplayState",
    "RewardScaler",
    "RewardScalerState",
    "SFLState",
    "Score",
    "Sequential",
    "SequentialState",
    "Space",
    "Steps",
    "SumTree",
    "TaskPLR",
    "TaskPLRState",
    "TaskSampler",
    "TaskSamplerState",
    "TaskTicket",
    "Teacher",
    "TeacherState",
    "TeacherTicket",
    "Ticket",
    "Trajectory",
    "Uniform",
    "UniformReplay",
    "UnrealReplay",
    "add_advantages",
    "envs",
    "n_step",
    "restart",
    "rollout",
    "start",
]
