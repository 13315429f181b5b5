"""Times each part beside its peer, at sizes that suit the device.

All programs are compiled first, side by side, and then timed in turns with nothing else running.
A missed target is reported, and is no failure: the targets were set for one card.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp

import plrjax
from bench import flashbax_peer, jaxued_peer, level_buffer, maze_steps, maze_training, timing
from bench.accelerator.results import emit, failing_as
from bench.transitions import KEYS, our_buffer, our_tree, priorities

ON_CPU = jax.default_backend() == "cpu"
if ON_CPU:
    ACTORS, LEVELS, TASKS, REPLAYS = 64, 4_000, 4_000, [(14, 256)]
else:
    ACTORS, LEVELS, TASKS, REPLAYS = 4_096, 32_000, 1_000_000, [(20, 256), (24, 4_096)]


class Case(NamedTuple):
    """Each function makes something that, when called, returns the seconds that the work took.

    Attributes:
        theirs: The forms of the peer, of which the fastest counts.
        target: The speed-up wanted on an accelerator.
    """

    name: str
    ours: Callable
    peer: str | None = None
    theirs: tuple[Callable, ...] = ()
    target: float | None = None


def replay_cases(power, batch):
    scores, size = priorities(2**power), f"2**{power} items, draw and update {batch:,}"
    for name, ours, theirs, target in (
        ("tree", our_tree, flashbax_peer.tree, 3),
        ("prioritized replay", our_buffer, flashbax_peer.buffer, None),
    ):
        forms = [functools.partial(theirs, scores, batch, 50, w) for w in flashbax_peer.WRITES]
        ours = functools.partial(ours, scores, batch, 200)
        yield Case(f"{name}, {size}", ours, "flashbax", tuple(forms), target)


def task_draws(theirs):
    """jaxued has no sampler of tasks, but its sampler of levels is one if they are integers."""
    tasks, scores = jnp.arange(TASKS), jax.random.uniform(next(KEYS), (TASKS,))

    def inputs():
        length = 1 if theirs else 20
        return jax.random.split(next(KEYS), length), jnp.asarray(priorities(length, ACTORS))

    if theirs:
        sampler = jaxued_peer.sampler(TASKS, temperature=0.1, staleness_coef=0.1)
        full = {"levels": tasks, "scores": scores, "size": TASKS}

        def step(state, inputs):
            state, (slots, _) = sampler.sample_replay_levels(state, inputs[0], ACTORS)
            return sampler.update(state, slots, inputs[1]), slots

        state = jax.tree.map(jnp.asarray, sampler.initialize(jnp.int32(0)) | full)
        return timing.Loop(step, state, inputs)

    sampler = plrjax.TaskSampler(TASKS)

    def step(state, inputs):
        state, drawn = sampler.sample(inputs[0], state, ACTORS)
        return sampler.update_scores(state, drawn, inputs[1]), drawn

    return timing.Loop(step, sampler.init().replace(scores=scores, unseen=tasks < 0), inputs)


def task_rollouts():
    """The update from a rollout of 256 steps, in which one step in 50 ends an episode."""
    sampler, shape = plrjax.TaskSampler(TASKS, ACTORS, "given"), (4, 256, ACTORS)

    def inputs():
        tasks = jax.random.randint(next(KEYS), shape[::2], 0, TASKS)
        score, luck = jax.random.uniform(next(KEYS), (2, *shape))
        return tasks, plrjax.Trajectory(score, luck < 0.02, luck < 0, score=score)

    def step(state, inputs):
        return sampler.update_with_rollouts(state, *inputs), None

    return timing.Loop(step, sampler.init(), inputs)


def level_cases():
    state, size = level_buffer.full_state(LEVELS), f"{ACTORS:,} of {LEVELS:,} levels"
    inserts = functools.partial(level_buffer.inserts, state, ACTORS)
    draws = functools.partial(level_buffer.draws, state, ACTORS)
    theirs = (functools.partial(inserts, 1, None),)
    targets = {"lowest_score": 100, "lowest_weight_parallel": 100, "lowest_weight": None}
    for evict, target in targets.items():
        ours = functools.partial(inserts, 20 if target else 1, evict)
        yield Case(f"insert {size}, {evict}", ours, "jaxued", theirs, target)
    ours, theirs = (functools.partial(draws, *form) for form in ((20, False), (1, True)))
    yield Case(f"draw and update {size}", ours, "jaxued", (theirs,))


def maze_cases():
    steps = functools.partial(maze_steps.loop, num_actors=ACTORS)
    ours = functools.partial(steps, maze_steps.ours)
    theirs = tuple(functools.partial(steps, form) for form in maze_steps.THEIRS)
    yield Case(f"maze, 256 steps of {ACTORS:,} actors", ours, "jaxued", theirs, 3)

    training = maze_training.Training(ACTORS, LEVELS)
    ours = functools.partial(training.ours, seeds=1, length=4)
    theirs = (functools.partial(training.theirs, "branching", seeds=1, length=4),)
    yield Case(f"training, an update of {ACTORS:,} actors", ours, "jaxued", theirs, 2)
    yield Case("training, the curriculum's part", functools.partial(training.bookkeeping, seeds=1))


def cases():
    for power, batch in REPLAYS:
        yield from replay_cases(power, batch)
    ours, theirs = (functools.partial(task_draws, flag) for flag in (False, True))
    yield Case(f"draw and update {ACTORS:,} of {TASKS:,} tasks", ours, "jaxued", (theirs,))
    yield Case(f"score {TASKS:,} tasks on 256 steps of {ACTORS:,} actors", task_rollouts)
    yield from level_cases()
    yield from maze_cases()


def measure(case, contenders):
    """Emits the case's result, and returns our time."""
    slowest = max(contender() for contender in contenders)  # This also warms each up.
    ours, *theirs = timing.medians(contenders, rounds=3 if slowest > 0.05 else 15)
    details = {"ms": ours * 1e3}
    if theirs:
        details |= {f"{case.peer}_ms": min(theirs) * 1e3, "speed_up": min(theirs) / ours}
    if case.target and not ON_CPU:
        details |= {"target": case.target, "met": details["speed_up"] >= case.target}
    emit(case.name, "measured", **details)
    return ours


def main():
    with ThreadPoolExecutor() as pool:
        building, listed, seconds = {}, [], {}
        for case in cases():
            listed.append(case)
            for make in {case.ours, *case.theirs} - building.keys():
                building[make] = pool.submit(make)
    for case in listed:
        with failing_as(case.name):
            contenders = [building[make].result() for make in (case.ours, *case.theirs)]
            seconds[case] = measure(case, contenders)
    whole, part = (seconds.get(case) for case in listed[-2:])
    if whole and part:
        verdict = {} if ON_CPU else {"limit": 0.02, "met": part / whole < 0.02}
        emit("the curriculum's share of an update", "measured", share=part / whole, **verdict)


if __name__ == "__main__":
    main()
