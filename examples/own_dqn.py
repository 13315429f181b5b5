"""A double DQN of your own with prioritized replay and n-step targets, which solves CartPole.

To try another buffer, change the line that makes ``replay``.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import plrjax
from plrjax.training import evaluate

NUM_ACTORS, NUM_STEPS, NUM_UPDATES, NUM_BATCHES, BATCH_SIZE = 16, 32, 300, 32, 128
GAMMA, N_STEP = 0.99, 3

env = plrjax.envs.from_gymnax("CartPole-v1")
levels = {"length": jnp.full(NUM_ACTORS, 0.5)}  # The standard pole, for every actor.
network = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(64), nn.relu, nn.Dense(2)])
optimizer = optax.adam(optax.linear_schedule(2e-3, 0.0, NUM_UPDATES * NUM_BATCHES))
replay = plrjax.PrioritizedReplay(100_000, num_streams=NUM_ACTORS, normalize_by="batch")
normalizer = plrjax.Normalizer()


class Item(NamedTuple):
    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    next_observation: jax.Array


class Learner(NamedTuple):
    params: dict
    target: dict
    moments: optax.OptState
    statistics: plrjax.NormalizerState
    buffer: plrjax.ReplayState


def q_values(params, statistics, observation):
    return network.apply(params, normalizer.apply(statistics, observation))


def policy(learner, epsilon):
    def act(key, memory, observation):
        best = q_values(learner.params, learner.statistics, observation).argmax(axis=1)
        flip = jax.random.bernoulli(key, epsilon / 2, best.shape)
        return memory, plrjax.Decision(best ^ flip)

    return plrjax.Policy(act)


def learn(learner, inputs):
    key, beta = inputs
    params, target, moments, statistics, buffer = learner
    batch = replay.sample(key, buffer, BATCH_SIZE, beta)
    window, valid = replay.window(buffer, batch.handle, N_STEP)
    ahead = plrjax.n_step(window.reward, window.terminated, window.truncated, valid, GAMMA)
    later, rows = ahead.pick(window.next_observation), jnp.arange(BATCH_SIZE)
    best = q_values(params, statistics, later).argmax(axis=1)
    goal = ahead.reward + ahead.discount * q_values(target, statistics, later)[rows, best]

    def loss(params):
        error = (
            q_values(params, statistics, batch.items.observation)[rows, batch.items.action] - goal
        )
        return jnp.mean(batch.weight * optax.huber_loss(error)), jnp.abs(error)

    gradient, priorities = jax.grad(loss, has_aux=True)(params)
    buffer = replay.update(buffer, batch.handle, priorities)
    change, moments = optimizer.update(gradient, moments)
    params = optax.apply_updates(params, change)
    target = optax.incremental_update(params, target, 0.05)
    return Learner(params, target, moments, statistics, buffer), None


def update(carry, inputs):
    (learner, actors), (key, progress) = carry, inputs
    play_key, learn_key = jax.random.split(key)
    explorer = policy(learner, epsilon=jnp.maximum(1 - 15 * progress, 0.01))
    actors, played, steps = plrjax.rollout(play_key, env, explorer, actors, NUM_STEPS)
    ending = played.terminated, played.truncated
    items = Item(
        steps.observation, steps.action, played.reward / 20, *ending, steps.next_observation
    )
    learner = learner._replace(
        # Column b continues actor b's stream. Only BalancedReplay reads the mode.
        buffer=replay.add(learner.buffer, items, mode=played.terminated),
        statistics=normalizer.update(learner.statistics, steps.observation),
    )
    betas = jnp.full(NUM_BATCHES, 0.4 + 0.6 * progress)
    learner, _ = jax.lax.scan(learn, learner, (jax.random.split(learn_key, NUM_BATCHES), betas))
    return (learner, actors), None


@jax.jit
def train_and_test(key):
    init_key, start_key, train_key, test_key = jax.random.split(key, 4)
    observation = jnp.zeros(4)
    params = network.init(init_key, observation)
    buffer = replay.init(Item(observation, 0, 0.0, False, False, observation))
    learner = Learner(params, params, optimizer.init(params), normalizer.init(observation), buffer)
    actors = plrjax.start(start_key, env, policy(learner, 1.0), levels)
    schedule = jax.random.split(train_key, NUM_UPDATES), jnp.linspace(0, 1, NUM_UPDATES)
    (learner, _), _ = jax.lax.scan(update, (learner, actors), schedule)

    hundred = {"length": jnp.full(100, 0.5)}
    return evaluate(
        test_key, env, policy(learner, 0.0), hundred, max_steps=500
    ).episode_return.mean()


if __name__ == "__main__":
    mean = train_and_test(jax.random.key(0))
    print(f"Mean return of 100 episodes: {mean:.0f} of 500. CartPole counts as solved at 475.")
