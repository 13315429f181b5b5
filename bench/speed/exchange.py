"""Counts what 256 devices exchange in an update, in the program that XLA makes for CPU devices."""

import collections
import math
import re

import jax

from bench import timing
from plrjax import runs
from plrjax.runs.engine.program import Program

DEVICES = 256
COLLECTIVE = r"= (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)\("
MAZE = runs.preset("maze-published").replace(devices=DEVICES, num_actors=8192, shard="actors")
CASES = {
    "actors, uniform": MAZE.replace(curriculum="uniform"),
    "actors, plr": MAZE.replace(curriculum="plr"),
    "actors, robust-plr": MAZE,
    "seeds, robust-plr": MAZE.replace(shard="seeds", seeds=DEVICES, num_actors=32),
}


def size(shapes):
    """Bytes in a result type such as ``(f32[8,2]{1,0}, pred[])``."""
    return sum(
        max(int(bits or 8) // 8, 1) * math.prod(map(int, filter(None, dims.split(","))))
        for bits, dims in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shapes)
    )


def collectives(text):
    """Yields each one's kind, bytes and repeats. A loop of unknown length counts once."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))

    def visit(name, repeats):
        for line in bodies[name].splitlines():
            if found := re.search(COLLECTIVE, line):
                yield found[2], size(found[1]), repeats
            turns = re.search(r'known_trip_count":\{"n":"(\d+)', line)
            for called in re.findall(r"%([\w.-]+)", line.partition("), ")[2]):
                if called in bodies:
                    yield from visit(called, repeats * (int(turns[1]) if turns else 1))

    return visit(re.search(r"^ENTRY %(\S+)", text, re.M)[1], 1)


def main():
    timing.heading("Shared out", "Parameters", "All-reduces", "All-gathers", "Others")
    for name, config in CASES.items():
        program = Program(config)
        params = jax.tree.leaves(program.trace().agent.params)
        counts, totals = collections.Counter(), collections.Counter()
        for kind, amount, repeats in collectives(program.trace_step().lower().compile().as_text()):
            kind = kind if kind in ("all-reduce", "all-gather") else "other"
            counts[kind] += repeats
            totals[kind] += repeats * amount
        kinds = "all-reduce", "all-gather", "other"
        cells = (f"{counts[kind]:,}, {totals[kind] / 1e6:.2f} MB" for kind in kinds)
        timing.row(name, f"{sum(4 * x.size for x in params) / config.seeds / 1e6:.2f} MB", *cells)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    main()
