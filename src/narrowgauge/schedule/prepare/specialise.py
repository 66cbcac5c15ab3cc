"""Compiles small run-time numbers in, when the launch is large enough to repay a variant.

A filter's width, a stride or a count of channels then unrolls loops and fixes access patterns.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...arith.facts import Facts
from ...arith.poly import Poly
from ...ir.expr import Const, Expr, Op, Var, between, by_serial, is_launch, nodes, substitute
from ...ir.stmt import Alloc, Check, Loop, Program
from ...ir.walk import accesses, find, substitute_block, with_buffers

_SMALL = 8
_SMALL_ARRAY = 16


def specialise(program: Program, facts: Facts, is_hot: Expr) -> Program:
    launch, values = facts.launch, dict[Expr, Expr]()
    for var, extent in _expected(program):
        if var not in values and launch.require(var.eq(extent)):
            values[var] = extent
    limits = dict.fromkeys(_candidates(program, facts), _SMALL)
    for var, most in (limits | dict.fromkeys(_local_extents(program), _SMALL_ARRAY)).items():
        if var not in values and launch.require(is_hot & between(1, var, most)):
            launch.require(var.eq(launch.value(var)))
            values[var] = Const(launch.value(var))
    return with_inputs(program, values) if values else program


def with_inputs(program: Program, values: Mapping[Any, Expr]) -> Program:
    """The program with these expressions in place of some extents, strides and scalars."""

    def each(exprs: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(substitute(e, values) for e in exprs)

    scratch = (alloc.buffer for alloc in find(program.body.stmts, Alloc))
    buffers = {
        old: replace(old, shape=old.shape and each(old.shape), strides=each(old.strides))
        for old in (*(array.buffer for array in program.arrays), *scratch)
    }
    arrays = tuple(replace(array, buffer=buffers[array.buffer]) for array in program.arrays)
    body = with_buffers(substitute_block(program.body, values), buffers)
    return replace(program, arrays=arrays, body=body)


def _expected(program: Program) -> Iterator[tuple[Var, Const]]:
    """The extents that are known, or that the source tests against a constant, as by unpacking."""
    for array in (array for array in program.arrays if array.contents):
        last, _ = array.contents[-1]
        for extent, at in zip(array.buffer.shape or (), last, strict=True):
            if isinstance(extent, Var):
                yield extent, Const(at + 1)
    extents = {e for array in program.arrays for e in array.buffer.shape or ()}
    for check in find(program.body.stmts, Check):
        test = check.condition
        while isinstance(test, Op) and test.name == "or":  # the alternatives are to broadcast
            test = test.args[0]
        match test:
            case Op("eq", (Var() as var, Const() as n) | (Const() as n, Var() as var)):
                if var in extents:
                    yield var, n


def _local_extents(program: Program) -> Iterator[Var]:
    """The arguments' extents that are also those of arrays made in loops, as in `d = a[i] - b`."""
    extents = {e for array in program.arrays for e in array.buffer.shape or ()}
    for alloc in find(find(program.body.stmts, Loop), Alloc):
        yield from (var for e in alloc.shape for var in sorted(e.free & extents, key=by_serial))


def _candidates(program: Program, facts: Facts) -> Iterator[Var]:
    def variables(e: Expr) -> list[Var]:
        return sorted(e.free, key=by_serial) if is_launch(e) else []

    def is_short(loop: Loop) -> bool:
        trips = Poly.of(loop.trips).expr if loop.counted else loop.var
        return is_launch(trips) and all(0 <= facts.launch.value(v) <= _SMALL for v in trips.free)

    for outer in find(program.body.stmts, Loop):
        for loop in find(outer.body.stmts, Loop):
            if loop.counted and all(map(is_short, find(loop.body.stmts, Loop))):
                yield from variables(Poly.of(loop.trips).expr)
    contiguous = {array.buffer for array in program.arrays if array.contiguous}
    extents = {e for array in program.arrays for e in array.buffer.shape or ()}
    for access in accesses(program.body.stmts):
        if access.buffer in contiguous and len(access.index) > 1 and access.buffer.shape:
            yield from variables(access.buffer.shape[-1])
        for e in nodes(*access.index):
            if isinstance(e, Op) and e.name in ("mul", "floordiv", "mod") and not is_launch(e):
                yield from (var for arg in e.args for var in variables(arg) if var not in extents)
