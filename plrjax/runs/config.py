"""Every option of a run. The command line's flags and ``config.toml`` are made from these."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, TypeVar

from plrjax.runs import dotted
from plrjax.runs.errors import refusing

Config = TypeVar("Config", bound="RunConfig")

TEACHERS = ("alp-gmm", "adr")
CURRICULA = ("uniform", "sequential", "plr", "robust-plr", "accel", "sfl", *TEACHERS)
AGENTS = ("ppo", "dqn")
SHARINGS = ("none", "shared", "trunk", "splitting")
BUFFERS = ("uniform", "prioritized", "ranked", "unreal", "balanced")

# The options that may differ between the stretches of a resumed run.
BUDGETS = ("updates", "env_steps", "earlier_budgets")
HOUSEKEEPING = (
    *("checkpoint_seconds", "checkpoint_every", "devices", "shard"),
    *("tensorboard", "wandb", "wandb_project", "measure"),
)


def _option(default: Any, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description})


def _verbatim(default: str, description: str) -> Any:
    """A name that is the user's own, so that its letter case matters."""
    return dataclasses.field(default=default, metadata={"help": description, "verbatim": True})


def _by_name(description: str) -> Any:
    """An option that is a table, such as a number for some of a box's dimensions."""
    return dataclasses.field(default_factory=dict, hash=False, metadata={"help": description})


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOOptions:
    """The options of ``plrjax.agents.PPO`` and its ``ActorCritic``."""

    hidden_sizes: tuple[int, ...] = _option(
        (32, 32), "layers of the policy and of the value network"
    )
    cell: str = _option("none", "recurrent cell: none, gru or lstm")
    memory_size: int = _option(64, "width of the recurrent cell")
    continuous: str = _option(
        "gaussian", "policy for continuous actions: gaussian, squashed or beta"
    )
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
    temperature: float = _option(1.0, "of the score transform; lower is greedier")
    staleness_coef: float = _option(0.3, "share of replays chosen by staleness")
    learnability_decay: float = _option(0.8, "what remains of a level's counts after each episode")
    learnability_prior: float = _option(0.0, "successes, and as many failures, given to each level")
    capacity: int = _option(4000, "endless levels: size of the buffer")
    replay_prob: float = _option(0.8, "endless levels: share of them that are replays")
    min_fill: float = _option(
        0.5, "endless levels: offers before any replay, as a share of capacity"
    )
    evict: str = _option(
        "lowest_score",
        "endless levels: lowest_score, jaxued's lowest_weight, or lowest_weight_parallel",
    )
    rho: float = _option(0.1, "fixed tasks, plr: share to train on before any is replayed")
    robust_rho: float = _option(1.0, "fixed tasks, robust-plr: share to scout before training")
    alpha: float = _option(1.0, "fixed tasks: weight of a new episode's score against the old")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ACCELOptions:
    """What ``plrjax.ACCEL`` has beyond ``PLROptions``."""

    robust: bool = _option(True, "scout new levels and children; false: train on them too")
    edit_prob: float = _option(0.5, "if not robust: share of children among the new levels")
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
class ALPGMMOptions:
    """The options of ``plrjax.ALPGMM``."""

    fit_rate: int = _option(250, "outcomes between fits, and rows of a fit")
    history_size: int = _option(100, "earlier tasks that the nearest is sought among")
    uniform_prob: float = _option(0.2, "share of draws that are uniform")
    min_components: int = _option(2, "size of the smallest mixture tried")
    max_components: int = _option(10, "size of the largest")
    criterion: str = _option("aic", "what chooses among them: aic, bic or aicc")
    warm_start: bool = _option(False, "start each fit from the last")
    num_restarts: int = _option(1, "starts of each fit")
    num_bootstrap: int = _option(0, "outcomes before the first fit; 0: fit_rate")
    bootstrap_mean: dict[str, float] = _by_name("until then, Gaussian in these dimensions")
    bootstrap_std: float = _option(0.1, "of that Gaussian, as a share of each width")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ADROptions:
    """The options of ``plrjax.ADR``. Returns are scaled to [0, 1] by the preset."""

    start: dict[str, float] = _by_name("the task that the bounds start at")
    low_threshold: float = _option(0.4, "a mean scaled return up to this moves a bound in")
    high_threshold: float = _option(0.7, "one from this up moves it out")
    step_size: float = _option(0.05, "a move, as a share of the box's width")
    queue_size: int = _option(10, "fewest draws that a bound is judged on")
    boundary_prob: float = _option(0.5, "share of draws that are pinned to a bound")
    patience: float = _option(10.0, "later returns an actor before a bound gives up on an episode")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MazeOptions:
    """The options of ``Maze``, ``RandomMazes`` and ``MazeEncoder``, for the maze presets."""

    size: int = _option(13, "side of a training maze")
    num_walls: int = _option(60, "wall positions drawn for a training maze, with replacement")
    max_steps: int = _option(250, "time limit of an episode")
    encoder: str = _option("dense", "the network's first layer: dense (64) or conv (3x3, 16)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BitOptions:
    """The options of ``BitFlipping`` and ``RandomBits``, for the bit-flipping preset."""

    num_bits: int = _option(12, "bits in a level, and the time limit of an episode")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiTaskOptions:
    """The options of ``plrjax.agents.MultiTaskPPO`` and its network, beyond ``PPOOptions``."""

    sharing: str = _option("none", "trunk, splitting or shared (never split); none: plain PPO")
    head_layers: int = _option(
        0, "trunk: how many of ppo.hidden_sizes, from the last, are in the heads"
    )
    task_input: bool = _option(False, "trunk: the shared layers also see the task")
    max_copies: int = _option(4, "splitting: copies that a layer has room for")
    split_threshold: float = _option(
        5.0, "splitting: split where gradients differ by this many times their noise"
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """One experiment. Start from ``plrjax.runs.preset(name)``, and ``replace`` what differs.

    The defaults here and in the sections are those of the preset ``custom``. They suit short runs,
    and so differ in places from those of the classes that they configure.
    """

    preset: str
    env: str = _verbatim("", "your environment as module:attribute, or a gymnax name")
    space: str = _verbatim("", "your space of levels, as module:attribute")
    network: str = _verbatim("", "your network, as module:attribute")
    return_range: tuple[float, ...] = _option(
        (), "alp-gmm, adr: the returns of a useless and a perfect agent; none: the preset's"
    )
    curriculum: str = _option("robust-plr", f"one of {', '.join(CURRICULA)}")
    agent: str = _option("ppo", "ppo, or dqn with the buffer of --replay.buffer")
    seeds: int = _option(4, "agents to train side by side, under one vmap")
    first_seed: int = _option(0, "the seeds count up from this one")
    sweep: dict[str, tuple[float, ...]] = _by_name(
        "values of float options; each combination is trained with each seed, in the same vmap"
    )
    updates: int = _option(100, "budget in rollouts to learn from; 0: none")
    env_steps: int = _option(0, "budget in environment steps, scouted ones included; 0: none")
    earlier_budgets: tuple[tuple[int, ...], ...] = ()  # See `budgets.at`.
    num_actors: int = _option(32, "environments that each agent plays at once")
    num_steps: int = _option(128, "steps of each actor in a rollout")
    pool_size: int = _option(0, "draws an update, shared out at episodes' ends; 0: one an actor")
    num_tasks: int = _option(1024, "fixed training levels; 0, accel, alp-gmm and adr: endless")
    level_seed: int = _option(0, "of the held-out levels and any fixed ones; tune on another")
    eval_levels: int = _option(256, "held-out levels")
    eval_episodes: int = _option(2, "episodes on each held-out level")
    eval_max_steps: int = _option(0, "steps at most in one of them; 0: the preset's time limit")
    eval_every: int = _option(10, "updates between evaluations")
    measure: str = _option(
        "auto",
        "to judge by: success, return, worst_decile_success or worst_decile_return; "
        "auto: success if the environment flags it, else return",
    )
    success_at: str = _option("last", "the step of an episode whose success counts: last or any")
    checkpoint_seconds: float = _option(60.0, "time between checkpoints; 0: not by time")
    checkpoint_every: int = _option(0, "updates between checkpoints; 0: not by updates")
    devices: int = _option(1, "devices to train on; 0: all")
    shard: str = _option("seeds", "what the devices share out: seeds, or each agent's actors")
    tensorboard: bool = _option(False, "also log for TensorBoard, in the run folder")
    wandb: str = _option("off", "also log for Weights & Biases: off, offline or online")
    wandb_project: str = _verbatim("plrjax", "the project to log to there")
    ppo: PPOOptions = PPOOptions()
    dqn: DQNOptions = DQNOptions()
    replay: ReplayOptions = ReplayOptions()
    plr: PLROptions = PLROptions()
    accel: ACCELOptions = ACCELOptions()
    sfl: SFLOptions = SFLOptions()
    alp_gmm: ALPGMMOptions = ALPGMMOptions()
    adr: ADROptions = ADROptions()
    maze: MazeOptions = MazeOptions()
    bits: BitOptions = BitOptions()
    multi_task: MultiTaskOptions = MultiTaskOptions()

    def replace(self, **changes: Any) -> Self:
        """A copy with some options changed. A section, such as ``ppo``, takes a dict of changes.

        So does a table, such as ``adr.start`` or ``sweep``, which an empty dict clears. An option
        that is given a value is no longer swept. A budget in ``updates`` or ``env_steps`` replaces
        the old one. If both are given, the run ends at the first that it reaches.
        """
        config = changed(self, changes)
        if config.preset != self.preset:
            raise ValueError(f"preset cannot be replaced; start from preset({config.preset!r})")
        return config


def changed(config: Config, changes: Mapping[str, Any], merge_tables: bool = True) -> Config:
    """What ``replace`` does, for names that need not be identifiers."""
    known = dotted.options(config)
    given = dotted.flatten(changes, known)
    if isinstance(given.get("sweep"), Mapping):
        given["sweep"] = _swept(given["sweep"], known)

    implied: dict[str, Any] = {"sweep": {k: v for k, v in config.sweep.items() if k not in given}}
    if given.get("updates") or given.get("env_steps"):
        implied |= {"updates": 0, "env_steps": 0, "earlier_budgets": ()}
    if given.get("space", config.space) != config.space:
        implied["adr.start"] = {}  # Its names were the old space's.

    for name, value in given.items():
        value = dotted.convert(name, value, known[name].kind)
        if isinstance(value, str) and "verbatim" not in known[name].metadata:
            value = value.lower()
        if isinstance(value, dict) and value and merge_tables:
            value = implied.get(name, known[name].value) | value
        given[name] = value
    return dotted.assign(config, implied | given)


def _swept(sweep: Mapping[str, Any], known: dict[str, dotted.Option]) -> dict[str, Any]:
    with refusing("sweep: "):
        flat = dotted.flatten(sweep, known)
    for name in flat:
        if known[name].kind is not float or name in HOUSEKEEPING:
            raise TypeError(
                f"sweep: {name} is not a float hyperparameter, so its values cannot share one "
                "compiled program; give each a run of its own"
            )
    return flat
