"""The bundled agents, PPO and DQN, with their networks and action distributions."""

from plrjax.agents.base import Agent, AgentState
from plrjax.agents.distributions import Categorical, DiagonalGaussian
from plrjax.agents.dqn import DQN, DQNState, Transition
from plrjax.agents.encoders import MazeEncoder
from plrjax.agents.networks import ActorCritic, QNetwork
from plrjax.agents.ppo import PPO, PPOState

__all__ = [
    "DQN",
    "PPO",
    "ActorCritic",
    "Agent",
    "AgentState",
    "Categorical",
    "DQNState",
    "DiagonalGaussian",
    "MazeEncoder",
    "PPOState",
    "QNetwork",
    "Transition",
]
