"""A GPU kernel's body in LLVM, with NVIDIA's intrinsics."""

from collections.abc import Sequence
from dataclasses import replace

from ...ir.expr import Const, Expr, Op, Var
from ...ir.stmt import Alloc, Barrier, Buffer, Check, Load, Loop, Program, Stmt, Store
from ...ir.types import FLOAT32, INT64, integer
from ...ir.walk import blocks, find, written_regions
from ...target import Target
from .. import abi
from ..conversions import constant, convert
from ..machine import LIBDEVICE
from ..memory import ATOMICALLY, Access
from ..statements import Body, Unit
from ..text import POINTER, TRUE, VOID, Function, Module, Value, word, words_of
from .host import DeviceKernel

_WARP = 32
_I32 = integer(32)
_REGISTERS = {"blockIdx.x": "ctaid.x", "threadIdx.x": "tid.x"}


def _i32(number: int) -> Value:
    return Value(str(number), "i32")


def emit_kernels(
    kernels: Sequence[DeviceKernel], program: Program, target: Target, strict: bool
) -> str:
    unit = Unit(Module(), program, strict, "")
    for number, kernel in enumerate(kernels):
        parameter = f"ptr byval([{kernel.words} x i64]) align 8 %record"
        attributes = f'convergent "nvvm.maxntid"="{kernel.threads}"'
        attributes += ' "nvvm.minctasm"="1"' * (kernel.threads > 512)  # or ptxas spills, to fit two
        f = unit.module.function(f"kernel{number}", parameter, attributes, "ptx_kernel void")
        _Body(unit, f, kernel).perform(kernel)
    return str(unit.module)


class _Body(Body):
    def __init__(self, unit: Unit, f: Function, kernel: DeviceKernel) -> None:
        super().__init__(unit, f)
        stmts, self.threads, passed, _ = kernel
        self.written, self.may_fail = written_regions(stmts), bool(find(stmts, Check))
        values = f.unpack([POINTER, POINTER, *kernel.models], Value("%record", "ptr"))
        values = [self.in_space(v, 1) if v.scalar == "ptr" else v for v in values]
        self.outcome, self.lock = values[: abi.RECORD_HEAD]
        self.known |= zip(passed, values[abi.RECORD_HEAD :], strict=True)
        self.arguments = {item for item in passed if isinstance(item, Buffer)}
        self.thread = self.register("tid.x")
        self.exchanges: dict[str, Value] = {}  # shared memory for `from_thread`, by its unit
        self.is_in_a_block = False  # outside its loop over threads

    def perform(self, kernel: DeviceKernel) -> None:
        self.sequence(kernel.stmts)
        results = [self.get(var) for var in kernel.handed]
        assert abi.HANDED + words_of(results) <= abi.BOARD_WORDS
        self.f.pack(results, self.f.advance(self.outcome, abi.HANDED))
        self.f.do("ret void")

    def in_space(self, pointer: Value, space: int) -> Value:
        """The same address. LLVM learns from the casts which kind of memory it is in."""
        there = self.f.cast("addrspacecast", pointer, f"ptr addrspace({space})")
        return self.f.cast("addrspacecast", there, "ptr")

    def register(self, name: str) -> Value:
        return self.f.call(f"llvm.nvvm.read.ptx.sreg.{name}", _i32(0))

    def stmt(self, stmt: Stmt) -> None:
        if isinstance(stmt, Barrier):
            return self.barrier(stmt.threads)
        if isinstance(stmt, Store) and stmt.adds and stmt.buffer.dtype == FLOAT32:
            return self.add_float(self.access(stmt), self.get(stmt.value))
        super().stmt(stmt)

    def in_parallel(self, loop: Loop) -> None:
        number = self.register(_REGISTERS[loop.axis])
        self.known[loop.var] = convert(self.f, number, _I32, loop.var.type)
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

    def library(self, name: str, args: list[Value]) -> Value:
        return super().library(LIBDEVICE + name, args)

    # Memory

    def access(self, stmt: Load | Store) -> Access:
        promises = self.unit.aliasing[stmt.buffer.region]
        if stmt.buffer in self.arguments and stmt.buffer.region not in self.written:
            promises += f", !invariant.load {self.f.module.nothing}"
        if isinstance(stmt, Store) and stmt.value.type.is_float and stmt.buffer.unit == 1:
            stmt = replace(stmt, value=self.disguised(stmt.value))
        return Access(self, stmt, None, promises)

    def disguised(self, e: Expr) -> Var:
        """A float's bits, in a register that the assembler cannot trace back to it.

        Asked to store the low byte of a float, ptxas 13.0 converts its value to a byte instead.
        """
        bits = Var("bits", integer(e.type.bits))
        zero = convert(self.f, self.register("ctaid.y"), _I32, bits.type)
        self.known[bits] = self.f.binary(
            "xor", self.f.cast("bitcast", self.get(e), zero.scalar), zero
        )
        return bits

    def add_float(self, access: Access, term: Value) -> None:
        """The native addition flushes subnormals, which only a tiny term can meet or make."""
        f = self.f

        def natively() -> list[Value]:
            access.store()
            return []

        def by_swapping() -> list[Value]:
            again, swap, done = (f.name(label) for label in ("again", "swap", "done"))
            f.jump(again)
            f.start(again)
            old = f.load(_i32(0), access.base, "volatile ", 4)
            new = f.cast("bitcast", f.binary("fadd", f.cast("bitcast", old, "float"), term), "i32")
            f.branch(f.compare("icmp eq", old, new), done, swap)
            f.start(swap)
            swapped = f"cmpxchg {access.base}, {old}, {new} {ATOMICALLY} monotonic"
            both = f.let(swapped, Value("", "{i32, i1}"))
            f.branch(f.let(f"extractvalue {both}, 1", TRUE), done, again)
            f.start(done)
            return []

        tiny = constant(Const(2.0**-100, FLOAT32), 1)
        f.either(
            f.compare("fcmp olt", f.intrinsic("fabs", term), tiny), by_swapping, natively, rare=True
        )

    def allocate(self, alloc: Alloc) -> Value:
        if not self.is_in_a_block:
            return super().allocate(alloc)
        assert alloc.constant_bytes
        return self.shared(alloc.constant_bytes)

    def shared(self, size: int) -> Value:
        declarations = self.f.module.declarations
        name = f"shared{len(declarations)}"
        declarations[name] = f"@{name} = internal addrspace(3) global [{size} x i8] undef, align 16"
        return self.f.cast("addrspacecast", Value("@" + name, "ptr addrspace(3)"), "ptr")

    # Threads together

    def members(self, threads: int) -> Value:
        """The mask of this thread's group in its warp."""
        first = self.f.binary("and", self.thread, _WARP - threads)
        return self.f.binary("shl", _i32((1 << threads) - 1), first)

    def barrier(self, threads: int) -> None:
        """A thread that has ended counts as having arrived, so the others call the roll."""
        f = self.f
        if threads <= _WARP:
            everyone = self.members(threads)
            f.call("llvm.nvvm.bar.warp.sync", VOID, everyone)
            if not self.may_fail:
                return
            present = f.binary(
                "and", f.call("llvm.nvvm.vote.ballot.sync", everyone, everyone, TRUE), everyone
            )
        elif self.may_fail:
            everyone = _i32(threads)
            present = f.call("llvm.nvvm.barrier0.popc", everyone, _i32(1))
        else:
            return self.wait()
        with f.when(f.compare("icmp ne", present, everyone), rare=True):
            f.leave("ret void")

    def wait(self) -> None:
        self.f.call("llvm.nvvm.barrier.cta.sync.aligned.all", VOID, _i32(0))

    def from_thread(self, value: Value, group: int, keep: int, flip: int, scale: int) -> Value:
        f = self.f
        source = f.binary("mul", f.binary("xor", f.binary("and", self.thread, keep), flip), scale)
        if group > _WARP:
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
        theirs, mask = number.like(0), self.members(group)
        for place in range(0, whole.bits, 32):
            piece = convert(f, f.binary("lshr", number, place), whole, _I32)
            piece = f.call(
                "llvm.nvvm.shfl.sync.idx.i32", piece, mask, piece, source, _i32(_WARP - 1)
            )
            piece = convert(f, piece, integer(32, False), whole)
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
            least = f.advance(self.lock, abi.LEAST_RANK)
            so_far = f.load(word(0), least, "volatile ", 8)
            if self.unit.hopeful:  # writing to the host is slow, so most threads leave it out
                with f.when(f.compare("icmp ne", so_far, 0)):
                    f.store(word(0), least, 8, "volatile ")
                    self.exit(word(abi.START_OVER))
            else:
                *values, major, minor = check.values
                ranks = [self.as_type(rank, INT64) for rank in (minor, major)]
                with f.when(f.compare("icmp ule", ranks[1], so_far)):
                    lowest = f.let(f"atomicrmw umin {least}, {ranks[1]} {ATOMICALLY}", word(0))
                    with f.when(f.compare("icmp ule", ranks[1], lowest)):
                        self.report_if_first(check, values, ranks)
            f.leave("ret void")

    def report_if_first(self, check: Check, values: Sequence[Expr], ranks: list[Value]) -> None:
        """Under the lock, replaces the board's fault if this one comes sooner in the source."""
        f, again, locked = self.f, self.f.name("lock"), self.f.name("locked")
        is_free, recorded = (f.advance(self.lock, at) for at in (abi.IS_FREE, abi.RANKS))
        f.jump(again)
        f.start(again)
        was_free = f.let(f"atomicrmw xchg {is_free}, i64 0 {ATOMICALLY}", word(0))
        f.branch(f.compare("icmp ne", was_free, 0), locked, again)
        f.start(locked)
        f.do("fence seq_cst")
        places = [f.advance(recorded, at) for at in (0, 1)]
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
        f.do("fence seq_cst")
        f.store(word(-1), is_free, 8, "volatile ")
