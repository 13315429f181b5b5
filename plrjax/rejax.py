"""A curriculum inside rejax's PPO."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from plrjax._core import checks
from plrjax._core.errors import needing
from plrjax._core.types import Key, PyTree
from plrjax.curricula.base import Curriculum
from plrjax.drop_in import Act, DropIn, DropInState
from plrjax.envs.adapters.gymnax import gymnax_adapters, num_step_values
from plrjax.envs.base import Env, check_env
from plrjax.rollouts import Decision


def in_rejax(ppo: Any, env: Env, curriculum: Curriculum) -> Any:
    """Returns a copy of rejax's PPO that trains on a curriculum's levels.

    The copy steps its environments through a ``DropIn``, which is given the PPO's policy, discount,
    lambda and length of rollouts. A ``Rewind`` gets that discount too. The copy evaluates as
    before, on the plain environment. In its train state, ``env_state`` is the ``DropInState``. This
    needs the extra ``rejax``.

    Args:
        ppo: A ``rejax.PPO``, or one of a subclass, as from ``create``.
        env: The environment to train on. ``from_gymnax(ppo.env, params=ppo.env_params)`` makes one
            of the PPO's own. Other ``params`` than the PPO's are refused.
        curriculum: The curriculum that draws the levels.

    Returns:
        A PPO of a subclass, with the further field ``curriculum``.
    """
    with needing("rejax"):
        import rejax

    checks.instance("ppo", ppo, rejax.PPO, "for rejax's other algorithms, use DropIn itself")
    checks.instance("curriculum", curriculum, Curriculum)
    check_env("env", env)
    if hasattr(ppo, "curriculum"):
        raise ValueError("this PPO has a curriculum already; give in_rejax the plain one")
    if num_step_values(env) != 5:
        raise ValueError(
            "rejax needs a step that returns five values; use gymnax 0.0.9, or a subclass of the "
            "environment whose step joins terminated and truncated"
        )
    base: Any = type(ppo)
    warned = set[str]()

    class WithCurriculum(base):
        curriculum: Any = struct.field(default=None)
        collecting: Any = struct.field(default=None)  # The train state, during a rollout.

        def drop_in(self) -> DropIn:
            """Makes the ``DropIn`` anew, since a ``vmap`` over PPOs traces their fields."""
            rates = {"gamma": self.gamma, "gae_lambda": self.gae_lambda}
            curriculum = self.curriculum
            if curriculum.needs().gamma is not None:
                curriculum = curriculum.replace(gamma=self.gamma)
            envs = DropIn(env, curriculum, update_every=self.num_steps, **rates)
            envs._warned = warned
            return envs

        def vmap_reset(self, keys: Key, params: Any) -> tuple[PyTree, DropInState]:
            _check_params(env, params)
            return self.drop_in().reset(keys)

        def vmap_step(self, keys: Key, state: DropInState, action: PyTree, params: Any) -> Any:
            return self.drop_in().step(keys, state, action, _policy(self, self.collecting))

        def collect_trajectories(self, ts: Any) -> Any:
            return base.collect_trajectories(self.replace(collecting=ts), ts)

    fields = {x.name: getattr(ppo, x.name) for x in dataclasses.fields(ppo)}
    return WithCurriculum(**fields, curriculum=curriculum)


def _check_params(env: Env, params: Any) -> None:
    """Raises if the PPO's ``env_params`` are not those that training would use in their place."""
    for adapter in (x for x in gymnax_adapters(env) if type(x.params) is type(params)):

        def check(given: Any, used: Any = adapter.params) -> None:
            for field in dataclasses.fields(used):
                leaves = (jax.tree.leaves(getattr(x, field.name)) for x in (given, used))
                if not all(map(np.allclose, *leaves)):
                    raise ValueError(
                        f"the PPO's env_params.{field.name} differs from the one that it would "
                        "train on; give from_gymnax the same params, or make that a level's field"
                    )

        if all(map(checks.is_concrete, jax.tree.leaves(params))):
            check(params)
        else:
            jax.debug.callback(check, params)


def _policy(ppo: Any, ts: Any) -> Act:
    """Returns the agent as it sees raw observations, with values in the units of raw rewards."""

    def act(key: Key, observation: jax.Array) -> Decision:
        if ppo.normalize_observations:
            observation = ppo.normalize_obs(ts.obs_rms_state, observation)
        value = ppo.critic.apply(ts.critic_ts.params, observation)
        if ppo.normalize_rewards:
            value /= ppo.normalize_rew(ts.rew_rms_state, jnp.float32(1))
        actor, logits = functools.partial(ppo.actor.apply, ts.actor_ts.params, observation), None
        if ppo.discrete:
            log_prob = jax.vmap(lambda x: actor(x, method="log_prob_entropy")[0], out_axes=1)
            logits = log_prob(jnp.arange(ppo.action_dim))
        return Decision(actor(key, method="act"), value=value, logits=logits)

    return act
