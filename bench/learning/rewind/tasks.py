"""The tasks, each with the learner that its preset gives it."""

import dataclasses

from gymnax.environments.bsuite import DeepSea

from plrjax import envs
from plrjax.runs import preset


def deep_sea(size):
    """Only the treasure pays more than 0, so that is success."""
    env = DeepSea(size)
    env = envs.from_gymnax(env, params=env.default_params.replace(max_steps_in_episode=size))
    return envs.Transformed(env, success=lambda step: step.reward > 0)


deep_sea_20, deep_sea_50 = deep_sea(20), deep_sea(50)
deep_sea_30 = deep_sea(30)


@dataclasses.dataclass(frozen=True)
class Task:
    """A preset with some options, a budget of steps, and the field of an evaluation to report."""

    preset: str
    options: dict
    env_steps: int
    measure: str = "success"

    def config(self, options):
        own = {"num_tasks": 0, "env_steps": self.env_steps} | self.options
        return preset(self.preset).replace(**own).replace(**options)


def _xland(name, env_steps):
    return Task(
        "xminigrid", {"env": f"xminigrid:MiniGrid-{name}", "ppo": {"cell": "gru"}}, env_steps
    )


def _scored(suite, env, env_steps):
    return Task(suite, {"env": env}, env_steps, "episode_return")


_FAR = {"goal_position": (0.0, 0.55), "force": (0.0004, 0.0012)}

TASKS = {
    "far-car": Task("mountain-car", {"box": _FAR}, 500_000),
    "deep-sea-20": Task("custom", {"env": f"{__name__}:deep_sea_20"}, 2_000_000),
    "deep-sea-50": Task("custom", {"env": f"{__name__}:deep_sea_50"}, 2_000_000),
    "deep-sea-30": Task("custom", {"env": f"{__name__}:deep_sea_30"}, 2_000_000),
    "door-key-8": _xland("DoorKey-8x8", 250_000),
    "unlock-pick-up": _xland("UnlockPickUp", 2_000_000),
    "door-key-16": _xland("DoorKey-16x16", 4_000_000),
    "blocked": _xland("BlockedUnlockPickUp", 8_000_000),
    "swing-up": _scored("playground", "playground:CartpoleSwingupSparse", 2_000_000),
    "acrobot": _scored("playground", "playground:AcrobotSwingupSparse", 10_000_000),
    "breakout": _scored("custom", "Breakout-MinAtar", 1_000_000),
    "freeway": _scored("custom", "Freeway-MinAtar", 1_000_000),
    "snake": _scored("jumanji", "jumanji:Snake-v1", 1_000_000),
    "mazes": Task("maze", {}, 8_000_000),
}
