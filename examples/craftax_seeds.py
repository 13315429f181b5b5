"""Robust PLR on Craftax-Classic, where a level is the seed of a world. Needs `pip install craftax`.

python craftax_seeds.py [updates]
"""

import sys

import jax
from craftax.craftax_env import make_craftax_env_from_name

import plrjax
from plrjax.agents import PPO, ActorCritic
from plrjax.training import Trainer, evaluate

num_updates = int(sys.argv[1]) if len(sys.argv) > 1 else 100

# `rollout` does the resets, so Craftax's own, which makes a world at every step, is left out.
craftax = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
env = plrjax.envs.from_gymnax(craftax)
worlds = plrjax.Generated(lambda key: {"seed": jax.random.bits(key)})
curriculum = plrjax.PLR(worlds, robust=True, capacity=256, score="positive_value_loss")
agent = PPO(ActorCritic(env.action_space, (128, 128)), learning_rate=1e-3, num_epochs=2)
trainer = Trainer(env, curriculum, agent, num_actors=32, num_steps=64, decay_updates=num_updates)


@jax.jit
def held_out_return(params):
    level_key, key = jax.random.split(jax.random.key(1))
    levels = worlds.sample_batch(level_key, 32)
    return evaluate(key, env, agent.policy(params), levels, max_steps=300).episode_return.mean()


init_key, train_key = jax.random.split(jax.random.key(0))
state, step = jax.jit(trainer.init)(init_key), jax.jit(trainer.step, donate_argnums=1)
print(f"Untrained: a return of {held_out_return(state.agent.params):.2f} on new worlds")
for key in jax.random.split(train_key, num_updates):
    state, metrics = step(key, state)
print(f"Trained: {held_out_return(state.agent.params):.2f}")
print(f"The buffer has {metrics['curriculum/size']} worlds")
