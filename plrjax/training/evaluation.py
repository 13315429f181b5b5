"""Evaluation of a policy on a set of levels, with every level counting equally."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks
from plrjax._core.control import select, take, when
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.envs.base import Env
from plrjax.envs.wrappers import FixedStart
from plrjax.rollouts import Actors, Policy, Steps, rollout, start
from plrjax.scoring.trajectory import Trajectory

_MAX_ACTORS = 4096  # More episodes than this are played in turns, which bounds memory.
_MAX_CHUNK = 256  # The most steps between two checks of whether every episode has ended.


class Evaluation(Node):
    """A policy's results on N levels, each as a mean over that level's episodes.

    Attributes:
        episode_return: [N] the mean return. An episode that did not finish counts with its return
            so far.
        success: [N] the share of episodes that the environment flagged as a success, or NaN if the
            environment has no such flag.
        finished: [N] the share of episodes that ended within ``max_steps``.
    """

    episode_return: Float[Array, "N"]
    success: Float[Array, "N"]
    finished: Float[Array, "N"]

    def metrics(self) -> Metrics:
        """Sums the results up over the levels.

        The worst levels are chosen and scored on the same episodes. So with few episodes for each
        level, luck makes those levels look somewhat worse than they are. ``evaluate_worst`` has no
        such bias.

        Returns:
            Scalars by name. ``success``, ``return`` and ``finished`` are means over the levels.
            ``worst_decile_success`` and ``worst_decile_return`` are means over the worst tenth of
            the levels. ``lowest_return`` and ``highest_return`` are those of single levels.
            ``num_rejected`` counts the levels whose result is NaN or infinite, which are left out
            of the others.
        """
        kept = ~is_rejected(self)
        num_kept = kept.sum(-1, keepdims=True, dtype=jnp.int32)
        is_worst = 10 * jnp.indices(kept.shape, jnp.int32)[-1] < num_kept
        metrics = {"finished": self.finished.mean(-1), "num_rejected": jnp.sum(~kept, -1)}
        for name, values in (("return", self.episode_return), ("success", self.success)):
            ordered = jnp.sort(jnp.where(kept, jnp.float32(values), jnp.nan))
            metrics[name] = jnp.mean(values, -1, where=kept)
            metrics[f"worst_decile_{name}"] = jnp.mean(ordered, -1, where=is_worst)
        returns = jnp.where(kept, jnp.float32(self.episode_return), jnp.nan)
        metrics["lowest_return"] = jnp.nanmin(returns, -1)
        return metrics | {"highest_return": jnp.nanmax(returns, -1)}


def is_rejected(results: Evaluation) -> Bool[Array, "N"]:
    """Returns a mask of the levels whose result is NaN or infinite.

    A NaN success counts only if another level has a finite one, since an environment without a
    success flag gives NaN for every level.
    """
    has_success = jnp.isfinite(results.success)
    lacks_success = has_success.any(-1, keepdims=True) & ~has_success
    return lacks_success | ~jnp.isfinite(results.episode_return)


def evaluate(
    key: Key, env: Env, policy: Policy, levels: PyTree, max_steps: int, num_episodes: int = 1
) -> Evaluation:
    """Plays exactly ``num_episodes`` episodes on each level, each for at most ``max_steps``.

    Counting every episode that fits in a rollout would favour the levels with short episodes.

    >>> import jax, plrjax
    >>> key = jax.random.key(0)
    >>> env, levels = plrjax.envs.BitFlipping(3), plrjax.envs.RandomBits(3).sample_batch(key, 8)
    >>> policy = Policy(lambda key, memory, x: (memory, plrjax.Decision(jnp.zeros(16, int))))
    >>> evaluate(key, env, policy, levels, max_steps=3, num_episodes=2).success.shape
    (8,)

    Args:
        key: A random key for the policy, the environment's steps and the resets.
        env: The environment.
        policy: The policy to evaluate, which gets a batch with a row for each episode in play.
        levels: [N, ...] the levels, stacked.
        max_steps: The most steps of one episode, which must be static under ``jit``. An episode
            that has not ended by then counts with its results so far.
        num_episodes: The number of episodes on each level, which must be static under ``jit``.

    Returns:
        [N] each level's mean return and success. Its ``metrics()`` sums them up.
    """
    max_steps = checks.count("max_steps", max_steps)
    num_episodes = checks.count("num_episodes", num_episodes)
    total = checks.batch_size("levels", levels) * num_episodes
    checks.size("levels times num_episodes", total)
    levels = jax.tree.map(jnp.asarray, levels)
    num_turns = math.ceil(total / _MAX_ACTORS)
    episodes = jnp.arange(num_turns * math.ceil(total / num_turns)) % total

    def turn(row: tuple[jax.Array, jax.Array]) -> Evaluation:
        (start_key, rollout_key), episodes = row
        actors = start(start_key, env, policy, take(levels, episodes // num_episodes))
        return _play_first_episodes(rollout_key, env, policy, actors, max_steps)

    def per_level(values: jax.Array) -> jax.Array:
        return values.ravel()[:total].reshape(-1, num_episodes).mean(axis=1, dtype=jnp.float32)

    turns = jax.random.split(key, (num_turns, 2)), episodes.reshape(num_turns, -1)
    return jax.tree.map(per_level, jax.lax.map(turn, turns))


def _play_first_episodes(
    key: Key, env: Env, policy: Policy, actors: Actors, max_steps: int
) -> Evaluation:
    """Plays each actor's first episode. A long limit is played in chunks, until all have ended."""
    num_chunks = math.ceil(max_steps / _MAX_CHUNK)
    length, starts = math.ceil(max_steps / num_chunks), (actors.observation, actors.env_state)

    def play(key: Key, actors: Actors, steps_left: ArrayLike) -> tuple[Actors, Evaluation]:
        actors = actors.replace(levels=starts)
        actors, trajectory, steps = rollout(key, FixedStart(env), policy, actors, length)
        return actors.replace(levels=None), first_episodes(trajectory, steps, steps_left)

    if num_chunks == 1:
        return play(key, actors, length)[1]

    def chunk(carry: tuple[Actors, Evaluation], row: tuple[Key, jax.Array]) -> PyTree:
        def go_on(carry: tuple[Actors, Evaluation]) -> tuple[Actors, Evaluation]:
            actors, latest = play(row[0], carry[0], row[1])
            latest = latest.replace(success=latest.success.astype(jnp.float32))
            return actors, select(carry[1].finished, carry[1], latest)

        return when(~carry[1].finished.all(), go_on, carry), None

    zeros = jnp.zeros_like(actors.episode_return)
    first = actors.replace(levels=None), Evaluation(zeros, zeros, zeros.astype(bool))
    rows = jax.random.split(key, num_chunks), max_steps - length * jnp.arange(num_chunks)
    return jax.lax.scan(chunk, first, rows)[0][1]


class WorstCase(NamedTuple):
    """The result of ``evaluate_worst``.

    Attributes:
        first_pass: [N] the results on all levels.
        indices: [K] the indices of the worst levels, the very worst first.
        second_pass: [K] the results of new episodes on those levels.
    """

    first_pass: Evaluation
    indices: Int[Array, "K"]
    second_pass: Evaluation


def evaluate_worst(
    key: Key,
    env: Env,
    policy: Policy,
    levels: PyTree,
    max_steps: int,
    num_episodes: int = 1,
    *,
    worst_share: float = 0.1,
    by: str = "success",
) -> WorstCase:
    """Chooses the worst levels on one pass, and scores them on a second.

    Scoring levels on the episodes that chose them would count bad luck as difficulty. A level whose
    result is NaN or infinite is chosen only after all the others, and ``first_pass.metrics()``
    counts such levels.

    Args:
        key: A random key for both passes.
        env: The environment.
        policy: The policy to evaluate, which gets a batch with a row for each episode in play.
        levels: [N, ...] the levels, stacked.
        max_steps: The most steps of one episode, as for ``evaluate``.
        num_episodes: The number of episodes on each level in each pass.
        worst_share: The share of the levels to choose, above 0 and at most 1. Their number is
            rounded up.
        by: Whether to order the levels by ``"success"`` or by ``"return"``. The other measure
            breaks ties. If the environment flags no success, the return alone decides.

    Returns:
        The results of both passes, and the indices of the worst levels.
    """
    checks.one_of("by", by, ("success", "return"))
    checks.positive("worst_share", worst_share)
    checks.fraction("worst_share", worst_share)
    first_key, second_key = jax.random.split(key)
    first = evaluate(first_key, env, policy, levels, max_steps, num_episodes)
    worst = worst_first(first, by)[: num_worst(worst_share, len(first.success))]
    chosen = take(jax.tree.map(jnp.asarray, levels), worst)
    return WorstCase(
        first, worst, evaluate(second_key, env, policy, chosen, max_steps, num_episodes)
    )


def num_worst(share: float, num_levels: int) -> int:
    """Returns a share of the levels, rounded up but not for a float's error: 0.07 of 100 is 7."""
    return math.ceil(share * num_levels * (1 - 1e-12))


def worst_first(results: Evaluation, by: str) -> Int[Array, "N"]:
    """Returns the levels' indices, worst first by ``"success"`` or by ``"return"``.

    The other measure breaks ties, and rejected levels come last.
    """
    columns = results.episode_return, jnp.nan_to_num(results.success)
    return jnp.lexsort((*(columns if by == "success" else columns[::-1]), is_rejected(results)))


def first_episodes(
    trajectory: Trajectory, steps: Steps, max_steps: ArrayLike = 2**30
) -> Evaluation:
    """Returns each actor's first episode's results, as they stand at its end or ``max_steps``."""
    last = trajectory.done.at[-1].set(True).argmax(axis=0, keepdims=True)
    last = jnp.minimum(last, max_steps - 1)
    outcomes = (steps.episode_return, _success(trajectory), trajectory.done)
    return Evaluation(*(jnp.take_along_axis(x, last, axis=0)[0] for x in outcomes))


def episode_metrics(
    trajectory: Trajectory, steps: Steps, where: Bool[Array, "B"] | None = None
) -> Metrics:
    """Returns the mean return and success of a rollout's finished episodes, or NaN if none ended.

    Episodes are averaged for each actor first, so that a level with short episodes counts only
    once. Success is NaN if the environment flags none. ``num_rejected`` counts the episodes that
    are left out because their return is NaN or infinite.
    """
    done = trajectory.done if where is None else trajectory.done & where[None]
    kept = done & jnp.isfinite(steps.episode_return)

    def mean(values: jax.Array) -> jax.Array:
        known = kept & jnp.isfinite(values)
        count = known.sum(axis=0, dtype=jnp.float32)
        total = jnp.where(known, jnp.float32(values), 0).sum(axis=0)
        return (total / jnp.maximum(count, 1)).sum() / (count > 0).sum(dtype=jnp.float32)

    return {
        "episodes": done.sum(dtype=jnp.float32),
        "num_rejected": jnp.sum(done & ~kept),
        "return": mean(steps.episode_return),
        "success": mean(_success(trajectory)),
    }


def _success(trajectory: Trajectory) -> jax.Array:
    if trajectory.success is None:
        return jnp.full(trajectory.reward.shape, jnp.nan, jnp.float32)
    return trajectory.success
