"""The tasks that ``plrjax train`` knows by name."""

import dataclasses
from collections.abc import Callable
from typing import Any

from plrjax._core import checks
from plrjax.agents import ObservationEncoder
from plrjax.envs import SuccessAtAnyStep
from plrjax.runs import imports, problems, suites
from plrjax.runs.options.config import RunConfig


@dataclasses.dataclass(frozen=True)
class Preset:
    """What to train on, and options that suit it."""

    make_problem: Callable[[RunConfig], problems.Problem]
    config: RunConfig


_MOUNTAIN_CAR = RunConfig(preset="mountain-car").replace(
    curriculum="plr",
    ppo={"learning_rate": 0.012, "entropy_coef": 0.003, "gamma": 0.98},
    plr={"score": "max_mc"},
    adr={
        "start": {"force": 0.0015, "goal_position": -0.3},
        "low_threshold": 0.2,
        "high_threshold": 0.5,
        "step_size": 0.2,
    },
)

_CARTPOLE = RunConfig(preset="cartpole").replace(sfl={"search_steps": 1500})

_PENDULUM = RunConfig(preset="pendulum").replace(
    curriculum="alp-gmm",
    updates=200,
    num_steps=200,
    eval_every=20,
    ppo={"learning_rate": 0.012, "gamma": 0.97, "gae_lambda": 0.9, "entropy_coef": 0.0},
    adr={"start": {"l": 0.7, "m": 0.7}},
)

_CARTPOLE_DQN = dataclasses.replace(_CARTPOLE, preset="cartpole-dqn").replace(
    curriculum="uniform",
    agent="dqn",
    updates=300,
    num_actors=16,
    num_steps=32,
    num_tasks=0,
    eval_levels=128,
    eval_episodes=1,
    eval_every=30,
    dqn={"normalize_observations": True, "scale_rewards": True},
)

_MAZE = RunConfig(preset="maze").replace(
    curriculum="accel",
    seeds=1,
    updates=1000,
    num_actors=64,
    pool_size=64,
    num_tasks=0,
    eval_levels=512,
    eval_episodes=1,
    eval_every=100,
    ppo={
        "hidden_sizes": (32,),
        "cell": "gru",
        "gamma": 0.995,
        "gae_lambda": 0.98,
        "learning_rate": 0.005,
        "entropy_coef": 0.002,
        "num_epochs": 1,
    },
    plr={"score": "learnability", "learnability_prior": 0.3},
    accel={"robust": False},
    sfl={"num_candidates": 2048, "capacity": 256, "search_every": 100, "search_steps": 1000},
)

# The defaults of jaxued's examples/maze_plr.py, and for SFL those of its paper's maze run.
_MAZE_PUBLISHED = dataclasses.replace(_MAZE, preset="maze-published").replace(
    curriculum="robust-plr",
    env_steps=30_000 * 32 * 256,
    pool_size=0,
    num_actors=32,
    num_steps=256,
    eval_every=250,
    ppo={
        "cell": "lstm",
        "memory_size": 256,
        "learning_rate": 1e-4,
        "entropy_coef": 1e-3,
        "num_epochs": 5,
        "num_minibatches": 1,
    },
    plr={"score": "max_mc", "temperature": 0.3, "evict": "lowest_weight"},
    accel={"robust": True},
    sfl={"num_candidates": 25_000, "capacity": 1000, "search_steps": 2000, "num_scouts": 1000},
    maze={"num_walls": 25, "encoder": "conv"},
)

_MAZE_PAIRED = dataclasses.replace(_MAZE, preset="maze-paired").replace(
    curriculum="paired",
    updates=500,
    eval_every=50,
    ppo={"learning_rate": 0.003, "entropy_coef": 0.007},
)

_MAZE_RECORD = dataclasses.replace(_MAZE, preset="maze-record").replace(
    curriculum="forecast", env_steps=32_000_000, eval_every=200
)

_BITS = RunConfig(preset="bit-flipping").replace(
    curriculum="plr",
    env_steps=1_500_000,
    num_tasks=0,
    num_actors=256,
    num_steps=16,
    eval_levels=1024,
    eval_episodes=1,
    eval_every=20,
    ppo={"hidden_sizes": (64,), "gamma": 0.9, "learning_rate": 0.045, "entropy_coef": 0.06},
    plr={"score": "max_mc", "capacity": 2000, "replay_prob": 0.7},
    accel={"robust": False, "num_edits": 1},
    sfl={"num_candidates": 4096, "capacity": 64, "search_steps": 24, "search_every": 50},
)

_HINDSIGHT = RunConfig(preset="hindsight").replace(
    curriculum="uniform",
    agent="dqn",
    seeds=1,
    updates=1000,
    num_tasks=0,
    num_actors=32,
    num_steps=30,
    eval_levels=1024,
    eval_episodes=1,
    eval_every=100,
    bits={"num_bits": 30},
    dqn={"hidden_sizes": (256,), "learning_rate": 0.003, "gamma": 0.9, "n_step": 1},
    replay={"buffer": "uniform", "hindsight": "future"},
)

_MULTI_TASK = RunConfig(preset="multi-task").replace(
    curriculum="plr",
    updates=60,
    eval_every=5,
    num_actors=64,
    num_steps=32,
    num_tasks=8,
    ppo={"gamma": 0.9, "gae_lambda": 0.8},
    plr={"rho": 1.0},
    multi_task={"sharing": "splitting"},
)

_ANY_TASK = RunConfig(preset="custom").replace(curriculum="rewind", num_tasks=0)

# Nothing is known of the sizes of a user's observations and rewards.
_CUSTOM = _ANY_TASK.replace(
    ppo={"normalize_observations": None, "scale_rewards": None}, dqn={"scale_rewards": None}
)


def _on_suite(name: str, suite: suites.Suite) -> RunConfig:
    return dataclasses.replace(_ANY_TASK, preset=name).replace(**suite.options)


PRESETS = {
    "mountain-car": Preset(problems.mountain_car, _MOUNTAIN_CAR),
    "cartpole": Preset(problems.cartpole, _CARTPOLE),
    "cartpole-dqn": Preset(problems.PlainCartPole.of, _CARTPOLE_DQN),
    "pendulum": Preset(problems.pendulum, _PENDULUM),
    "maze": Preset(problems.Mazes.of, _MAZE),
    "maze-published": Preset(problems.Mazes.of, _MAZE_PUBLISHED),
    "maze-paired": Preset(problems.Mazes.of, _MAZE_PAIRED),
    "maze-record": Preset(problems.Mazes.of, _MAZE_RECORD),
    "bit-flipping": Preset(problems.Bits.of, _BITS),
    "hindsight": Preset(problems.Bits.with_goals, _HINDSIGHT),
    "multi-task": Preset(problems.crossed_controls, _MULTI_TASK),
    **{
        name: Preset(problems.own, _on_suite(name, suite).replace(env=f"{name}:{suite.example}"))
        for name, suite in suites.SUITES.items()
    },
    "custom": Preset(problems.own, _CUSTOM),
}


def preset(name: str) -> RunConfig:
    """Looks up the options of a preset.

    >>> preset("maze").replace(curriculum="plr", plr={"capacity": 500}).plr.capacity
    500

    Args:
        name: The preset's name, such as ``"mountain-car"``, ``"cartpole-dqn"`` or ``"maze"``.

    Returns:
        Its config, to ``replace`` options in and to ``train``.
    """
    checks.one_of("preset", name, PRESETS)
    return PRESETS[name].config


def defaults(name: str, env: str) -> RunConfig:
    """Returns what flags or a file start from. For ``custom``, that suits the suite of ``env``."""
    suite = suites.named_in(env) if name == "custom" else None
    return _on_suite(name, suite) if suite else preset(name)


def make_problem(config: RunConfig) -> problems.Problem:
    """Builds the preset's problem, with any parts that the options replace."""
    checks.one_of("preset", config.preset, PRESETS)
    if config.max_steps and not ((suite := suites.named_in(config.env)) and suite.has_physics):
        raise ValueError("max_steps is for playground and brax; other environments have their own")
    make = PRESETS[config.preset].make_problem
    problem = make(config)
    if make is not problems.own and (config.env or config.space or config.box):
        problem = problems.own(config, problem)
    checks.size("eval_levels", config.eval_levels, maximum=problem.max_held_out)
    returns = config.return_range and checks.ascending_pair("return_range", config.return_range)
    if config.encoder and config.network:
        raise ValueError("encoder has no effect on a network of yours")
    network, measures = None, None
    if config.network:
        network = imports.module(
            "network", config.network, "the action space", problem.env.action_space
        )
    if config.level_measures:
        measures = imports.function("level_measures", config.level_measures, "of one level")
    return dataclasses.replace(
        problem,
        env=SuccessAtAnyStep(problem.env) if config.success_at == "any" else problem.env,
        max_steps=config.eval_max_steps or problem.max_steps,
        return_range=returns or problem.return_range,
        encoder=_encoder(config.encoder) if config.encoder else problem.encoder,
        network=network,
        own_measures=measures,
    )


def _encoder(name: str) -> Any:
    if ":" in name:
        return imports.function("encoder", name, "of a batch of observations")
    checks.one_of("encoder", name, ("flat", "conv"))
    return ObservationEncoder() if name == "conv" else None
