"""The host's part of a GPU program: it keeps control and sizes, and launches all the rest.

A loop over blocks becomes a kernel. So does any other stretch that touches an array, with one
thread; it hands back the values that later statements use.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ...errors import TargetError
from ...ir.expr import Const, Expr, Op, Var, by_serial
from ...ir.stmt import Alloc, Buffer, Check, Loop, Program, Return, Stmt
from ...ir.types import INT64
from ...ir.walk import accesses, bound_in, expressions, find, outputs, walk
from ...target import Gpu
from .. import abi
from ..conversions import model
from ..statements import OUTCOME, Body, Unit
from ..text import POINTER, VOID, Module, Value, byte_string, word, words_of

_MOST_WORDS = 400  # a kernel's parameters take at most 4 KiB


class DeviceKernel(NamedTuple):
    """Statements for `threads` threads a block: one loop over blocks, or any for a lone thread.

    After its head, the kernel's record has what is `passed`, with a buffer as its address. The
    kernel puts the values that are `handed` on the board. In both, each begins a word.
    """

    stmts: Sequence[Stmt]
    threads: int
    passed: Sequence[Expr | Buffer]
    handed: Sequence[Var]

    @property
    def models(self) -> list[Value]:
        return [POINTER if isinstance(item, Buffer) else model(item.type) for item in self.passed]

    @property
    def words(self) -> int:
        return abi.RECORD_HEAD + words_of(self.models)

    @property
    def reports(self) -> bool:
        """Whether the host must wait for it, and read the board."""
        return bool(self.handed) or any(isinstance(s, Check | Return) for s in walk(self.stmts))


def emit_host(
    module: Module, program: Program, gpu: Gpu, strict: bool, attributes: str
) -> list[DeviceKernel]:
    """Writes `run`. Gives the kernels that it launches, in the order of their numbers."""
    (host := _Host(Unit(module, program, strict, attributes), program, gpu)).run(program)
    return host.kernels


def with_image(host: str, image: bytes, kernels: int) -> str:
    """The host's LLVM IR, with the device's code as a constant."""
    return (
        f"{host}@{abi.IMAGE} = constant {byte_string(image)}\n"
        f"@{abi.IMAGE_COUNTS} = constant [2 x i64] [i64 {len(image)}, i64 {kernels}]\n"
    )


def _uses(stmts: Sequence[Stmt]) -> Counter[Var]:
    return Counter(var for e in expressions(stmts) for var in e.free)


class _Host(Body):
    stack_bytes = -1

    def __init__(self, unit: Unit, program: Program, gpu: Gpu) -> None:
        super().__init__(unit, unit.function("run", "ptr noalias %inputs"))
        self.gpu, self.uses = gpu, _uses(program.body.stmts)
        self.kernels: list[DeviceKernel] = []

    def needs_the_host(self, stmt: Stmt) -> bool:
        is_local = all(alloc.fits(self.gpu.local_bytes) for alloc in find([stmt], Alloc))
        has_launch = any(loop.threads for loop in find([stmt], Loop))
        return isinstance(stmt, Alloc) or has_launch or not is_local

    def sequence(self, stmts: Sequence[Stmt]) -> None:
        for is_for_the_host, group in groupby(stmts, self.needs_the_host):
            stretch = list(group)
            touching = [at for at, stmt in enumerate(stretch) if accesses([stmt])]
            if is_for_the_host or not touching:
                super().sequence(stretch)
                continue
            super().sequence(stretch[: touching[0]])
            alone, after = stretch[touching[0] : touching[-1] + 1], stretch[touching[-1] + 1 :]
            later = self.uses - _uses(alone)
            handed = [var for stmt in alone for var in outputs(stmt) if var in later]
            self.launch(alone, word(1), 1, handed)
            super().sequence(after)

    def in_parallel(self, loop: Loop) -> None:
        (threads,) = (inner.end for inner in loop.body.stmts if isinstance(inner, Loop))
        assert isinstance(threads, Const)
        blocks = self.as_type(loop.end, INT64)
        with self.f.when(self.f.compare("icmp sgt", blocks, 0)), self.scope():
            self.launch([loop], blocks, threads.value, [])

    def launch(self, stmts: list[Stmt], blocks: Value, threads: int, handed: list[Var]) -> None:
        f, inside = self.f, bound_in(stmts)
        fixed = sorted({*_fixed_parts(stmts, inside)}, key=by_serial)
        if len(fixed) > _MOST_WORDS // 2:
            fixed = sorted({var for e in fixed for var in e.free}, key=by_serial)
        own = {alloc.buffer for alloc in find(stmts, Alloc)}
        buffers = list(dict.fromkeys(a.buffer for a in accesses(stmts) if a.buffer not in own))
        kernel = DeviceKernel(stmts, threads, [*fixed, *buffers], handed)
        if kernel.words > _MOST_WORDS:
            raise TargetError(
                f"a nest uses {kernel.words} numbers and arrays; a GPU takes {_MOST_WORDS}"
            )
        values = [*map(self.get, fixed), *map(self.known.__getitem__, buffers)]
        results = [model(var.type) for var in handed]
        record = f.slot(f"[{max(kernel.words, words_of(results))} x i64]")
        f.pack(values, f.advance(record, abi.RECORD_HEAD))
        number, waits = word(len(self.kernels)), word(words_of(results) if kernel.reports else -1)
        self.kernels.append(kernel)
        self.heed(
            f.call(abi.LAUNCH, word(0), OUTCOME, number, blocks, word(threads), record, waits)
        )
        self.known |= zip(handed, f.unpack(results, record), strict=True)

    def scratch(self, kept: Value, size: Value, zeroed: Value) -> Value:
        return self.f.call(abi.DEVICE_SCRATCH, POINTER, OUTCOME, kept, size, zeroed)

    def free(self, address: Value) -> None:
        self.f.call(abi.DEVICE_FREE, VOID, OUTCOME, address)


def _fixed_parts(stmts: Sequence[Stmt], inside: set[Var]) -> Iterator[Expr]:
    """The largest expressions that are the same in every thread. The host computes them."""
    seen, stack = set(), list(expressions(stmts))
    while stack:
        if (e := stack.pop()) not in seen and e.free:
            seen.add(e)
            if e.free.isdisjoint(inside):
                yield e
            elif isinstance(e, Op):
                stack += e.args
