"""Curricula and replay for reinforcement learning in JAX: what an agent trains on next.

The bundled agents, trainer and run folders are in ``plrjax.agents``, ``plrjax.training`` and
``plrjax.runs``, which load when you import them.
"""

from plrjax import envs
from plrjax._core.counters import Counter
from plrjax._core.description import Needs, WarmUp
from plrjax.curricula.base import Curriculum, CurriculumState, ScoredLevels, Ticket
from plrjax.curricula.combined import CombinedState, PartTicket
from plrjax.curricula.forecast.curriculum import Forecast
from plrjax.curricula.forecast.proposer import Forecaster
from plrjax.curricula.forecast.tasks import TaskForecast
from plrjax.curricula.levels.accel import ACCEL, ACCELState
from plrjax.curricula.levels.buffer import LevelBuffer, LevelDraw
from plrjax.curricula.levels.edits import Edits
from plrjax.curricula.levels.plr import PLR, PLRState
from plrjax.curricula.levels.proposers import Feedback, Proposal, Proposer
from plrjax.curricula.levels.scoring import LevelTicket
from plrjax.curricula.levels.sfl import SFL, SFLState
from plrjax.curricula.levels.state import LevelBufferState
from plrjax.curricula.mixture import Mixture
from plrjax.curricula.restarts import Restarts, Visits
from plrjax.curricula.scouting import Play
from plrjax.curricula.stages import Stages, StagesState, Until
from plrjax.curricula.tasks.base import TaskTicket
from plrjax.curricula.tasks.mopps import MoPPS
from plrjax.curricula.tasks.outcomes import OutcomeState
from plrjax.curricula.tasks.plr import TaskPLR, TaskPLRState
from plrjax.curricula.tasks.progress import LearningProgress
from plrjax.curricula.tasks.sampler import TaskSampler
from plrjax.curricula.tasks.sequential import Sequential, SequentialState
from plrjax.curricula.tasks.state import TaskSamplerState
from plrjax.curricula.teachers.adr import ADR, ADRState
from plrjax.curricula.teachers.alp_gmm import ALPGMM, ALPGMMState
from plrjax.curricula.teachers.alp_history import Progress
from plrjax.curricula.teachers.base import Teacher, TeacherState, TeacherTicket
from plrjax.curricula.teachers.doraemon import DORAEMON, DORAEMONState
from plrjax.curricula.teachers.gmm.gaussians import GaussianMixture
from plrjax.curricula.tracker import EpisodeTracker, EpisodeTrackerState, FinishedEpisodes
from plrjax.curricula.uniform import Uniform
from plrjax.drop_in import DropIn, DropInState
from plrjax.rejax import in_rejax
from plrjax.replay.balanced import BalancedReplay
from plrjax.replay.base import Replay, ReplayBatch, ReplayState
from plrjax.replay.frames import FrameReplay
from plrjax.replay.hindsight import GoalHandle, HindsightReplay
from plrjax.replay.normalizers import Normalizer, NormalizerState, RewardScaler, RewardScalerState
from plrjax.replay.prioritized import PrioritizedReplay
from plrjax.replay.ranked import RankedReplay
from plrjax.replay.returns import NStep, n_step
from plrjax.replay.sequences import SequenceBatch, SequenceReplay
from plrjax.replay.uniform import UniformReplay
from plrjax.replay.unreal import UnrealReplay
from plrjax.rewind.curriculum import Rewind, RewindState
from plrjax.rollouts import Actors, Decision, Policy, Steps, play_episodes, restart, rollout, start
from plrjax.sampling.handles import Handle
from plrjax.sampling.trees import MaxTree, MinTree, SumTree
from plrjax.saving import old_fields as _old_fields  # noqa: F401  (Old pickles need it.)
from plrjax.saving import old_modules as _old_modules
from plrjax.scoring.regret import MNA, Regret
from plrjax.scoring.scorers import Scorer
from plrjax.scoring.scores import Score
from plrjax.scoring.spread import Spread
from plrjax.scoring.totals import Totals
from plrjax.scoring.trajectory import Trajectory, add_advantages
from plrjax.spaces import Box, Finite, Generated, Nested, Seeds, Space

__version__ = "0.2.0"

_old_modules.keep_importable(_old_modules.CORE)

__all__ = [
    "ACCEL",
    "ADR",
    "ALPGMM",
    "DORAEMON",
    "MNA",
    "PLR",
    "SFL",
    "ACCELState",
    "ADRState",
    "ALPGMMState",
    "Actors",
    "BalancedReplay",
    "Box",
    "CombinedState",
    "Counter",
    "Curriculum",
    "CurriculumState",
    "DORAEMONState",
    "Decision",
    "DropIn",
    "DropInState",
    "Edits",
    "EpisodeTracker",
    "EpisodeTrackerState",
    "Feedback",
    "FinishedEpisodes",
    "Finite",
    "Forecast",
    "Forecaster",
    "FrameReplay",
    "GaussianMixture",
    "Generated",
    "GoalHandle",
    "Handle",
    "HindsightReplay",
    "LearningProgress",
    "LevelBuffer",
    "LevelBufferState",
    "LevelDraw",
    "LevelTicket",
    "MaxTree",
    "MinTree",
    "Mixture",
    "MoPPS",
    "NStep",
    "Needs",
    "Nested",
    "Normalizer",
    "NormalizerState",
    "OutcomeState",
    "PLRState",
    "PartTicket",
    "Play",
    "Policy",
    "PrioritizedReplay",
    "Progress",
    "Proposal",
    "Proposer",
    "RankedReplay",
    "Regret",
    "Replay",
    "ReplayBatch",
    "ReplayState",
    "Restarts",
    "RewardScaler",
    "RewardScalerState",
    "Rewind",
    "RewindState",
    "SFLState",
    "Score",
    "ScoredLevels",
    "Scorer",
    "Seeds",
    "SequenceBatch",
    "SequenceReplay",
    "Sequential",
    "SequentialState",
    "Space",
    "Spread",
    "Stages",
    "StagesState",
    "Steps",
    "SumTree",
    "TaskForecast",
    "TaskPLR",
    "TaskPLRState",
    "TaskSampler",
    "TaskSamplerState",
    "TaskTicket",
    "Teacher",
    "TeacherState",
    "TeacherTicket",
    "Ticket",
    "Totals",
    "Trajectory",
    "Uniform",
    "UniformReplay",
    "UnrealReplay",
    "Until",
    "Visits",
    "WarmUp",
    "add_advantages",
    "envs",
    "in_rejax",
    "n_step",
    "play_episodes",
    "restart",
    "rollout",
    "start",
]
