"""Chooses prompts for group-based RL on a language model, with a simulated learner.

A prompt teaches only if its 8 answers are neither all right nor all wrong, since otherwise every
advantage is 0. Results arrive up to three steps late, and a prompt in flight is not drawn again.
"""

import collections

import numpy as np

import plrjax
from plrjax.host import Stateful

NUM_PROMPTS, BATCH, GROUP = 500_000, 256, 8


class Training:
    """The learner is one number, its skill. Most prompts are far too easy or far too hard."""

    def __init__(self, strategy):
        sampler = plrjax.TaskSampler(
            NUM_PROMPTS,
            strategy=strategy,
            score_transform="power",
            temperature=1.0,
            staleness_coef=0.0,
            replay_schedule="fixed",
            rho=0.0,
            nu=0.3,  # The share of draws that try a new prompt.
            learnability_decay=0.5,
        )
        self.prompts = Stateful(sampler, sampler.init())
        self.rng = np.random.default_rng(0)
        self.difficulty, self.skill = self.rng.normal(0, 10, NUM_PROMPTS), 0.0
        self.in_flight, self.arriving = np.zeros(NUM_PROMPTS, bool), collections.defaultdict(list)

    def step(self, now):
        """Returns the share of the batch that teaches."""
        ids = self.prompts.sample(BATCH, replace=False, exclude=self.in_flight)
        self.in_flight[ids] = True

        right = self.rng.binomial(GROUP, 1 / (1 + np.exp(self.difficulty[ids] - self.skill)))
        for result, delay in zip(np.c_[ids, right], self.rng.integers(4, size=BATCH), strict=True):
            self.arriving[now + delay].append(result)
        teaching = np.mean((right > 0) & (right < GROUP))
        self.skill += 0.02 * teaching

        ids, right = np.reshape(self.arriving.pop(now, []), (-1, 2)).T  # Any number of them.
        self.prompts.update_outcomes(ids, right, trials=GROUP)
        self.in_flight[ids] = False
        return teaching


if __name__ == "__main__":
    for strategy in ("random", "learnability"):
        training = Training(strategy)
        shares = [training.step(now) for now in range(100)]
        late, skill = np.mean(shares[50:]), training.skill
        print(f"{strategy}: {late:.0%} of the later prompts taught; skill {skill:.2f}")
