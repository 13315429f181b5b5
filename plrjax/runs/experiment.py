"""Builds the pure functions of a run from its options."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from plrjax import PLR, Finite, PLRState, SFLState, TaskPLR, TaskPLRState, rollout
from plrjax._core import checks
from plrjax._core.arrays import MAX_ROWS
from plrjax._core.control import take
from plrjax._core.counters import Counter
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.envs.base import key_of_seed
from plrjax.runs import budgets, dotted, sweeps
from plrjax.runs.config import CURRICULA, RunConfig
from plrjax.runs.lessons import Lesson
from plrjax.runs.measures import TITLES
from plrjax.runs.parts import make_agent, make_curriculum
from plrjax.runs.presets import make_problem, preset
from plrjax.runs.storage.snapshots import is_key, without_keys
from plrjax.runs.sweeps import Lane
from plrjax.sampling.draws import highest
from plrjax.scoring.scores import signal
from plrjax.training import Trainer, TrainState, evaluate

NUM_TOP = 32


class Outcome(NamedTuple):
    """What the host needs of an update.

    Attributes:
        scouted_steps: The exact count, which the metrics round.
        is_finite: Whether the loss and the parameters are.
    """

    metrics: Metrics
    scouted_steps: Counter
    is_finite: Any
    lesson: Lesson | None = None


class TopLevels(NamedTuple):
    """What a curriculum favours now, best first. Rows that are not ``present`` are padding."""

    levels: PyTree
    scores: jax.Array
    measures: dict[str, jax.Array]
    present: jax.Array


class Experiment:
    """One lane's functions. Building it checks the options, and compiles nothing.

    Levels and budgets are arguments and not constants, so that the compiled programs stay small
    and serve other budgets too.

    Attributes:
        mesh: The devices that each lane's actors are spread over.
    """

    def __init__(self, config: RunConfig, mesh: Mesh | None = None) -> None:
        _check(config)
        self.config, self.mesh = config, mesh
        self.problem = make_problem(config)
        self.level_shapes = jax.eval_shape(self._draw_levels)
        jax.eval_shape(self._check_settings, self.level_shapes[1])

    @functools.cached_property
    def levels(self) -> tuple[PyTree, PyTree]:
        """The held-out levels, and the training tasks or ``None``. All lanes have the same."""
        drawn, tasks = jax.jit(self._draw_levels)()
        return self.problem.held_out(drawn, self.config.level_seed), tasks

    @functools.cached_property
    def labels(self) -> list[dict[str, Any]]:
        """Of each lane's rows in the logs."""
        return sweeps.labels(self.config)

    def warn_of_unused_tasks(self) -> None:
        """Only of a number that the user gave: a preset's own serves its other curricula."""

        def check(tasks: PyTree) -> None:
            if not isinstance(self.trainer({}, tasks).curriculum.space, Finite):
                name = self.config.curriculum
                warnings.warn(f"num_tasks has no effect: {name} has endless levels", stacklevel=1)

        if self.config.num_tasks not in (0, preset(self.config.preset).num_tasks):
            jax.eval_shape(check, self.level_shapes[1])

    def state_shapes(self) -> TrainState:
        """With a leading axis over the lanes."""
        init = jax.vmap(self.init, (0, None))
        return jax.eval_shape(init, Lane.shapes(self.config), self.level_shapes[1])

    def trainer(self, setting: dict[str, Any], tasks: PyTree) -> Trainer:
        config = dotted.assign(self.config, setting)
        return Trainer(
            self.problem.env,
            make_curriculum(config, self.problem, None if tasks is None else Finite(tasks)),
            make_agent(config, self.problem),
            config.num_actors,
            config.num_steps,
            pool_size=config.pool_size or None,
            scout_steps=config.sfl.search_steps if config.curriculum == "sfl" else None,
            mesh=self.mesh,
        )

    def init(self, lane: Lane, tasks: PyTree) -> TrainState:
        return self.trainer(lane.setting, tasks).init(key_of_seed(lane.seed))

    def check_score(self, states: TrainState, tasks: PyTree) -> None:
        """Raises if rollouts lack what the score reads, seconds before tracing ``step`` would."""
        trainer, state = self.trainer({}, tasks), take(states, 0)
        if isinstance(trainer.curriculum, PLR | TaskPLR):
            policy = trainer.agent.behavior(state.agent)
            _, trajectory, _ = rollout(key_of_seed(0), trainer.env, policy, state.actors, 1)
            signal(trainer.curriculum.score, trainer.agent.add_advantages(trajectory))

    def step(
        self, lane: Lane, state: TrainState, tasks: PyTree, update: jax.Array, budget: jax.Array
    ) -> tuple[TrainState, Outcome]:
        """``budget`` is a ``Budget`` as an array of floats."""
        updates, env_steps = jnp.where(budget > 0, budget, jnp.inf)
        trainer = self.trainer(lane.setting, tasks)
        trainer = trainer.replace(decay_updates=updates, decay_steps=env_steps)
        after, metrics = trainer.step(_key(lane.seed, update), state)
        watched = jax.tree.leaves((metrics["agent/loss"], after.agent.params))
        is_finite = jnp.stack([jnp.isfinite(x).all() for x in watched if not is_key(x)]).all()
        lesson = Lesson.of(trainer.curriculum, state, after)
        return after, Outcome(metrics, after.curriculum.scouted_steps, is_finite, lesson)

    def examine(
        self, lane: Lane, state: TrainState, tasks: PyTree, held_out: PyTree
    ) -> tuple[Metrics, TopLevels]:
        """Every evaluation has the same levels and the same luck, so that runs compare well."""
        trainer = self.trainer(lane.setting, tasks)
        evaluation = evaluate(
            key_of_seed(1),
            self.problem.eval_env,
            trainer.agent.policy(state.agent.params),
            held_out,
            self.problem.max_steps,
            self.config.eval_episodes,
        )
        metrics = {f"eval/{name}": value for name, value in evaluation.metrics().items()}
        return metrics, self._top_levels(state, tasks)

    def _top_levels(self, state: TrainState, tasks: PyTree) -> TopLevels:
        """The levels with the highest scores; without scores, those that the actors are on."""
        own = state.curriculum
        if isinstance(own, PLRState | SFLState):
            levels, scores, present = own.buffer.levels, own.buffer.scores, own.buffer.filled
        elif isinstance(own, TaskPLRState):
            levels, scores, present = tasks, own.sampler.scores, ~own.sampler.unseen
        else:
            present = jnp.ones(self.config.num_actors, bool)
            levels, scores = state.actors.levels, jnp.full(len(present), jnp.nan)
        top = highest(NUM_TOP, jnp.nan_to_num(scores), present)
        levels = take(levels, top)
        return TopLevels(without_keys(levels), scores[top], self.problem.measure(levels), top >= 0)

    def _draw_levels(self) -> tuple[PyTree, PyTree]:
        space, split = self.problem.space, self.config.eval_levels
        levels = space.sample_batch(
            key_of_seed(self.config.level_seed), split + self.config.num_tasks
        )
        if isinstance(space, Finite):
            return take(levels, slice(split)), space.levels
        tasks = take(levels, slice(split, None)) if self.config.num_tasks else None
        return take(levels, slice(split)), tasks

    def _check_settings(self, tasks: PyTree) -> None:
        """Builds each setting's trainer from plain numbers, as traced ones escape the checks."""

        def numbers(setting: sweeps.Setting) -> list[Any]:
            leaves = jax.tree.leaves(self.trainer(setting, tasks))
            return [np.asarray(x).tolist() for x in leaves if checks.is_concrete(x)]

        grid = sweeps.settings(self.config)
        for setting in grid:
            self.trainer(setting, tasks)
        for name, (_, *others) in self.config.sweep.items():
            if others and numbers(grid[0]) == numbers(grid[0] | {name: others[0]}):
                raise ValueError(f"sweep: {name} has no effect with this agent and curriculum")


def _check(config: RunConfig) -> None:
    checks.one_of("curriculum", config.curriculum, CURRICULA)
    for name in ("seeds", "eval_levels", "eval_episodes", "eval_every"):
        checks.size(name, getattr(config, name))
    for name in ("num_actors", "pool_size"):  # A batch is written to a buffer in one call.
        checks.size(
            name, getattr(config, name), minimum=int(name == "num_actors"), maximum=MAX_ROWS
        )
    for name in ("first_seed", "level_seed", "num_tasks", "checkpoint_every"):
        checks.size(name, getattr(config, name), minimum=0)
    checks.size("eval_levels times eval_episodes", config.eval_levels * config.eval_episodes)
    checks.one_of("measure", config.measure, ("auto", *TITLES))
    checks.non_negative("checkpoint_seconds", config.checkpoint_seconds)
    budgets.check(config)


def _key(seed: jax.Array, update: jax.Array) -> Key:
    # fold_in(key, i) is split(key)[i], and `init` has used the first of those.
    return jax.random.fold_in(key_of_seed(seed), ~update.astype(jnp.uint32))
