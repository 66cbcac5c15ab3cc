"""AMD's dialect of a GPU kernel.

The 32 or 64 lanes of a wave share one program counter. Where they part ways, one side runs while
the other is masked off, in an order that LLVM picks. So no lane may wait for another of its wave,
nor count on what a lane that has failed does next. The text serves every architecture.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from ...ir.expr import Var, is_index
from ...ir.stmt import Barrier, Check, If, Let, Load, Program, Stmt
from ...ir.walk import find
from ...target import Target
from ..linking import linked
from ..machine import OCML, to_object
from ..statements import Unit
from ..text import TRUE, VOID, Module, Value, i32, word
from .body import WARP, KernelBody
from .host import DeviceKernel

_CONSTANT, _PRIVATE = 4, 5  # address spaces
_WIDEST_WAVE = 64
_NUMBERS = {"blockIdx.x": "workgroup.id.x", "threadIdx.x": "workitem.id.x"}
_CODE_OBJECT_VERSION = 400  # the newest that lld 14 links

# What the math library asks of its callers: here, IEEE's behaviour. It wants the architecture only
# to work around GPUs that are older than gfx900.
_OPTIONS = {
    "finite_only_opt": "i8 0",
    "unsafe_math_opt": "i8 0",
    "daz_opt": "i8 0",
    "correctly_rounded_sqrt32": "i8 1",
    "ISA_version": "i32 9000",
}


def emit_kernels(
    kernels: Sequence[DeviceKernel], program: Program, target: Target, strict: bool
) -> str:
    """Atomics promise nothing about their memory, so LLVM uses a native one only where that is
    exact, for subnormals and for the host's memory too, and else swaps in a loop."""
    unit = Unit(module := Module("agent", _PRIVATE), program, strict, "")
    record = Value("%record", f"ptr addrspace({_CONSTANT})")
    for number, kernel in enumerate(kernels):
        parameter = f"{record.type} byref([{kernel.words} x i64]) align 8 {record.name}"
        attributes = f'convergent "amdgpu-flat-work-group-size"="{kernel.threads},{kernel.threads}"'
        f = module.function(f"kernel{number}", parameter, attributes, "amdgpu_kernel void")
        _Body(unit, f, kernel, f.cast("addrspacecast", record, "ptr")).perform(kernel)
    version = module.node(f'!{{i32 1, !"amdhsa_code_object_version", i32 {_CODE_OBJECT_VERSION}}}')
    return f"{module}!llvm.module.flags = !{{{version}}}\n"


def to_code_object(text: str, target: Target) -> bytes:
    """What an AMD GPU loads: a shared library."""
    return linked([to_object(text, target)], "--shared")


def _is_safe_in_doubt(stmt: Stmt, loaded: set[Var]) -> bool:
    """Whether a statement may run after an unheeded check on what its stretch has `loaded`.

    Nothing in such a stretch ties those values to a position, so no subscript rests on the check.
    """
    match stmt:
        case Let() if is_index(stmt.value) or not is_index(stmt.var):
            return True
        case Load() if all(map(is_index, stmt.index)) and not is_index(stmt.var):
            loaded.add(stmt.var)
            return True
        case Check() if stmt.condition.free and stmt.condition.free <= loaded:
            return True
        case If() if is_index(stmt.condition) and not any(map(is_index, stmt.results)):
            inside = stmt.then.stmts + stmt.orelse.stmts
            return all(_is_safe_in_doubt(each, loaded) for each in inside)
    loaded.clear()
    return False


class _Body(KernelBody):
    doubt: Value | None = None  # within a stretch of bets: where to note that one is lost

    def perform(self, kernel: DeviceKernel) -> None:
        if self.may_fail and any(wait.threads > WARP for wait in find(kernel.stmts, Barrier)):
            self.arrivals = self.shared(4)  # at all of the block's barriers so far
            self.f.store(i32(0), self.arrivals, 4)
            self.wait()
        super().perform(kernel)

    def number(self, axis: str) -> Value:
        return self.f.call(f"llvm.amdgcn.{_NUMBERS[axis]}", i32(0))

    def library(self, name: str, args: list[Value]) -> Value:
        for option, value in _OPTIONS.items():
            text = f"@__oclc_{option} = linkonce_odr hidden addrspace({_CONSTANT}) constant {value}"
            self.f.module.declarations[option] = text
        first = args[0]
        return self.f.call(f"{OCML}{name}_{first.suffix}", first, *args, pure=True)

    # Threads together

    def first_lane(self, group: int) -> Value:
        """Where in its wave this thread's group starts."""
        size = self.f.call("llvm.amdgcn.wavefrontsize", i32(0))
        return self.f.binary("and", self.thread, self.f.binary("sub", size, group))

    def synchronise(self, barrier: str, scope: str) -> None:
        """The instruction does not wait for memory, so it needs the fences."""
        self.f.do(f'fence syncscope("{scope}") release')
        self.f.call(f"llvm.amdgcn.{barrier}", VOID)
        self.f.do(f'fence syncscope("{scope}") acquire')

    def wait(self) -> None:
        self.synchronise("s.barrier", "workgroup")

    def meet(self, threads: int) -> Value | None:
        if threads > WARP and self.may_fail:
            return self.call_the_roll(threads)
        self.wait() if threads > WARP else self.synchronise("wave.barrier", "wavefront")
        if not self.may_fail:
            return None
        f, everyone = self.f, (1 << threads) - 1
        running = f.call("llvm.amdgcn.ballot.i64", word(0), TRUE)
        group = f.binary("lshr", running, f.cast("zext", self.first_lane(threads), "i64"))
        return f.compare("icmp ne", f.binary("and", group, everyone), everyone)

    def call_the_roll(self, threads: int) -> Value:
        """Counts those who come, as a wave arrives for all of its lanes, failed or not.

        Each full roll adds `threads`, a power of two. A thread that is already at the next roll
        has added too, but it hides nobody's absence: it has seen this one full.
        """
        assert threads == self.threads and threads.bit_count() == 1
        f, atomically = self.f, 'syncscope("workgroup") monotonic'
        before = f.let(f"atomicrmw add {self.arrivals}, i32 1 {atomically}", i32(0))
        self.wait()
        after = f.let(f"load atomic i32, {self.arrivals} {atomically}, align 4", i32(0))
        present = f.binary("sub", after, f.binary("and", before, -threads))
        return f.compare("icmp ult", present, threads)

    def shuffle(self, piece: Value, source: Value, group: int) -> Value:
        f = self.f
        lane = f.binary("or", self.first_lane(WARP), f.binary("and", source, WARP - 1))
        return f.call("llvm.amdgcn.ds.bpermute", piece, f.binary("mul", lane, 4), piece)

    # Failing

    def sequence(self, stmts: Sequence[Stmt]) -> None:
        """Tests a stretch's bets together, as each early return ties up registers for a mask."""
        if self.doubt or not self.unit.hopeful:
            return super().sequence(stmts)
        f, loaded = self.f, set[Var]()
        for is_safe, group in groupby(stmts, lambda stmt: _is_safe_in_doubt(stmt, loaded)):
            stretch = list(group)
            if not is_safe or len(find(stretch, Check)) < 2:
                super().sequence(stretch)
                continue
            self.doubt = f.slot("i1", "false")
            super().sequence(stretch)
            is_lost, self.doubt = f.load(TRUE, self.doubt), None
            with f.when(is_lost, rare=True):
                self.give_up()

    def check(self, check: Check) -> None:
        if not self.doubt:
            return super().check(check)
        f = self.f
        failing = f.select(f.load(TRUE, self.doubt), TRUE, self.where(check.condition, False))
        f.store(failing, self.doubt)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lanes of a wave take turns, so each can only spin while another wave has the lock.

        All of them run every turn, and LLVM may not move code across the wave's barrier that ends
        one. So a lane gives the lock up before the next asks for it.
        """
        f, again, done = self.f, self.f.name("turn"), self.f.name("done")
        before, own = f.label, f.binary("and", self.thread, _WIDEST_WAVE - 1)
        f.jump(again)
        f.start(again)
        turn = f.open_phi(i32(0), before)
        with f.when(f.compare("icmp eq", turn.value, own)), super().locked():
            yield
        self.synchronise("wave.barrier", "wavefront")
        f.close_phi(turn, following := f.binary("add", turn.value, 1))
        f.branch(f.compare("icmp ult", following, _WIDEST_WAVE), again, done)
        f.unroll("disable")
        f.start(done)
