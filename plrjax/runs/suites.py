"""The suites that the option ``env`` names as ``SUITE:NAME``, each with options that suit it."""

import dataclasses
import importlib.util
from collections.abc import Callable
from typing import Any

from plrjax import envs
from plrjax.agents import ObservationEncoder
from plrjax.envs.adapters.xminigrid import NUM_CODES


@dataclasses.dataclass(frozen=True)
class Suite:
    """A suite of environments, which is also a preset of the same name.

    Attributes:
        example: The preset's environment.
        options: The preset's options. Like ``custom``, it trains under Rewind on endless levels.
        has_physics: Whether it simulates robots, whose time limit can be set.
    """

    adapt: Callable[..., envs.Env]
    example: str
    options: dict[str, Any]
    encoder: ObservationEncoder = dataclasses.field(default_factory=ObservationEncoder)
    has_physics: bool = False


_SCALED = {"normalize_observations": True, "scale_rewards": True}
_COMMON = {"seeds": 1, "num_actors": 64, "eval_levels": 64, "eval_episodes": 1, "eval_every": 25}
_ROBOTS = _COMMON | {
    # A short run has few of the robots' long episodes.
    "adr": {"step_size": 0.2},
    "doraemon": {"round_size": 64, "max_kl": 0.2},
    "alp_gmm": {"fit_rate": 64},
    "ppo": _SCALED | {"hidden_sizes": (64, 64), "entropy_coef": 0.0, "num_epochs": 4},
}
_GAMES = _COMMON | {"plr": {"capacity": 1000, "replay_prob": 0.5}}
_ONE_HOT = {"hidden_sizes": (64,), "scale_rewards": True}

SUITES = {
    "playground": Suite(envs.from_playground, "CartpoleBalance", _ROBOTS, has_physics=True),
    "brax": Suite(envs.from_brax, "inverted_pendulum", _ROBOTS, has_physics=True),
    "xminigrid": Suite(
        envs.from_xminigrid,
        "MiniGrid-DoorKey-6x6",
        _GAMES | {"ppo": _ONE_HOT},
        ObservationEncoder(num_codes=NUM_CODES),
    ),
    "jumanji": Suite(
        envs.from_jumanji,
        "Snake-v1",
        _GAMES | {"ppo": _SCALED | {"hidden_sizes": (64,)}, "dqn": _SCALED},
    ),
    "craftax": Suite(envs.from_craftax, "Craftax-Classic-Symbolic-v1", _GAMES | {"ppo": _ONE_HOT}),
}


def named_in(env: str) -> Suite | None:
    """Returns the suite of ``SUITE:NAME``, unless that is a ``module:attribute`` of the user's."""
    prefix, colon, name = (part.strip() for part in env.partition(":"))
    if not colon or prefix.lower() not in SUITES:
        return None
    # The other four are the names of their own packages, which a user's module would hide.
    if prefix == "playground" and importlib.util.find_spec(prefix):
        if not importlib.util.find_spec("mujoco_playground"):
            return None
        from mujoco_playground import registry

        return SUITES[prefix] if name in registry.ALL_ENVS else None
    return SUITES[prefix.lower()]
