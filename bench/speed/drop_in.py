"""Times two PPOs with ``DropIn``, each beside the same trainer without plrjax.

Each row has the trainer's own steps a second, so scouted steps count as a cost. The agents' rate is
0, so that all meet episodes of the same length: 200 steps in the car, and about 20 on the pole.
"""

import functools
import warnings
from pathlib import Path

import gymnax
import jax
import optax
import rejax

import plrjax
from bench import timing

LINES = (Path(__file__).parents[2] / "examples/own_ppo.py").read_text().splitlines()
KEYS, ROUNDS = timing.key_stream(), 15
BOXES = {
    "MountainCar-v0": plrjax.Box({"force": (0.0009, 0.0011)}),
    "CartPole-v1": plrjax.Box({"length": (0.4, 0.6)}),
}
CURRICULA = {
    "Uniform": lambda task, box: plrjax.Uniform(box),
    "ADR": lambda task, box: plrjax.ADR(box, return_range=(-200, 200)),
    "PLR": lambda task, box: plrjax.PLR(box),
    "Forecast": lambda task, box: plrjax.Forecast(box),
    "Robust PLR": lambda task, box: plrjax.PLR(box, robust=True),
    "Rewind": lambda task, box: plrjax.Rewind(task, plrjax.Uniform(box)),
}


def looped(update, state, length):
    return timing.Loop(update, state, lambda: jax.random.split(next(KEYS), length))


def own_ppo(num_envs, make):
    plain = [line.replace("# - ", "") for line in LINES if not line.endswith("  # +")]
    names = {"__name__": "own_ppo"}
    exec(compile("\n".join(LINES if make else plain), "own_ppo.py", "exec"), names)
    names |= {"NUM_ENVS": num_envs, "NUM_UPDATES": 0, "optimizer": optax.adam(0.0)}
    if make:
        names["envs"] = plrjax.DropIn(names["task"], make(names["task"], BOXES["MountainCar-v0"]))
    return looped(names["update"], jax.jit(names["train"])(next(KEYS))[0], 10)


def rejax_ppo(name, make):
    class FiveValues(type(gymnax.make(name)[0])):
        def step(self, key, state, action, params):
            obs, state, reward, *flags, info = super().step(key, state, action, params)
            return obs, state, reward, flags[0] | flags[-1], info

    ppo = rejax.PPO.create(env=FiveValues(), learning_rate=0.0)
    if make:
        task = plrjax.envs.from_gymnax(ppo.env)
        ppo = plrjax.in_rejax(ppo, task, make(task, BOXES[name]))
    state = jax.jit(ppo.init_state)(next(KEYS))
    return looped(lambda state, _: (ppo.train_iteration(state), None), state, 10)


TRAINERS = {
    "rejax, the car": functools.partial(rejax_ppo, "MountainCar-v0"),
    "rejax, the pole": functools.partial(rejax_ppo, "CartPole-v1"),
    "own_ppo.py": functools.partial(own_ppo, 64),
    "own_ppo.py, 1,024 environments": functools.partial(own_ppo, 1024),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(timing.machine())
    timing.heading("Trainer", "A plain update", "The same again", *CURRICULA)
    for label, trainer in TRAINERS.items():
        loops = [trainer(make) for make in (None, None, *CURRICULA.values())]
        plain, *others = timing.medians(loops, ROUNDS)
        timing.row(label, timing.milliseconds(plain), *(f"{1 - plain / x:.0%}" for x in others))
        jax.clear_caches()
