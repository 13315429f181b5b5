"""An environment that shows its level. Worker processes import it from here."""

import gymnasium

from plrjax.host.gymnasium import LevelEnv


class Counting(gymnasium.Env):
    """Shows ``length``, and pays it a step for that many. Even ones succeed, at a time limit."""

    observation_space = gymnasium.spaces.Discrete(10)
    action_space = gymnasium.spaces.Discrete(2)
    length, resets = 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.resets = self.length, self.resets + 1
        return self.length, {}

    def step(self, action):
        self.left -= 1
        done, even = self.left == 0, self.length % 2 == 0
        info = {"is_success": even} if done else {}
        return self.length, float(self.length), done and not even, done and even, info


def make():
    return LevelEnv(Counting())
