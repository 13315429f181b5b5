"""Forecast's share of an update of the `maze` preset."""

import jax

from bench import timing
from plrjax import runs
from plrjax.runs.engine.experiment import Experiment

KEYS, LENGTH, NUM_WARM_UPS = timing.key_stream(), 10, 10


def contenders(features):
    """Whole updates; and the curriculum's draws, updates and metrics on recorded rollouts."""
    config = runs.preset("maze").replace(curriculum="forecast", forecast={"features": features})
    trainer = Experiment(config).learner({}, tasks=None)
    curriculum = trainer.curriculum

    def keys():
        return jax.random.split(next(KEYS), LENGTH)

    whole = timing.Loop(lambda s, k: trainer.step(k, s), jax.jit(trainer.init)(next(KEYS)), keys)
    for _ in range(NUM_WARM_UPS):
        whole()

    def record(state, key):
        policy = trainer.agent.behavior(state.agent)
        state, played, trajectory, _ = trainer._play_on_pool(key, state, policy, None)
        return state, (played, trajectory)

    _, recorded = jax.lax.scan(record, whole.state, keys())

    def step(state, inputs):
        key, played, trajectory = inputs
        state, pool = curriculum.sample(key, state, trainer.pool_size)
        state = curriculum.update(state, played, trajectory)
        return state, (pool, curriculum.metrics(state))

    return whole, timing.Loop(step, whole.state.curriculum, lambda: (keys(), *recorded))


if __name__ == "__main__":
    print(timing.machine())
    timing.heading("Features", "Update", "Forecast", "Share")
    for features in ("preset", "level"):
        whole, own = timing.medians(contenders(features), rounds=15)
        timing.row(features, *map(timing.milliseconds, (whole, own)), f"{own / whole:.1%}")
