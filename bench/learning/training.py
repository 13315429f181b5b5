"""One run of a curriculum, with its curve of held-out success or return."""

import functools

import jax
import numpy as np

from plrjax.training import Trainer, evaluate, evaluate_worst

NUM_MARKS = 8
TUNING_SEEDS = (100, 101)

_step = jax.jit(Trainer.step, donate_argnums=2)
_init = jax.jit(Trainer.init)


@functools.partial(jax.jit, static_argnames=("env", "worst"))
def _examine(env, agent, params, levels, worst=False):
    given = jax.random.key(1), env, agent.policy(params), levels, env.max_steps
    if worst:
        return evaluate_worst(*given, num_episodes=2).second_pass.success.mean()
    found = evaluate(*given)
    return found.success.mean(), found.episode_return.mean()


def train(trainer, space, seed, env_steps, num_levels, with_worst=False, by_return=False):
    """Tuning seeds are judged on other levels than fresh ones. No method here scouts."""
    is_tuning = seed in TUNING_SEEDS
    levels = space.sample_batch(jax.random.key(2**30 + is_tuning), num_levels)
    updates = env_steps // trainer.steps_per_update // NUM_MARKS * NUM_MARKS
    trainer = trainer.replace(decay_updates=float(updates))
    init_key, key = jax.random.split(jax.random.key(seed))
    state, curve = _init(trainer, init_key), []
    for update in range(updates + 1):
        if update:
            state, metrics = _step(trainer, jax.random.fold_in(key, update), state)
        if update % (updates // NUM_MARKS) == 0:
            success, total = _examine(trainer.env, trainer.agent, state.agent.params, levels)
            curve.append(
                [update * trainer.steps_per_update, float(total if by_return else success)]
            )
    assert not int(state.curriculum.scouted_steps)
    result = {"curve": curve, "return": float(total)}
    if with_worst and not is_tuning:
        worst = _examine(trainer.env, trainer.agent, state.agent.params, levels, worst=True)
        result["worst"] = float(worst)
    return result | {"last": {name: float(np.asarray(x)) for name, x in metrics.items()}}
