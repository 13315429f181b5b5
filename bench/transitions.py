"""The work of the replay benchmarks. Their items are CartPole's transitions, 41 bytes each."""

import jax
import jax.numpy as jnp
import numpy as np

from bench import timing
from plrjax import PrioritizedReplay, SumTree

KEYS, RNG = timing.key_stream(), np.random.default_rng(0)
NUM_MODES, ALPHA, BETA = 4, 0.6, 0.4


def transitions(*shape):
    return {
        "observation": RNG.random((*shape, 4), np.float32),
        "action": RNG.integers(0, 2, shape, np.int32),
        "reward": RNG.random(shape, np.float32),
        "next_observation": RNG.random((*shape, 4), np.float32),
        "done": RNG.random(shape) < 0.02,
    }


def priorities(*shape):
    return RNG.exponential(size=shape).astype(np.float32)


def modes(*shape):
    return RNG.integers(0, NUM_MODES, shape, np.int32)


def filled(replay, scores=None):
    """A state with every slot filled and scored."""
    streams = replay.num_streams
    shape = (replay.capacity // streams, streams) if streams else (replay.capacity,)
    scores = priorities(*shape) if scores is None else scores
    return replay.add(replay.init(transitions()), transitions(*shape), scores, mode=modes(*shape))


def cycle_inputs(length, batch):
    """Makes a key and new priorities for each of ``length`` cycles."""
    return lambda: (jax.random.split(next(KEYS), length), jnp.asarray(priorities(length, batch)))


def cycles(replay, state, length, batch):
    """Times a draw, with its items and weights, and the update of its priorities."""

    def step(state, inputs):
        drawn = replay.sample(inputs[0], state, batch)
        return replay.update(state, drawn.handle, inputs[1]), (drawn.items, drawn.weight)

    return timing.Loop(step, state, cycle_inputs(length, batch))


def our_tree(scores, batch, length):
    def step(tree, inputs):
        return tree.set(tree.sample(inputs[0], batch, stratified=True), inputs[1]), None

    return timing.Loop(step, SumTree.from_values(scores), cycle_inputs(length, batch))


def our_buffer(scores, batch, length):
    replay = PrioritizedReplay(len(scores), ALPHA, BETA)
    state = filled(replay, scores)
    drawn = replay.sample(next(KEYS), state, batch)
    check("plrjax", scores, drawn.handle.slot, drawn.probability)
    return cycles(replay, state, length, batch)


def exact(scores):
    masses = (np.float64(scores) + 1e-6) ** ALPHA
    return masses / masses.sum()


def check(name, scores, slots, probabilities):
    """Every buffer must be drawing from the same distribution."""
    np.testing.assert_allclose(probabilities, exact(scores)[slots], rtol=0.02, err_msg=name)
