"""Jumanji's environments as an ``Env``."""

import contextlib
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks
from plrjax._core.errors import needing
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import ActionSpace, Continuous, Discrete, MultiDiscrete, clip_action
from plrjax.envs.adapters.base import SuiteEnv, SuiteState, require, swapped
from plrjax.envs.adapters.wrapping import KnownWrappers
from plrjax.envs.base import Env, EnvStep

_WRAPPERS = KnownWrappers(
    packages=("jumanji",),
    inner="_env",
    removed=("AutoResetWrapper", "VmapAutoResetWrapper", "VmapWrapper"),
    kept=("MultiToSingleWrapper", "Wrapper"),
)


def from_jumanji(env: Any) -> Env:
    """Makes an ``Env`` of a Jumanji environment. It needs the extra ``jumanji``.

    A level is a dict with a ``"seed"`` that fixes the instance, or a ``"state"`` from one of the
    environment's generators. Jumanji reports most time-outs as terminations; here they are told
    apart. The rewards of several agents are summed.

    Observations keep their ``action_mask``, which the bundled agents obey. Where it masks whole
    combinations of choices, as in Sudoku or Tetris, an action is one integer: the index of a
    combination in the mask, which is flattened.

    Args:
        env: A registered name, such as ``"Snake-v1"``, or an environment.

    Returns:
        An ``Env`` with a ``render``, whose ``max_steps`` is the game's ``time_limit`` or ``None``.
    """
    with needing("jumanji"):
        import jumanji

    if isinstance(env, str):
        checks.one_of("the Jumanji environment", env, sorted(jumanji.registered_environments()))
        env = jumanji.make(env)
    require(env, "Jumanji", "action_spec", "observation_spec", "unwrapped")
    env, _ = _WRAPPERS.unwrap(env)
    mask = getattr(env.observation_spec, "action_mask", None)
    actions, joint = _actions(env.action_spec, None if mask is None else tuple(mask.shape))
    return _Jumanji(env, actions, getattr(env.unwrapped, "time_limit", None), joint)


def _actions(spec: Any, mask: tuple[int, ...] | None) -> tuple[ActionSpace, tuple[int, ...] | None]:
    """Returns the action space, and the choices' sizes if one action combines several choices."""
    if not hasattr(spec, "minimum"):
        raise TypeError(
            f"action_spec, a {type(spec).__name__}, cannot be converted: it needs bounds"
        )
    low, high = (np.broadcast_to(x, spec.shape).ravel() for x in (spec.minimum, spec.maximum))
    if jnp.issubdtype(spec.dtype, jnp.floating):
        return Continuous(spec.shape, tuple(low), tuple(high)), None
    if low.any():
        raise TypeError(f"action_spec cannot be converted: its choices start at {low}, not at 0")
    sizes = tuple(int(x) + 1 for x in high)
    if not spec.shape:
        return Discrete(sizes[0]), None
    if mask == sizes:
        return Discrete(math.prod(sizes)), sizes
    if mask is not None and len(mask) == 2:  # MultiCVRP's bound is one past its last node.
        sizes = tuple(min(size, mask[1]) for size in sizes)
    return MultiDiscrete(sizes), None


@dataclasses.dataclass(frozen=True, eq=False)
class _Jumanji(SuiteEnv):
    joint: tuple[int, ...] | None

    def _reset(self, key: Key, fields: dict[str, PyTree]) -> tuple[PyTree, PyTree, PyTree]:
        core = self.env.unwrapped
        generators = [name for name in ("generator", "_generator") if name in vars(core)]
        with contextlib.ExitStack() as stack:
            for name, given in fields.items():
                checks.one_of("a level's field", name, ["seed", "state"][: 1 + bool(generators)])
                fixed = _Fixed(getattr(core, generators[0]), given)
                stack.enter_context(swapped(core, generators[0], fixed))
            state, first = self.env.reset(key)
        return self._shown(first.observation), state, None

    def _step(self, key: Key, inner: PyTree, settings: PyTree, action: PyTree) -> EnvStep:
        spec, action = self.env.action_spec, clip_action(self.action_space, action)
        if self.joint is not None:
            action = jnp.stack(jnp.unravel_index(action, self.joint))
        with contextlib.ExitStack() as stack:
            if self.max_steps is not None:  # With a step to spare, any ending is the game's own.
                stack.enter_context(swapped(self.env.unwrapped, "time_limit", self.max_steps + 1))
            state, after = self.env.step(inner, jnp.asarray(action, spec.dtype).reshape(spec.shape))
        ended = after.last() & jnp.all(after.discount == 0)
        observation, reward = self._shown(after.observation), jnp.sum(after.reward)
        return EnvStep(observation, state, reward, ended, after.last() & ~ended, after.extras or {})

    def _shown(self, observation: PyTree) -> PyTree:
        if self.joint is None:
            return observation
        return observation._replace(action_mask=observation.action_mask.ravel())

    def render(self, state: SuiteState) -> Any:
        from matplotlib import pyplot

        image = self.env.render(jax.tree.map(jnp.asarray, state.inner))
        return pyplot.gcf() if image is None else image  # The default viewers return nothing.


@dataclasses.dataclass(frozen=True)
class _Fixed:
    """A stand-in for a Jumanji generator, which always gives the same state."""

    generator: Any
    state: PyTree

    def __call__(self, *arguments: Any, **options: Any) -> PyTree:
        return jax.tree.map(lambda x: x, self.state)  # A reset may change it in place.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.generator, name)
