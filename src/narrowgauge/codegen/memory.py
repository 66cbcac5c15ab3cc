"""Loads and stores in LLVM: of scalars, of runs of elements with shuffles, and gathers."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, pairwise

from ..ir.stmt import Load, Store
from ..ir.types import BOOL, INT64, integer
from . import avx512, hvx
from .conversions import convert, joined, looked_up, model
from .expressions import Expressions
from .text import VOID, Value, elements

_MAX_SPREAD = 4  # a pattern within this many vectors is cheaper to shuffle than to gather
_LINE = 64


def lanes_of(access: Load | Store) -> int:
    return len(access.pattern or ()) or max((e.lanes for e in access.index), default=1)


class Access:
    """One load or store, under a mask that is None if every lane is on.

    `aliasing` is the metadata that tells LLVM what it cannot overlap.
    """

    def __init__(
        self, values: Expressions, access: Load | Store, mask: Value | None, aliasing: str
    ) -> None:
        self.values, self.f, self.access, self.aliasing = values, values.f, access, aliasing
        f, buffer, lanes = values.f, access.buffer, lanes_of(access)
        self.mask = None if lanes == 1 or access.unmasked else mask
        self.stored = integer(8, signed=False) if buffer.dtype == BOOL else buffer.dtype
        if values.is_hvx and lanes > 1 and self.stored.is_float:  # its lanes only move floats
            self.stored = integer(self.stored.bits)
        self.model = model(self.stored, lanes)
        self.unit = f"i{8 * buffer.unit}"
        self.align = access.aligned or buffer.unit
        self.base: Value = values.known[buffer]  # with every scalar offset
        self.offsets: Value | None = None  # of the lanes of a gather or scatter
        self.picks = [0]  # otherwise, each lane's place in the run of elements from `base`
        for part in access.index:
            if part.lanes == 1:
                self.base = f.advance(self.base, values.offset(part), self.unit)
            else:  # LLVM extends an offset by its sign
                is_fit = part.type.signed and part.type.bits >= 32
                self.offsets = values.as_type(part, part.type if is_fit else INT64)
        if pattern := access.pattern:
            is_close = max(pattern) - min(pattern) < _MAX_SPREAD * lanes
            collides = isinstance(access, Store) and len(set(pattern)) < lanes
            is_possible = not values.simd or isinstance(access, Store) or not self._has_holes
            if is_close and is_possible and buffer.unit == buffer.dtype.size and not collides:
                self.base = f.advance(self.base, min(pattern), self.unit)
                self.picks = [at - min(pattern) for at in pattern]
            else:
                self.offsets = elements("i64", pattern)
        if access.ahead and not (self.offsets and access.pattern):
            self._prefetch(f.advance(self.base, values.offset(access.ahead), self.unit))

    @property
    def _is_plain(self) -> bool:
        return not (self.offsets or self.mask) and self.picks == list(range(self.model.lanes))

    @property
    def _has_holes(self) -> bool:
        """Whether the mask is anything but a tail's."""
        return self.mask is not None and self.mask not in self.values.counts

    def _byte_range(self) -> tuple[Value, Value]:
        """The first and the last byte of the run that lie between lanes that are on."""
        f, size = self.f, self.stored.size
        if self.mask is None:
            return Value("0", "i32"), Value(str((max(self.picks) + 1) * size - 1), "i32")
        width, last = self.mask.lanes, f.binary("sub", self.values.counts[self.mask], 1)

        def by_count(end: Callable[..., int], extra: int) -> Value:
            columns = (end(self.picks[at::width]) for at in range(width))
            ends = [at * size + extra for at in accumulate(columns, end)]
            if len({b - a for a, b in pairwise(ends)}) > 1:
                return looked_up(f, ends, "i32", last)
            return f.binary("add", f.binary("mul", last, ends[1] - ends[0]), ends[0])

        return by_count(min, 0), by_count(max, size - 1)

    def _pieces(self, length: int) -> tuple[list[Value], list[int]]:
        """The run in vectors of one length, of which the last backs up, and the picks from them."""
        f, span, pieces = self.f, max(self.picks) + 1, []
        for start in range(0, span, length):
            place = f.advance(self.base, min(start, span - length), self.unit)
            pieces.append(f.load(self.model._replace(lanes=length), place, align=self.align))
            f.annotate(self.aliasing)
        whole = span - span % length
        return pieces, [at if at < whole else at + -span % length for at in self.picks]

    def _without_a_mask(self) -> Value:
        """Reads a run, but nothing beyond it."""
        f, span, lanes = self.f, max(self.picks) + 1, self.model.lanes
        if not self.values.is_hvx:
            length = span if span % lanes == 0 else min(1 << span.bit_length() - 1, lanes)
            pieces, picks = self._pieces(length)
            return f.shuffle(joined(f, pieces, len(pieces) * length), picks)
        length = hvx.lanes_of(self.model.scalar)
        if self.mask is None and span >= length:
            pieces, picks = self._pieces(length)
        else:
            count, picks = -(-span // length), self.picks
            pieces = hvx.load_between(f, self.base, count, *self._byte_range(), self.model.scalar)
        return joined(f, hvx.picked(f, pieces, picks), lanes)

    def _prefetch(self, first: Value) -> None:
        read_into_every_level = [Value(flag, "i32") for flag in "031"]
        span = self.model.lanes * Load.GATHER_REACH if self.offsets else max(self.picks) + 1
        for line in range(0, span * self.stored.size, _LINE):
            place = self.f.advance(first, line, "i8")
            self.f.call("llvm.prefetch.p0", VOID, place, *read_into_every_level)

    def _run_mask(self, spans_gaps: bool) -> Value:
        """Which elements of the run are touched."""
        span = max(self.picks) + 1
        is_full = span % 8 == 0 and len(set(self.picks)) == span
        length = span if is_full else max(1 << (span - 1).bit_length(), 2)
        users: list[list[int]] = [[] for _ in range(length)]
        for lane, at in enumerate(self.picks):
            users[at].append(lane)
        if self.mask is None:
            flags = (bool(user) or (spans_gaps and at < span) for at, user in enumerate(users))
            return elements("i1", (str(flag).lower() for flag in flags))
        # A merged store has several vectors under one mask. Lane `width` is off.
        width, off = self.mask.lanes, self.mask.like("zeroinitializer")
        turns = (
            [user[turn] % width if turn < len(user) else width for user in users]
            for turn in range(max(map(len, users)))
        )
        masks = [self.f.shuffle(self.mask, picks, off) for picks in turns]
        return reduce(partial(self.f.binary, "or"), masks)

    def _masked_load(self, name: str, place: Value, mask: Value, scalar: str) -> Value:
        zeros = Value("zeroinitializer", scalar, mask.lanes)
        name = f"llvm.masked.{name}.{zeros.suffix}.{place.suffix}"
        value = self.f.call(name, zeros, _unaligned(place), mask, zeros)
        self.f.annotate(self.aliasing)
        return value

    def _places(self, offsets: Value) -> tuple[Value, Value]:
        """Each lane's address, and which lanes are on."""
        everywhere = Value("", "i1", offsets.lanes).like("true")
        return self.f.advance(self.base, offsets, self.unit), self.mask or everywhere

    def load(self) -> Value:
        f = self.f
        if self.values.simd and self.model.lanes > 1 and not self.offsets:
            value = self._without_a_mask()
        elif self._is_plain:
            value = f.load(self.model, self.base, align=self.align)
            f.annotate(self.aliasing)
        elif self.offsets:
            value = self._gather(self.offsets)
        else:
            run = self._masked_load("load", self.base, self._run_mask(True), self.model.scalar)
            value = f.shuffle(run, self.picks)
        return f.compare("icmp ne", value, 0) if self.access.buffer.dtype == BOOL else value

    def _gather(self, offsets: Value) -> Value:
        assert isinstance(self.access, Load)
        f, known, scalar = self.f, self.values.known, self.model.scalar

        def by_lane() -> list[Value]:
            return [self._masked_load("gather", *self._places(offsets), scalar)]

        if self.access.permutes == "table" and (offsets.lanes == 64 or self.values.is_hvx):
            table = f.load(Value("", "i8", 256), self.base)
            f.annotate(self.aliasing)
            picks = f.cast("trunc", offsets, "i8")
            if self.values.is_hvx:
                return joined(f, hvx.from_table(f, table, picks), picks.lanes)
            return avx512.from_table(f, table, picks)
        if self.access.permutes != "window":
            return by_lane()[0]
        if (key := (self.access.index[-1], self.mask)) not in known:
            known[key] = avx512.Window.around(f, offsets, self.mask)
        window = known[key]

        def from_window() -> list[Value]:
            first = f.advance(self.base, window.first, self.unit)
            words = self._masked_load("load", first, window.mask, "i32")
            return [f.cast("bitcast", window.pick(f, words), scalar)]

        return f.either(window.is_wide, by_lane, from_window, rare=True)[0]

    def store(self) -> None:
        assert isinstance(self.access, Store)
        f, value = self.f, self.values.get(self.access.value, self.model.lanes)
        if self.access.buffer.dtype == BOOL:
            value = convert(f, value, BOOL, self.stored)
        if self.access.adds:
            how = "fadd" if self.stored.is_float else "add"
            f.let(f"atomicrmw {how} {self.base}, {value} {f.module.atomically}", value)
        elif self.values.is_hvx and self._is_dense:
            return self._store_registers(value)
        elif self._is_plain:
            f.store(value, self.base, _LINE if self.access.streaming else self.align)
            if self.access.streaming:
                f.annotate(f", !nontemporal {f.module.node('!{i32 1}')}")
        else:
            if self.offsets:
                name, (place, mask) = "scatter", self._places(self.offsets)
            else:
                name, place, mask = "store", self.base, self._run_mask(False)
                lane_at = {at: lane for lane, at in enumerate(self.picks)}
                picks = (lane_at.get(at, value.lanes) for at in range(mask.lanes))
                value = f.shuffle(value, picks, value.like("zeroinitializer"))
                if len(lane_at) < mask.lanes:  # LLVM for x86 can loop forever if gaps are poison
                    value = f.unary("freeze", value)
            name = f"llvm.masked.{name}.{value.suffix}.{place.suffix}"
            f.call(name, VOID, value, _unaligned(place), mask)
        f.annotate(self.aliasing)

    @property
    def _is_dense(self) -> bool:
        """Whether the lanes that are on fill a run, however many they are."""
        width = self.mask.lanes if self.mask else 1
        if self.offsets or self._has_holes or self.model.lanes == 1:
            return False
        order = [at for lane in range(width) for at in sorted(self.picks[lane::width])]
        return order in (list(range(len(order))), list(range(len(order)))[::-1])

    def _store_registers(self, value: Value) -> None:
        f, lane_at = self.f, {at: lane for lane, at in enumerate(self.picks)}
        parts = hvx.picked(f, hvx.registers(f, value), [lane_at[at] for at in sorted(lane_at)])
        is_whole = self.mask is None and value.lanes % parts[0].lanes == 0
        low, high = self._byte_range()
        for at, part in enumerate(parts):
            place = f.advance(self.base, at * hvx.REGISTER, "i8")
            if is_whole:
                f.store(part, place, self.align)
            else:
                ends = (f.binary("sub", end, at * hvx.REGISTER) for end in (low, high))
                hvx.store_between(f, place, part, *ends)
            f.annotate(self.aliasing)


def _unaligned(pointer: Value) -> Value:
    return pointer._replace(name="align 1 " + pointer.name)
