"""Draws from groups whose members all have the same chance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from plrjax._core.arrays import count_at_most, gather
from plrjax._core.types import Key
from plrjax.sampling import noise
from plrjax.sampling.trees import SumTree


class Rows(NamedTuple):
    """The length of a draw, and how many of its rows are wanted. The others are padding."""

    n: int
    wanted: Int[Array, ""]


def from_one(key: Key, rows: Rows, size: Int[Array, ""], stratified: bool) -> Int[Array, "n"]:
    """Draws n of ``range(size)``. Stratified draws do not repeat while there are enough."""
    if not stratified:
        return noise.below(key, (rows.n,), size)
    key, shift_key = jax.random.split(key)
    shift = noise.below(shift_key, (), size)
    return _spread(key, jnp.arange(rows.n, dtype=jnp.int32), rows.wanted, size, shift)


def from_groups(
    key: Key, rows: Rows, sizes: Int[Array, "G"], masses: Float[Array, "G"], stratified: bool
) -> tuple[Int[Array, "n"], Int[Array, "n"]]:
    """Draws n groups and a member of each, given the positive mass of one member of each group.

    Stratified, a group gets its expected number of rows, rounded up or down at random, and they are
    spread over its members. So no member that is expected at most once comes twice. Either way,
    each row on its own has the same distribution.
    """
    n, wanted = rows
    group_key, member_key, shift_key, order_key = jax.random.split(key, 4)
    if not stratified:
        groups = SumTree.from_values(jnp.float32(sizes) * masses).sample(group_key, n)
        return groups, noise.below(member_key, (n,), gather(sizes, groups))

    ends = _row_counts(group_key, wanted, sizes, masses)
    row = (jnp.arange(n, dtype=jnp.int32) + noise.below(order_key, (), wanted)) % wanted
    groups = count_at_most(ends, row)
    counts, shifts = jnp.diff(ends, prepend=0), noise.below(shift_key, sizes.shape, sizes)
    end, count, size, shift = (gather(x, groups) for x in (ends, counts, sizes, shifts))
    return groups, _spread(member_key, row - (end - count), count, size, shift)


def _row_counts(key: Key, n: jax.Array, sizes: jax.Array, masses: jax.Array) -> Int[Array, "G"]:
    """Returns the cumulative number of rows that the groups get, by systematic sampling."""
    shares = jnp.cumsum(jnp.float32(sizes) * masses)
    expected = shares * (jnp.float32(n) / shares[-1])
    whole = jnp.floor(expected)
    ends = whole.astype(jnp.int32) + jnp.int32(noise.uniform(key, ()) < expected - whole)
    # Rounding must not give a row to an empty group, leave one over, or force a repeat.
    members = jnp.cumsum(sizes, dtype=jnp.int32)
    has_room = expected <= jnp.float32(members) * (1 + 1e-6)
    ends = jnp.where(has_room, jnp.minimum(ends, members), ends)
    ends = jax.lax.cummax(jnp.where(sizes > 0, jnp.minimum(ends, n), 0))
    return jnp.where(members == members[-1], n, ends)


def _spread(
    key: Key, row: jax.Array, count: jax.Array, size: jax.Array, shift: jax.Array
) -> jax.Array:
    """Gives each of ``count`` rows a member from its own slice of ``range(size)``.

    The slices differ in length by up to 1. Rotating them all by a uniform ``shift`` evens that out.
    """
    width, longer = jnp.divmod(size, jnp.maximum(count, 1))
    start = jnp.where(width > 0, row * width + jnp.minimum(row, longer), row)
    within = noise.below(key, row.shape, width + jnp.int32(row < longer))
    return (start + within + shift) % jnp.maximum(size, 1)
