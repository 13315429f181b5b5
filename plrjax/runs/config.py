"""Every option of a run. The command line's flags and ``config.toml`` are made from these."""

import dataclasses
from typing import Any, Self

from plrjax._core import checks

CURRICULA = ("uniform", "sequential", "plr", "robust-plr")


class ConfigError(ValueError):
    """A run was refused before it began, for an option or an output folder that cannot be used."""


def _option(default: Any, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description})


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOOptions:
    """The options of ``plrjax.agents.PPO`` and its ``ActorCritic``."""

    hidden_sizes: tuple[int, ...] = _option(
        (32, 32), "layers of the policy and of the value network"
    )
    cell: str = _option("none", "recurrent cell: none, gru or lstm")
    memory_size: int = _option(64, "width of the recurrent cell")
    learning_rate: float = _option(3e-3, "Adam's rate at the start; it falls linearly to 0")
    gamma: float = _option(0.99, "discount")
    gae_lambda: float = _option(0.95, "lambda of the advantage estimate")
    clip: float = _option(0.2, "how far a probability ratio may move from 1")
    entropy_coef: float = _option(0.01, "weight of the entropy bonus")
    value_coef: float = _option(0.5, "weight of the value loss")
    max_grad_norm: float = _option(0.5, "gradients are clipped to this global norm")
    num_epochs: int = _option(2, "passes over each rollout")
    num_minibatches: int = _option(4, "gradient steps a pass")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PLROptions:
    """The options of ``plrjax.TaskPLR``, for the curricula ``plr`` and ``robust-plr``."""

    score: str = _option("value_l1", "how a level is scored, e.g. max_mc or learnability")
    score_transform: str = _option("rank", "rank, power, softmax, max, eps_greedy or constant")
    temperature: float = _option(0.3, "of the score transform; lower is greedier")
    staleness_coef: float = _option(0.3, "share of replays chosen by staleness")
    rho: float = _option(0.1, "plr: share of the tasks to train on before any is replayed")
    robust_rho: float = _option(1.0, "robust-plr: share of the tasks to scout before training")
    alpha: float = _option(1.0, "weight of a new episode's score against the old score")
    learnability_decay: float = _option(0.8, "what remains of a level's counts after each episode")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """One experiment. Start from ``plrjax.runs.preset(name)``, and ``replace`` what differs."""

    preset: str
    curriculum: str = _option("robust-plr", f"one of {', '.join(CURRICULA)}")
    seeds: int = _option(4, "agents to train side by side, under one vmap")
    first_seed: int = _option(0, "the seeds count up from this one")
    updates: int = _option(100, "rollouts to learn from")
    num_actors: int = _option(32, "environments that each agent plays at once")
    num_steps: int = _option(128, "steps of each actor in a rollout")
    num_tasks: int = _option(1024, "training levels")
    eval_levels: int = _option(256, "held-out levels")
    eval_episodes: int = _option(2, "episodes on each held-out level")
    eval_every: int = _option(10, "updates between evaluations")
    ppo: PPOOptions = PPOOptions()
    plr: PLROptions = PLROptions()

    def replace(self, **changes: Any) -> Self:
        """A copy with some options changed. ``ppo`` and ``plr`` take a dict of changes."""
        return _replaced(self, changes)


def _replaced(options: Any, changes: dict[str, Any]) -> Any:
    merged = {}
    for name, value in changes.items():
        checks.one_of(f"an option of {type(options).__name__}", name, vars(options))
        merged[name] = (
            _replaced(getattr(options, name), value) if isinstance(value, dict) else value
        )
    return dataclasses.replace(options, **merged)
