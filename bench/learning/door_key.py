"""PLR against Uniform on XLand-MiniGrid's DoorKey-8x8, where a level is a seed.

Each is tuned over six settings: Uniform's are of the agent, and PLR's partly of its score.
"""

import functools
import itertools

import plrjax
from bench.learning import trials
from bench.learning.training import TUNING_SEEDS, train
from plrjax.agents import PPO, ActorCritic, ObservationEncoder
from plrjax.training import Trainer

ENV_STEPS = 2**19
FRESH_SEEDS = range(20)  # Some learn nothing and some nearly all, so five are too few.
SETTINGS = {
    "uniform": list(itertools.product((0.002, 0.005, 0.012), (0.01, 0.003))),
    "plr": list(itertools.product((0.005, 0.012), (0.01,), ("value_l1", "max_mc", "learnability"))),
}


@functools.cache
def environment():
    return plrjax.envs.from_xminigrid("MiniGrid-DoorKey-8x8")


def run(method, setting, seed):
    env, space, (rate, entropy, *score) = environment(), plrjax.Seeds(), setting
    curriculum = plrjax.Uniform(space)
    if method == "plr":
        curriculum = plrjax.PLR(space, capacity=256, min_fill=0.1, replay_prob=0.5, score=score[0])
    network = ActorCritic(env.action_space, (64,), encoder=ObservationEncoder(num_codes=13))
    agent = PPO(network, learning_rate=rate, entropy_coef=entropy, scale_rewards=True, num_epochs=2)
    trainer = Trainer(env, curriculum, agent, num_actors=64, num_steps=128)
    return train(trainer, space, seed, ENV_STEPS, num_levels=128, with_worst=True)


def main():
    folder = "suites-door-key"
    best = {k: trials.tuned(folder, run, k, x, TUNING_SEEDS) for k, x in SETTINGS.items()}
    more = {"Worst tenth": lambda x: x["worst"], "Return": lambda x: x["return"]}
    trials.compare(folder, run, best, more, FRESH_SEEDS)


if __name__ == "__main__":
    main()
