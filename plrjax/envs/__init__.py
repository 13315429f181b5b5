"""The environment protocol, the adapter for gymnax, and the maze."""

from plrjax.envs import maze
from plrjax.envs.base import Continuous, Discrete, Env, EnvStep
from plrjax.envs.gymnax_adapter import from_gymnax
from plrjax.envs.wrappers import Transformed

__all__ = ["Continuous", "Discrete", "Env", "EnvStep", "Transformed", "from_gymnax", "maze"]
