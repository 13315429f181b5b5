"""Running totals that start again at the boundaries of episodes, or of any other segments.

Differences of one cumulative sum would let a NaN, or a large value's rounding, leak from one
segment into the next. A scatter-add would sum in an order that a GPU does not repeat.
"""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from plrjax._core.control import put, select, take
from plrjax._core.platforms import by_platform

Tree = TypeVar("Tree")
Combine = Callable[[Tree, Tree], Tree]


def accumulate(combine: Combine, values: Tree, follows: jax.Array, reverse: bool = False) -> Tree:
    """Computes running totals along the first axis, which start again with each segment.

    ``y[t] = combine(y[t - 1], values[t]) if follows[t] else values[t]``

    A CPU takes the T steps one by one, and an accelerator takes log T passes over all of them.

    Args:
        combine: An associative function of an earlier and a later element.
        values: A pytree of [T, ...] arrays.
        follows: A mask over the leading axes of ``values``, true where a step continues the segment
            of the step before. The first step's entry is not read.
        reverse: Whether to start from the last step, with ``t + 1`` in place of ``t - 1``.
    """
    first = len(follows) - 1 if reverse else 0

    def one_by_one(values: Tree, follows: jax.Array) -> Tree:
        def step(earlier: Tree, row: tuple[Tree, jax.Array]) -> tuple[Tree, Tree]:
            total = select(row[1], combine(earlier, row[0]), row[0])
            return total, total

        return jax.lax.scan(step, take(values, first), (values, follows), reverse=reverse)[1]

    def by_doubling(values: Tree, follows: jax.Array) -> Tree:
        def double(carry: tuple[Tree, jax.Array], distance: jax.Array) -> tuple[tuple, None]:
            """Doubles the steps in each total. ``reaches`` marks totals whose segment has more."""
            totals, reaches = carry
            earlier, further = jax.tree.map(lambda x: _rolled(x, distance), carry)
            return (select(reaches, combine(earlier, totals), totals), reaches & further), None

        steps = [2**power for power in range((len(follows) - 1).bit_length())]
        distances = jnp.array([len(follows) - d if reverse else d for d in steps], jnp.uint32)
        return jax.lax.scan(double, (values, follows), distances, unroll=True)[0][0]

    return by_platform(one_by_one, by_doubling, values, follows.at[first].set(False))


def _rolled(array: jax.Array, distance: jax.Array) -> jax.Array:
    """Does ``jnp.roll`` for a distance up to the length, with less arithmetic to trace."""
    twice = jnp.concatenate([array, array])
    return jax.lax.dynamic_slice_in_dim(twice, len(array) - distance, len(array))


def decayed(
    earlier: tuple[jax.Array, Tree], later: tuple[jax.Array, Tree]
) -> tuple[jax.Array, Tree]:
    """Combines (factor, amount) pairs for ``accumulate``: ``total = factor * total + amount``."""
    factor, amount = later
    return earlier[0] * factor, jax.tree.map(lambda a, b: factor * a + b, earlier[1], amount)


def add_at(table: jax.Array, index: jax.Array, values: jax.Array) -> jax.Array:
    """Does ``table.at[index].add(values)`` for floats, in an order that a GPU repeats."""
    return by_platform(
        lambda table: table.at[index].add(values),
        lambda table: combine_at(jnp.add, table, index.ravel() % len(table), values.ravel()),
        table,
    )


def combine_at(combine: Combine, table: Tree, index: Int[Array, "K"], rows: Tree) -> Tree:
    """Combines rows into ``table[index]`` in a fixed order. An index past the end is dropped."""
    grouped, size = Grouped.of(index), len(jax.tree.leaves(table)[0])
    totals = accumulate(combine, take(rows, grouped.rows), grouped.follows)
    return put(table, grouped.at_ends(size), combine(take(table, grouped.labels), totals))


class Grouped(NamedTuple):
    """Rows sorted by an integer label. Rows with the same label keep their order.

    Attributes:
        labels: The labels, in rising order.
        rows: Each sorted row's index before sorting.
    """

    labels: Int[Array, "K"]
    rows: Int[Array, "K"]

    @classmethod
    def of(cls, labels: Int[Array, "K"]) -> Self:
        return cls(*jax.lax.sort_key_val(labels, jnp.arange(len(labels), dtype=jnp.int32)))

    @property
    def follows(self) -> Bool[Array, "K"]:
        """Whether each row has the label of the one before."""
        return jnp.pad(self.labels[1:] == self.labels[:-1], (1, 0))

    def at_ends(self, otherwise: int) -> Int[Array, "K"]:
        """Returns each label at the last row that has it, and ``otherwise`` at the other rows."""
        return jnp.where(jnp.roll(self.follows, -1), otherwise, self.labels)
