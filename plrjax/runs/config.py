"""Every option of a run. The command line's flags and ``config.toml`` are made from these."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Self

from plrjax._core import checks

CURRICULA = ("uniform", "sequential", "plr", "robust-plr", "accel", "sfl")
AGENTS = ("ppo", "dqn")
BUFFERS = ("uniform", "prioritized", "ranked", "unreal", "balanced")


class ConfigError(ValueError):
    """A run or an evaluation was refused, for an option, a folder or a file that cannot be used."""


@contextlib.contextmanager
def refusing(prefix: str = "") -> Iterator[None]:
    """Turns the errors of argument checks into a ``ConfigError``."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{prefix}{error}") from error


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
class DQNOptions:
    """The options of ``plrjax.agents.DQN`` and its ``QNetwork``."""

    hidden_sizes: tuple[int, ...] = _option((64, 64), "layers of the Q-network")
    learning_rate: float = _option(2e-3, "Adam's rate at the start; it falls linearly to 0")
    gamma: float = _option(0.99, "discount")
    n_step: int = _option(3, "rewards that a target sums before it bootstraps")
    batch_size: int = _option(128, "items in a gradient step")
    num_batches: int = _option(32, "gradient steps after each rollout")
    min_size: int = _option(1000, "items to store before any learning")
    target_rate: float = _option(0.05, "how far the target network moves after a gradient step")
    epsilon: float = _option(0.01, "final chance of a random action, and that of evaluation")
    exploration_updates: int = _option(20, "updates over which that chance falls from 1")
    gae_lambda: float = _option(0.95, "lambda of the advantages that curricula score by")
    max_grad_norm: float = _option(10.0, "gradients are clipped to this global norm")
    normalize_observations: bool = _option(False, "by their running mean and variance")
    scale_rewards: bool = _option(False, "by the running spread of the discounted return")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """The options of DQN's replay buffer."""

    buffer: str = _option("prioritized", f"{', '.join(BUFFERS)} (terminations against the rest)")
    capacity: int = _option(100_000, "steps that the buffer holds")
    alpha: float = _option(0.6, "prioritized, ranked: exponent of the priority")
    beta: float = _option(0.4, "prioritized, ranked, unreal: first exponent of the weights")
    final_beta: float = _option(1.0, "the same at the end of the run")
    normalize_by: str = _option("batch", "weights are over the largest in the batch or the buffer")
    rerank_every: int = _option(32, "ranked, unreal: gradient steps between sorts; 1: exact")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PLROptions:
    """The options of ``plrjax.PLR``, or with ``num_tasks`` of ``plrjax.TaskPLR``."""

    score: str = _option("value_l1", "how a level is scored, e.g. max_mc or learnability")
    score_transform: str = _option(
        "rank", "rank, power, softmax, topk, max, eps_greedy or constant"
    )
    top_k: int = _option(4, "highest scores that the topk transform keeps")
    temperature: float = _option(0.3, "of the score transform; lower is greedier")
    staleness_coef: float = _option(0.3, "share of replays chosen by staleness")
    learnability_decay: float = _option(0.8, "what remains of a level's counts after each episode")
    capacity: int = _option(4000, "endless levels: size of the buffer")
    replay_prob: float = _option(0.8, "endless levels: share of them that are replays")
    min_fill: float = _option(
        0.5, "endless levels: offers before any replay, as a share of capacity"
    )
    evict: str = _option("lowest_score", "endless levels: lowest_score, or jaxued's lowest_weight")
    rho: float = _option(0.1, "fixed tasks, plr: share to train on before any is replayed")
    robust_rho: float = _option(1.0, "fixed tasks, robust-plr: share to scout before training")
    alpha: float = _option(1.0, "fixed tasks: weight of a new episode's score against the old")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ACCELOptions:
    """What ``plrjax.ACCEL`` has beyond ``PLROptions``."""

    num_edits: int = _option(5, "edits between a parent and its child")
    num_parents: int = _option(0, "breed from this many of the best levels just replayed; 0: all")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SFLOptions:
    """The options of ``plrjax.SFL``."""

    num_candidates: int = _option(256, "levels that a search plays")
    capacity: int = _option(32, "levels that a search keeps")
    search_every: int = _option(25, "updates between searches")
    search_steps: int = _option(800, "steps on each candidate; enough for several episodes")
    replay_prob: float = _option(0.5, "share of the actors that play kept levels")
    num_scouts: int = _option(256, "candidates played at once")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MazeOptions:
    """The options of ``Maze``, ``RandomMazes`` and ``MazeEncoder``, for the maze presets."""

    size: int = _option(13, "side of a training maze")
    num_walls: int = _option(60, "wall positions drawn for a training maze, with replacement")
    max_steps: int = _option(250, "time limit of an episode")
    encoder: str = _option("dense", "the network's first layer: dense (64) or conv (3x3, 16)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """One experiment. Start from ``plrjax.runs.preset(name)``, and ``replace`` what differs."""

    preset: str
    curriculum: str = _option("robust-plr", f"one of {', '.join(CURRICULA)}")
    agent: str = _option("ppo", "ppo, or dqn with the buffer of --replay.buffer")
    seeds: int = _option(4, "agents to train side by side, under one vmap")
    first_seed: int = _option(0, "the seeds count up from this one")
    updates: int = _option(100, "budget in rollouts to learn from; 0: none")
    env_steps: int = _option(0, "budget in environment steps, scouted ones included; 0: none")
    num_actors: int = _option(32, "environments that each agent plays at once")
    num_steps: int = _option(128, "steps of each actor in a rollout")
    num_tasks: int = _option(1024, "a fixed set of training levels; 0, and accel: endless levels")
    eval_levels: int = _option(256, "held-out levels")
    eval_episodes: int = _option(2, "episodes on each held-out level")
    eval_every: int = _option(10, "updates between evaluations")
    ppo: PPOOptions = PPOOptions()
    dqn: DQNOptions = DQNOptions()
    replay: ReplayOptions = ReplayOptions()
    plr: PLROptions = PLROptions()
    accel: ACCELOptions = ACCELOptions()
    sfl: SFLOptions = SFLOptions()
    maze: MazeOptions = MazeOptions()

    def replace(self, **changes: Any) -> Self:
        """A copy with some options changed. A section, such as ``ppo``, takes a dict of changes.

        A budget in ``updates`` or ``env_steps`` replaces the old one. If both are given, the run
        ends at the first that it reaches.
        """
        if changes.get("updates") or changes.get("env_steps"):
            changes = {"updates": 0, "env_steps": 0} | changes
        return _replaced(self, changes)


def _replaced(options: Any, changes: dict[str, Any]) -> Any:
    merged = {}
    for name, value in changes.items():
        checks.one_of(f"an option of {type(options).__name__}", name, vars(options))
        old = getattr(options, name)
        if dataclasses.is_dataclass(old) and not isinstance(value, type(old)):
            if not isinstance(value, dict):
                raise TypeError(f"{name} is a section, and takes a dict of changes; got {value!r}")
            value = _replaced(old, value)
        merged[name] = tuple(value) if isinstance(value, list) else value
    return dataclasses.replace(options, **merged)
