"""Rewind in rejax's PPO. It needs `pip install 'plrjax[rejax]'`.

The lines marked + are all that it takes. The car is paid only at a goal which random driving hardly
ever reaches. rejax evaluates from true starts.
"""

import gymnax
import jax
import jax.numpy as jnp
import rejax

import plrjax  # +


class PaidAtTheGoal(gymnax.environments.MountainCar):
    def step_env(self, key, state, action, params):
        obs, state, _, done, info = super().step_env(key, state, action, params)
        return obs, state, jnp.float32(state.position >= params.goal_position), done, info

    def step(self, key, state, action, params):
        obs, state, reward, *flags, info = super().step(key, state, action, params)
        done = flags[0] | flags[-1]  # rejax needs gymnax's old form, with one flag.
        return obs, state, reward, done, info | {"success": reward}


options = {"total_timesteps": 2**19, "eval_freq": 2**19, "learning_rate": 3e-3, "num_epochs": 2}
ppo = rejax.PPO.create(env=PaidAtTheGoal(), normalize_observations=True, **options)
task = plrjax.envs.from_gymnax(ppo.env, params=ppo.env_params)  # +
ppo = plrjax.in_rejax(ppo, task, plrjax.Rewind(task, plrjax.Uniform(plrjax.Seeds())))  # +

_, (_, returns) = jax.jit(jax.vmap(ppo.train))(jax.random.split(jax.random.key(0), 4))
for seed, won in enumerate(returns[:, -1].mean(axis=1)):
    print(f"seed {seed}: {won:.0%} of the evaluation's episodes reached the goal")
