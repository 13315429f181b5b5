"""The share of the 10 by 10 hypercube that each teacher masters in 20,000 episodes."""

import functools

import jax
import numpy as np

from bench import timing
from bench.learning import noise
from plrjax import ADR, ALPGMM, Forecast, Trajectory, Uniform
from plrjax.envs import Hypercube

NUM_EPISODES, NUM_SEEDS = 20_000, 10


@functools.partial(jax.jit, static_argnums=(0, 2, 3))
def teach(cube, teacher, num_actors, num_episodes, key, carry=None):
    """Gives the competence and the teacher's state, from which it can go on."""

    def step(carry, key):
        competence, state = carry
        state, drawn = teacher.sample(key, state, num_actors)
        competence, returns = cube.play(competence, drawn.levels)
        return (competence, teacher.update(state, drawn, Trajectory.from_episodes(returns))), None

    init_key, key = jax.random.split(key)
    carry = carry or (cube.init(), teacher.init(init_key, num_actors))
    return jax.lax.scan(step, carry, jax.random.split(key, num_episodes // num_actors))[0]


TEACHERS = {
    "Uniform": Uniform,
    "ADR from the origin": lambda box: ADR(
        box, dict.fromkeys(box.bounds, 0.0), return_range=(0, 1)
    ),
    "ALP-GMM, history 50": functools.partial(ALPGMM, history_size=50),
    "ALP-GMM, history 100 (default)": ALPGMM,
    "ALP-GMM, history 250": functools.partial(ALPGMM, history_size=250),
    "ALP-GMM, full history": functools.partial(ALPGMM, history_size=NUM_EPISODES),
    "ALP-GMM, warm start": functools.partial(ALPGMM, warm_start=True),
    "ALP-GMM, BIC": functools.partial(ALPGMM, criterion="bic"),
}
SETTINGS = {
    "1 actor": (Hypercube(), 1),
    "64 actors": (Hypercube(), 64),
    "10 irrelevant dimensions": (Hypercube(num_irrelevant=10), 1),
}
FORECASTS = {"ALP-GMM": ALPGMM, "Forecast": Forecast}
IRRELEVANT = {f"{n} irrelevant": (Hypercube(num_irrelevant=n), 64) for n in (0, 10, 50)}
ABLATIONS = {
    "noise-features": functools.partial(Forecast, features=noise.features),
    "no-choice": functools.partial(Forecast, sharpness=0.0),
    "no-edits": functools.partial(Forecast, num_edits=0),
    "no-replay": functools.partial(Forecast, replay_prob=0.0),
}


def mastered(make, cube, num_actors):
    keys, teacher = map(jax.random.key, range(NUM_SEEDS)), make(cube.space)
    shares = [cube.mastered(teach(cube, teacher, num_actors, NUM_EPISODES, k)[0]) for k in keys]
    return f"{np.mean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def table(teachers, settings):
    timing.heading(f"Mean and range of {NUM_SEEDS} seeds", *settings)
    for name, make in teachers.items():
        timing.row(name, *(mastered(make, *setting) for setting in settings.values()))


if __name__ == "__main__":
    print(timing.machine())
    table(TEACHERS, SETTINGS)
    table(FORECASTS, IRRELEVANT)
    table(ABLATIONS, {"10 irrelevant": IRRELEVANT["10 irrelevant"]})
