"""Warns of options that do not work, as soon as that shows: from the budget, or from the logs."""

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from plrjax import PLR, SFL, TaskPLR, Teacher
from plrjax.curricula import inaction
from plrjax.envs.maze.families import MAX_STEPS
from plrjax.runs import dotted, logs, sweeps
from plrjax.runs.config import RunConfig
from plrjax.runs.experiment import Experiment
from plrjax.runs.logs import Row
from plrjax.runs.presets import preset
from plrjax.runs.problems import Mazes
from plrjax.runs.storage.descriptions import describe
from plrjax.training import Trainer

_REVIEWS = (10, 100, 1000)  # Updates. A quarter of the budget is one too.
_SECTIONS = {"robust-plr": ("plr",), "accel": ("plr", "accel"), "alp-gmm": ("alp_gmm",)}
_OPTIONS = {"replay_schedule": "num_tasks", "return_range": "return_range"}  # By field.

Messages = Iterable[tuple[str, str]]  # Each with a name for its cause.


class Watch:
    """Warns once of each cause, for the first seed or setting that has it."""

    def __init__(self, experiment: Experiment, config: RunConfig) -> None:
        self._experiment, self._config, self._said = experiment, config, set[str]()
        self._tasks = jax.tree.map(jnp.zeros_like, experiment.level_shapes[1])  # For their number.
        self._trainers = [experiment.trainer(x, self._tasks) for x in sweeps.settings(config)]
        by_steps = config.env_steps / (config.num_actors * config.num_steps)
        self._num_updates = math.ceil(min(x for x in (config.updates, by_steps) if x))
        self._sections = _SECTIONS.get(config.curriculum, (config.curriculum,))
        self._history = [_History() for _ in self._trainers]

    def before_training(self) -> None:
        self._say("", self._unused_options())
        self._say("", self._beyond_limit())
        for setting, trainer in zip(sweeps.settings(self._config), self._trainers, strict=True):
            prefix = f"with {sweeps.describe(setting)}: " if setting else ""
            self._say(prefix, self._over_budget(trainer))

    def after_update(self, rows: list[Row]) -> None:
        """Takes one row of metrics for each lane."""
        update = rows[0]["update"]
        is_review = update in _REVIEWS or update == max(self._num_updates // 4, 2)
        for row in rows:
            self._history[row.get("setting", 0)].add(row)
        for row in rows:
            if found := [*_losses(row), *(self._inaction(row) if is_review else ())]:
                self._say(f"{sweeps.name_of(row)}: ", found)

    def _say(self, prefix: str, messages: Messages) -> None:
        for cause, message in messages:
            if cause not in self._said:
                self._said.add(cause)
                warnings.warn(prefix + message, stacklevel=1)

    def _rename(self, field: str) -> str:
        return _OPTIONS.get(field, f"{self._sections[0]}.{field}")

    def _unused_options(self) -> Messages:
        """Those of the agent and the curriculum in use. Others are there for another run."""
        config, usual = self._experiment.config, dotted.values(preset(self._config.preset))
        sections = *self._sections, *(("dqn", "replay") if config.agent == "dqn" else ("ppo",))
        unused = []
        for name, value in dotted.values(config).items():
            if name.partition(".")[0] in sections and value != usual[name]:
                setting = sweeps.settings(config)[0] | {name: usual[name]}
                try:
                    without = self._experiment.trainer(setting, self._tasks)
                except ValueError:
                    continue
                if name not in config.sweep and describe(without) == describe(self._trainers[0]):
                    unused.append(name)
        if unused:
            kinds = " and ".join(type(x).__name__ for x in (without.agent, without.curriculum))
            yield "unused", f"{', '.join(unused)} can have no effect on this run's {kinds}"

    def _beyond_limit(self) -> Messages:
        problem = self._experiment.problem
        if not isinstance(problem, Mazes) or problem.max_steps >= MAX_STEPS:
            return
        if (steps := problem.too_long(self._experiment.levels[0])).any():
            yield (
                "limit",
                f"{problem.describe_too_long(steps, 'held-out levels')}; see eval_max_steps",
            )

    def _over_budget(self, trainer: Trainer) -> Messages:
        config, curriculum, total = self._config, trainer.curriculum, self._num_updates
        steps = config.num_actors * config.num_steps
        if warm := inaction.warm_up(curriculum):
            from_pool = config.pool_size if isinstance(curriculum, TaskPLR) else steps
            least = math.ceil(warm.needed / (from_pool if config.pool_size else config.num_actors))
            if least > total / 2:
                delay = f"takes at least {least:,} updates, and the run has {total:,}"
                yield "warm-up", warm.message(delay, self._rename)
        if config.agent == "dqn" and config.dqn.min_size > total * steps:
            yield "dqn", f"nothing will be learned in {total * steps:,} steps; lower dqn.min_size"
        scouted, option = _first_scouting(curriculum, config)
        if scouted > config.env_steps / 2 > 0:
            cost = f"{scouted:,} steps before any learning, and env_steps is {config.env_steps:,}"
            yield "scouting", f"scouting takes {cost}; lower {option}"

    def _inaction(self, row: Row) -> Messages:
        setting = row.get("setting", 0)
        curriculum, history = self._trainers[setting].curriculum, self._history[setting]
        if history.ranges["train/success"].low == 1 and inaction.reads_success(curriculum):
            advice = "the levels may be too easy"
            if not self._experiment.problem.has_success:
                advice = "with no info['success'], any return above 0 counts as one"
            option = "curriculum" if isinstance(curriculum, SFL) else "plr.score"
            yield (
                "scores",
                f"every episode is a success, so no level is favoured: {advice}; see {option}",
            )
        if isinstance(curriculum, Teacher):
            low, high = self._experiment.problem.return_range
            least, most = history.ranges["train/return"]
            if least <= most and (most < low or least > high):
                seen = f"returns of {least:.3g} to {most:.3g}"
                yield "range", f"{seen} are all clipped to {low:g} to {high:g}; see return_range"
        metrics, patience, in_play = _own(row), self._num_updates / 2, self._config.num_actors
        found = inaction.causes(curriculum, metrics, row["update"], patience, in_play, self._rename)
        if history.scores_have_differed:  # As when all levels have been mastered.
            found.pop("scores", None)
        yield from found.items()


class _Range(NamedTuple):
    low: float = math.inf
    high: float = -math.inf


class _History:
    """What the seeds of one setting have shown so far. What only some show is luck."""

    def __init__(self) -> None:
        self.ranges = dict.fromkeys(("train/success", "train/return"), _Range())
        self.scores_have_differed = False

    def add(self, row: Row) -> None:
        for name, (low, high) in self.ranges.items():
            if math.isfinite(value := row[name]):
                self.ranges[name] = _Range(min(low, value), max(high, value))
        self.scores_have_differed = self.scores_have_differed or inaction.scores_differ(_own(row))


def _own(row: Row) -> Row:
    """The curriculum's metrics, by its own names for them."""
    return {k.removeprefix("curriculum/"): x for k, x in row.items() if k.startswith("curriculum/")}


def _first_scouting(curriculum: Any, config: RunConfig) -> tuple[int, str]:
    """The steps that are scouted before the first update, and the option that sets them."""
    if isinstance(curriculum, SFL):
        return config.sfl.num_candidates * config.sfl.search_steps, "sfl.num_candidates"
    if not inaction.is_scouted(curriculum):
        return 0, ""
    if isinstance(curriculum, PLR):
        return round(config.plr.min_fill * curriculum.capacity) * config.num_steps, "plr.min_fill"
    return round(curriculum.rho * len(curriculum.space)) * config.num_steps, "plr.robust_rho"


def _losses(row: Row) -> Messages:
    """What has been skipped or cut short."""
    for name, what in (
        ("curriculum/num_rejected", "episodes were skipped for NaN or infinite scores"),
        ("agent/replay_num_rejected", "priorities were skipped as NaN or infinite"),
        (
            "agent/num_rejected",
            "steps were skipped, as the task in their observation was out of range",
        ),
    ):
        if count := row.get(name):
            yield name, f"{count} {what}"
    if (share := 1 - logs.number(row.get("eval/finished", 1))) > 1e-6:  # A mean of 1s may round.
        yield "cut", f"{share:.0%} of the held-out episodes were cut short; see eval_max_steps"


def warn_of_trouble(config: RunConfig, rows: list[Row]) -> None:
    """Of what each lane's last row shows, since an earlier warning may have scrolled away."""
    for row in rows:
        for message in (*dict(_losses(row)).values(), *_never_happened(config, row)):
            warnings.warn(f"{sweeps.name_of(row)}: {message}", stacklevel=1)


def _never_happened(config: RunConfig, row: Row) -> Iterator[str]:
    longer = "train for longer, or"
    if row.get("agent/replay_size", math.inf) < config.dqn.min_size:
        yield f"nothing was learned; {longer} lower dqn.min_size"
    if row.get("curriculum/unseen_draws") == row["curriculum/num_draws"]:
        yield f"no level was replayed; {longer} see the options rho, min_fill and replay_prob"
    if row.get("curriculum/num_fits") == 0:
        yield f"no mixture was fitted; {longer} lower alp_gmm.num_bootstrap"
    if row.get("curriculum/num_expansions") == 0:
        yield f"no bound ever moved; {longer} see adr.start and adr.high_threshold"
    if row["update"] == 1 and row["curriculum/scouted_steps"] >= config.env_steps > 0:
        yield "scouting used up env_steps before any learning"
