"""Loads and stores in LLVM: of scalars, of runs of elements with shuffles, and gathers."""

from functools import partial, reduce

from ..ir.expr import wrapped
from ..ir.stmt import Load, Store
from ..ir.types import BOOL, integer
from .conversions import convert, joined, model, unaligned
from .expressions import Expressions
from .simd import avx512, hvx, x86
from .simd.runs import Run
from .text import VOID, Value, elements, i32

_MAX_SPREAD = 4  # a pattern within this many vectors is cheaper to shuffle than to gather
_LINE = 64


def lanes_of(access: Load | Store) -> int:
    return len(access.pattern or ()) or max((e.lanes for e in access.index), default=1)


class Access:
    """One load or store, under a mask that is None if every lane is on.

    `aliasing` is the metadata that tells LLVM what it cannot overlap.
    """

    def __init__(
        self,
        values: Expressions,
        access: Load | Store,
        mask: Value | None,
        aliasing: str,
        is_written: bool = False,
    ) -> None:
        self.is_written = is_written  # whether the kernel stores to the array anywhere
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
                is_fit = part.type.signed and 32 <= part.type.bits <= values.address.bits
                self.offsets = values.as_type(part, part.type if is_fit else values.address)
        if pattern := access.pattern:
            is_close = max(pattern) - min(pattern) < _MAX_SPREAD * lanes
            collides = isinstance(access, Store) and len(set(pattern)) < lanes
            is_possible = not values.simd or isinstance(access, Store) or not self._has_holes
            if is_close and is_possible and buffer.unit == buffer.dtype.size and not collides:
                self.base = f.advance(self.base, min(pattern), self.unit)
                self.picks = [at - min(pattern) for at in pattern]
            else:
                self.offsets = elements(
                    f"i{values.address.bits}", (wrapped(at, values.address) for at in pattern)
                )
        if access.ahead and not (self.offsets and access.pattern):
            self._prefetch(f.advance(self.base, values.offset(access.ahead), self.unit))

    @property
    def _is_plain(self) -> bool:
        return not (self.offsets or self.mask) and self.picks == list(range(self.model.lanes))

    @property
    def _has_holes(self) -> bool:
        """Whether the mask is anything but a tail's."""
        return self.mask is not None and self.mask not in self.values.counts

    @property
    def _run(self) -> Run:
        scalar, size = self.model.scalar, self.stored.size
        return Run(self.f, self.base, self.picks, scalar, size, self.align, self.aliasing)

    def _by_lane(self, offsets: Value, value: Value) -> Value:
        unit, is_store = self.access.buffer.unit, isinstance(self.access, Store)
        return hvx.by_lane(self.f, self.base, unit, offsets, self.mask, value, is_store)

    def _prefetch(self, first: Value) -> None:
        read_into_every_level = i32(0), i32(3), i32(1)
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

    def _safe(self, mask: Value) -> Value:
        is_store, features = isinstance(self.access, Store), self.values.features
        return x86.safe_mask(self.f, features, mask, self.model.scalar, is_store, bool(self.mask))

    def _masked_load(self, name: str, place: Value, mask: Value, scalar: str) -> Value:
        zeros = Value("zeroinitializer", scalar, mask.lanes)
        name = f"llvm.masked.{name}.{zeros.suffix}.{place.suffix}"
        value = self.f.call(name, zeros, unaligned(place), mask, zeros)
        self.f.annotate(self.aliasing)
        # LLVM 22 merges a masked load with a selection by the same mask, and so moves it past any
        # store between the two. It does not look through a `freeze`.
        return self.f.unary("freeze", value) if self.is_written else value

    def _places(self, offsets: Value) -> tuple[Value, Value]:
        """Each lane's address, and which lanes are on."""
        everywhere = Value("", "i1", offsets.lanes).like("true")
        return self.f.advance(self.base, offsets, self.unit), self.mask or everywhere

    def load(self) -> Value:
        f = self.f
        is_run = self.model.lanes > 1 and not self.offsets
        if is_run and self.values.is_hvx:
            value = self._run.load_registers(self.mask and self.values.counts[self.mask])
        elif is_run and self.values.simd:
            value = self._run.load()
        elif self._is_plain:
            value = f.load(self.model, self.base, align=self.align)
            f.annotate(self.aliasing)
        elif self.offsets:
            value = self._gather(self.offsets)
        else:
            run = self._masked_load(
                "load", self.base, self._safe(self._run_mask(True)), self.model.scalar
            )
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
        if self.values.is_hvx:
            return self._by_lane(offsets, self.model.like("zeroinitializer"))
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
        elif self.values.is_hvx and self.offsets:
            self._by_lane(self.offsets, value)
            return
        elif self.values.is_hvx and value.lanes > 1:
            return self._run.store_registers(value, self.mask)
        elif self._is_plain:
            f.store(value, self.base, _LINE if self.access.streaming else self.align)
            if self.access.streaming:
                f.annotate(f", !nontemporal {f.module.node('!{i32 1}')}")
        else:
            if self.offsets:
                name, (place, mask) = "scatter", self._places(self.offsets)
            else:
                name, place, mask = "store", self.base, self._safe(self._run_mask(False))
                lane_at = {at: lane for lane, at in enumerate(self.picks)}
                picks = (lane_at.get(at, value.lanes) for at in range(mask.lanes))
                value = f.shuffle(value, picks, value.like("zeroinitializer"))
                if len(lane_at) < mask.lanes:  # LLVM for x86 can loop forever if gaps are poison
                    value = f.unary("freeze", value)
            name = f"llvm.masked.{name}.{value.suffix}.{place.suffix}"
            f.call(name, VOID, value, unaligned(place), mask)
        f.annotate(self.aliasing)
