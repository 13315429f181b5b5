"""Brax's environments as an ``Env``."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks
from plrjax._core.errors import needing
from plrjax.envs.adapters.base import SuiteState, require, swapped
from plrjax.envs.adapters.mujoco.base import Simulation
from plrjax.envs.base import Env

_EPISODE_LENGTH = 1000  # The default of brax.envs.create.
_CREATE_OPTIONS = {"action_repeat", "auto_reset", "batch_size", "episode_length"}


def from_brax(env: Any, *, max_steps: int | None = None, **options: Any) -> Env:
    """Makes an ``Env`` of a Brax environment. It needs the extra ``brax``.

    Levels, ``info`` and ``parameters`` are as for ``from_playground``, with any of Brax's backends.

    Args:
        env: A registered name, such as ``"hopper"``, or an environment. The wrappers that
            ``brax.envs.create`` adds are taken off. A wrapper with a ``randomization_fn`` is
            refused.
        max_steps: The time limit, in actions. ``None`` means that of the environment's
            ``EpisodeWrapper``, or 1,000 if it has none.
        **options: The environment's options, such as ``backend="spring"``. They need a name as
            ``env``.

    Returns:
        An ``Env`` whose actions are vectors from -1 to 1.
    """
    with needing("brax"):
        from brax import envs

    if isinstance(env, str):
        checks.one_of("the Brax environment", env, envs._envs)
        for name in options.keys() & _CREATE_OPTIONS:
            raise ValueError(
                f"{name} is an option of brax.envs.create, and not of the environment; give "
                "from_brax the result of create"
            )
        env = envs.get_environment(env, **options)
    elif options:
        raise ValueError(f"{min(options)} can be given only with the name of an environment")
    require(env, "Brax", "action_size", "observation_size", "unwrapped")
    return _Brax.of(env, getattr(env, "episode_length", _EPISODE_LENGTH), 1, max_steps)


class _Brax(Simulation):
    """A Brax environment. Its ``System`` is an MJX model, with some fields copied for backends."""

    def _models(self) -> tuple[Any, Any, dict[str, str]]:
        require(self.env, "Brax with a physical model", "sys")
        system, backend, ignored = self.env.sys, self.env.backend, {}
        if backend in ("spring", "positional"):
            ignored["damping"] = f"the {backend} backend does not read it"
            if system.spring_mass_scale == 1:
                ignored["mass"] = f"the {backend} backend gives each of this model's bodies 1 kg"
        if backend != "mjx":  # A user may have changed the copies alone.
            biases = jnp.stack([system.actuator.bias_q, system.actuator.bias_qd], axis=1)
            own = {
                "body_mass": system.body_mass.at[1:].set(system.link.inertia.mass),
                "dof_damping": system.dof.damping,
                "actuator_gainprm": system.actuator_gainprm.at[:, 0].set(system.actuator.gain),
                "actuator_biasprm": jnp.zeros_like(system.actuator_biasprm).at[:, 1:3].set(biases),
                "actuator_biastype": np.ones_like(system.actuator_biastype),  # Affine.
                "opt.gravity": system.gravity,
            }
            system = system.tree_replace(own)
        return system, system.mj_model, ignored

    def _changed(self, settings: dict[str, jax.Array]) -> contextlib.AbstractContextManager:
        old = self.env.sys
        new, copies = old.tree_replace(settings), {}
        if "body_mass" in settings:
            mass = old.link.inertia.mass
            ratios = new.body_mass[1:] / jnp.where(mass > 0, mass, 1)
            copies["link.inertia.mass"] = new.body_mass[1:]
            copies["link.inertia.i"] = old.link.inertia.i * ratios[:, None, None]
            copies["link.invweight"] = new.body_invweight0[1:, 0]
            copies["dof.invweight"] = new.dof_invweight0
        if "dof_damping" in settings:
            copies["dof.damping"] = new.dof_damping
        if "opt.gravity" in settings:
            copies["gravity"] = new.opt.gravity
        if "actuator_gainprm" in settings:
            copies["actuator.gain"] = new.actuator_gainprm[:, 0]
            copies["actuator.bias_q"] = new.actuator_biasprm[:, 1]
            copies["actuator.bias_qd"] = new.actuator_biasprm[:, 2]
        if self.env.backend != "mjx":
            new = new.tree_replace(copies)
        return swapped(self.env.unwrapped, "sys", new)

    def render(self, state: SuiteState) -> np.ndarray:
        return self._draw(self.env.sys.mj_model, qpos=state.inner.pipeline_state.q)
