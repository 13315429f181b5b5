"""Plain PPO against PPO with Rewind on a mountain car. This is `make demo`.

The flag is far up the hill and the engine is weak, so a new agent almost never gets a reward. It
ends with the verdict, and with a film of both agents beside their curves. Further flags go to
`plrjax compare`, as in: python compare_curricula.py --seeds 8
"""

import itertools
import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import plrjax
from plrjax import cli, runs

COMMAND = """compare mountain-car --box goal_position=0,0.55 force=0.0004,0.0012 --num-tasks 0
    --sweep curriculum=uniform,rewind --rewind.curriculum uniform --seeds 4 --env-steps 500000"""
TITLES = {"uniform": "PPO alone", "rewind": "PPO with plrjax"}
COLOURS = {"uniform": "#777777", "rewind": "#d9480f"}
GOAL, FORCE = 0.5, 0.0009  # The level to film.


def positions(run):
    """Returns where the first seed's car is at each step of one episode."""
    key, policy = jax.random.key(0), run.policy()
    level = {"goal_position": np.float32([GOAL]), "force": np.float32([FORCE])}
    actors = plrjax.start(key, run.env, policy, level)
    _, trajectory, steps = plrjax.rollout(key, run.env, policy, actors, 200)
    length = int(trajectory.done.argmax()) + 1
    return np.asarray(steps.observation[:length, 0, 0]) / 2 - 0.5  # The preset scales them.


def draw_hill(axis, name):
    """Draws the hill and its flag, and returns the car."""
    x, top = np.linspace(-1.2, 0.6), np.sin(3 * GOAL)
    axis.fill_between(x, np.sin(3 * x), -1.15, color="#e3e6ea")
    axis.plot([GOAL, GOAL], [top, top + 0.4], "k", marker=9, markevery=[1], markersize=9)
    axis.set(xlim=(-1.25, 0.7), ylim=(-1.15, 1.55))
    axis.set_title(TITLES[name], color=COLOURS[name], weight="bold")
    axis.axis("off")
    return axis.plot([], [], "o", color=COLOURS[name], markersize=13, animated=True)[0]


def draw_curves(axis, trained):
    for name, run in trained.items():
        rows = sorted(run.evaluations(), key=lambda row: row["seed"])
        for _, own in itertools.groupby(rows, lambda row: row["seed"]):
            curve = np.array([(row["env_steps"] / 1000, 100 * row["eval/success"]) for row in own])
            axis.plot(*curve.T, color=COLOURS[name], linewidth=1.3)
    axis.set(xlabel="thousands of steps", ylim=(-4, 100), title="% of new levels solved, by seed")
    axis.spines[["top", "right"]].set_visible(False)


def film(trained, path):
    figure = Figure(figsize=(9, 2.6), dpi=96, layout="constrained")
    canvas, (*hills, chart) = FigureCanvasAgg(figure), figure.subplots(1, 3)
    cars = [draw_hill(axis, name) for axis, name in zip(hills, trained, strict=True)]
    tracks = list(map(positions, trained.values()))
    draw_curves(chart, trained)
    canvas.draw()
    background, frames = canvas.copy_from_bbox(figure.bbox), []
    for step in range(0, 200, 2):
        canvas.restore_region(background)
        for car, track in zip(cars, tracks, strict=True):
            x = track[min(step, len(track) - 1)]
            car.set_data([x], [np.sin(3 * x) + 0.12])
            figure.draw_artist(car)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    frames = [frame.quantize(palette=frames[0].quantize(), dither=0) for frame in frames]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=40, loop=0)


names = itertools.chain(["demo"], (f"demo-{i}" for i in itertools.count(2)))
folder = next(path for name in names if not (path := Path("runs", name)).exists())
if status := cli.main([*COMMAND.split(), "--out", str(folder), *sys.argv[1:]]):
    sys.exit(status)
film({name: runs.load(folder / f"curriculum={name}") for name in TITLES}, folder / "demo.gif")
print(f"\nThe curves, and a film of both agents: {folder / 'demo.gif'}")
print("The reward here is far from the start. See docs/start/choosing.md for other tasks.")
