"""A ``Driven`` batch of environments, as the trainers of Brax and MuJoCo Playground take one."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from plrjax._core.control import when
from plrjax._core.errors import needing
from plrjax._core.types import Key, PyTree
from plrjax.curricula.base import Curriculum
from plrjax.envs.actions import Continuous
from plrjax.envs.base import Env
from plrjax.envs.driven import Driven, DrivenState

_STATE_KEY = "plrjax"


def to_brax(env: Env, curriculum: Curriculum, *, update_every: int = 32) -> Any:
    """Makes a Brax environment with a curriculum inside. It needs the extra ``brax``.

    The result batches, counts steps and resets by itself, so give it to Brax's ``train`` with
    ``wrap_env=False``. Each ``reset`` starts the curriculum afresh. So leave
    ``num_resets_per_eval`` at 0, and give an ``eval_env`` under ``Uniform``. Each device has a
    curriculum of its own.

    ``state.info["plrjax"]`` is the ``DrivenState``. With ``log_training_metrics=True``, Brax
    reports the curriculum's metrics as ``episode/curriculum/NAME``, and leaves out the episodes
    that ``Rewind`` restarted.

    Args:
        env: An ``Env`` whose action is a continuous vector, as ``from_playground`` and
            ``from_brax`` give.
        curriculum: A curriculum that ``Driven`` takes: one that needs no values and no scouting.
        update_every: The number of steps between two updates of the curriculum.

    Returns:
        A batched environment with the ``reset``, ``step``, ``action_size`` and ``observation_size``
        that Brax's trainers use.
    """
    with needing("brax"):
        from brax.envs import State

    driven = Driven(env, curriculum, update_every)
    if not (isinstance(env.action_space, Continuous) and len(env.action_space.shape) == 1):
        raise TypeError(f"Brax needs a vector of continuous actions, got {env.action_space}")
    return _ForBrax(driven, env.action_space.shape[0], State)


@dataclasses.dataclass(frozen=True, eq=False)
class _ForBrax:
    """A ``Driven`` with the ``info`` of Brax's ``EpisodeWrapper``, which Brax's trainers read."""

    driven: Driven
    action_size: int
    state_class: Any

    @property
    def observation_size(self) -> PyTree:
        observation = jax.eval_shape(lambda: self.driven.reset(jax.random.key(0), 1)[0])
        if isinstance(observation, dict):
            return jax.tree.map(lambda x: x.shape[1:], observation)
        return observation.shape[-1]

    def reset(self, rng: Key) -> Any:
        """Starts the curriculum and all episodes. Brax gives one key for each environment."""
        key, own_key = jax.random.split(rng[0])
        observation, state = self.driven.reset(own_key, len(rng))
        zeros = jnp.zeros(len(rng), jnp.float32)
        info: dict[str, PyTree] = dict.fromkeys(("steps", "truncation", "episode_done"), zeros)
        totals = {"sum_reward": zeros, "length": zeros} | self._metrics(state)
        info |= {"episode_metrics": totals, "rng": key, _STATE_KEY: state}
        return self.state_class(None, observation, zeros, zeros, {}, info)

    def step(self, state: Any, action: jax.Array) -> Any:
        key, own_key = jax.random.split(state.info["rng"])
        step = self.driven.step(own_key, state.info[_STATE_KEY], action)
        going_on, totals = 1 - state.done, state.info["episode_metrics"]
        totals = when(step.state.num_unseen == 0, lambda x: x | self._metrics(step.state), totals)
        steps, done = state.info["steps"] * going_on + 1, step.done.astype(jnp.float32)
        timed_out = (step.truncated & ~step.terminated).astype(jnp.float32)
        info = {
            "steps": steps,
            "truncation": timed_out,
            "episode_done": jnp.where(step.info.get("restarted", False), 0, done),  # For the logs.
            "episode_metrics": totals
            | {"sum_reward": totals["sum_reward"] * going_on + step.reward, "length": steps},
            "rng": key,
            _STATE_KEY: step.state,
        }
        return state.replace(
            obs=step.observation, reward=step.reward, done=done, info=state.info | info
        )

    def _metrics(self, state: DrivenState) -> dict[str, jax.Array]:
        shape, metrics = state.drawn.serial.shape, self.driven.metrics(state)
        return {f"curriculum/{k}": jnp.full(shape, x, jnp.float32) for k, x in metrics.items()}
