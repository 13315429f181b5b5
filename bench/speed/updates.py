"""Where the time of each preset's training update goes, by XLA's kernels."""

import collections
import re
import statistics
import sys
import tempfile
from pathlib import Path

import jax

from bench import timing
from plrjax import runs
from plrjax.runs.engine.program import Program
from plrjax.runs.options import budgets
from plrjax.runs.options.presets import PRESETS
from plrjax.runs.suites import SUITES

_WARM_SECONDS, _ROUNDS = 3, 5
_PRODUCT = re.compile(r" (dot|convolution)\(")
_CONTROL = re.compile(r" (while|conditional|call)\(")


def instructions(text):
    """Each one's line of the compiled text, followed by the body of the fusion that it calls."""
    bodies = dict(re.findall(r"^%(\S+) \(.*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))
    found = {}
    for name, line in re.findall(r"^ +(?:ROOT )?%(\S+) = (.*)", text, re.MULTILINE):
        called = re.search(r"calls=%([^\s,]+)", line)
        found[name] = line + "\n" + (bodies[called[1]] if called else "")
    return found


def kernel_times(function):
    """Nanoseconds in each instruction while `function` runs."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            function()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    times = collections.Counter()
    for line in (line for plane in profile.planes for line in plane.lines):
        for event in line.events:
            times[event.name] += event.duration_ns
    return times


def profile(name):
    config = runs.preset(name)
    program = Program(config)
    program.trace()
    program.compile()
    state, update = program.init(), 0

    def step():
        nonlocal state, update
        update += 1
        seconds, (state, _) = timing.timed(program.step, state, update, budgets.at(config, update))
        return seconds

    spent = 0
    while spent < _WARM_SECONDS:  # Buffers fill, and replay begins.
        spent += step()
    seconds = statistics.median(step() for _ in range(_ROUNDS))

    code = instructions(program._step.as_text())
    times = kernel_times(lambda: [step(), step()])
    times = {k: x for k, x in times.items() if k in code and not _CONTROL.search(code[k])}
    others = collections.Counter({k: x for k, x in times.items() if not _PRODUCT.search(code[k])})
    total, ((largest, its_time),) = sum(times.values()), others.most_common(1)
    timing.row(
        f"`{name}`",
        str(config.seeds),
        timing.milliseconds(seconds),
        f"{config.seeds * config.num_actors * config.num_steps / seconds:,.0f}",
        f"{1 - others.total() / total:.0%}",
        f"{its_time / total:.0%}",
        " ".join(re.findall(r'op_name="([^"]*)', code[largest])[:1] or [largest])[-70:],
    )


if __name__ == "__main__":
    print(timing.machine())
    columns = "Update", "Trained steps a second", "Matrix products", "Largest other kernel", "Which"
    timing.heading("Preset", "Seeds", *columns)
    for name in sys.argv[1:] or [name for name in PRESETS if name not in ("custom", *SUITES)]:
        profile(name)
