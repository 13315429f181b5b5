"""Uniform against Rewind on a mountain car: one table and one picture. This is `make demo`.

The flag is far up the hill and the engine is weak, so a new agent almost never gets a reward.
Options of the preset can be changed as name=number: python compare_curricula.py seeds=8
"""

import sys

import rich

from plrjax import runs

far = {"goal_position": (0.0, 0.55), "force": (0.0004, 0.0012)}
config = runs.preset("mountain-car").replace(box=far, num_tasks=0, seeds=3, env_steps=500_000)
changes = {name: int(value) for name, value in (word.split("=") for word in sys.argv[1:])}
config = config.replace(**changes)

results = [runs.train(config.replace(curriculum=name)) for name in ("uniform", "rewind")]

picture = results[-1].folder / "comparison.png"
runs.plot_curves(results, picture)
rich.print(runs.results_table(results))
print("The reward here is far from the start. See docs/start/choosing.md for other tasks.")
print("Run folders:", *(run.folder for run in results))
print("Learning curves:", picture)
