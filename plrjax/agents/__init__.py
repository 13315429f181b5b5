"""The bundled agent: PPO, its network and its action distributions."""

from plrjax.agents.distributions import Categorical, DiagonalGaussian
from plrjax.agents.encoders import MazeEncoder
from plrjax.agents.networks import ActorCritic
from plrjax.agents.ppo import PPO, PPOState

__all__ = ["PPO", "ActorCritic", "Categorical", "DiagonalGaussian", "MazeEncoder", "PPOState"]
