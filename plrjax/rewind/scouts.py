"""Plays actions that do not depend on the agent: random ones, or a demonstration's."""

import jax
import jax.numpy as jnp

from plrjax._core import checks
from plrjax._core.control import repeated, select, take
from plrjax._core.types import Key, PyTree
from plrjax.curricula.restarts import Restarts, Visits
from plrjax.envs.actions import ActionSpace, random_action
from plrjax.envs.base import Env
from plrjax.envs.wrappers import FixedStart
from plrjax.rollouts import Decision, Policy, rollout, start
from plrjax.sampling import noise
from plrjax.scoring.trajectory import Trajectory

_MAX_REPEATS = 64


def wander(key: Key, env: Env, restarts: Restarts) -> tuple[Trajectory, Visits]:
    """Plays random actions from kept states, for ``restarts.max_steps`` steps.

    An action is held for k steps or more with the chance 1 / k. Actions that change at every step
    cancel out, and would neither swing a car up a hill nor cross a room.
    """

    def act(key: Key, memory: PyTree, observations: PyTree) -> tuple[PyTree, Decision]:
        held, steps_left = memory
        pick, chance = noise.uniform(key, (2, len(steps_left)))
        action = select(steps_left > 0, held, take(pool, jnp.int32(pick * size)))
        action = _allowed(jax.random.fold_in(key, 1), env.action_space, observations, action)
        repeats = 1 / jnp.maximum(chance, 1 / _MAX_REPEATS)
        steps_left = jnp.where(steps_left > 0, steps_left, jnp.int32(repeats)) - 1
        return (action, steps_left), Decision(action)

    # Actions are drawn beforehand, since a draw inside the loop costs more than a small step.
    size, (pool_key, key) = restarts.max_steps * len(restarts.where), jax.random.split(key)
    pool = jax.vmap(random_action, (0, None))(jax.random.split(pool_key, size), env.action_space)
    env, policy = FixedStart(env), Policy(act, (take(pool, 0), jnp.int32(0)))
    actors = start(key, env, policy, take((restarts.observation, restarts.env_state), 0))
    _, trajectory, steps = rollout(key, env, policy, actors, restarts.max_steps, None, restarts)
    assert steps.visits is not None
    return trajectory, steps.visits


def _allowed(key: Key, space: ActionSpace, observations: PyTree, actions: PyTree) -> PyTree:
    """Replaces each action that its observation's mask forbids by a random one that it allows."""
    from plrjax.agents import heads, masks  # Loaded late, as the agents load optax.

    if (mask := masks.mask_of(observations)) is None:
        return actions
    head, n = heads.ActionHead(space), checks.batch_size("actions", actions)
    log_std = None if head.log_std_shape is None else jnp.zeros(head.log_std_shape, jnp.float32)
    uniform = head.distribution(jnp.zeros((n, head.num_outputs), jnp.float32), log_std)
    try:
        allowed = masks.masked(uniform, mask)
    except ValueError:  # The mask does not fit the actions, so no agent can obey it either.
        return actions
    return select(allowed.log_prob(actions) == -jnp.inf, allowed.sample(key), actions)


def replay(
    key: Key, env: Env, levels: PyTree, actions: PyTree
) -> tuple[PyTree, PyTree, Trajectory]:
    """Plays [T] actions on [1] levels. Returns the [T] observations, states and results."""
    policy = Policy(lambda _, t, seen: (t + 1, Decision(take(actions, t))), jnp.int32(0))
    start_key, key = jax.random.split(key)
    actors = start(start_key, env, policy, levels)
    first = repeated((actors.observation, actors.env_state), 1)
    nobody = Restarts(jnp.zeros(1, bool), *first, jnp.zeros((1, 1), jnp.int32), 1, keep_every=1)
    length = len(jax.tree.leaves(actions)[0])
    _, trajectory, steps = rollout(key, env, policy, actors, length, None, nobody)
    assert steps.visits is not None
    found = steps.visits.observation, steps.visits.env_state, trajectory
    return jax.tree.map(lambda x: x[:, 0], found)
