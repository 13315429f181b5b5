"""Times SumTree and PrioritizedReplay beside flashbax and cpprb: draw 256, and update them.

All are full, and start from the same priorities. The JAX ones run in a scan.
"""

import cpprb
import jax
import jax.numpy as jnp
import numpy as np
from flashbax.buffers import prioritised_trajectory_buffer, sum_tree
from flashbax.buffers.prioritised_item_buffer import make_prioritised_item_buffer

from bench import timing
from bench.transitions import KEYS, cycle_inputs, cycles, filled, priorities, transitions
from plrjax import PrioritizedReplay, SumTree

BATCH, ALPHA, BETA, LENGTH, ROUNDS = 256, 0.6, 0.4, 300, 31
# flashbax's `device` only picks the algorithm of a write, and "tpu" has that of "gpu".
# The other is a loop over the batch, which takes minutes on an accelerator.
DEVICES = ("cpu", "gpu") if jax.default_backend() == "cpu" else ("gpu",)


def our_tree(scores):
    def step(tree, inputs):
        return tree.set(tree.sample(inputs[0], BATCH, stratified=True), inputs[1]), None

    return timing.Loop(step, SumTree.from_values(scores), cycle_inputs(LENGTH, BATCH))


def flashbax_tree(scores, device):
    write = prioritised_trajectory_buffer.SET_BATCH_FN[device]

    def step(tree, inputs):
        return write(tree, sum_tree.stratified_sample(tree, BATCH, inputs[0]), inputs[1]), None

    tree = sum_tree.set_batch_bincount(sum_tree.init(len(scores)), jnp.arange(len(scores)), scores)
    return timing.Loop(step, tree, cycle_inputs(LENGTH, BATCH))


def flashbax_buffer(scores, device):
    """Its weights are over the batch's largest, which is cheaper, as it has no min tree."""
    buffer = make_prioritised_item_buffer(
        len(scores), 1, BATCH, add_batches=True, priority_exponent=ALPHA
    )
    update = prioritised_trajectory_buffer.set_priorities
    state, add = buffer.init(jax.tree.map(jnp.asarray, transitions())), jax.jit(buffer.add)
    for _ in range(4):
        state = add(state, transitions(len(scores) // 4))
    state = update(state, jnp.arange(len(scores)), scores, ALPHA, "gpu")
    drawn = buffer.sample(state, next(KEYS))
    check("flashbax", scores, drawn.indices, drawn.probabilities)

    def step(state, inputs):
        drawn = buffer.sample(state, inputs[0])
        weight = (drawn.probabilities.min() / drawn.probabilities) ** BETA
        new = inputs[1] + 0 * weight  # Orders the write after the reads, or XLA copies its tree.
        return update(state, drawn.indices, new, ALPHA, device), (drawn.experience, weight)

    return timing.Loop(step, state, cycle_inputs(LENGTH, BATCH))


def cpprb_buffer(scores):
    items = transitions(len(scores))
    fields = {name: {"shape": x.shape[1:] or 1, "dtype": x.dtype} for name, x in items.items()}
    buffer = cpprb.PrioritizedReplayBuffer(len(scores), fields, alpha=ALPHA, eps=1e-6)
    buffer.add(**items, priorities=scores)
    drawn = buffer.sample(BATCH, 1.0)
    check("cpprb", scores, drawn["indexes"], exact(scores).min() / drawn["weights"])

    def run(inputs):
        for new in inputs:
            buffer.update_priorities(buffer.sample(BATCH, BETA)["indexes"], new)

    return lambda: timing.timed(run, priorities(LENGTH, BATCH))[0] / LENGTH


def our_buffer(scores):
    replay = PrioritizedReplay(len(scores), ALPHA, BETA)
    state = filled(replay, scores)
    drawn = replay.sample(next(KEYS), state, BATCH)
    check("plrjax", scores, drawn.handle.slot, drawn.probability)
    return cycles(replay, state, LENGTH, BATCH)


def exact(scores):
    masses = (np.float64(scores) + 1e-6) ** ALPHA
    return masses / masses.sum()


def check(name, scores, slots, probabilities):
    """All three must be drawing from the same distribution."""
    np.testing.assert_allclose(probabilities, exact(scores)[slots], rtol=0.02, err_msg=name)


def faster(make, scores):
    loops = [make(scores, device) for device in DEVICES]
    return loops[np.argmin(timing.medians(loops, rounds=3))]


def main():
    print(timing.machine())
    timing.heading(
        "Capacity", "Work", "flashbax", "cpprb", "plrjax", "Speed-up", "Target", "Compile"
    )
    for power, targets in ((20, (3, 2)), (14, (1, 1))):
        scores = priorities(2**power)
        trees = [faster(flashbax_tree, scores), our_tree(scores)]
        buffers = [faster(flashbax_buffer, scores), cpprb_buffer(scores), our_buffer(scores)]
        for name, loops, target in zip(("tree", "buffer"), (trees, buffers), targets, strict=True):
            *theirs, ours = timing.medians(loops, ROUNDS)
            cells = [*map(timing.microseconds, theirs), ""][:2]
            ratio = min(theirs) / ours
            results = (
                f"{ratio:.1f}x",
                timing.verdict(ratio, target),
                f"{loops[-1].compile_time:.1f} s",
            )
            timing.row(f"2**{power}", name, *cells, timing.microseconds(ours), *results)


if __name__ == "__main__":
    main()
