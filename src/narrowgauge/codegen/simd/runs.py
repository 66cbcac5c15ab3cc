"""Runs of elements on a target with `simd`, whose loads have no masks."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..conversions import joined, looked_up
from ..text import Function, Value, elements, i32
from . import hvx


class Run(NamedTuple):
    """The elements from `base` on, of which each lane has the one that `picks` gives it."""

    f: Function
    base: Value
    picks: list[int]
    scalar: str
    size: int  # of an element, in bytes
    align: int
    aliasing: str

    @property
    def span(self) -> int:
        return max(self.picks) + 1

    def load(self) -> Value:
        """Reads nothing beyond the run."""
        f, span, lanes = self.f, self.span, len(self.picks)
        length = span if span % lanes == 0 else min(1 << span.bit_length() - 1, lanes)
        pieces, picks = self._pieces(length)
        if span == 1:  # a stride of 0
            return f.broadcast(pieces[0], lanes)
        return f.shuffle(joined(f, pieces, len(pieces) * length), picks)

    def load_registers(self, count: Value | None) -> Value:
        """On Hexagon. With a `count`, only the elements of so many lanes need exist."""
        f, length = self.f, hvx.lanes_of(self.scalar)
        if count is None and self.span >= length:
            pieces, picks = self._pieces(length)
        else:
            ends = self._end(min, 0, count), self._end(max, self.size - 1, count)
            found = hvx.load_between(f, self.base, -(-self.span // length), *ends)
            pieces, picks = [hvx.read_as(f, piece, self.scalar) for piece in found], self.picks
        return joined(f, hvx.picked(f, pieces, picks), len(self.picks))

    def _pieces(self, length: int) -> tuple[list[Value], list[int]]:
        """The run in vectors of one length, of which the last backs up, and the picks from them."""
        f, span, pieces = self.f, self.span, []
        for start in range(0, span, length):
            place = f.advance(self.base, min(start, span - length), self.scalar)
            pieces.append(f.load(Value("", self.scalar, length), place, align=self.align))
            f.annotate(self.aliasing)
        whole = span - span % length
        return pieces, [at if at < whole else at + -span % length for at in self.picks]

    def _end(self, extreme: Callable[..., int], byte: int, count: Value | None) -> Value:
        """The offset of a byte in the first or the last element that so many lanes have."""
        f, ends = self.f, [at * self.size + byte for at in accumulate(self.picks, extreme)]
        if count is None:
            return i32(ends[-1])
        last = f.binary("sub", count, 1)
        if len({b - a for a, b in pairwise(ends)}) > 1:
            return looked_up(f, ends, "i32", last)
        return f.binary("add", f.binary("mul", last, ends[1] - ends[0]), ends[0])

    def store_registers(self, value: Value, mask: Value | None) -> None:
        """On Hexagon. A merged store has several vectors under one `mask`."""
        f, length = self.f, hvx.lanes_of(self.scalar)
        lane_at = {at: lane for lane, at in enumerate(self.picks)}
        sources = hvx.registers(f, value)
        flags = hvx.registers(f, f.cast("sext", mask, self.scalar)) if mask else []
        for start in range(0, self.span, length):
            lanes = [lane_at.get(at) for at in range(start, start + length)]
            place = f.advance(self.base, start, self.scalar)
            (part,) = hvx.picked(f, sources, lanes)
            on = elements(self.scalar, (-(lane is not None) for lane in lanes))
            if mask:
                (own,) = hvx.picked(f, flags, [lane and lane % mask.lanes for lane in lanes])
                on = f.binary("and", f.unary("freeze", own), on)
            if mask or None in lanes:
                hvx.store_where(f, place, f.unary("freeze", part), on)
            else:
                f.store(part, place, self.align)
            f.annotate(self.aliasing)
