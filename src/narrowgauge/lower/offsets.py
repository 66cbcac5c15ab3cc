"""Turns subscripts into offsets, and offsets into parts that are each as narrow as can be."""

from dataclasses import replace
from functools import lru_cache

from ..arith.poly import Poly
from ..ir.expr import ZERO, Expr, Var, evaluate, iota, is_evaluable, is_launch
from ..ir.stmt import Alloc, Block, Buffer, Load, Loop, Stmt, Store, row_major
from ..ir.walk import bound_in, with_blocks


def flatten(block: Block, shapes: dict[Buffer, tuple[Expr, ...]] | None = None) -> Block:
    """Gives each access a single offset, in its buffer's units."""
    known = dict(shapes or {})
    out: list[Stmt] = []
    for stmt in block.stmts:
        if isinstance(stmt, Alloc):
            known[stmt.buffer] = stmt.shape
        elif isinstance(stmt, Load | Store):
            buffer = stmt.buffer
            strides = row_major(known[buffer]) if buffer in known else buffer.strides
            offset = sum((at * s for at, s in zip(stmt.index, strides, strict=True)), ZERO)
            stmt = replace(stmt, index=(offset,))
        out.append(with_blocks(stmt, lambda inner: flatten(inner, known)))
    return Block(tuple(out), block.results)


def split_offsets(block: Block) -> Block:
    """Separates what changes in the innermost loop from the base, which is computed outside it.

    The pointer takes the parts one by one, so a huge base leaves the inner part narrow.
    """

    def visit(inner: Block, changing: set[Var], is_a_thread: bool) -> Block:
        def each(stmt: Stmt) -> Stmt:
            if isinstance(stmt, Load | Store):
                return _split(stmt, changing, is_a_thread)
            if isinstance(stmt, Loop):
                body = visit(stmt.body, bound_in([stmt]), bool(stmt.threads and stmt.axis))
                return replace(stmt, body=body)
            return with_blocks(stmt, lambda branch: visit(branch, changing, is_a_thread))

        return Block(tuple(map(each, inner.stmts)), inner.results)

    return visit(block, set(), False)


@lru_cache(maxsize=64)
def _pattern(offsets: Expr, lanes: int) -> tuple[int, ...]:
    return tuple(evaluate(offsets, {iota(lanes): at}.__getitem__) for at in range(lanes))


def _split(access: Load | Store, changing: set[Var], is_a_thread: bool) -> Stmt:
    (offset,) = access.index
    vector, scalar = Poly.of(offset).partition(lambda atom: atom.lanes > 1)
    moving, base = (scalar - scalar.offset).partition(lambda atom: atom.free & changing)
    parts = [base.expr, moving.expr, Poly.of(scalar.offset).expr]
    own, fixed = base.partition(lambda atom: not is_launch(atom))
    if is_a_thread and own.terms:  # a thread's accesses then share all but their last, fixed steps
        parts[:2] = own.expr, moving.expr, fixed.expr
    lanes, pattern = vector.expr, access.pattern
    count = max(offset.lanes, access.var.lanes if isinstance(access, Load) else access.value.lanes)
    if count > 1 and not lanes.free and is_evaluable(lanes):
        pattern = _pattern(lanes, count)
    else:
        parts.append(lanes)
    return replace(access, index=tuple(part for part in parts if part is not ZERO), pattern=pattern)
