"""Trains the seeds of one setting on one task, and appends a row for each to a file."""

import jax
import jax.numpy as jnp

from plrjax import training
from plrjax.runs.engine.experiment import Experiment

_MARKS = 0.25, 0.5, 1.0  # The shares of the budget at which an agent is evaluated.
_EVAL_LEVELS = 128


def train(task, options, seeds):
    """Yields each seed with its curve of [steps, score], where the steps include the scouts'."""
    config = task.config(
        options | {"eval_levels": _EVAL_LEVELS, "level_seed": int(min(seeds) >= 100)}
    )
    experiment = Experiment(config)
    problem, (levels, _) = experiment.problem, experiment.levels
    learner = experiment.learner({}, None, trains=True).replace(decay_steps=config.env_steps)

    def spent(state):
        own = jnp.float32(state.agent.num_updates) * learner.steps_per_update
        return own + learner.scouted_steps(state).as_float()

    def advance(key, state, goal):
        def step(state):
            return learner.step(jax.random.fold_in(key, state.agent.num_updates), state)[0]

        state = jax.lax.while_loop(
            lambda x: spent(x) + learner.steps_per_update <= goal, step, state
        )
        policy = learner.policy(learner.params(state))
        found = training.evaluate(
            jax.random.key(1), problem.eval_env, policy, levels, problem.max_steps
        )
        return state, (spent(state), getattr(found, task.measure).mean())

    init, advance = jax.jit(learner.init), jax.jit(advance, donate_argnums=1)
    for seed in seeds:
        init_key, key = jax.random.split(jax.random.key(seed))
        state, curve = init(init_key), []
        for mark in _MARKS:
            state, point = advance(key, state, mark * config.env_steps)
            curve.append([round(float(x), 4) for x in point])
        yield seed, curve
