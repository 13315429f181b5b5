"""How well a policy does, with every level counting equally."""

import math

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from plrjax._core import checks
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.envs.base import Env
from plrjax.rollouts import Policy, Steps, rollout, start
from plrjax.scoring.trajectory import Trajectory


class Evaluation(struct.PyTreeNode):
    """Each level's mean over its episodes.

    Attributes:
        episode_return: An episode that did not finish counts with its return so far.
        success: The share of episodes that were a success.
        finished: The share that ended within ``max_steps``.
    """

    episode_return: Float[Array, "N"]
    success: Float[Array, "N"]
    finished: Float[Array, "N"]

    def metrics(self) -> Metrics:
        """Means over all levels, and over the worst tenth of them by each measure.

        The worst levels are chosen and scored on the same episodes, so with few episodes a level
        luck makes them look somewhat worse than they are.
        """
        worst = math.ceil(self.success.shape[-1] / 10)
        metrics = {"finished": self.finished.mean(-1)}
        for name, values in (("return", self.episode_return), ("success", self.success)):
            metrics[name] = values.mean(-1)
            metrics[f"worst_decile_{name}"] = jnp.sort(values)[..., :worst].mean(-1)
        return metrics


def evaluate(
    key: Key, env: Env, policy: Policy, levels: PyTree, max_steps: int, num_episodes: int = 1
) -> Evaluation:
    """Plays exactly ``num_episodes`` episodes on each level, each for at most ``max_steps``.

    Counting every episode that fits in a rollout would favour the levels with short ones.
    """
    checks.size("max_steps", max_steps)
    checks.size("num_episodes", num_episodes)
    checks.batch_size("levels", levels)
    start_key, rollout_key = jax.random.split(key)
    levels = jax.tree.map(lambda x: jnp.repeat(x, num_episodes, axis=0), levels)
    actors = start(start_key, env, policy, levels)
    _, trajectory, steps = rollout(rollout_key, env, policy, actors, max_steps)
    last = trajectory.done.at[-1].set(True).argmax(axis=0)

    def per_level(values: jax.Array) -> jax.Array:
        at_end = jnp.take_along_axis(values, last[None], axis=0)
        return at_end.reshape(-1, num_episodes).mean(axis=1, dtype=jnp.float32)

    outcomes = (steps.episode_return, _success(trajectory, steps), trajectory.done)
    return Evaluation(*map(per_level, outcomes))


def episode_metrics(trajectory: Trajectory, steps: Steps) -> Metrics:
    """Return and success of a rollout's finished episodes; NaN if there are none.

    They are averaged for each actor first, so that a level with short episodes counts only once.
    """
    count = trajectory.done.sum(axis=0, dtype=jnp.float32)

    def mean(values: jax.Array) -> jax.Array:
        total = jnp.where(trajectory.done, values, 0).sum(axis=0, dtype=jnp.float32)
        return (total / jnp.maximum(count, 1)).sum() / (count > 0).sum(dtype=jnp.float32)

    return {
        "episodes": count.sum(),
        "return": mean(steps.episode_return),
        "success": mean(_success(trajectory, steps)),
    }


def _success(trajectory: Trajectory, steps: Steps) -> jax.Array:
    return steps.episode_return > 0 if trajectory.success is None else trajectory.success
