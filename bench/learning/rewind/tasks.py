"""The tasks, each with the learner that its preset gives it, and the methods."""

import dataclasses
from collections.abc import Callable

import jax
from gymnax.environments.bsuite import DeepSea

from plrjax import envs
from plrjax.envs import maze
from plrjax.runs import preset


def deep_sea(size):
    """Only the treasure pays more than 0, so that is success."""
    env = DeepSea(size)
    env = envs.from_gymnax(env, params=env.default_params.replace(max_steps_in_episode=size))
    return envs.Transformed(env, success=lambda step: step.reward > 0)


deep_sea_20, deep_sea_50 = deep_sea(20), deep_sea(50)


def published_mazes():
    """Returns jaxued's eight test mazes, 32 times each."""
    from bench.peers.libraries.jaxued_peer import published_text

    return jax.tree.map(lambda x: x.repeat(32, axis=0), maze.from_text(published_text()))


BONUS_SIZES = 0.3, 0.03, 3.0  # A tie goes to the first.
_UNIFORM = {"curriculum": "uniform"}
_REWIND = {"curriculum": "rewind", "rewind": _UNIFORM}
_BONUS = _UNIFORM | {"agent": f"{__package__}.bonus:BONUS"}
METHODS = {
    "uniform": _UNIFORM,
    "rewind": _REWIND,
    **{f"bonus-{size:g}": _BONUS | {"bonus": {"size": size}} for size in BONUS_SIZES},
    "no-scouts": _REWIND | {"rewind": _UNIFORM | {"explore": 0.0}},
    "no-rarity": _REWIND | {"rewind": _UNIFORM | {"explore": 0.0, "rare_share": 0.0}},
    "no-regret": _REWIND | {"rewind": _UNIFORM | {"rare_share": 1.0}},
    "no-random-first": _REWIND | {"rewind": _UNIFORM | {"random_first": False}},
    "forecast": {"curriculum": "forecast"},
    "rewind-forecast": _REWIND | {"rewind": {"curriculum": "forecast"}},
}
_COMPARED = "uniform", "bonus", "rewind"
_ABLATED = "no-scouts", "no-rarity", "no-regret", "no-random-first"
_AROUND = "forecast", "rewind-forecast"
_UNSCALED = {"normalize_observations": False, "scale_rewards": False}


@dataclasses.dataclass(frozen=True)
class Task:
    """A preset with some options, and a budget of steps.

    Attributes:
        bonus_from: The task whose tuning seeds choose the size of the bonus.
        measure: The field of an ``Evaluation`` to report.
        levels: Makes the levels to evaluate on, if they are not the preset's held-out ones.
    """

    preset: str
    options: dict
    env_steps: int
    bonus_from: str
    measure: str = "success"
    num_seeds: int = 10
    methods: tuple[str, ...] = _COMPARED
    levels: Callable | None = None

    def config(self, options):
        config = preset(self.preset)
        own = {"num_tasks": 0, "env_steps": self.env_steps}
        own["eval_levels"] = max(config.eval_levels, 128)
        return config.replace(**own, **self.options).replace(**options)


def _sea(size, **given):
    options = {"env": f"{__name__}:deep_sea_{size}", "ppo": _UNSCALED}
    return Task("custom", options, 2_000_000, f"deep-sea-{size}", **given)


def _xland(name, env_steps, **given):
    options = {"env": f"xminigrid:MiniGrid-{name}", "ppo": {"cell": "gru"}}
    return Task("xminigrid", options, env_steps, "unlock-pick-up", **given)


def _robot(name, env_steps, ppo=(), **given):
    options = {"env": f"playground:{name}", "ppo": dict(ppo)}
    return Task("playground", options, env_steps, "swing-up", "episode_return", **given)


def _game(suite, env):
    options = {"env": env, "ppo": _UNSCALED if suite == "custom" else {}}
    return Task(suite, options, 1_000_000, "breakout", "episode_return")


_FAR = {"box": {"goal_position": (0.0, 0.55), "force": (0.0004, 0.0012)}}
_RAW = {"normalize_observations": False}
_BITS = {"ppo": {"entropy_coef": 0.2}}

TASKS = {
    "far-car": Task("mountain-car", _FAR, 500_000, "far-car", methods=_COMPARED + _ABLATED),
    "deep-sea-20": _sea(20, methods=_COMPARED + _ABLATED),
    "deep-sea-50": _sea(50, num_seeds=20),
    "door-key-8": _xland("DoorKey-8x8", 250_000, num_seeds=20),
    "unlock-pick-up": _xland("UnlockPickUp", 2_000_000, num_seeds=20),
    "door-key-16": _xland("DoorKey-16x16", 4_000_000),
    "blocked": _xland("BlockedUnlockPickUp", 8_000_000),
    "swing-up": _robot("CartpoleSwingupSparse", 2_000_000, num_seeds=20),
    "swing-up-raw": _robot("CartpoleSwingupSparse", 2_000_000, _RAW, num_seeds=20),
    "acrobot": _robot("AcrobotSwingupSparse", 10_000_000),
    "breakout": _game("custom", "Breakout-MinAtar"),
    "freeway": _game("custom", "Freeway-MinAtar"),
    "snake": _game("jumanji", "jumanji:Snake-v1"),
    "mazes": Task("maze", {}, 8_000_000, "unlock-pick-up", methods=_COMPARED + _AROUND),
    "published-mazes": Task("maze", {}, 64_000_000, "", methods=_AROUND, levels=published_mazes),
    "bits": Task(
        "bit-flipping", _BITS, 1_500_000, "", "success", 20, ("uniform", "rewind", *_AROUND)
    ),
}
