"""NVIDIA's dialect of a GPU kernel."""

from collections.abc import Sequence
from dataclasses import replace

from ...ir.expr import Const, Expr, Var
from ...ir.stmt import Load, Program, Stmt, Store
from ...ir.types import FLOAT32, integer
from ...target import Target
from ..conversions import constant, convert
from ..machine import LIBDEVICE
from ..memory import Access
from ..statements import Unit
from ..text import TRUE, VOID, Module, Value, i32
from .body import I32, WARP, KernelBody
from .host import DeviceKernel

_REGISTERS = {"blockIdx.x": "ctaid.x", "blockIdx.y": "ctaid.y", "threadIdx.x": "tid.x"}


def emit_kernels(
    kernels: Sequence[DeviceKernel], program: Program, target: Target, strict: bool
) -> str:
    unit = Unit(Module("device"), program, strict, "")
    for number, kernel in enumerate(kernels):
        parameter = f"ptr byval([{kernel.words} x i64]) align 8 %record"
        attributes = f'convergent "nvvm.maxntid"="{kernel.threads}"'
        attributes += ' "nvvm.minctasm"="1"' * (kernel.threads > 512)  # or ptxas spills, to fit two
        f = unit.module.function(f"kernel{number}", parameter, attributes, "ptx_kernel void")
        _Body(unit, f, kernel, Value("%record", "ptr")).perform(kernel)
    return str(unit.module)


class _Body(KernelBody):
    def number(self, axis: str) -> Value:
        return self.f.call(f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[axis]}", i32(0))

    def library(self, name: str, args: list[Value]) -> Value:
        return super().library(LIBDEVICE + name, args)

    # Memory

    def stmt(self, stmt: Stmt) -> None:
        if isinstance(stmt, Store) and stmt.adds and stmt.buffer.dtype == FLOAT32:
            return self.add_float(self.access(stmt), self.get(stmt.value))
        super().stmt(stmt)

    def access(self, stmt: Load | Store) -> Access:
        if isinstance(stmt, Store) and stmt.value.type.is_float and stmt.buffer.unit == 1:
            stmt = replace(stmt, value=self.disguised(stmt.value))
        return super().access(stmt)

    def disguised(self, e: Expr) -> Var:
        """A float's bits, in a register that the assembler cannot trace back to it.

        Asked to store the low byte of a float, ptxas 13.0 converts its value to a byte instead.
        """
        bits = Var("bits", integer(e.type.bits))
        zero = convert(self.f, self.number("blockIdx.y"), I32, bits.type)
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
            old = f.load(i32(0), access.base, "volatile ", 4)
            new = f.cast("bitcast", f.binary("fadd", f.cast("bitcast", old, "float"), term), "i32")
            f.branch(f.compare("icmp eq", old, new), done, swap)
            f.start(swap)
            swapped = f"cmpxchg {access.base}, {old}, {new} {f.module.atomically} monotonic"
            both = f.let(swapped, Value("", "{i32, i1}"))
            f.branch(f.let(f"extractvalue {both}, 1", TRUE), done, again)
            f.start(done)
            return []

        tiny = constant(Const(2.0**-100, FLOAT32), 1)
        f.either(
            f.compare("fcmp olt", f.intrinsic("fabs", term), tiny), by_swapping, natively, rare=True
        )

    # Threads together

    def members(self, threads: int) -> Value:
        """The mask of this thread's group in its warp."""
        first = self.f.binary("and", self.thread, WARP - threads)
        return self.f.binary("shl", i32((1 << threads) - 1), first)

    def meet(self, threads: int) -> Value | None:
        """A thread that has ended counts as having arrived, so the others call the roll."""
        f = self.f
        if threads <= WARP:
            everyone = self.members(threads)
            f.call("llvm.nvvm.bar.warp.sync", VOID, everyone)
            if not self.may_fail:
                return None
            votes = f.call("llvm.nvvm.vote.ballot.sync", everyone, everyone, TRUE)
            return f.compare("icmp ne", f.binary("and", votes, everyone), everyone)
        if self.may_fail:
            return f.compare("icmp ne", f.call("llvm.nvvm.barrier0.popc", i32(0), i32(1)), threads)
        self.wait()
        return None

    def wait(self) -> None:
        self.f.call("llvm.nvvm.barrier.cta.sync.aligned.all", VOID, i32(0))

    def shuffle(self, piece: Value, source: Value, group: int) -> Value:
        args = self.members(group), piece, source, i32(WARP - 1)
        return self.f.call("llvm.nvvm.shfl.sync.idx.i32", piece, *args)
