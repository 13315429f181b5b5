"""The work that is compared with the peers, at sizes for a CPU and for an accelerator."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

import plrjax
from bench import timing
from bench.peers import level_buffer, maze_steps, maze_training
from bench.peers.libraries import flashbax_peer, jaxued_peer
from bench.transitions import KEYS, our_buffer, our_tree, priorities

TRAINING, BOOKKEEPING = "Robust PLR, an update", "Robust PLR, the curriculum's part"


class Sizes(NamedTuple):
    """Also the forms of the peers that are worth trying.

    Attributes:
        replays: Pairs of a capacity's power of 2, and a batch.
        writes: flashbax's. That for CPUs is a loop over the batch, and takes a GPU minutes.
        unrolls: Of the loop around jaxued's maze.
    """

    actors: int
    levels: int
    tasks: int
    replays: list[tuple[int, int]]
    writes: tuple[str, ...]
    unrolls: tuple[int, ...]


SMALL = Sizes(64, 4_000, 4_000, [(14, 256)], flashbax_peer.WRITES, (1,))
LARGE = Sizes(4_096, 32_000, 1_000_000, [(20, 256), (24, 4_096)], ("gpu",), (1, 8))


class Case(NamedTuple):
    """Each of its functions makes a ``timing.Loop``.

    Attributes:
        theirs: The forms of the peer, of which the best counts.
        target: The speed-up wanted on an accelerator.
    """

    name: str
    ours: Callable
    peer: str | None = None
    theirs: tuple[Callable, ...] = ()
    target: float | None = None


def cases(sizes):
    for make in (_replay, _tasks, _levels, _mazes):
        yield from make(sizes)


def _replay(sizes):
    for power, batch in sizes.replays:
        scores, work = priorities(2**power), f"draw and update {batch:,} of 2**{power}"
        for name, ours, theirs, target in (
            ("Tree", our_tree, flashbax_peer.tree, 3),
            ("Prioritized replay", our_buffer, flashbax_peer.buffer, None),
        ):
            forms = tuple(partial(theirs, scores, batch, 50, write) for write in sizes.writes)
            yield Case(
                f"{name}, {work}", partial(ours, scores, batch, 200), "flashbax", forms, target
            )


def _tasks(sizes):
    """jaxued has no sampler of tasks, but its sampler of levels is one if they are integers."""
    size, n = sizes.tasks, sizes.actors
    tasks, scores = jnp.arange(size), jax.random.uniform(next(KEYS), (size,))

    def inputs(length):
        return jax.random.split(next(KEYS), length), jnp.asarray(priorities(length, n))

    def their_draws():
        sampler = jaxued_peer.sampler(size, temperature=0.1, staleness_coef=0.1)

        def step(state, inputs):
            state, (slots, _) = sampler.sample_replay_levels(state, inputs[0], n)
            return sampler.update(state, slots, inputs[1]), slots

        state = sampler.initialize(jnp.int32(0)) | {"levels": tasks, "scores": scores, "size": size}
        return timing.Loop(step, jax.tree.map(jnp.asarray, state), partial(inputs, 1))

    def our_draws():
        sampler = plrjax.TaskSampler(size)

        def step(state, inputs):
            state, drawn = sampler.sample(inputs[0], state, n)
            return sampler.update_scores(state, drawn, inputs[1]), drawn

        state = sampler.init().replace(scores=scores, unseen=tasks < 0)
        return timing.Loop(step, state, partial(inputs, 20))

    def rollouts():
        """One step in 50 ends an episode."""
        score, luck = jax.random.uniform(next(KEYS), (2, 4, 256, n))
        played = jax.random.randint(next(KEYS), (4, n), 0, size)
        return played, plrjax.Trajectory(score, luck < 0.02, luck < 0, score=score)

    def our_scoring():
        sampler = plrjax.TaskSampler(size, n, "given")
        return timing.Loop(
            lambda state, x: (sampler.update_with_rollouts(state, *x), None),
            sampler.init(),
            rollouts,
        )

    yield Case(f"Tasks, draw and update {n:,} of {size:,}", our_draws, "jaxued", (their_draws,))
    yield Case(f"Tasks, score 256 steps of {n:,} actors", our_scoring)


def _levels(sizes):
    state, work = level_buffer.full_state(sizes.levels), f"{sizes.actors:,} of {sizes.levels:,}"
    inserts = partial(level_buffer.inserts, state, sizes.actors)
    theirs = (partial(inserts, 1, None),)
    targets = {"lowest_score": 100, "lowest_weight_parallel": 100, "lowest_weight": None}
    for evict, target in targets.items():
        ours = partial(inserts, 20 if target else 1, evict)
        yield Case(f"Levels, insert {work} by {evict}", ours, "jaxued", theirs, target)
    draws = partial(level_buffer.draws, state, sizes.actors)
    theirs = (partial(draws, 1, True),)
    yield Case(f"Levels, draw and update {work}", partial(draws, 20, False), "jaxued", theirs)


def _mazes(sizes):
    n = sizes.actors
    ours = partial(maze_steps.loop, maze_steps.ours, n)
    theirs = tuple(partial(maze_steps.loop, maze_steps.theirs, n, each) for each in sizes.unrolls)
    yield Case(f"Maze, 256 steps of {n:,} actors", ours, "jaxued", theirs, 3)

    training = maze_training.Training(n, sizes.levels)
    theirs = (partial(training.theirs, "branching", seeds=1, length=4),)
    yield Case(TRAINING, partial(training.ours, seeds=1, length=4), "jaxued", theirs, 2)
    yield Case(BOOKKEEPING, partial(training.bookkeeping, seeds=1))
