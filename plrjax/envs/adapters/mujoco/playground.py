"""MuJoCo Playground's environments as an ``Env``."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from plrjax._core import checks
from plrjax._core.errors import needing
from plrjax.envs.adapters.base import SuiteState, reporting_suite_errors, require, swapped
from plrjax.envs.adapters.mujoco.base import Simulation
from plrjax.envs.base import Env


def from_playground(
    env: Any, *, max_steps: int | None = None, config: Mapping[str, Any] | None = None
) -> Env:
    """Makes an ``Env`` of a MuJoCo Playground environment. It needs the extra ``playground``.

    A level is a dict with a ``"seed"`` that fixes the reset, physical parameters, or both. The
    parameters are ``mass``, ``friction``, ``damping``, ``gain`` and ``gravity``. Each is a value,
    or with ``_scale`` a factor, for the whole model or for one named body, geom, joint or actuator:
    ``{"pole_1.mass_scale": 2.0, "gravity": 3.7}``.

    A step that gives a NaN or an infinity is a termination with no reward, and sets
    ``info["diverged"]``. The rest of ``info`` is the state's ``metrics``.

    Args:
        env: A registered name, such as ``"CartpoleBalance"``, or an environment whose ``impl`` is
            ``"jax"``. The wrappers of ``wrap_for_brax_training`` are taken off. A wrapper with a
            ``randomization_fn`` is refused.
        max_steps: The time limit, in actions. ``None`` means the config's ``episode_length`` over
            its ``action_repeat``.
        config: The ``config_overrides`` to load the environment with. They need a name as ``env``.

    Returns:
        An ``Env`` whose actions are vectors from -1 to 1. Its ``parameters`` lists the names that a
        level may set.
    """
    with needing("playground"):
        from mujoco_playground import registry

    if isinstance(env, str):
        checks.one_of("the Playground environment", env, registry.ALL_ENVS)
        with reporting_suite_errors(env, "mujoco_playground"):
            env = registry.load(env, config_overrides={"impl": "jax", **(config or {})})
    elif config:
        raise ValueError("config can be given only with the name of an environment")
    require(env, "MuJoCo Playground", "mjx_model", "mj_model", "unwrapped")
    if (impl := env.mjx_model.impl.value) != "jax":
        raise ValueError(
            f"env must have the impl 'jax', got {impl!r}, whose environments share their contact "
            "buffers and cannot be reset one by one; load it with config_overrides={'impl': 'jax'}"
        )
    own = env.unwrapped._config
    length = getattr(env, "episode_length", own.get("episode_length", 1000))
    return _Playground.of(env, length, own.get("action_repeat", 1), max_steps)


class _Playground(Simulation):
    def _models(self) -> tuple[Any, Any, dict[str, str]]:
        return self.env.mjx_model, self.env.mj_model, {}

    def _changed(self, settings: dict[str, jax.Array]) -> contextlib.AbstractContextManager:
        # The model has no public setter. Playground's own randomisation replaces it too.
        return swapped(self.env.unwrapped, "_mjx_model", self.env.mjx_model.tree_replace(settings))

    def render(self, state: SuiteState) -> np.ndarray:
        data = state.inner.data
        pose = {name: getattr(data, name) for name in ("qpos", "mocap_pos", "mocap_quat")}
        return self._draw(self.env.mj_model, **pose)
