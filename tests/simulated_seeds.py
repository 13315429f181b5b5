"""Verdicts on simulated seeds. Run this module to print the rates of false ones."""

import numpy as np

from plrjax.runs.reporting.differences import difference


def _split(share):
    return lambda rng, size: (rng.random(size) < share) * rng.normal(0.9, 0.02, size)


KINDS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size),
    "half learn": _split(0.5),
    "a fifth learn": _split(0.2),
    "a tenth fail": _split(0.9),
}


def false_rate(kind, sizes, num_trials, num_methods=1):
    """How often any of some methods gets a verdict against a baseline that it equals."""
    rng = np.random.default_rng(0)

    def is_false():
        methods, baseline = KINDS[kind](rng, (num_methods, sizes[0])), KINDS[kind](rng, sizes[1])
        return any(difference(x, baseline, num_methods).verdict != "cannot tell" for x in methods)

    return np.mean([is_false() for _ in range(num_trials)])


def share_told(effect, num_seeds, num_trials):
    trials = np.random.default_rng(0).normal(size=(num_trials, 2, num_seeds))
    return np.mean([difference(a + effect, b).verdict == "better" for a, b in trials])


if __name__ == "__main__":
    for kind in KINDS:
        cases = (3, 3), (5, 5), (10, 10), (20, 20), (3, 20)
        rates = [false_rate(kind, sizes, 10_000) for sizes in cases]
        rates.append(false_rate(kind, (5, 5), 10_000, num_methods=4))
        print(f"| {kind} |", *(f"{x:.1%} |" for x in rates))
