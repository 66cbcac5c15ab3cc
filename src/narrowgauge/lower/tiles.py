"""Keeps inner loops narrow on huge arrays, by tiling those whose own offsets would not be."""

from collections.abc import Iterable

from ..arith.facts import Facts
from ..arith.loops import remark, split
from ..arith.poly import slope
from ..arith.positions import inside_out
from ..ir.expr import Const, is_index, is_launch
from ..ir.printer import number
from ..ir.stmt import Block, Loop, Stmt
from ..ir.walk import accesses, find


def narrow_inner_loops(block: Block, facts: Facts) -> Block:
    return inside_out(block, facts, _tile)


def _tile(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    if loop.stop is None or loop.threads or find(loop.body.stmts, Loop):
        return [loop]
    if not is_index(loop.trips + loop.start):  # the data decide, and rows are usually short
        return [loop]
    bits = facts.launch.target.narrow
    slopes = (slope(access.index[0], loop.var) for access in accesses(loop.body.stmts))
    steps = list({k.expr: 0 for k in slopes if k and k.terms and is_launch(k.expr)})

    inner = facts.inside(loop)
    if all(
        inner.fits_in(e, bits, wish=True) for e in (loop.stop, *(loop.var * step for step in steps))
    ):
        return [loop]
    for size in (1 << bits * share // 8 for share in (5, 3, 2)):
        if all(facts.fits_in(step * size, bits, wish=True) for step in steps):
            text = (
                f"tiles of {number(size)} iterations, each with its own base, keep offsets narrow"
            )
            return [split(remark(loop, text), Const(size))]
    return [loop]
