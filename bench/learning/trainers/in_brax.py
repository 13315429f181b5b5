"""Brax's PPO on Playground's CartpoleSwingupSparse, with networks and batches that suit a CPU.

Both sides are evaluated on Playground's own wrappers, with no part of plrjax.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo
from mujoco_playground import registry, wrapper

import plrjax

ENV_STEPS, LEARNED, GAMMA = 2**23, 200, 0.995
SETTINGS = list(itertools.product((0.0003, 0.001), (0.001, 0.01, 0.05)))  # Rates, entropy bonuses.
OPTIONS = {
    "episode_length": 1000,
    "wrap_env": False,
    "num_envs": 128,
    "unroll_length": 32,
    "batch_size": 16,
    "num_minibatches": 8,
    "num_updates_per_batch": 4,
    "discounting": GAMMA,
    "max_grad_norm": 1.0,
    "normalize_observations": True,
    "num_eval_envs": 32,
    "num_evals": 9,
    "network_factory": functools.partial(
        networks.make_ppo_networks, value_hidden_layer_sizes=(64, 64)
    ),
}

if not hasattr(jax, "device_put_replicated"):  # Brax 0.14 calls it, and JAX 0.10 has removed it.
    jax.device_put_replicated = lambda tree, devices: jax.tree.map(
        lambda x: jnp.stack([x] * len(devices)), tree
    )


def environments(method):
    """Returns the environments to train and to evaluate on, and the cost of a training step."""
    own = registry.load("CartpoleSwingupSparse", config_overrides={"impl": "jax"})
    plain = wrapper.wrap_for_brax_training(own, episode_length=OPTIONS["episode_length"])
    if method == "alone":
        return plain, plain, 1.0
    env = plrjax.envs.from_playground(own)
    rewind = plrjax.Rewind(env, plrjax.Uniform(plrjax.Seeds()), gamma=GAMMA)
    # A program with a callback is not cached. So scouts are charged the most that they may play.
    return plrjax.envs.to_brax(env, rewind, copy_every=None), plain, 1 + rewind.explore


def run(method, setting, seed):
    (env, eval_env, cost), curve = environments(method), []
    # Brax rounds up to whole updates between evaluations, which would pass the budget.
    unit = (OPTIONS["num_evals"] - 1) * OPTIONS["num_envs"] * OPTIONS["unroll_length"]
    ppo.train(
        env,
        int(ENV_STEPS / cost) // unit * unit,
        eval_env=eval_env,
        learning_rate=setting[0],
        entropy_cost=setting[1],
        seed=seed,
        progress_fn=lambda n, found: curve.append([n * cost, float(found["eval/episode_reward"])]),
        **OPTIONS,
    )
    return {"curve": curve}
