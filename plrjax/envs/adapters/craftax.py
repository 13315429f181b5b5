"""Craftax's environments as an ``Env``."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from plrjax._core import checks
from plrjax._core.errors import needing
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import Discrete
from plrjax.envs.adapters import gymnax_params
from plrjax.envs.adapters.base import SuiteEnv, SuiteState
from plrjax.envs.base import Env, EnvStep

_NAMES = [
    f"Craftax-{game}{kind}-v1" for game in ("", "Classic-") for kind in ("Symbolic", "Pixels")
]
_TILE_PIXELS = 16  # One of the sizes that Craftax has textures for.


def from_craftax(env: Any, *, params: Any = None) -> Env:
    """Makes an ``Env`` of a Craftax game. It needs the extra ``craftax``.

    A level is a dict with a ``"seed"`` that fixes the world, any of the game's parameters, such as
    ``"day_length"``, or both. Reaching ``max_timesteps`` is a time-out, and death a termination.

    Args:
        env: A name such as ``"Craftax-Classic-Symbolic-v1"``, or one of Craftax's own environments.
            For a wrapped environment, use ``from_gymnax``.
        params: The parameter values for what a level leaves out. ``None`` means
            ``env.default_params``.

    Returns:
        An ``Env`` with discrete actions, a ``max_steps`` and a ``render``.
    """
    with needing("craftax"):
        from craftax.craftax_env import make_craftax_env_from_name

    if isinstance(env, str):
        checks.one_of("the Craftax environment", env, _NAMES)
        env = make_craftax_env_from_name(env, auto_reset=False)
    if not any(cls.__module__.startswith("craftax.") for cls in type(env).__mro__):
        raise TypeError(
            f"env must be an environment of Craftax or its name, got a {type(env).__name__}; "
            "from_gymnax takes one that is wrapped"
        )
    for name in ("reset", "step"):
        if not getattr(env, name).__module__.startswith("craftax."):
            raise TypeError(
                f"{type(env).__name__} has a {name} of its own, which from_craftax would pass "
                f"over, as it calls {name}_env; from_gymnax takes such an environment"
            )
    params = env.default_params if params is None else params
    return _Craftax(env, Discrete(env.num_actions), int(params.max_timesteps), params)


@dataclasses.dataclass(frozen=True, eq=False)
class _Craftax(SuiteEnv):
    params: Any

    _has_one_limit = False

    def _reset(self, key: Key, fields: dict[str, PyTree]) -> tuple[PyTree, PyTree, PyTree]:
        observation, inner = self.env.reset_env(key, gymnax_params.override(self.params, fields))
        return observation, inner, fields

    def _step(self, key: Key, inner: PyTree, settings: PyTree, action: PyTree) -> EnvStep:
        params = gymnax_params.override(self.params, settings)
        observation, inner, reward, done, info = self.env.step_env(key, inner, action, params)
        ended = self.env.is_terminal(inner, params.replace(max_timesteps=inner.timestep + 1))
        return EnvStep(observation, inner, reward, ended, done & ~ended, info)

    def render(self, state: SuiteState) -> np.ndarray:
        return np.asarray(self._renderer(state.inner)).astype(np.uint8)

    @functools.cached_property
    def _renderer(self) -> Callable[[PyTree], jax.Array]:
        game = type(self.env.default_params).__module__.split(".")[1]
        module = importlib.import_module(f"craftax.{game}.renderer")
        return jax.jit(module.make_craftax_pixel_renderer(_TILE_PIXELS))
