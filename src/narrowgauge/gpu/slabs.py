"""Deals the points of a box out to blocks, a few to each.

Usually all points are numbered in one row, and a thread takes its number apart. Where that number
or an offset would pass 32 bits, the box is cut into *slabs* of some thousands of points. A block's
number then picks the slab, which gives each array a wide base, and its threads count within it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..ir.expr import ZERO, Const, Expr, ceildiv, is_launch, maximum, minimum, product
from ..ir.stmt import Block, Loop, Stmt
from ..ir.walk import accesses
from ..schedule.analysis.patterns import strides
from .grid import Digits, Place, only_if, points

_SLAB = 1 << 14  # points, at least; so few of its threads are idle


class Digit(NamedTuple):
    """A place on an axis. On the one that slabs cut, it has both parts, and `own` < `most`."""

    base: Expr  # the same throughout a block
    own: Expr = ZERO
    most: int = 0

    @property
    def whole(self) -> Expr:
        return self.base + self.own


Work = Callable[[list[Digit], Digits], Sequence[Stmt]]


class Deal:
    """`width` points for each block, of a box with these `counts`. Slabs cut its axis `cut`."""

    def __init__(
        self, loops: Sequence[Loop], counts: Sequence[Expr], width: int, cut: int | None = None
    ) -> None:
        self.loops, self.counts, self.width, self.cut = loops, counts, width, cut
        if cut is None:
            self.blocks = ceildiv(product(counts), width)
            return
        count, self._layer = counts[cut], product(counts[cut + 1 :])
        self._thickness: Expr
        if cut == len(counts) - 1:
            self._most, self._thickness = width, Const(width)
        else:  # all are about as thick, so the last is not mostly idle
            even = ceildiv(count, maximum(count * self._layer // _SLAB, 1))
            self._most, self._thickness = 2 * _SLAB, maximum(minimum(even, 2 * _SLAB), 1)
        pieces = ceildiv(self._thickness * self._layer, width)
        self._of_blocks = [*counts[:cut], ceildiv(count, self._thickness), pieces]
        self.blocks = product(self._of_blocks)

    def point(self, block: Expr, slot: Expr, common: Digits, work: Work) -> list[Stmt]:
        """Does `work` at the point that a block has in this slot, if there is one."""
        loops, counts, cut = self.loops, self.counts, self.cut
        digits, later = Digits(common.facts), Digits(common.facts)
        if cut is None:
            number = block * self.width + slot
            stmts = work([Digit(ZERO, at) for at in digits.split(number, loops, counts)], digits)
            return [only_if(number < product(counts), *digits.stmts, *stmts)]
        if self.width == 1:
            return [*work([*map(Digit, common.split(block, loops, counts))], common)]
        *outer, slab, piece = common.split(block, [*loops[: cut + 1], loops[-1]], self._of_blocks)
        base = common.below(loops[cut].var.name, slab * self._thickness, counts[cut])
        number = piece * self.width + slot
        if cut == len(counts) - 1:
            number, own, inner = slot, slot, []
        else:
            own, *inner = digits.split(number, loops[cut:], [self._thickness, *counts[cut + 1 :]])
        point = [*map(Digit, outer), Digit(base, own, self._most), *(Digit(ZERO, x) for x in inner)]
        stmts = work(point, later)
        inside = only_if(own < counts[cut] - base, *later.stmts, *stmts)
        return [only_if(number < self._thickness * self._layer, *digits.stmts, inside)]


def deal(
    loops: Sequence[Loop], counts: Sequence[Expr], width: int, body: Block, place: Place
) -> Deal:
    """In one row if that keeps threads narrow, and otherwise in slabs."""
    if not counts or _is_narrow(loops, body, place):
        return Deal(loops, counts, width)
    cut = len(counts) - 1
    while cut and width > 1 and place.when(product(counts[cut:]) < _SLAB):
        cut -= 1
    return Deal(loops, counts, width, cut)


def along_rows(loops: Sequence[Loop], counts: Sequence[Expr], place: Place) -> Deal | None:
    """Blocks that each keep to one row, if few of their threads are then idle."""
    for width in (place.gpu.threads >> halvings for halvings in range(3) if counts[1:]):
        if place.when(4 * width * ceildiv(counts[-1], width) <= 5 * counts[-1]):
            return Deal(loops, counts, width, len(counts) - 1)
    return None


def _is_narrow(loops: Sequence[Loop], body: Block, place: Place) -> bool:
    """Whether the points' numbers fit, and the offsets of the axes that they walk along."""
    counters, reaches = {loop.var for loop in loops}, [points(loops)]
    for access in accesses(body.stmts):
        axes = zip(access.index, access.buffer.shape or (), strides(access), strict=False)
        reaches.append(sum(((n - 1) * step for at, n, step in axes if at.free & counters), ZERO))
    facts, fixed = place.facts, dict.fromkeys(filter(is_launch, reaches))
    return all(facts.fits_in(e, facts.launch.target.narrow, wish=True) for e in fixed)
