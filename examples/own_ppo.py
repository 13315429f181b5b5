"""Rewind in a PPO of your own, on plain gymnax, flax and optax.

The lines marked + are all that it takes, and the comments marked - are the lines that they replace.
The car is paid only at a goal which random driving hardly ever reaches, so the plain PPO learns
nothing. Episodes last up to 200 steps, and rollouts 64.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax
from gymnax.wrappers import LogWrapper

import plrjax  # +

NUM_ENVS, NUM_STEPS, NUM_UPDATES, NUM_EPOCHS, GAMMA, LAMBDA = 64, 64, 200, 4, 0.99, 0.95


class PaidAtTheGoal(gymnax.environments.MountainCar):
    def step_env(self, key, state, action, params):
        obs, state, _, ended, info = super().step_env(key, state, action, params)
        return obs, state, jnp.float32(state.position >= params.goal_position), ended, info


env = LogWrapper(PaidAtTheGoal())
task = plrjax.envs.from_gymnax(env)  # +
envs = plrjax.DropIn(task, plrjax.Rewind(task, plrjax.Uniform(plrjax.Seeds())))  # +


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


def act(params, key, obs):
    log_probs, value = network.apply(params, obs)
    return jax.random.categorical(key, log_probs), value


def play_step(carry, keys):
    action, value = act(carry.params, keys[0], carry.obs)
    policy = jax.tree_util.Partial(act, carry.params)  # +
    # - obs, env_state, reward, *flags, info = jax.vmap(env.step)(keys[1:], carry.env_state, action)
    obs, env_state, reward, *flags, info = envs.step(keys[1:], carry.env_state, action, policy)  # +
    done = flags[0] | flags[-1]  # gymnax had one flag before 1.0, and has two now.
    record = carry.obs, action, value, reward, done, info
    return carry._replace(obs=obs, env_state=env_state), record


def advantages(value, reward, done, last_value):
    def back(later, step):
        (advantage, next_value), (value, reward, done) = later, step
        advantage = reward - value + GAMMA * ~done * (next_value + LAMBDA * advantage)
        return (advantage, value), advantage

    last = jnp.zeros_like(last_value), last_value
    return jax.lax.scan(back, last, (value, reward, done), reverse=True)[1]


def loss(params, obs, action, old_log_probs, advantage, target):
    log_probs, value = network.apply(params, obs)
    ratio = jnp.exp(((log_probs - old_log_probs) * nn.one_hot(action, 3)).sum(-1))
    advantage = nn.standardize(advantage, axis=(0, 1))
    gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    return (0.5 * optax.l2_loss(value, target) - gain - 0.01 * entropy).mean()


def update(carry, key):
    keys = jax.random.split(key, (NUM_STEPS, 1 + NUM_ENVS))
    carry, (obs, action, value, reward, done, info) = jax.lax.scan(play_step, carry, keys)
    advantage = advantages(value, reward, done, network.apply(carry.params, carry.obs)[1])
    batch = obs, action, network.apply(carry.params, obs)[0], advantage, value + advantage

    def epoch(_, carry):
        gradient = jax.grad(loss)(carry.params, *batch)
        change, opt_state = optimizer.update(gradient, carry.opt_state)
        return carry._replace(params=optax.apply_updates(carry.params, change), opt_state=opt_state)

    ended = info["returned_episode"]
    totals = jnp.array([info["returned_episode_returns"].sum(where=ended), ended.sum()])
    return jax.lax.fori_loop(0, NUM_EPOCHS, epoch, carry), totals


def train(key):
    network_key, reset_key, key = jax.random.split(key, 3)
    # - obs, env_state = jax.vmap(env.reset)(jax.random.split(reset_key, NUM_ENVS))
    obs, env_state = envs.reset(jax.random.split(reset_key, NUM_ENVS))  # +
    params = network.init(network_key, obs)
    first = Carry(params, optimizer.init(params), obs, env_state)
    return jax.lax.scan(update, first, jax.random.split(key, NUM_UPDATES))


if __name__ == "__main__":
    _, totals = jax.jit(jax.vmap(train))(jax.random.split(jax.random.key(0), 4))
    for seed, (won, played) in enumerate(totals[:, -25:].sum(axis=1)):
        print(f"seed {seed}: {won / played:.0%} of the last episodes reached the goal")
