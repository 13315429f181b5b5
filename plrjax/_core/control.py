"""Choosing between pytrees, and skipping work, in ways that stay cheap under vmap."""

import functools
import operator
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from plrjax._core import checks
from plrjax._core.platforms import LIGHT, by_platform, num_operations

Function = TypeVar("Function", bound=Callable)
Tree = TypeVar("Tree")


def compiled(method: Function) -> Function:
    """Jits a public method, which stays a plain function for ``inspect`` and the docs.

    Outside ``jit``, each of the method's operations would otherwise be compiled by itself.
    """
    jitted = jax.jit(method)
    return cast(Function, functools.wraps(method)(lambda *given, **named: jitted(*given, **named)))


def select(where: jax.Array, on_true: Tree, on_false: Tree) -> Tree:
    """Applies ``jnp.where`` to two pytrees, with the mask on their leading axes."""

    def pick(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(where, range(where.ndim, jnp.ndim(a))), a, b)

    return jax.tree.map(pick, on_true, on_false)


def take(tree: Tree, index: ArrayLike | slice) -> Tree:
    """Indexes the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


@jax.jit
def put(tree: Tree, index: jax.Array, rows: Tree) -> Tree:
    """Writes rows of every leaf. An index past the end is dropped.

    Rows that share an index must be equal, so that their order cannot matter. An accelerator is
    told so: under XLA's flag for determinism, it would otherwise write the rows one by one. A CPU
    is not told, as it would wake its other threads. It writes the rows in order, which ``vote``
    relies on.
    """

    def write(is_unique: bool, tree: Tree) -> Tree:
        return jax.tree.map(
            lambda leaf, new: leaf.at[index].set(new, mode="drop", unique_indices=is_unique),
            tree,
            rows,
        )

    return by_platform(functools.partial(write, False), functools.partial(write, True), tree)


def repeated(tree: Tree, count: int) -> Tree:
    """Stacks ``count`` copies of every leaf along a new leading axis."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), tree)


def strongly_typed(tree: Tree) -> Tree:
    """Turns Python scalars and weakly typed leaves, which cause a second trace, into arrays."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def kind_of_number(leaf: ArrayLike) -> int:
    """Returns 0 for booleans, 1 for integers and 2 for floats. Each kind can hold those below."""
    return sum(jnp.issubdtype(jnp.result_type(leaf), kind) for kind in (jnp.number, jnp.inexact))


def promoted(first: Tree, step: Callable[[Tree], Tree]) -> Tree:
    """Returns a loop's first carry, with each integer that ``step`` makes a float cast to float.

    A reset often stores a bare ``0`` for a total that steps add floats to. ``lax.scan`` allows
    that, but ``strongly_typed`` would fix the total as an integer. ``step`` is traced only if the
    carry has such a weakly typed integer.
    """
    leaves, structure = jax.tree.flatten(first)
    if not any(jax.typeof(x).weak_type and kind_of_number(x) == 1 for x in leaves):
        return first
    after, other = jax.tree.flatten(jax.eval_shape(step, first))
    if other != structure:  # type: ignore[operator]
        return first  # The loop will say how they differ.
    cast = [
        jnp.asarray(old, new.dtype) if kind_of_number(new) > kind_of_number(old) else old
        for old, new in zip(leaves, after, strict=True)
    ]
    if all(map(operator.is_, cast, leaves)):
        return first
    # A new float may promote another leaf.
    return promoted(jax.tree.unflatten(structure, cast), step)


def when(needed: jax.Array, change: Callable[[Tree], Tree], value: Tree) -> Tree:
    """Returns ``change(value)`` if ``needed``, else ``value``.

    Under vmap, ``change`` runs only if some row needs it. A plain ``lax.cond`` would always run
    ``change``. So would a ``while_loop`` of zero or one turns, since XLA hoists out of the loop
    whatever does not depend on the carry.
    """
    if checks.is_concrete(needed) and not needed:
        return value  # Outside jit, the branch would be compiled for nothing.

    def changed(old: Tree) -> Tree:
        # JAX leaves a leaf out of the branches, and so does not copy it, if both pass it through.
        mask = functools.partial(select, _in_own_row(needed))
        return jax.tree.map(lambda a, b: b if a is b else mask(a, b), change(old), old)

    return jax.lax.cond(in_any_row(needed), changed, lambda old: old, value)


def when_or_masked(needed: jax.Array, change: Callable[[Tree], Tree], value: Tree) -> Tree:
    """Does as ``when``, but spares an accelerator the wait for the host if ``change`` is light.

    An accelerator always makes a light change, and masks it. A heavy change, such as the reset of
    an environment that generates a world, is still skipped.
    """
    if checks.is_concrete(needed):
        return when(needed, change, value)
    jitted = jax.jit(change)
    if num_operations(jitted.trace(value).jaxpr) > LIGHT:
        return when(needed, jitted, value)
    skipping = functools.partial(when, needed, jitted)
    return by_platform(skipping, lambda old: select(needed, jitted(old), old), value)


@custom_vmap
def in_any_row(flag: jax.Array) -> jax.Array:
    """Returns the flag; or under vmap, one unbatched flag that is true if any row's flag is."""
    return flag


@in_any_row.def_vmap
def _across_rows(size: int, is_batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_row(flags.any()), False


@custom_vmap
def _in_own_row(flag: jax.Array) -> jax.Array:
    """Returns a flag that is true in some row. Outside vmap that is a constant, which XLA folds."""
    return jnp.ones_like(flag)


@_in_own_row.def_vmap
def _by_row(size: int, is_batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return flags, is_batched[0]
