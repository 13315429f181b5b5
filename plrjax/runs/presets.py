"""The tasks that ``plrjax train`` knows by name."""

import dataclasses
from collections.abc import Callable

import numpy as np

from plrjax import Box
from plrjax._core import checks
from plrjax.envs import Env, Transformed, from_gymnax
from plrjax.runs.config import PLROptions, RunConfig


@dataclasses.dataclass(frozen=True)
class Preset:
    """An environment, the space of its levels, its time limit, and options that suit it."""

    make_env: Callable[[], Env]
    space: Box
    max_steps: int
    config: RunConfig


def _mountain_car() -> Env:
    centre, spread = np.array([[-0.5, 0.0], [0.5, 0.03]], np.float32)  # Position and velocity.
    return Transformed(
        from_gymnax("MountainCar-v0"),
        observation=lambda observation: (observation - centre) / spread,
        reward=lambda step: step.terminated,
    )


def _cartpole() -> Env:
    spread = np.array([1.0, 1.0, 0.1, 1.0], np.float32)  # Position, angle and their velocities.
    return Transformed(
        from_gymnax("CartPole-v1"),
        observation=lambda observation: observation / spread,
        reward=lambda step: step.reward / 100,  # Keeps values within [0, 1] at gamma 0.99.
        success=lambda step: step.truncated & ~step.terminated,
    )


PRESETS = {
    "mountain-car": Preset(
        _mountain_car,
        Box({"goal_position": (-0.3, 0.55), "force": (0.0005, 0.0015)}),
        max_steps=200,
        config=RunConfig(preset="mountain-car", plr=PLROptions(score="max_mc")),
    ),
    "cartpole": Preset(
        _cartpole,
        Box({"length": (0.1, 2.0), "masspole": (0.05, 1.0), "force_mag": (2.0, 20.0)}),
        max_steps=500,
        config=RunConfig(preset="cartpole"),
    ),
}


def preset(name: str) -> RunConfig:
    """The options of a preset: ``"mountain-car"`` or ``"cartpole"``."""
    checks.one_of("preset", name, PRESETS)
    return PRESETS[name].config
