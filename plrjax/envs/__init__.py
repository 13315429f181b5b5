"""The environment protocol, and the adapter for gymnax."""

from plrjax.envs.base import Continuous, Discrete, Env, EnvStep
from plrjax.envs.gymnax_adapter import from_gymnax
from plrjax.envs.wrappers import Transformed

__all__ = ["Continuous", "Discrete", "Env", "EnvStep", "Transformed", "from_gymnax"]
