"""Instructions that LLVM has no portable spelling for. The target table says where they exist."""

from typing import NamedTuple

from ..conversions import joined
from ..text import Function, Value


def dot4(f: Function, total: Value, unsigned: Value, signed: Value) -> Value:
    parts = []
    for first in range(0, total.lanes, 16):
        so_far, *words = (f.shuffle(v, range(first, first + 16)) for v in (total, unsigned, signed))
        factors = (f.cast("bitcast", word, "i8", 64) for word in words)
        parts.append(f.call("llvm.x86.avx512.vpdpbusd.512", so_far, so_far, *factors))
    return joined(f, parts, total.lanes)


def from_table(f: Function, table: Value, picks: Value) -> Value:
    """64 lookups among 256 bytes: one permutation for each half, and a choice between them."""
    a, b, c, d = (f.shuffle(table, range(first, first + 64)) for first in range(0, 256, 64))
    name = "llvm.x86.avx512.vpermi2var.qi.512"
    low, high = f.call(name, picks, a, picks, b), f.call(name, picks, c, picks, d)
    return f.select(f.compare("icmp slt", picks, 0), high, low)


class Window(NamedTuple):
    """The stretch of words that 16 offsets span."""

    first: Value
    is_wide: Value  # if it has over 32, and then the rest mean nothing
    mask: Value
    picks: Value

    @staticmethod
    def around(f: Function, offsets: Value, on: Value | None) -> "Window":
        ends = []
        for name, idle in (("smin", 2**31 - 1), ("smax", -(2**31))):
            lanes = f.select(on, offsets, offsets.like(idle)) if on else offsets
            ends.append(f.call(f"llvm.vector.reduce.{name}.v16i32", Value("", "i32"), lanes))
        low, high = (f.cast("sext", end, "i64") for end in ends)
        span = f.binary("sub", high, low)  # negative, and so wide, if no lane is on
        bits = f.binary("sub", f.binary("shl", span.like(2), span), 1)
        mask = f.cast("bitcast", f.cast("trunc", bits, "i32"), "i1", 32)
        picks = f.unary("freeze", f.binary("sub", offsets, f.broadcast(ends[0], 16)))
        return Window(low, f.compare("icmp uge", span, 32), mask, picks)

    def pick(self, f: Function, words: Value) -> Value:
        """From the 32 that start at `first`."""
        a, b = (f.shuffle(words, range(first, first + 16)) for first in (0, 16))
        return f.call("llvm.x86.avx512.vpermi2var.d.512", a, a, self.picks, b)
