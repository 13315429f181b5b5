"""The items that the replay benchmarks store: CartPole's transitions, 41 bytes each."""

import jax
import jax.numpy as jnp
import numpy as np

from bench import timing

KEYS, RNG = timing.key_stream(), np.random.default_rng(0)
NUM_MODES = 4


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
