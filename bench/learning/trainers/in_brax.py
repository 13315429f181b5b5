"""Brax's PPO on Playground's CartpoleSwingupSparse, with networks and batches that suit a CPU.

Both sides are evaluated on Playground's own wrappers, with no part of plrjax.
"""

import functools

import jax
import jax.numpy as jnp
from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo
from mujoco_playground import registry, wrapper

import plrjax

ENV_STEPS, LEARNED, GAMMA, TUNING_SEEDS = 2**23, 200, 0.995, (1000, 1001)
# A rate, an entropy bonus, and a factor on the rewards. Playground's config has 0.001, 0.01 and 10.
BOTH = [(rate, *rest) for rate in (0.001, 0.003) for rest in ((0.01, 10), (0.01, 0.1), (0.05, 0.1))]
# The best of those for the trainer alone is in a corner, so it also tries the settings beyond.
SETTINGS = {"alone": [*BOTH, (0.003, 0.15, 0.1), (0.01, 0.05, 0.1)], "rewind": BOTH}
OPTIONS = {
    "episode_length": 1000,
    "wrap_env": False,
    "num_envs": 128,
    "unroll_length": 32,
    "batch_size": 32,
    "num_minibatches": 32,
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
UPDATE_STEPS = OPTIONS["batch_size"] * OPTIONS["num_minibatches"] * OPTIONS["unroll_length"]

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
    unit = (OPTIONS["num_evals"] - 1) * UPDATE_STEPS
    ppo.train(
        env,
        int(ENV_STEPS / cost) // unit * unit,
        eval_env=eval_env,
        learning_rate=setting[0],
        entropy_cost=setting[1],
        reward_scaling=setting[2],
        seed=seed,
        progress_fn=lambda n, found: curve.append([n * cost, float(found["eval/episode_reward"])]),
        **OPTIONS,
    )
    jax.clear_caches()  # Or the compiled programs of all runs pile up.
    return {"curve": curve}
