"""DQN on gymnax's MinAtar Breakout, with uniform replay against prioritized.

Each is tuned over the same four learning rates.
"""

import functools

import plrjax
from bench.learning import trials
from bench.learning.training import TUNING_SEEDS, train
from plrjax.agents import DQN, QNetwork
from plrjax.training import Trainer

ENV_STEPS, NUM_ACTORS, RATES = 400_000, 16, (0.0003, 0.001, 0.003, 0.008)
SHARED = {"capacity": 100_000, "num_streams": NUM_ACTORS, "normalize_by": "batch"}
BUFFERS = {
    "uniform": plrjax.UniformReplay(**SHARED),
    "prioritized": plrjax.PrioritizedReplay(**SHARED),
}


@functools.cache
def environment():
    return plrjax.envs.from_gymnax("Breakout-MinAtar")


def run(method, rate, seed):
    env, space = environment(), plrjax.Seeds()
    agent = DQN(
        QNetwork(env.action_space, (128, 128)),
        BUFFERS[method],
        learning_rate=rate,
        batch_size=64,
        num_batches=32,  # So each step is drawn 4 times.
        min_size=5000,
        target_rate=0.01,
        exploration_updates=100,
        final_beta=1.0,
    )
    trainer = Trainer(env, plrjax.Uniform(space), agent, NUM_ACTORS, num_steps=32)
    return train(trainer, space, seed, ENV_STEPS, num_levels=128, by_return=True)


def main():
    folder = "minatar"
    best = {name: trials.tuned(folder, run, name, RATES, TUNING_SEEDS) for name in BUFFERS}
    trials.compare(folder, run, best)


if __name__ == "__main__":
    main()
