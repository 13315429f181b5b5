"""PLR in a PPO of your own, on plain gymnax, flax and optax. The lines marked PLR are all it takes.

Each actor draws a new task whenever its episode ends, in the middle of a rollout. Episodes last up
to 200 steps and rollouts 32, so a task's score is put together over several updates.

This is plain PLR. With robust=True, also call curriculum.scout before each rollout's draws.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

import plrjax

NUM_ACTORS, NUM_STEPS, NUM_UPDATES, NUM_EPOCHS = 64, 32, 125, 4

env, default_params = gymnax.make("MountainCar-v0")
tasks = plrjax.Box({"goal_position": (-0.4, 0.5), "force": (0.0007, 0.0015)}).grid(12)
curriculum = plrjax.TaskPLR(plrjax.Finite(tasks), temperature=1.0, rho=0.5)  # PLR


class Network(nn.Module):
    @nn.compact
    def __call__(self, obs):
        x = (obs - jnp.array([-0.5, 0.0])) / jnp.array([0.5, 0.03])
        x = nn.tanh(nn.Dense(32)(nn.tanh(nn.Dense(32)(x))))
        head = nn.Dense(4, kernel_init=nn.initializers.zeros)(x)
        return nn.log_softmax(head[..., :3]), head[..., 3]


network = Network()
optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-3))


class Carry(NamedTuple):
    params: Any
    opt_state: Any
    obs: jax.Array
    env_state: Any
    plr: plrjax.TaskPLRState
    drawn: plrjax.Ticket


@jax.vmap
def reset(key, level):
    return env.reset(key, default_params.replace(**level))


@jax.vmap
def step(key, env_state, action, level):
    return env.step(key, env_state, action, default_params.replace(**level))


def play_step(carry, keys):
    log_probs, value = network.apply(carry.params, carry.obs)
    action = jax.random.categorical(keys[0], log_probs)
    # gymnax resets a finished episode by itself. That is enough here, since MountainCar starts
    # alike on every task. If your starts depend on the task, reset again on the new task.
    obs, env_state, _, terminated, truncated, info = step(
        keys[2:], carry.env_state, action, carry.drawn.levels
    )
    record = plrjax.Trajectory(
        reward=terminated.astype(float),
        terminated=terminated,
        truncated=truncated,
        value=value,
        next_value=network.apply(carry.params, info["final_observation"])[1],
        logits=log_probs,
    )
    plr, new = curriculum.sample(keys[1], carry.plr, NUM_ACTORS, where=record.done)  # PLR
    drawn = carry.drawn.merge(new, where=record.done)  # PLR
    after = carry._replace(obs=obs, env_state=env_state, plr=plr, drawn=drawn)
    return after, (carry.obs, action, record, carry.drawn)  # The ticket this step was played on.


def loss(params, obs, action, trajectory):
    log_probs, value = network.apply(params, obs)
    ratio = jnp.exp(((log_probs - trajectory.logits) * nn.one_hot(action, 3)).sum(-1))
    advantage = nn.standardize(trajectory.advantage, axis=(0, 1))
    gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
    value_error = optax.l2_loss(value, trajectory.value + trajectory.advantage)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    return (0.5 * value_error - gain - 0.01 * entropy).mean()


@jax.jit
def update(carry, key):
    keys = jax.random.split(key, (NUM_STEPS, 2 + NUM_ACTORS))
    carry, (obs, action, trajectory, tickets) = jax.lax.scan(play_step, carry, keys)
    trajectory = plrjax.add_advantages(trajectory, gamma=0.99, gae_lambda=0.95)
    carry = carry._replace(plr=curriculum.update(carry.plr, tickets, trajectory))  # PLR

    def epoch(_, carry):
        gradient = jax.grad(loss)(carry.params, obs, action, trajectory)
        change, opt_state = optimizer.update(gradient, carry.opt_state)
        return carry._replace(params=optax.apply_updates(carry.params, change), opt_state=opt_state)

    counts = jnp.array([trajectory.terminated.sum(), trajectory.done.sum()])
    return jax.lax.fori_loop(0, NUM_EPOCHS, epoch, carry), counts


@jax.jit
def init(key):
    network_key, plr_key, draw_key, reset_key = jax.random.split(key, 4)
    plr = curriculum.init(plr_key, NUM_ACTORS)  # PLR
    plr, drawn = curriculum.sample(draw_key, plr, NUM_ACTORS)  # PLR
    obs, env_state = reset(jax.random.split(reset_key, NUM_ACTORS), drawn.levels)
    params = network.init(network_key, obs)
    return Carry(params, optimizer.init(params), obs, env_state, plr, drawn)


carry, totals = init(jax.random.key(0)), 0
for i, key in enumerate(jax.random.split(jax.random.key(1), NUM_UPDATES), start=1):
    carry, counts = update(carry, key)
    totals += counts
    if i % 25 == 0:
        seen = 1 - carry.plr.sampler.unseen.mean()
        print(f"update {i}: {seen:.0%} of tasks seen, {totals[0] / totals[1]:.0%} of episodes won")
        totals = 0
