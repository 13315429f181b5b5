"""Builds the pure functions of a run from its options."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from plrjax import Finite, PLRState, SFLState, TaskPLRState
from plrjax._core import checks
from plrjax._core.control import take
from plrjax._core.counters import Counter
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.runs.config import CURRICULA, RunConfig
from plrjax.runs.lessons import Lesson
from plrjax.runs.parts import make_agent, make_curriculum
from plrjax.runs.presets import PRESETS
from plrjax.sampling.draws import highest
from plrjax.training import Trainer, TrainState, evaluate

NUM_TOP = 32


class TopLevels(NamedTuple):
    """What a curriculum favours now, best first. Rows that are not ``present`` are padding."""

    levels: PyTree
    scores: jax.Array
    measures: dict[str, jax.Array]
    present: jax.Array


class Experiment:
    """One seed's functions. Building it checks every option, and compiles no training code."""

    def __init__(self, config: RunConfig) -> None:
        _check(config)
        self.config = config
        self.problem = PRESETS[config.preset].make_problem(config)
        drawn, tasks = jax.jit(self._levels)()
        self.held_out = self.problem.held_out(drawn)
        self.trainer = Trainer(
            self.problem.env,
            make_curriculum(config, self.problem, Finite(tasks) if config.num_tasks else None),
            make_agent(config, self.problem),
            config.num_actors,
            config.num_steps,
            scout_steps=config.sfl.search_steps if config.curriculum == "sfl" else None,
            decay_steps=float(config.env_steps) or None,
        )

    def init(self, seed: jax.Array) -> TrainState:
        return self.trainer.init(jax.random.key(seed))

    def step(
        self, seed: jax.Array, update: jax.Array, state: TrainState
    ) -> tuple[TrainState, Metrics, Counter, Lesson | None]:
        """Also returns the exact count of scouted steps, which the metrics round, and a lesson."""
        after, metrics = self.trainer.step(_key(seed, update), state)
        lesson = Lesson.of(self.trainer.curriculum, state, after)
        return after, metrics, after.curriculum.scouted_steps, lesson

    def evaluate(self, params: PyTree) -> Metrics:
        """Every evaluation has the same levels and the same luck, so that runs compare well."""
        evaluation = evaluate(
            jax.random.key(1),
            self.trainer.env,
            self.trainer.agent.policy(params),
            self.held_out,
            self.problem.max_steps,
            self.config.eval_episodes,
        )
        return {f"eval/{name}": value for name, value in evaluation.metrics().items()}

    def top_levels(self, state: TrainState) -> TopLevels:
        """The levels with the highest scores; without scores, those that the actors are on."""
        own, space = state.curriculum, self.trainer.curriculum.space
        if isinstance(own, PLRState | SFLState):
            levels, scores, present = own.buffer.levels, own.buffer.scores, own.buffer.filled
        elif isinstance(own, TaskPLRState) and isinstance(space, Finite):
            levels, scores, present = space.levels, own.sampler.scores, ~own.sampler.unseen
        else:
            present = jnp.ones(self.config.num_actors, bool)
            levels, scores = state.actors.levels, jnp.full(len(present), jnp.nan)
        top = highest(NUM_TOP, jnp.nan_to_num(scores), present)
        levels = take(levels, top)
        return TopLevels(levels, scores[top], self.problem.measure(levels), top >= 0)

    def _levels(self) -> tuple[PyTree, PyTree]:
        """Levels to hold out, and the training tasks: disjoint draws, the same for every seed."""
        split = self.config.eval_levels
        levels = self.problem.space.sample_batch(jax.random.key(0), split + self.config.num_tasks)
        return take(levels, slice(split)), take(levels, slice(split, None))


def _check(config: RunConfig) -> None:
    checks.one_of("preset", config.preset, PRESETS)
    checks.one_of("curriculum", config.curriculum, CURRICULA)
    for name in ("seeds", "eval_levels", "eval_episodes", "eval_every"):
        checks.size(name, getattr(config, name))
    for name in ("first_seed", "num_tasks", "updates"):
        checks.size(name, getattr(config, name), minimum=0)
    checks.size("env_steps", config.env_steps, minimum=0, maximum=2**53)
    if not config.updates and not config.env_steps:
        raise ValueError("the run needs a budget: updates or env_steps must be at least 1")


def _key(seed: jax.Array, update: jax.Array) -> Key:
    # fold_in(key, i) is split(key)[i], and `init` has used the first of those.
    return jax.random.fold_in(jax.random.key(seed), ~update.astype(jnp.uint32))
