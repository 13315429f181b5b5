"""flashbax's sum tree and prioritized buffer, each as a loop of draws and updates."""

import jax
import jax.numpy as jnp
import numpy as np
from flashbax.buffers import prioritised_trajectory_buffer, sum_tree
from flashbax.buffers.prioritised_item_buffer import make_prioritised_item_buffer

from bench import timing
from bench.transitions import ALPHA, BETA, KEYS, check, cycle_inputs, transitions

# flashbax's `device` only picks the algorithm of a write, and "tpu" has that of "gpu".
WRITES = "cpu", "gpu"


def tree(scores, batch, length, device):
    write = prioritised_trajectory_buffer.SET_BATCH_FN[device]

    def step(tree, inputs):
        return write(tree, sum_tree.stratified_sample(tree, batch, inputs[0]), inputs[1]), None

    full = _written(sum_tree.set_batch_bincount, sum_tree.init(len(scores)), scores)
    return timing.Loop(step, full, cycle_inputs(length, batch))


def buffer(scores, batch, length, device):
    """Its weights are over the batch's largest, which is cheaper, as it has no min tree."""
    buffer = make_prioritised_item_buffer(
        len(scores), 1, batch, add_batches=True, priority_exponent=ALPHA, device=device
    )
    update = prioritised_trajectory_buffer.set_priorities
    state = buffer.init(jax.tree.map(jnp.asarray, transitions()))
    add = jax.jit(buffer.add, donate_argnums=0)
    for _ in range(4):
        state = add(state, transitions(len(scores) // 4))
    state = _written(lambda *given: update(*given, ALPHA, "gpu"), state, scores)
    drawn = jax.jit(buffer.sample)(state, next(KEYS))
    check("flashbax", scores, drawn.indices, drawn.probabilities)

    def step(state, inputs):
        drawn = buffer.sample(state, inputs[0])
        weight = (drawn.probabilities.min() / drawn.probabilities) ** BETA
        new = inputs[1] + 0 * weight  # Orders the write after the reads, or XLA copies its tree.
        return update(state, drawn.indices, new, ALPHA, device), (drawn.experience, weight)

    return timing.Loop(step, state, cycle_inputs(length, batch))


def _written(write, state, scores):
    """In parts, because one write of millions adds them to the root one by one, in float32."""
    write = jax.jit(write, donate_argnums=0)
    for slots in np.split(np.arange(len(scores), dtype=np.int32), 16):
        state = write(state, slots, scores[slots])
    return state
