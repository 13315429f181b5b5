"""PLR over the seeds of Gymnasium's FrozenLake, from a loop in plain NumPy.

Each seed makes one map. The agent sees the four cells around it, and learns a table by Q-learning.
"""

import gymnasium
import jax
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import plrjax
from plrjax.host import Stateful
from plrjax.host.gymnasium import CurriculumEnvs, LevelEnv

NUM_ENVS, NUM_SEEDS, SIZE = 16, 100, 4


class Lakes(gymnasium.Env):
    """FrozenLake, with a map for each seed. The agent sees which neighbours are holes or walls."""

    observation_space, action_space = gymnasium.spaces.Discrete(81), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        rows = generate_random_map(SIZE, p=0.75, seed=seed)
        self.lake = gymnasium.envs.toy_text.FrozenLakeEnv(desc=rows, is_slippery=False)
        self.cells = np.pad(self.lake.desc == b"H", 1) + 2 * np.pad(
            np.zeros((SIZE, SIZE), int), 1, constant_values=1
        )
        position, info = self.lake.reset(seed=seed)
        return self.view(position), info

    def step(self, action):
        position, *rest = self.lake.step(int(action))
        return self.view(position), *rest

    def view(self, position):
        row, column = np.add(divmod(position, SIZE), 1)
        around = self.cells[[row, row + 1, row, row - 1], [column - 1, column, column + 1, column]]
        return around @ [1, 3, 9, 27]


def make_env():
    return LevelEnv(gymnasium.wrappers.TimeLimit(Lakes(), 20))


config = plrjax.TaskPLR(plrjax.Finite(np.arange(NUM_SEEDS)), temperature=1.0)
curriculum = Stateful(config, config.init(jax.random.key(0), NUM_ENVS))
envs = gymnasium.vector.SyncVectorEnv([make_env] * NUM_ENVS)
envs = CurriculumEnvs(envs, curriculum, report=False)  # PLR's score needs our values.

rng, q = np.random.default_rng(0), np.zeros((81, 4))
observation, _ = envs.reset()
for update in range(31):
    observations, actions = [observation], []
    for _ in range(32):
        best = (q[observation] + 1e-6 * rng.random((NUM_ENVS, 4))).argmax(axis=1)
        actions.append(np.where(rng.random(NUM_ENVS) < 0.1, rng.integers(4, size=NUM_ENVS), best))
        observation, *_ = envs.step(actions[-1])
        observations.append(observation)

    drawn, steps = envs.take_rollout()
    values = q[np.array(observations)].max(axis=-1)
    steps = steps.replace(value=values[:-1], next_value=values[1:])
    curriculum.update(drawn, plrjax.add_advantages(steps, gamma=0.9, gae_lambda=0.9))

    targets = steps.reward + 0.9 * values[1:] * ~steps.terminated
    for t, i in zip(*np.nonzero(steps.valid), strict=True):  # The other steps were only resets.
        cell = observations[t][i], actions[t][i]
        q[cell] += 0.05 * (targets[t, i] - q[cell])
    if update % 10 == 0:
        won, seen = steps.reward[steps.done].mean(), curriculum.metrics()["share_seen"]
        print(f"update {update}: won {won:.0%} of episodes, and has seen {seen:.0%} of the maps")

favourite = curriculum.sample_weights().argmax()
print(
    f"Most replayed: seed {favourite}", *generate_random_map(SIZE, 0.75, int(favourite)), sep="\n"
)
