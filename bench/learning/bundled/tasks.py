"""The tasks, the methods that are compared on each, and the options that tuning may turn."""

import dataclasses

from plrjax import runs
from plrjax.runs.options import dotted

BASELINE = "uniform"

_PPO = ("ppo.learning_rate", "ppo.entropy_coef", "ppo.gamma", "ppo.gae_lambda")
_DQN = ("dqn.learning_rate", "dqn.epsilon", "dqn.gamma", "dqn.target_rate")
_SCORES = ("plr.score", "plr.score_transform", "plr.temperature", "plr.staleness_coef")
_SCORES += ("plr.learnability_decay", "plr.learnability_prior")
_SCORES += ("pool_size",)
_BUFFER = (*_SCORES, "plr.capacity", "plr.replay_prob", "plr.min_fill", "plr.evict")
_WEIGHTS = ("replay.beta", "replay.final_beta")


@dataclasses.dataclass(frozen=True)
class Method:
    """`tuned` has the names of options, or of whole sections. With none, it has no trials."""

    options: dict
    tuned: tuple[str, ...] = ()
    num_seeds: int = 10


def _curriculum(name, *tuned, num_tasks=0):
    return Method({"curriculum": name, "num_tasks": num_tasks}, _PPO + tuned)


def _buffer(name, *tuned):
    return Method({"curriculum": "uniform", "replay.buffer": name}, _DQN + tuned)


_ANY_SPACE = {
    "uniform": _curriculum("uniform"),
    "plr": _curriculum("plr", *_BUFFER),
    "robust-plr": _curriculum("robust-plr", *_BUFFER),
    "accel": _curriculum("accel", *_BUFFER, "accel"),
    "sfl": _curriculum("sfl", "sfl", "pool_size"),
}
_ORACLES = {
    f"oracle-{name}": Method(
        {"curriculum": "uniform", "space": f"bench.learning.oracles:{name}"}, _PPO
    )
    for name in ("solvable", "long")
}
_BOX = _ANY_SPACE | {
    "sequential": _curriculum("sequential", num_tasks=1024),
    "task-plr": _curriculum("plr", *_SCORES, "plr.rho", "plr.alpha", num_tasks=1024),
    "alp-gmm": _curriculum("alp-gmm", "alp_gmm.fit_rate", "alp_gmm.uniform_prob"),
    "adr": _curriculum("adr", "adr"),
}
_BUFFERS = {
    "uniform": _buffer("uniform"),
    "prioritized": _buffer("prioritized", "replay.alpha", *_WEIGHTS),
    "ranked": _buffer("ranked", "replay.alpha", *_WEIGHTS),
    "unreal": _buffer("unreal", *_WEIGHTS),
    "balanced": _buffer("balanced"),
}


def _forecast(**options):
    return Method({"curriculum": "forecast", "forecast": options})


# These share the task's learner, and Forecast has its defaults.
_PAIR = {BASELINE: Method({"curriculum": "uniform"}), "forecast": _forecast()}
_FORECASTS = _PAIR | {"noise-features": _forecast(features="bench.learning.noise:features")}
_NO_SOLVER = {"no-solver": _forecast(features="level")}
_ABLATIONS = {
    "no-choice": _forecast(sharpness=0.0),
    "no-edits": _forecast(num_edits=0),
    "no-replay": _forecast(replay_prob=0.0),
}


def _with_seeds(methods, num_seeds):
    return {name: dataclasses.replace(x, num_seeds=num_seeds) for name, x in methods.items()}


@dataclasses.dataclass(frozen=True)
class Task:
    """`options` are the same for every method, and change the preset's."""

    title: str
    preset: str
    options: dict
    methods: dict[str, Method]

    def config(self, method, options):
        config = runs.preset(self.preset).replace(**self.options)
        return config.replace(**self.methods[method].options, **options)

    def tuned_values(self, method, config):
        names = self.methods[method].tuned
        return {
            name: value
            for name, value in dotted.values(config).items()
            if name in names or name.partition(".")[0] in names
        }


def _bits(num_bits, env_steps):
    return {"bits.num_bits": num_bits, "env_steps": env_steps}


_IF_SPLIT = 20  # The seeds of a task on which some learn and others do not.
_ON_BITS = _with_seeds(_ANY_SPACE, _IF_SPLIT)
_MAZES = {"env_steps": 8_000_000}
_PENDULUM = {"env_steps": 1_000_000, "num_tasks": 0}
_DQN_ON_BITS = {
    "agent": "dqn",
    **_bits(9, 200_000),
    "num_actors": 32,
    "num_steps": 16,
    "dqn.hidden_sizes": (128,),
    "dqn.n_step": 1,
    "replay.capacity": 50_000,
}

TASKS = {
    "maze-60": Task(
        "Mazes, 60 wall draws", "maze", _MAZES | {"maze.num_walls": 60}, _ANY_SPACE | _ORACLES
    ),
    "maze-200": Task("Mazes, 200 wall draws", "maze", _MAZES | {"maze.num_walls": 200}, _ANY_SPACE),
    "bits-10": Task("Flipping 10 bits", "bit-flipping", _bits(10, 1_000_000), _ON_BITS),
    "bits-12": Task("Flipping 12 bits", "bit-flipping", _bits(12, 1_500_000), _ON_BITS),
    "mountain-car": Task(
        "Mountain car", "mountain-car", {"env_steps": 400_000}, _with_seeds(_BOX, _IF_SPLIT)
    ),
    "pendulum": Task("Pendulum's length and mass", "pendulum", {"env_steps": 1_000_000}, _BOX),
    "replay": Task("DQN's buffer, flipping 9 bits", "bit-flipping", _DQN_ON_BITS, _BUFFERS),
    "forecast-maze-60": Task(
        "Forecast on mazes, 60 wall draws", "maze", _MAZES, _FORECASTS | _NO_SOLVER
    ),
    "forecast-maze-200": Task(
        "Forecast on mazes, 200 wall draws",
        "maze",
        _MAZES | {"maze.num_walls": 200},
        _with_seeds(_FORECASTS | _NO_SOLVER, 3) | {"forecast": _forecast()},
    ),
    "forecast-bits": Task(
        "Forecast on 12 bits",
        "bit-flipping",
        _bits(12, 1_500_000) | {"ppo.entropy_coef": 0.2},
        _with_seeds(_FORECASTS | _ABLATIONS, _IF_SPLIT),
    ),
    "forecast-pendulum": Task("Forecast on the pendulum", "pendulum", _PENDULUM, _FORECASTS),
    "maze-record": Task("The maze record", "maze-record", {}, _with_seeds(_PAIR, 5)),
}
