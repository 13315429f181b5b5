"""Times the PPO of examples/own_ppo.py with ``DropIn``, beside the same file without plrjax.

Each row has the trainer's own steps a second, so scouted steps count as a cost.
"""

import warnings
from pathlib import Path

import jax

import plrjax
from bench import timing

LINES = (Path(__file__).parents[2] / "examples/own_ppo.py").read_text().splitlines()
BOX, KEYS, LENGTH = plrjax.Box({"force": (0.0005, 0.0015)}), timing.key_stream(), 20
CURRICULA = {
    "Uniform": lambda task: plrjax.Uniform(BOX),
    "ADR": lambda task: plrjax.ADR(BOX, return_range=(0, 1)),
    "PLR": lambda task: plrjax.PLR(BOX),
    "Forecast": lambda task: plrjax.Forecast(BOX),
    "Robust PLR": lambda task: plrjax.PLR(BOX, robust=True),
    "Rewind": lambda task: plrjax.Rewind(task, plrjax.Uniform(BOX)),
}


def updates(num_envs, make=None):
    plain = [line.replace("# - ", "") for line in LINES if not line.endswith("  # +")]
    names = {"__name__": "own_ppo"}
    exec(compile("\n".join(LINES if make else plain), "own_ppo.py", "exec"), names)
    names |= {"NUM_ENVS": num_envs, "NUM_UPDATES": LENGTH}
    if make:
        names["envs"] = plrjax.DropIn(names["task"], make(names["task"]))
    state = jax.jit(names["train"])(next(KEYS))[0]
    return timing.Loop(names["update"], state, lambda: jax.random.split(next(KEYS), LENGTH))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(timing.machine())
    timing.heading("Environments", "A plain update", *CURRICULA)
    for n in (64, 1024):
        plain, *others = timing.medians([updates(n, x) for x in (None, *CURRICULA.values())], 5)
        timing.row(f"{n:,}", timing.milliseconds(plain), *(f"{1 - plain / x:.0%}" for x in others))
