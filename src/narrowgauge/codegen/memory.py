"""Loads and stores in LLVM: of scalars, of runs of elements with shuffles, and gathers."""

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
            # An index is extended by its sign, so a narrower signed one can go in as it is.
            type = part.type if part.type.signed and part.type.bits >= 32 else INT64
            offset = values.convert(values.get(part), part.type, type, part.lanes)
            self.advance(f"{llvm_type(type, part.lanes)} {offset}", part.lanes)
        self.picks: list[int] | None = None  # each lane's place in one run of elements
        if pattern:
            low, span = min(pattern), max(pattern) - min(pattern) + 1
            collides = isinstance(access, Store) and len(set(pattern)) < self.lanes
            if span <= _MAX_SPREAD * self.lanes and buffer.unit == buffer.dtype.size and not collides:
                self.picks, self.span = [at - low for at in pattern], span
                self.advance(f"i64 {low}", 1)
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

    def load(self) -> str:
        f, lanes, where = self.f, self.lanes, f"{self.pointer_type} align 1 {self.pointer}"
        if self.is_plain:
            value = f.let(f"load {self.type}, ptr {self.pointer}, align 1{self.notes}")
        elif self.picks is None:
            mask = f"<{lanes} x i1> {self.mask or constant('i1', 'true', lanes)}"
            value = self.masked(
                "gather", lanes, self.type, where, mask, f"{self.type} zeroinitializer"
            )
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
