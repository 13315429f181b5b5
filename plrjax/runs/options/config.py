"""Every option of a run. The command line's flags and ``config.toml`` are made from these."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

from plrjax.runs.methods import entries
from plrjax.runs.methods.fields import Options, option
from plrjax.runs.options.changes import changed
from plrjax.runs.suites import SUITES


class MazeOptions(Options, section="maze"):
    """The options of ``Maze``, ``RandomMazes`` and ``MazeEncoder``, for the maze presets."""

    size: int = option(13, "The side of a training maze, in cells.")
    num_walls: int = option(60, "The wall positions drawn for a training maze, with replacement.")
    max_steps: int = option(250, "The time limit of an episode.")
    encoder: str = option("dense", "The network's first layer: dense (64) or conv (3x3, 16).")


class BitOptions(Options, section="bits"):
    """The options of ``BitFlipping`` and ``RandomBits``, for bit-flipping and hindsight."""

    num_bits: int = option(12, "The bits in a level, which is also the time limit of an episode.")


PROBLEM_SECTIONS = {"maze": MazeOptions, "bits": BitOptions}
_DEFAULT_SECTIONS = {name: cls() for name, cls in (entries.SECTIONS | PROBLEM_SECTIONS).items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """One experiment. Start from ``plrjax.runs.preset(name)``, and ``replace`` what differs.

    The defaults here and in the sections suit short runs, and so differ in places from those of
    the classes that they configure.

    Attributes:
        preset: The name of the problem to train on.
        earlier_budgets: For a run that was extended, each [last update, updates, env_steps] that
            held before.
        sections: The options of each method, by its section's name. A section is also an attribute
            and a keyword of the constructor, such as ``config.ppo`` and ``ppo=PPOOptions()``.
    """

    preset: str
    env: str = option(
        "",
        f"The environment: a gymnax name, SUITE:NAME for {', '.join(SUITES)}, or yours as "
        "module:attribute.",
        caseless=False,
    )
    max_steps: int = option(0, "The time limit in playground and brax. With 0, it is the suite's.")
    space: str = option(
        "",
        "Your space of levels, as module:attribute. By default it is the preset's, or seeds.",
        caseless=False,
    )
    box: dict[str, tuple[float, ...]] = option(
        {}, "A Box of levels, in place of space, as in gravity=5,20 pole_1.mass_scale=0.5,2."
    )
    network: str = option("", "Your network, as module:attribute.", caseless=False)
    encoder: str = option(
        "", "The network's first layers, if not the preset's: flat, conv or module:attribute."
    )
    level_measures: str = option(
        "", "A function from a level to named numbers, as module:attribute.", caseless=False
    )
    return_range: tuple[float, ...] = option(
        (), "A useless and a perfect agent's returns, if not the preset's or the environment's."
    )
    curriculum: str = option(
        "robust-plr",
        f"The curriculum: {', '.join(entries.CURRICULA)}, or module:attribute.",
        names="curriculum",
    )
    agent: str = option(
        "ppo", f"The agent: {', '.join(entries.AGENTS)}, or module:attribute.", names="agent"
    )
    init_from: str = option("", "A run folder whose trained agents to start from.", caseless=False)
    seeds: int = option(4, "How many agents to train side by side, under one vmap.")
    first_seed: int = option(0, "The seeds count up from this one.")
    sweep: dict[str, tuple[Any, ...]] = option(
        {}, "Values of options to combine, as in ppo.gamma=0.9,0.99 curriculum=uniform,plr."
    )
    updates: int = option(100, "The budget in rollouts to learn from. 0 sets no limit.")
    env_steps: int = option(0, "The budget in steps, scouted ones included. 0 sets no limit.")
    earlier_budgets: tuple[tuple[int, ...], ...] = ()
    num_actors: int = option(32, "The environments that each agent plays at once.")
    num_steps: int = option(128, "The steps of each actor in a rollout.")
    pool_size: int = option(
        0,
        "How many levels to draw for each update, of which an actor takes one whenever its episode "
        "ends. With 0, each actor keeps one level for the whole rollout.",
    )
    num_tasks: int = option(
        1024, "How many fixed levels to train on. With 0, and for accel and teachers, all are new."
    )
    level_seed: int = option(0, "The seed of the held-out and the fixed levels. Tune on another.")
    eval_levels: int = option(256, "How many held-out levels to evaluate on.")
    eval_episodes: int = option(2, "How many episodes to play on each held-out level.")
    eval_max_steps: int = option(0, "The most steps of a held-out episode. 0 is the time limit.")
    eval_every: int = option(10, "The updates between evaluations.")
    measure: str = option(
        "auto",
        "What to judge the run by: success, return, worst_decile_success or worst_decile_return. "
        "auto is success if the environment flags it, and otherwise return.",
    )
    success_at: str = option("last", "The step of an episode whose success counts: last or any.")
    checkpoint_seconds: float = option(60.0, "The time between checkpoints. 0 turns these off.")
    checkpoint_every: int = option(0, "The updates between checkpoints. 0 turns these off.")
    devices: int = option(1, "How many devices to train on. 0 takes all of them.")
    shard: str = option("seeds", "What the devices share out: seeds, or each agent's actors.")
    tensorboard: bool = option(False, "Whether to also log for TensorBoard, in the run folder.")
    wandb: str = option("off", "Whether to also log for Weights & Biases: off, offline or online.")
    wandb_project: str = option("plrjax", "The Weights & Biases project.", caseless=False)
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
