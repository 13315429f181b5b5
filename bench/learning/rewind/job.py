"""Trains some seeds of one setting on one task."""

import functools

import jax
import jax.numpy as jnp

from plrjax import training
from plrjax.runs.engine.experiment import Experiment

FIRST_TUNING_SEED = 100  # Seeds from here on are also evaluated on other levels.
_MARKS = 0.25, 0.5, 1.0  # The shares of the budget at which an agent is evaluated.


def train(task, options, seeds):
    """Yields each seed with its curve of [steps, score], where the steps include the scouts'."""
    level_seed = int(min(seeds) >= FIRST_TUNING_SEED)
    experiment = Experiment(task.config(options | {"level_seed": level_seed}))
    problem, levels = experiment.problem, task.levels() if task.levels else experiment.levels[0]
    trainer = experiment.learner({}, None, trains=True).replace(decay_steps=task.env_steps)

    @functools.partial(jax.jit, donate_argnums=2)
    def advance(trainer, key, state, goal):
        def spent(state):
            own = jnp.float32(state.agent.num_updates) * trainer.steps_per_update
            return own + trainer.scouted_steps(state).as_float()

        def step(state):
            return trainer.step(jax.random.fold_in(key, state.agent.num_updates), state)[0]

        state = jax.lax.while_loop(
            lambda x: spent(x) + trainer.steps_per_update <= goal, step, state
        )
        policy, key = trainer.policy(trainer.params(state)), jax.random.key(1)
        found = training.evaluate(key, problem.eval_env, policy, levels, problem.max_steps)
        return state, (spent(state), getattr(found, task.measure).mean())

    init = jax.jit(training.Trainer.init)
    for seed in seeds:
        init_key, key = jax.random.split(jax.random.key(seed))
        state, curve = init(trainer, init_key), []
        for mark in _MARKS:
            state, point = advance(trainer, key, state, mark * task.env_steps)
            curve.append([round(float(x), 4) for x in point])
        yield seed, curve
