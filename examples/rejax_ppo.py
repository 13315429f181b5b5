"""Rewind in rejax's PPO. It needs `pip install rejax gymnax==0.0.9`.

The lines marked + are all that it takes, and the comment marked - is the line that they replace.
The car is paid only at a goal which random driving hardly ever reaches. rejax evaluates from true
starts.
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

    def get_obs(self, state, params=None, key=None):
        return jnp.array([(state.position + 0.5) / 0.5, state.velocity / 0.03])


env = PaidAtTheGoal()
task = plrjax.envs.from_gymnax(env)  # +
envs = plrjax.DropIn(task, plrjax.Rewind(task, plrjax.Uniform(plrjax.Seeds())))  # +


class PPO(rejax.PPO):  # +
    policy: object = None  # +

    def vmap_reset(self, keys, _):  # +
        return envs.reset(keys)  # +

    def vmap_step(self, keys, state, action, _):  # +
        return envs.step(keys, state, action, self.policy)  # +

    def collect_trajectories(self, ts):  # +
        def policy(key, obs):  # +
            action = self.actor.apply(ts.actor_ts.params, obs, key, method="act")  # +
            return action, self.critic.apply(ts.critic_ts.params, obs)  # +

        return rejax.PPO.collect_trajectories(self.replace(policy=policy), ts)  # +


options = {"total_timesteps": 2**19, "eval_freq": 2**19, "learning_rate": 3e-3, "num_epochs": 2}
# - ppo = rejax.PPO.create(env=env, **options)
ppo = PPO.create(env=env, **options)  # +
_, (_, returns) = jax.jit(jax.vmap(ppo.train))(jax.random.split(jax.random.key(0), 4))
for seed, won in enumerate(returns[:, -1].mean(axis=1)):
    print(f"seed {seed}: {won:.0%} of the evaluation's episodes reached the goal")
