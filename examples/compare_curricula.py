"""Uniform against Robust PLR on bit flipping: one table and one picture. This is `make demo`.

Options of the preset can be changed as name=number: python compare_curricula.py seeds=8
"""

import sys

import rich

from plrjax import runs

options = {"seeds": 3}
options |= {name: int(value) for name, value in (word.split("=") for word in sys.argv[1:])}
config = runs.preset("bit-flipping").replace(**options)

results = [runs.train(config.replace(curriculum=name)) for name in ("uniform", "robust-plr")]

picture = results[-1].folder / "comparison.png"
runs.plot_curves(results, picture)
rich.print(runs.results_table(results))
print("Few of these levels give any reward at first. See docs/start/choosing.md for other tasks.")
print("Run folders:", *(run.folder for run in results))
print("Learning curves:", picture)
