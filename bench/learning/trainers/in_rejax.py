"""rejax's PPO on the far mountain car, whose goal and force are drawn at each reset.

Both sides play the same plain gymnax environment, and are evaluated by rejax.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import rejax
from flax import struct
from gymnax.environments.classic_control import mountain_car

import plrjax

ENV_STEPS, LEARNED, NUM_EVALS = 2**20, 0.5, 8
RATES, ENTROPY_BONUSES = (0.0003, 0.001, 0.003), (0.0, 0.001, 0.003, 0.01)
SETTINGS = dict.fromkeys(("alone", "rewind"), tuple(itertools.product(RATES, ENTROPY_BONUSES)))
TUNING_SEEDS = range(1000, 1004)


@struct.dataclass
class State:
    car: mountain_car.EnvState
    goal_position: jax.Array
    force: jax.Array
    time: jax.Array


class FarCar(mountain_car.MountainCar):
    """Pays 1 at a goal from 0 to 0.55, to a car with a force from 0.0004 to 0.0012."""

    def reset_env(self, key, params):
        key, level_key = jax.random.split(key)
        goal, force = jax.random.uniform(level_key, (2,))
        obs, car = super().reset_env(key, params)
        return obs, State(car, 0.55 * goal, 0.0004 + 0.0008 * force, car.time)

    def step_env(self, key, state, action, params):
        params = params.replace(goal_position=state.goal_position, force=state.force)
        obs, car, _, ended, info = super().step_env(key, state.car, action, params)
        reward = jnp.float32((car.position >= state.goal_position) & (car.velocity >= 0))
        return obs, state.replace(car=car, time=car.time), reward, ended, info | {"success": reward}

    def step(self, key, state, action, params):
        obs, state, reward, *flags, info = super().step(key, state, action, params)
        return obs, state, reward, flags[0] | flags[-1], info


@functools.cache
def compiled(method):
    ppo = rejax.PPO.create(env=FarCar(), normalize_observations=True, num_epochs=4)
    evaluate, most_scouted = ppo.eval_callback, 0.0
    if method == "rewind":
        task = plrjax.envs.from_gymnax(ppo.env)
        ppo = plrjax.in_rejax(ppo, task, plrjax.Rewind(task, plrjax.Uniform(plrjax.Seeds())))
        most_scouted = ppo.curriculum.explore

    def point(algo, ts, key):
        cost = ts.global_step
        if method == "rewind":
            cost += ts.env_state.driven.curriculum.scouted_steps.as_float()
        return jnp.array([cost, evaluate(algo, ts, key)[1].mean()])

    each = int(ENV_STEPS / NUM_EVALS / (1 + most_scouted)) // ppo.iteration_size
    each *= ppo.iteration_size
    ppo = ppo.replace(eval_callback=point, eval_freq=each, total_timesteps=each * NUM_EVALS)

    def train(key, rate, bonus):
        return ppo.replace(learning_rate=rate, ent_coef=bonus).train(key)[1]

    return jax.jit(train)


def run(method, setting, seed):
    return {"curve": compiled(method)(jax.random.key(seed), *setting).tolist()}
