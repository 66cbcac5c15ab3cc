"""Carries what is known of a stage's integers over to the stages that read them."""

from dataclasses import replace

from ...arith.facts import Facts
from ...arith.interval import Interval, hull, inside
from ...arith.positions import positions
from ...ir.expr import Var
from ...ir.stmt import Alloc, Block, Buffer, Load, Store
from ...ir.types import integer
from ...ir.walk import find, substitute_block, with_buffers


def narrow_intermediates(block: Block, facts: Facts) -> Block:
    """For a `functional` program, which loads from its scratch arrays only what it has stored.

    A count of taps or an argmax is then not 64-bit arithmetic just for having been an `int64`.
    """
    narrow = integer(facts.launch.target.narrow)
    scratch = {alloc.buffer for alloc in find(block.stmts, Alloc) if alloc.buffer.dtype.is_int}
    ranges: dict[Buffer, Interval] = {}
    for stmt, here in positions(block, facts) if scratch else ():
        if isinstance(stmt, Store) and stmt.buffer in scratch:
            low, high = here.range(stmt.value)
            if stmt.buffer.dtype.bits > narrow.bits and here.fits(stmt.value, narrow.limits, True):
                low, high = max(low, narrow.limits[0]), min(high, narrow.limits[1])
            ranges[stmt.buffer] = hull((low, high), ranges.get(stmt.buffer, (low, high)))
    # A stage that never runs has an empty range, which tells nothing.
    known = {
        buffer: (low, high)
        for buffer, (low, high) in ranges.items()
        if low <= high and inside((low, high), buffer.dtype.limits)
        if (low, high) != buffer.dtype.limits
    }
    if not known:
        return block
    bounded: dict[Var, Var] = {
        load.var: load.var.fresh(limits=known[load.buffer])
        for load in find(block.stmts, Load)
        if load.buffer in known
    }
    smaller = {
        buffer: replace(buffer, dtype=narrow, unit=narrow.size)
        for buffer, span in known.items()
        if buffer.dtype.bits > narrow.bits and inside(span, narrow.limits)
    }
    return with_buffers(substitute_block(block, bounded), smaller)
