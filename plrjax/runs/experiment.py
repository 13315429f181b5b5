"""Builds the pure functions of a run from its options."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from plrjax import (
    ACCEL,
    PLR,
    SFL,
    Curriculum,
    Finite,
    PLRState,
    Sequential,
    SFLState,
    Space,
    TaskPLR,
    TaskPLRState,
    Uniform,
)
from plrjax._core import checks
from plrjax._core.config import part
from plrjax._core.control import take
from plrjax._core.counters import Counter
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.agents import PPO, ActorCritic
from plrjax.agents.networks import CELLS
from plrjax.runs.config import CURRICULA, RunConfig, refusing
from plrjax.runs.presets import PRESETS
from plrjax.runs.problems import Problem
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
            _curriculum(config, self.problem.space, Finite(tasks) if config.num_tasks else None),
            _agent(config, self.problem),
            config.num_actors,
            config.num_steps,
            scout_steps=config.sfl.search_steps if config.curriculum == "sfl" else None,
            decay_steps=float(config.env_steps) or None,
        )

    def init(self, seed: jax.Array) -> TrainState:
        return self.trainer.init(jax.random.key(seed))

    def step(
        self, seed: jax.Array, update: jax.Array, state: TrainState
    ) -> tuple[TrainState, Metrics, Counter]:
        """Also returns the exact count of scouted steps, which the metrics round."""
        state, metrics = self.trainer.step(_key(seed, update), state)
        return state, metrics, state.curriculum.scouted_steps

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


@refusing("ppo.")
def _agent(config: RunConfig, problem: Problem) -> PPO:
    fields = dataclasses.asdict(config.ppo)
    cell = fields.pop("cell")
    checks.one_of("cell", cell, ("none", *CELLS))
    network = ActorCritic(
        problem.env.action_space,
        hidden_sizes=fields.pop("hidden_sizes"),
        cell=None if cell == "none" else cell,
        memory_size=fields.pop("memory_size"),
        encoder=problem.encoder,
    )
    return PPO(network, decay_updates=config.updates or None, **fields)


def _curriculum(config: RunConfig, endless: Space, tasks: Finite | None) -> Curriculum:
    """Builds them all, so that a bad option is refused even where it is not used.

    Errors begin with a field's name, and get their section's: several have a ``capacity``.
    """
    shared = dataclasses.asdict(config.plr)
    rho, robust_rho, alpha = (shared.pop(name) for name in ("rho", "robust_rho", "alpha"))
    buffer = {name: shared.pop(name) for name in ("capacity", "replay_prob", "min_fill", "evict")}
    space = endless if tasks is None else tasks
    with refusing("plr."):
        for name in ("rho", "robust_rho", "alpha"):
            checks.fraction(name, getattr(config.plr, name))
        plr = PLR(endless, config.curriculum in ("robust-plr", "accel"), **shared, **buffer)
    with refusing("accel."):
        checks.size("num_edits", config.accel.num_edits)
        checks.size("num_parents", config.accel.num_parents, minimum=0)
    with refusing("sfl."):
        sfl = SFL(space, **dataclasses.asdict(config.sfl))

    if config.curriculum == "uniform":
        return Uniform(space)
    if config.curriculum == "sfl":
        return sfl.replace(num_scouts=min(config.sfl.num_scouts, sfl.num_candidates))
    if config.curriculum == "accel":
        edits, parents = config.accel.num_edits, config.accel.num_parents or None
        return part(plr, ACCEL, num_edits=edits, num_parents=parents)
    if config.curriculum == "sequential":
        if tasks is None:
            raise ValueError("sequential needs a fixed set of levels: num_tasks must be at least 1")
        return Sequential(tasks)
    if tasks is None:
        return plr
    return TaskPLR(tasks, plr.robust, rho=robust_rho if plr.robust else rho, alpha=alpha, **shared)
