"""Loads and stores in LLVM: of scalars, of runs of elements with shuffles, and gathers."""

from ..ir.expr import Expr
from ..ir.stmt import Load, Store
from ..ir.types import BOOL, INT64, Type, integer
from .values import Values, constant, elements, llvm_type, scalar_type, suffix, vector_of

_MAX_SPREAD = 4  # a pattern within this many vectors is cheaper to shuffle than to gather


def lanes_of(access: Load | Store) -> int:
    return len(access.pattern or ()) or max((e.lanes for e in access.index), default=1)


class Access:
    """One load or store, under a mask that is None if every lane is on."""

    def __init__(
        self, values: Values, access: Load | Store, base: str, mask: str | None, notes: str
    ) -> None:
        self.values, self.f, self.access, self.notes = values, values.f, access, notes
        buffer, pattern = access.buffer, access.pattern
        self.stored: Type = integer(8, signed=False) if buffer.dtype == BOOL else buffer.dtype
        self.scalar = scalar_type(self.stored)
        self.lanes = lanes_of(access)
        self.mask = None if lanes_of(access) == 1 or access.unmasked else mask
        self.mask_lanes = self.lanes // (access.merged if isinstance(access, Store) else 1)
        self.type = vector_of(self.scalar, self.lanes)
        self.step = f"i{8 * buffer.unit}"
        self.pointer, self.pointer_type = base, "ptr"
        for part in access.index:
            if part.lanes == 1:
                self.advance(f"i64 {values.offset(part)}", 1)
                continue
            self.scalar_pointer = self.pointer
            # An index is extended by its sign, so a narrower signed one can go in as it is.
            type = part.type if part.type.signed and part.type.bits >= 32 else INT64
            offset = values.convert(values.get(part), part.type, type, part.lanes)
            self.advance(f"{llvm_type(type, part.lanes)} {offset}", part.lanes)
        self.picks: list[int] | None = None  # each lane's place in one run of elements
        if pattern:
            low, span = min(pattern), max(pattern) - min(pattern) + 1
            collides = isinstance(access, Store) and len(set(pattern)) < self.lanes
            if (
                span <= _MAX_SPREAD * self.lanes
                and buffer.unit == buffer.dtype.size
                and not collides
            ):
                self.picks, self.span = [at - low for at in pattern], span
                self.advance(f"i64 {low}", 1)
                if access.ahead:
                    self.prefetch(access.ahead)
            else:
                self.advance(f"<{self.lanes} x i64> {elements('i64', pattern)}", self.lanes)

    def advance(self, offset: str, lanes: int) -> None:
        self.pointer = self.f.let(
            f"getelementptr {self.step}, {self.pointer_type} {self.pointer}, {offset}"
        )
        self.pointer_type = vector_of("ptr", lanes)

    @property
    def is_plain(self) -> bool:
        return self.lanes == 1 or (self.picks == list(range(self.lanes)) and self.mask is None)

    def run(self, whole: bool) -> tuple[int, str]:
        """The length of the run, and its mask. A `whole` mask spans the gaps between lanes."""
        assert self.picks is not None
        is_full = self.span % 8 == 0 and len(set(self.picks)) == self.span
        length = self.span if is_full else max(1 << (self.span - 1).bit_length(), 2)
        users = [
            [lane for lane, at in enumerate(self.picks) if at == place] for place in range(length)
        ]
        if self.mask is None:
            flags = (bool(user) or (whole and at < self.span) for at, user in enumerate(users))
            return length, elements("i1", [str(flag).lower() for flag in flags])
        masks, width = [], self.mask_lanes
        for turn in range(max(map(len, users))):
            picks = [user[turn] % width if turn < len(user) else width for user in users]
            masks.append(
                self.values.shuffle(f"<{width} x i1>", self.mask, "zeroinitializer", picks)
            )
        mask = masks.pop()
        for other in masks:
            mask = self.f.let(f"or <{length} x i1> {mask}, {other}")
        return length, mask

    def masked(self, name: str, lanes: int, result: str, *args: str) -> str:
        pointer = "p0" if self.pointer_type == "ptr" else f"v{lanes}p0"
        value = self.f.call(
            result, f"llvm.masked.{name}.{suffix(self.scalar, lanes)}.{pointer}", *args
        )
        self.f.lines[-1] += self.notes
        return value

    def prefetch(self, ahead: Expr) -> None:
        f = self.f
        first = f.let(
            f"getelementptr {self.step}, ptr {self.pointer}, i64 {self.values.offset(ahead)}"
        )
        for line in range(0, self.span * self.stored.size, 64):
            address = f.let(f"getelementptr i8, ptr {first}, i64 {line}")
            f.call("void", "llvm.prefetch.p0", f"ptr {address}", "i32 0", "i32 3", "i32 1")

    def load(self) -> str:
        assert isinstance(self.access, Load)
        f, lanes, where = self.f, self.lanes, f"{self.pointer_type} align 1 {self.pointer}"
        if self.is_plain:
            value = f.let(f"load {self.type}, ptr {self.pointer}, align 1{self.notes}")
        elif self.picks is None:
            value = {"window": self.from_window, "table": self.from_table}.get(
                self.access.permutes, self.gather
            )()
        else:
            length, mask = self.run(whole=True)
            run = vector_of(self.scalar, length)
            whole = self.masked(
                "load", length, run, where, f"<{length} x i1> {mask}", f"{run} zeroinitializer"
            )
            value = self.values.shuffle(run, whole, "poison", tuple(self.picks))
        if self.access.buffer.dtype == BOOL:
            return f.let(f"icmp ne {self.type} {value}, zeroinitializer")
        return value

    def gather(self) -> str:
        where, type = f"{self.pointer_type} align 1 {self.pointer}", self.type
        mask = f"<{self.lanes} x i1> {self.mask or constant('i1', 'true', self.lanes)}"
        return self.masked("gather", self.lanes, type, where, mask, f"{type} zeroinitializer")

    def from_table(self) -> str:
        """64 lookups in 256 bytes: one permutation for each half, and a choice between them."""
        f, offsets = self.f, self.access.index[-1]
        if self.lanes != 64:
            return self.gather()
        picks = f"{self.type} {self.values.convert(self.values.get(offsets), offsets.type, integer(8), 64)}"
        places = (
            f.let(f"getelementptr i8, ptr {self.scalar_pointer}, i64 {at}")
            for at in range(0, 256, 64)
        )
        a, b, c, d = (
            f"{self.type} " + f.let(f"load {self.type}, ptr {p}, align 1{self.notes}")
            for p in list(places)
        )
        low, high = (
            f.call(self.type, "llvm.x86.avx512.vpermi2var.qi.512", x, picks, y)
            for x, y in ((a, b), (c, d))
        )
        is_high = f.let(f"icmp slt {picks}, zeroinitializer")
        return f.let(f"select <64 x i1> {is_high}, {self.type} {high}, {self.type} {low}")

    def from_window(self) -> str:
        """A gather of 16 words that, if they lie within 32, is two loads and a permutation."""
        f, words = self.f, "<16 x i32>"
        low, is_close, picks, mask = self.window(self.access.index[-1])
        near, far, after = (f.name(label) for label in ("near", "far", "after"))
        f.branch(f.let(f"xor i1 {is_close}, true"), far, near, rare=True)
        f.start(near)
        first = f.let(f"getelementptr i32, ptr {self.scalar_pointer}, i32 {low}")
        args = (f"ptr align 1 {first}", f"<32 x i1> {mask}", "<32 x i32> zeroinitializer")
        run = f.call("<32 x i32>", "llvm.masked.load.v32i32.p0", *args)
        a, b = (
            self.values.shuffle("<32 x i32>", run, "poison", tuple(range(at, at + 16)))
            for at in (0, 16)
        )
        picked = f.call(
            words, "llvm.x86.avx512.vpermi2var.d.512", *(f"{words} {v}" for v in (a, picks, b))
        )
        sources = [(f.let(f"bitcast {words} {picked} to {self.type}"), near)]
        f.do(f"br label %{after}")
        f.start(far)
        sources.append((self.gather(), far))
        f.do(f"br label %{after}")
        f.start(after)
        return f.phi(self.type, sources)

    def window(self, offsets: Expr) -> list[str]:
        """The least offset, whether all are near it, how far each is, and a mask that spans them."""
        f, values, words = self.f, self.values, "<16 x i32>"
        if (key := (offsets, self.mask, "window")) not in values.known:
            at, ends = values.get(offsets), []
            for name, idle in (("smin", 2**31 - 1), ("smax", -(2**31))):
                lanes = f"{words} {at}"
                if self.mask:
                    lanes = f"{words} " + f.let(
                        f"select <16 x i1> {self.mask}, {lanes}, {words} splat (i32 {idle})"
                    )
                ends.append(f.call("i32", f"llvm.vector.reduce.{name}.v16i32", lanes))
            low, high = (f.let(f"sext i32 {end} to i64") for end in ends)
            span = f.let(f"sub i64 {high}, {low}")  # negative, and so not near, if no lane is on
            bits = f.let(f"sub i64 {f.let(f'shl i64 2, {span}')}, 1")
            bits = f.let(f"trunc i64 {bits} to i32")
            picks = f.let(
                f"freeze {words} "
                + f.let(f"sub {words} {at}, {values.broadcast('i32', ends[0], 16)}")
            )
            found = (
                ends[0],
                f.let(f"icmp ult i64 {span}, 32"),
                picks,
                f.let(f"bitcast i32 {bits} to <32 x i1>"),
            )
            values.known[key] = " ".join(found)
        return values.known[key].split()

    def store(self) -> None:
        assert isinstance(self.access, Store)
        f, lanes, where = self.f, self.lanes, f"{self.pointer_type} align 1 {self.pointer}"
        value = self.values.get(self.access.value, lanes)
        if self.access.buffer.dtype == BOOL:
            value = self.values.convert(value, BOOL, self.stored, lanes)
        if self.is_plain:
            how = (
                f"align 64, !nontemporal {f.module.node('!{i32 1}')}"
                if self.access.streaming
                else "align 1"
            )
            f.do(f"store {self.type} {value}, ptr {self.pointer}, {how}{self.notes}")
        elif self.picks is None:
            mask = f"<{lanes} x i1> {self.mask or constant('i1', 'true', lanes)}"
            self.masked("scatter", lanes, "void", f"{self.type} {value}", where, mask)
        else:
            length, mask = self.run(whole=False)
            lane_at = {at: lane for lane, at in enumerate(self.picks)}
            spread = self.values.shuffle(
                self.type, value, "poison", [lane_at.get(at, "poison") for at in range(length)]
            )
            run = vector_of(self.scalar, length)
            self.masked(
                "store", length, "void", f"{run} {spread}", where, f"<{length} x i1> {mask}"
            )
