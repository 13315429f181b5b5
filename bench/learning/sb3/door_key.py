"""MiniGrid's DoorKey, where only the goal pays: PPO in rooms of many sizes, and DQN in one."""

import functools

import gymnasium
import minigrid.envs
import numpy as np
import stable_baselines3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

import plrjax
from plrjax.host.gymnasium import LevelEnv
from plrjax.host.sb3 import BalancedBuffer, CurriculumCallback, CurriculumVecEnv, PrioritizedDQN

SIZES, NUM_ENVS, NUM_MARKS, MAX_STEPS = np.arange(5, 13), 16, 8, 100
DQN_SIZE, NUM_LAYOUTS = 5, 96
CURRICULA = {
    "none": None,
    "forecast": plrjax.Forecast,
    "plr": functools.partial(plrjax.TaskPLR, score="positive_value_loss", rho=0.5),
}
DQNS = {
    "none": stable_baselines3.DQN,
    "prioritized": PrioritizedDQN,
    "balanced": functools.partial(
        stable_baselines3.DQN,
        replay_buffer_class=BalancedBuffer,
        replay_buffer_kwargs={  # By the sign of the reward.
            "mode": lambda obs, later, action, reward, done, infos: np.sign(reward) + 1,
            "num_modes": 3,
        },
    ),
}


class DoorKey(minigrid.envs.DoorKeyEnv):
    """Each episode has a new layout. Unless a level sets the size, that is uniform."""

    def __init__(self, size=None):
        super().__init__(5, max_steps=MAX_STEPS, agent_view_size=5)
        self.size = size
        self.observation_space = gymnasium.spaces.Box(0, 1, (5 * 5 * 5,), np.float32)

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.width = self.height = self.size or int(self.np_random.choice(SIZES))
        return super().reset(options=options)

    def gen_obs(self):
        """Where the agent sees a wall, a door, a key and the goal, and whether a door is shut."""
        kind, _, state = super().gen_obs()["image"].T
        return np.float32([kind == 2, kind == 4, kind == 5, kind == 8, state > 0]).ravel()


def success(model, sizes):
    """On layouts from seeds of their own. PPO samples its actions, and DQN is greedy."""
    envs = list(map(DoorKey, np.resize(sizes, NUM_LAYOUTS).tolist()))
    is_greedy = isinstance(model, stable_baselines3.DQN)
    playing = {env: env.reset(seed=10**6 + i)[0] for i, env in enumerate(envs)}
    num_solved = 0
    while playing:
        actions, _ = model.predict(np.stack(list(playing.values())), deterministic=is_greedy)
        for env, action in zip(list(playing), actions, strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            num_solved += reward > 0
            if terminated or truncated:
                del playing[env]
    return num_solved / len(envs)


class Judge(BaseCallback):
    def __init__(self, sizes, budget):
        super().__init__()
        self.sizes, self.every, self.curve = sizes, budget // NUM_MARKS, []

    def _on_step(self):
        if self.num_timesteps % self.every == 0:
            self.curve.append([self.num_timesteps, success(self.model, self.sizes)])
        return True


def ppo(method, learning_rate, seed, budget=196_608):
    callbacks = [judge := Judge(SIZES, budget)]
    if CURRICULA[method]:
        curriculum = CURRICULA[method](plrjax.Finite({"size": SIZES}))
        env = DummyVecEnv([lambda: LevelEnv(DoorKey())] * NUM_ENVS)
        env = CurriculumVecEnv(env, curriculum, seed=seed)
        callbacks.append(CurriculumCallback())
    else:
        env = DummyVecEnv([DoorKey] * NUM_ENVS)
    options = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
    stable_baselines3.PPO("MlpPolicy", env, learning_rate, seed=seed, **options).learn(
        budget, callbacks
    )
    return {"curve": judge.curve}


def dqn(method, learning_rate, seed, budget=32_000):
    judge, env = Judge([DQN_SIZE], budget), DummyVecEnv([lambda: DoorKey(DQN_SIZE)] * 4)
    options = {"gamma": 0.95, "train_freq": 1, "target_update_interval": 500}
    options |= {"exploration_fraction": 0.5, "exploration_final_eps": 0.1}
    DQNS[method]("MlpPolicy", env, learning_rate, seed=seed, **options).learn(budget, judge)
    return {"curve": judge.curve}
