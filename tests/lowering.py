"""Counts what slows a program down on an accelerator, on a machine that need not have one."""

import contextlib
from typing import NamedTuple
from unittest import mock

import jax
from jax.extend.mlir import ir

from plrjax._core.platforms import as_accelerator


class Counts(NamedTuple):
    """Along a program's dearest branches, if no loop of a data-dependent length takes a turn.

    Attributes:
        turns: Of loops of a fixed length. Each launches its kernels anew.
        waits: For the host, which each branch and each test of any other loop needs.
    """

    turns: int
    waits: int


def count(platform, function, *arguments):
    """The counts in the function's lowering for ``"cuda"`` or ``"tpu"``."""
    module = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).compiler_ir()
    functions = {op.attributes["sym_name"].value: op for op in module.body.operations}

    def of_region(region):
        each = [of_operation(op.operation) for op in region.blocks[0].operations]
        return Counts(*map(sum, zip(*each, strict=True)))

    def of_operation(op):
        if op.name == "func.call":
            return of_region(functions[op.attributes["callee"].value].regions[0])
        if op.name == "stablehlo.case":
            turns, waits = map(max, zip(*map(of_region, op.regions), strict=True))
            is_known = len(op.regions) == 1 or _constant(op.operands[0]) is not None
            return Counts(turns, waits + (not is_known))
        if op.name != "stablehlo.while":
            return Counts(0, 0)
        if (length := _length(op)) is None:
            return Counts(0, 1)
        body = of_region(op.regions[1])
        if length == 1:  # XLA inlines it.
            return body
        return Counts(length * (1 + body.turns), length * body.waits)

    return of_region(functions["main"].regions[0])


def _length(loop):
    """That of a scan, whose test is ``counter < constant``. Any other loop has none."""
    *steps, last, _ = (op.operation for op in loop.regions[0].blocks[0].operations)
    is_scan = last.name == "stablehlo.compare" and len(steps) == 1
    return _constant(last.operands[1]) if is_scan else None


def _constant(value):
    if isinstance(value.owner, ir.Block) or value.owner.operation.name != "stablehlo.constant":
        return None
    return int(ir.DenseIntElementsAttr(value.owner.attributes["value"])[0])


@contextlib.contextmanager
def counting_tests():
    """Runs the accelerators' routines, and gives a list that grows at each test of a loop."""
    tests, while_loop = [], jax.lax.while_loop

    def counted(goes_on, turn, first):
        def test(carry):
            jax.debug.callback(lambda: tests.append(1))
            return goes_on(carry)

        return while_loop(test, turn, first)

    # A value of its own, so that no other trace is reused, nor is this one.
    with as_accelerator(object()), mock.patch.object(jax.lax, "while_loop", counted):
        yield tests
        jax.effects_barrier()
