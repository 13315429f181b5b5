"""Times each part beside its peer, at sizes that suit the device.

All programs are compiled first, side by side, and then timed in turns with nothing else running.
A missed target is reported, and is no failure: the targets were set for one card.
"""

from concurrent.futures import ThreadPoolExecutor

import jax

from bench import timing
from bench.accelerator.cases import BOOKKEEPING, LARGE, SMALL, TRAINING, cases
from bench.accelerator.results import emit, failing_as

ON_CPU = jax.default_backend() == "cpu"


def measure(case, loops):
    """Emits the case's result, and returns our time."""
    slowest = max(loop() for loop in loops)  # This also warms each up.
    ours, *theirs = timing.medians(loops, rounds=3 if slowest > 0.05 else 15)
    details = {"ms": ours * 1e3}
    if theirs:
        details |= {f"{case.peer}_ms": min(theirs) * 1e3, "speed_up": min(theirs) / ours}
    if case.target and not ON_CPU:
        details |= {"target": case.target, "met": details["speed_up"] >= case.target}
    emit(case.name, "measured", **details)
    return ours


def main():
    listed, loops, seconds = [], {}, {}
    with ThreadPoolExecutor() as pool:
        for case in cases(SMALL if ON_CPU else LARGE):
            listed.append(case)
            for make in {case.ours, *case.theirs} - loops.keys():
                loops[make] = pool.submit(lambda make: make().compiled(), make)
    for case in listed:
        with failing_as(case.name):
            own = [loops[make].result() for make in (case.ours, *case.theirs)]
            seconds[case.name] = measure(case, own)
    if TRAINING in seconds and BOOKKEEPING in seconds:
        share = seconds[BOOKKEEPING] / seconds[TRAINING]
        verdict = {} if ON_CPU else {"limit": 0.02, "met": share < 0.02}
        emit("Robust PLR, the curriculum's share", "measured", share=share, **verdict)


if __name__ == "__main__":
    main()
