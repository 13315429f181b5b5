"""Times a step of SB3's DQN on CartPole, with its own buffer and with ours."""

import functools
import time

import stable_baselines3
import torch

from bench import timing
from plrjax.host.sb3 import BalancedBuffer, PrioritizedDQN

NUM_STEPS = 256
BALANCED = functools.partial(
    stable_baselines3.DQN,
    replay_buffer_class=BalancedBuffer,
    replay_buffer_kwargs={"mode": lambda obs, later, action, reward, done, infos: done},
)


def stepper(algorithm, **options):
    """The defaults otherwise: a million slots, batches of 32. It acts greedily 95% of the time."""
    model = algorithm("MlpPolicy", "CartPole-v1", exploration_fraction=1e-9, seed=0, **options)
    first = timing.timed(model.learn, NUM_STEPS)[0]

    def step():
        began = time.perf_counter()
        model.learn(NUM_STEPS, reset_num_timesteps=False)
        return (time.perf_counter() - began) / NUM_STEPS

    return step, first


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(timing.machine())
    timing.heading("Steps a gradient step", "DQN", "PrioritizedDQN", "BalancedBuffer", "Target")
    for train_freq in (4, 1):
        algorithms = stable_baselines3.DQN, PrioritizedDQN, BALANCED
        steps, firsts = zip(*(stepper(x, train_freq=train_freq) for x in algorithms), strict=True)
        plain, *ours = timing.medians(steps, rounds=41)
        cells = [f"{timing.microseconds(x)} ({x / plain:.2f}x)" for x in ours]
        verdict = f"1.2x, {'met' if ours[0] <= 1.2 * plain else 'MISSED'}"
        timing.row(str(train_freq), timing.microseconds(plain), *cells, verdict)
        if train_freq == 4:
            compiling = firsts[1] - NUM_STEPS * ours[0]
    print(f"\nPrioritizedDQN first compiles for {compiling:.1f} s.")
