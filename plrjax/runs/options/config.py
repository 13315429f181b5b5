"""Every option of a run. The command line's flags and ``config.toml`` are made from these."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, Any, Self

from plrjax._core import checks, rules
from plrjax._core.arrays import MAX_ROWS
from plrjax.envs.base import SUCCESS_RULES
from plrjax.runs.methods import entries
from plrjax.runs.methods.fields import Options, option
from plrjax.runs.options.changes import changed


class MazeOptions(Options, section="maze"):
    """The options of ``Maze``, ``RandomMazes`` and ``MazeEncoder``, for the maze presets.

    Attributes:
        size: The side of a training maze, in cells.
        num_walls: The wall positions drawn for a training maze, with replacement.
        max_steps: The time limit of an episode.
        encoder: The network's first layer: dense (64) or conv (3x3, 16).
    """

    size: int = 13
    num_walls: int = 60
    max_steps: int = 250
    encoder: str = "dense"


class BitOptions(Options, section="bits"):
    """The options of ``BitFlipping`` and ``RandomBits``, for bit-flipping and hindsight.

    Attributes:
        num_bits: The bits in a level, which is also the time limit of an episode.
    """

    num_bits: int = 12


PROBLEM_SECTIONS = {"maze": MazeOptions, "bits": BitOptions}
_DEFAULT_SECTIONS = {name: cls() for name, cls in (entries.SECTIONS | PROBLEM_SECTIONS).items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """One experiment. Start from ``plrjax.runs.preset(name)``, and ``replace`` what differs.

    The defaults here and in the sections suit short runs, and so differ in places from those of
    the classes that they configure.

    Attributes:
        preset: The name of the problem to train on.
        env: The environment: a gymnax name, yours as module:attribute, or SUITE:NAME for
            playground, brax, xminigrid, jumanji or craftax.
        max_steps: The time limit in playground and brax. With 0, it is the suite's.
        space: Your space of levels, as module:attribute. By default it is the preset's, or seeds.
        box: A Box of levels, in place of space, as in gravity=5,20 pole_1.mass_scale=0.5,2.
        network: Your network, as module:attribute.
        encoder: The network's first layers, if not the preset's: flat, conv or module:attribute.
        level_measures: A function from a level to named numbers, as module:attribute.
        return_range: The returns of a useless and of a perfect agent, as LOW HIGH, if not the
            preset's or the environment's.
        curriculum: The curriculum that chooses the levels.
        agent: The agent that learns from them.
        init_from: A run folder whose trained agents to start from.
        seeds: How many agents to train side by side, under one vmap.
        first_seed: The seeds count up from this one.
        sweep: Values of options to combine, as in ppo.gamma=0.9,0.99 curriculum=uniform,plr.
        updates: The budget in rollouts to learn from. 0 sets no limit.
        env_steps: The budget in environment steps, including those that are played only to score
            levels. 0 sets no limit.
        num_actors: The environments that each agent plays at once.
        num_steps: The steps of each actor in a rollout.
        pool_size: How many levels to draw for each update, of which an actor takes one whenever its
            episode ends. With 0, each actor keeps one level for the whole rollout.
        num_tasks: How many fixed levels to train on. With 0, every level is drawn anew. accel,
            alp-gmm, adr and doraemon always draw them anew.
        level_seed: The seed of the held-out and the fixed levels. Tune on another.
        eval_levels: How many held-out levels to evaluate on.
        eval_episodes: How many episodes to play on each held-out level.
        eval_max_steps: The most steps of a held-out episode. 0 is the time limit.
        eval_every: The updates between evaluations.
        measure: What to judge the run by: success, return, worst_decile_success or
            worst_decile_return. auto is success if the environment flags it, and otherwise return.
        success_at: The step of an episode whose success counts: last or any.
        checkpoint_seconds: The time between checkpoints. 0 turns these off.
        checkpoint_every: The updates between checkpoints. 0 turns these off.
        devices: How many devices to train on. 0 takes all of them.
        shard: What the devices share out: seeds, or each agent's actors.
        tensorboard: Whether to also log for TensorBoard, in the run folder.
        wandb: Whether to also log for Weights & Biases: off, offline or online.
        wandb_project: The Weights & Biases project.
        earlier_budgets: For a run that was extended, each [last update, updates, env_steps] that
            held before.
        plrjax_version: For a run's own config, the version of plrjax that began the run. A run
            sets this itself. It is empty for a run of 0.1.0.
        sections: The options of each method, by its section's name. A section is also an attribute
            and a keyword of the constructor, such as ``config.ppo`` and ``ppo=PPOOptions()``.
    """

    preset: str
    env: str = option("", caseless=False)
    max_steps: rules.Count = 0
    space: str = option("", caseless=False)
    box: dict[str, tuple[float, ...]] = option({})
    network: str = option("", caseless=False)
    encoder: str = ""
    level_measures: str = option("", caseless=False)
    return_range: tuple[float, ...] = ()
    curriculum: str = option("robust-plr", names="curriculum")
    agent: str = option("ppo", names="agent")
    init_from: str = option("", caseless=False)
    seeds: rules.Size = 4
    first_seed: rules.Count = 0
    sweep: dict[str, tuple[Any, ...]] = option({})
    updates: rules.Count = 100
    env_steps: Annotated[int, rules.size(minimum=0, maximum=2**53)] = 0
    earlier_budgets: tuple[tuple[int, ...], ...] = ()
    num_actors: Annotated[int, rules.size(maximum=MAX_ROWS)] = 32
    num_steps: int = 128
    pool_size: Annotated[int, rules.size(minimum=0, maximum=MAX_ROWS)] = 0
    num_tasks: rules.Count = 1024
    level_seed: rules.Count = 0
    eval_levels: rules.Size = 256
    eval_episodes: rules.Size = 2
    eval_max_steps: rules.Count = 0
    eval_every: rules.Size = 10
    measure: str = "auto"
    success_at: Annotated[str, rules.one_of(SUCCESS_RULES)] = "last"
    checkpoint_seconds: Annotated[float, rules.Rule(checks.non_negative)] = 60.0
    checkpoint_every: rules.Count = 0
    devices: int = 1
    shard: Annotated[str, rules.one_of(("seeds", "actors"))] = "seeds"
    tensorboard: bool = False
    wandb: Annotated[str, rules.one_of(("off", "offline", "online"))] = "off"
    wandb_project: str = option("plrjax", caseless=False)
    plrjax_version: str = dataclasses.field(default="", compare=False)
    sections: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __getattr__(self, name: str) -> Any:
        if name not in (sections := vars(self).get("sections", {})):
            raise AttributeError(f"this RunConfig has no {name!r}")
        return sections[name]

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__init__(**fields)  # type: ignore[misc]  # An option that is newer gets its default.

    def replace(self, **changes: Any) -> Self:
        """Makes a copy with some options changed.

        An option that is given a value is no longer swept. A budget in ``updates`` or
        ``env_steps`` replaces the old one. If both are given, the run ends at the first that it
        reaches.

        Args:
            changes: New values, by their options' names. A section, such as ``ppo``, takes a dict
                of changes. So does a table, such as ``adr.start`` or ``sweep``, which an empty dict
                clears.

        Returns:
            The new config, whose names and types have been checked.
        """
        config = changed(self, changes)
        if config.preset != self.preset:
            raise ValueError(f"preset cannot be replaced; start from preset({config.preset!r})")
        return config


def _taking_sections(init: Callable[..., None]) -> Callable[..., None]:
    """Lets a constructor take plrjax's sections as keywords, and fills in those left out."""

    @functools.wraps(init)
    def taking(self: RunConfig, **given: Any) -> None:
        own = {name: given.pop(name) for name in _DEFAULT_SECTIONS.keys() & given.keys()}
        init(self, sections=_DEFAULT_SECTIONS | given.pop("sections", {}) | own, **given)

    return taking


RunConfig.__init__ = _taking_sections(RunConfig.__init__)  # type: ignore[method-assign]
