"""A GPU kernel's body in LLVM: all that does not depend on the maker's intrinsics."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...ir.expr import Const, Expr, Op
from ...ir.stmt import Alloc, Barrier, Buffer, Check, Load, Loop, Stmt, Store
from ...ir.types import INT64, integer
from ...ir.walk import blocks, find, written_regions
from .. import abi
from ..conversions import convert
from ..memory import Access
from ..statements import Body, Unit
from ..text import POINTER, Function, Value, word, words_of
from .host import DeviceKernel

WARP = 32
I32 = integer(32)
GLOBAL, SHARED = 1, 3  # address spaces


class KernelBody(Body, ABC):
    """A dialect says how threads learn their numbers, meet, and pass values."""

    @abstractmethod
    def number(self, axis: str) -> Value:
        """Of this block or this thread."""

    @abstractmethod
    def wait(self) -> None:
        """For the block's threads that have not ended. Their stores are then seen."""

    @abstractmethod
    def meet(self, threads: int) -> Value | None:
        """Waits for a group of threads. If any may have failed, gives whether one is absent."""

    @abstractmethod
    def shuffle(self, piece: Value, source: Value, group: int) -> Value:
        """32 bits from the thread of the warp whose number ends like `source`."""

    def __init__(self, unit: Unit, f: Function, kernel: DeviceKernel, record: Value) -> None:
        super().__init__(unit, f)
        stmts, self.threads, passed, _ = kernel
        self.written, self.may_fail = written_regions(stmts), bool(find(stmts, Check))
        values = f.unpack([POINTER, POINTER, *kernel.models], record)
        values = [self.as_global(v) if v.scalar == "ptr" else v for v in values]
        self.outcome, self.lock = values[: abi.RECORD_HEAD]
        self.known |= zip(passed, values[abi.RECORD_HEAD :], strict=True)
        self.arguments = {item for item in passed if isinstance(item, Buffer)}
        self.thread = self.number("threadIdx.x")
        self.exchanges: dict[str, Value] = {}  # shared memory for `from_thread`, by its unit
        self.is_in_a_block = False  # outside its loop over threads

    def perform(self, kernel: DeviceKernel) -> None:
        self.sequence(kernel.stmts)
        results = [self.get(var) for var in kernel.handed]
        assert abi.HANDED + words_of(results) <= abi.BOARD_WORDS
        self.f.pack(results, self.f.advance(self.outcome, abi.HANDED))
        self.f.do("ret void")

    def stmt(self, stmt: Stmt) -> None:
        if not isinstance(stmt, Barrier):
            super().stmt(stmt)
        elif is_short := self.meet(stmt.threads):
            with self.f.when(is_short, rare=True):
                self.f.leave("ret void")

    def in_parallel(self, loop: Loop) -> None:
        self.known[loop.var] = convert(self.f, self.number(loop.axis), I32, loop.var.type)
        self.is_in_a_block = loop.axis == "blockIdx.x"
        self.sequence(loop.body.stmts)

    def unrolling(self, loop: Loop) -> str:
        """LLVM may decide for a loop that has few loads under way, unless it is a short tail."""
        stmts = loop.body.stmts
        if isinstance(loop.stop, Const) and loop.stop.value <= 16 and not any(map(blocks, stmts)):
            return "full"
        is_capped = isinstance(loop.stop, Op) and loop.stop.name == "min"
        return "disable" if is_capped or len(find(stmts, Load)) >= 4 else ""

    def offset(self, e: Expr) -> Value:
        """Computed in its own width, which is quicker here, and then extended."""
        return self.as_type(e, INT64)

    # Memory

    def as_global(self, pointer: Value) -> Value:
        """The same address. LLVM learns from the casts which kind of memory it is in."""
        there = self.f.cast("addrspacecast", pointer, f"ptr addrspace({GLOBAL})")
        return self.f.cast("addrspacecast", there, "ptr")

    def access(self, stmt: Load | Store) -> Access:
        promises = self.unit.aliasing[stmt.buffer.region]
        if stmt.buffer in self.arguments and stmt.buffer.region not in self.written:
            promises += f", !invariant.load {self.f.module.nothing}"
        return Access(self, stmt, None, promises)

    def allocate(self, alloc: Alloc) -> Value:
        if not self.is_in_a_block:
            return super().allocate(alloc)
        assert alloc.constant_bytes
        return self.shared(alloc.constant_bytes)

    def shared(self, size: int) -> Value:
        declarations, space = self.f.module.declarations, f"addrspace({SHARED})"
        name = f"shared{len(declarations)}"
        declarations[name] = f"@{name} = internal {space} global [{size} x i8] undef, align 16"
        return self.f.cast("addrspacecast", Value("@" + name, f"ptr {space}"), "ptr")

    def from_thread(self, value: Value, group: int, keep: int, flip: int, scale: int) -> Value:
        f = self.f
        source = f.binary("mul", f.binary("xor", f.binary("and", self.thread, keep), flip), scale)
        if group > WARP:
            unit = f"[{words_of([value])} x i64]"
            if unit not in self.exchanges:
                self.exchanges[unit] = self.shared(8 * words_of([value]) * self.threads)
            f.store(value, f.advance(self.exchanges[unit], self.thread, unit), 8)
            self.wait()
            theirs = f.load(value, f.advance(self.exchanges[unit], source, unit), align=8)
            self.wait()
            return theirs
        bits = {"float": 32, "double": 64}.get(value.scalar) or int(value.scalar[1:])
        exact, whole = integer(bits, False), integer(max(bits, 32), False)
        number = convert(f, f.cast("bitcast", value, f"i{bits}"), exact, whole)
        theirs = number.like(0)
        for place in range(0, whole.bits, 32):
            piece = convert(f, f.binary("lshr", number, place), whole, I32)
            piece = convert(f, self.shuffle(piece, source, group), integer(32, False), whole)
            theirs = f.binary("or", theirs, f.binary("shl", piece, place))
        return f.cast("bitcast", convert(f, theirs, whole, exact), value.scalar)

    # Failing

    def exit(self, status: Value) -> None:
        self.f.store(status, self.f.advance(self.outcome, abi.STATUS), 8, "volatile ")
        self.f.leave("ret void")

    def check(self, check: Check) -> None:
        f = self.f
        if self.threads == 1:
            super().check(check)
            return self.settle()
        with f.when(self.where(check.condition, False), rare=True), self.scope():
            if self.unit.hopeful:
                return self.give_up()
            least, so_far = self.least_rank()
            *values, major, minor = check.values
            ranks = [self.as_type(rank, INT64) for rank in (minor, major)]
            with f.when(f.compare("icmp ule", ranks[1], so_far)):
                lowest = f.let(f"atomicrmw umin {least}, {ranks[1]} {f.module.atomically}", word(0))
                with f.when(f.compare("icmp ule", ranks[1], lowest)):
                    self.report_if_first(check, values, ranks)
            f.leave("ret void")

    def least_rank(self) -> tuple[Value, Value]:
        """Where the lowest rank of any failure is kept, and what it has been lately."""
        place = self.f.advance(self.lock, abi.LEAST_RANK)
        return place, self.f.load(word(0), place, "volatile ", 8)

    def give_up(self) -> None:
        """A bet is lost. Writing to the host is slow, so most threads leave that out."""
        least, so_far = self.least_rank()
        with self.f.when(self.f.compare("icmp ne", so_far, 0)):
            self.f.store(word(0), least, 8, "volatile ")
            self.exit(word(abi.START_OVER))
        self.f.leave("ret void")

    def report_if_first(self, check: Check, values: Sequence[Expr], ranks: list[Value]) -> None:
        """Replaces the board's fault if this one comes sooner in the source."""
        f = self.f
        with self.locked():
            places = [f.advance(self.lock, abi.RANKS + at) for at in (0, 1)]
            minor, major = (f.load(word(0), place, "volatile ", 8) for place in places)
            is_tied = f.compare("icmp eq", ranks[1], major)
            is_first = f.select(
                is_tied,
                *(f.compare("icmp ult", *pair) for pair in zip(ranks, (minor, major), strict=True)),
            )
            with f.when(is_first):
                for rank, place in zip(ranks, places, strict=True):
                    f.store(rank, place, 8, "volatile ")
                self.report(values, word(0))
                f.store(word(check.fault.number + 1), f.advance(self.outcome, abi.STATUS), 8)

    @contextmanager
    def locked(self) -> Iterator[None]:
        f, again, locked = self.f, self.f.name("lock"), self.f.name("locked")
        is_free = f.advance(self.lock, abi.IS_FREE)
        f.jump(again)
        f.start(again)
        was_free = f.let(f"atomicrmw xchg {is_free}, i64 0 {f.module.atomically}", word(0))
        f.branch(f.compare("icmp ne", was_free, 0), locked, again)
        f.start(locked)
        f.do("fence seq_cst")  # of the whole system, since the board is the host's memory
        yield
        f.do("fence seq_cst")
        f.store(word(-1), is_free, 8, "volatile ")
