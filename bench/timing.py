"""What the benchmarks share: a clock that waits for JAX, and a fair order of turns."""

import functools
import itertools
import os
import platform
import statistics
import time

import jax


def timed(function, *arguments):
    began = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - began, result


class Loop:
    """Times ``step(state, inputs) -> state, outputs`` in a scan, with the state donated.

    The state carries on from call to call. ``make_inputs()`` runs outside the timing.

    Attributes:
        length: The units of work in a call: by default, its steps.
    """

    def __init__(self, step, state, make_inputs, length=None):
        self.state, self.make_inputs = jax.tree.map(lambda x: x.copy(), state), make_inputs
        self.function = lambda state, inputs: jax.lax.scan(step, state, inputs)
        inputs = make_inputs()
        self.traced = jax.jit(self.function, donate_argnums=0).trace(self.state, inputs)
        self.length, self._scan = length or len(jax.tree.leaves(inputs)[0]), None

    def compiled(self):
        if self._scan is None:
            self.compile_time, self._scan = timed(lambda: self.traced.lower().compile())
        return self

    def __call__(self):
        """Seconds a unit of work."""
        inputs = jax.block_until_ready(self.make_inputs())
        seconds, (self.state, self.outputs) = timed(self.compiled()._scan, self.state, inputs)
        return seconds / self.length


def medians(contenders, rounds):
    """Calls each in turn, so that all meet the same noise. Each returns its own time."""
    times = [[contender() for contender in contenders] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def key_stream(seed=0):
    """Unlike a generator, it may be read from several threads."""
    return map(functools.partial(jax.random.fold_in, jax.random.key(seed)), itertools.count())


def machine():
    device = jax.devices()[0].device_kind
    return f"{platform.machine()}, {os.cpu_count()} cores, jax {jax.__version__} on {device}"


def milliseconds(seconds):
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def microseconds(seconds):
    return f"{seconds * 1e6:,.0f} µs" if seconds >= 1e-4 else f"{seconds * 1e6:.3g} µs"


def verdict(ratio, target):
    return f"{target}x, {'met' if ratio >= target else 'MISSED'}"


def heading(*columns):
    print("\n| " + " | ".join(columns) + " |\n" + "|---:" * len(columns) + "|")


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)
