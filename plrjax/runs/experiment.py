"""Builds the pure functions of a run from its options."""

import dataclasses

import jax
import jax.numpy as jnp

from plrjax import Curriculum, Finite, Sequential, TaskPLR, Uniform
from plrjax._core import checks
from plrjax._core.control import take
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.agents import PPO, ActorCritic
from plrjax.agents.networks import CELLS
from plrjax.envs import Env
from plrjax.runs.config import CURRICULA, PPOOptions, RunConfig
from plrjax.runs.presets import PRESETS
from plrjax.training import Trainer, TrainState, evaluate

_SIZES = ("seeds", "updates", "num_tasks", "eval_levels", "eval_episodes", "eval_every")


class Experiment:
    """One seed's functions. Building it checks every option, and compiles no training code."""

    def __init__(self, config: RunConfig) -> None:
        checks.one_of("preset", config.preset, PRESETS)
        checks.one_of("curriculum", config.curriculum, CURRICULA)
        checks.size("first_seed", config.first_seed, minimum=0)
        for name in _SIZES:
            checks.size(name, getattr(config, name))
        self.config = config
        self.preset = PRESETS[config.preset]

        env = self.preset.make_env()
        agent = _agent(config.ppo, env, config.updates)
        self.held_out, tasks = jax.jit(self._levels)()
        curriculum = _curriculum(config, Finite(tasks))
        self.trainer = Trainer(env, curriculum, agent, config.num_actors, config.num_steps)

    def init(self, seed: jax.Array) -> TrainState:
        return self.trainer.init(jax.random.key(seed))

    def step(
        self, seed: jax.Array, update: jax.Array, state: TrainState
    ) -> tuple[TrainState, Metrics]:
        return self.trainer.step(_key(seed, update), state)

    def evaluate(self, params: PyTree) -> Metrics:
        """Every evaluation has the same levels and the same luck, so that runs compare well."""
        evaluation = evaluate(
            jax.random.key(1),
            self.trainer.env,
            self.trainer.agent.policy(params),
            self.held_out,
            self.preset.max_steps,
            self.config.eval_episodes,
        )
        return {f"eval/{name}": value for name, value in evaluation.metrics().items()}

    def _levels(self) -> tuple[PyTree, PyTree]:
        """The held-out levels and the training tasks: disjoint draws, the same for every seed."""
        split = self.config.eval_levels
        levels = self.preset.space.sample_batch(jax.random.key(0), split + self.config.num_tasks)
        return take(levels, slice(split)), take(levels, slice(split, None))


def _key(seed: jax.Array, update: jax.Array) -> Key:
    # fold_in(key, i) is split(key)[i], and `init` has used the first of those.
    return jax.random.fold_in(jax.random.key(seed), ~update.astype(jnp.uint32))


def _agent(options: PPOOptions, env: Env, num_updates: int) -> PPO:
    fields = dataclasses.asdict(options)
    cell = fields.pop("cell")
    checks.one_of("cell", cell, ("none", *CELLS))
    network = ActorCritic(
        env.action_space,
        hidden_sizes=fields.pop("hidden_sizes"),
        cell=None if cell == "none" else cell,
        memory_size=fields.pop("memory_size"),
    )
    return PPO(network, decay_updates=num_updates, **fields)


def _curriculum(config: RunConfig, space: Finite) -> Curriculum:
    options = dataclasses.asdict(config.plr)
    robust_rho = options.pop("robust_rho")
    checks.fraction("robust_rho", robust_rho)
    plr = TaskPLR(space, **options)  # Built in any case, so that an unused bad option is refused.
    if config.curriculum == "robust-plr":
        return plr.replace(robust=True, rho=robust_rho)
    if config.curriculum == "uniform":
        return Uniform(space)
    return Sequential(space) if config.curriculum == "sequential" else plr
