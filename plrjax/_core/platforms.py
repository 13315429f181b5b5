"""The choice between a routine for CPUs and its twin for accelerators, and loops that make it.

On a CPU, a turn of a loop and a branch cost next to nothing, and compiling is costly. On a GPU,
each turn launches its kernels anew, and each test of a ``while_loop`` or a ``cond`` copies a flag
to the host and waits for it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr

from plrjax._core.types import PyTree

Carry = TypeVar("Carry")
Result = TypeVar("Result")

LIGHT = 2000
"""Work of up to this many operations fuses into a few dozen kernels, and compiles in seconds."""

_MAX_UNROLL = 16

as_accelerator = jax.make_user_context(default_value=False)
"""Within ``with as_accelerator(True)`` a CPU runs the accelerators' routines, to test them."""


def by_platform(
    on_cpu: Callable[..., Result], on_accelerator: Callable[..., Result], *arguments: Any
) -> Result:
    """Calls the function that suits the platform being compiled for. Both give the same result.

    Only one function is compiled, but both are traced. So the code that they share should be under
    ``jax.jit``, which traces it once.
    """
    if as_accelerator.value:
        return on_accelerator(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=on_cpu, default=on_accelerator)


def short_scan(
    step: Callable[[Carry, Any], tuple[Carry, PyTree]], first: Carry, rows: PyTree
) -> tuple[Carry, PyTree]:
    """Runs ``lax.scan`` over a few small steps, which an accelerator unrolls and so fuses."""
    scan = functools.partial(jax.lax.scan, step)
    return by_platform(scan, functools.partial(scan, unroll=True), first, rows)


def long_scan(
    step: Callable[[Carry, Any], tuple[Carry, PyTree]], first: Carry, rows: PyTree
) -> tuple[Carry, PyTree]:
    """Runs ``lax.scan``, which an accelerator unrolls in blocks of up to ``LIGHT`` operations.

    A block writes its results once, so this halves the kernels of a small policy's rollout.
    """
    step, length = jax.jit(step), len(jax.tree.leaves(rows)[0])
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows)
    most = min(LIGHT / num_operations(step.trace(first, row).jaxpr), _MAX_UNROLL)
    unroll = max(n for n in range(1, _MAX_UNROLL + 1) if n == 1 or (n <= most and length % n == 0))
    scan = functools.partial(jax.lax.scan, step)
    if unroll == 1:  # A step may have an io_callback, which vmap refuses inside a branch.
        return scan(first, rows)
    return by_platform(scan, functools.partial(scan, unroll=unroll), first, rows)


def while_in_blocks(
    goes_on: Callable[[Carry], jax.Array], turn: Callable[[Carry], Carry], first: Carry, size: int
) -> Carry:
    """Runs ``lax.while_loop``. An accelerator tests the condition only every ``size`` turns.

    Turns past the end are masked, so ``turn`` must be safe to call on the last carry.
    """
    turn = jax.jit(turn)

    def masked_turn(carry: Carry, _: None) -> tuple[Carry, None]:
        return jax.tree.map(functools.partial(jnp.where, goes_on(carry)), turn(carry), carry), None

    def block(carry: Carry) -> Carry:
        if size == 1:
            return masked_turn(carry, None)[0]
        return jax.lax.scan(masked_turn, carry, length=size)[0]

    return by_platform(
        functools.partial(jax.lax.while_loop, goes_on, turn),
        lambda carry: jax.lax.while_loop(goes_on, block, block(carry)),
        first,
    )


def num_operations(program: object) -> float:
    """Counts a traced program's operations, over all its loops' turns and its longest branches.

    The count is infinite if the program has a ``while_loop``, a callback or any other effect.
    """
    if isinstance(program, tuple):
        return max(map(num_operations, program), default=0)
    if not isinstance(program, Jaxpr | ClosedJaxpr):
        return 0
    total = 0.0
    for equation in program.eqns:
        if equation.effects or equation.primitive.name in ("while", "pure_callback"):
            return math.inf
        inner = sum(map(num_operations, equation.params.values()))
        total += equation.params.get("length", 1) * max(inner, 1)
    return total
