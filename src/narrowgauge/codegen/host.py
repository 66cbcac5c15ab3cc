"""The host's part of a GPU program: it keeps control and sizes, and launches all the rest.

A loop over blocks becomes a kernel. So does any other stretch that touches an array, with one
thread; it hands back the values that later statements use.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..errors import TargetError
from ..ir.expr import Const, Expr, Op, Var, by_serial
from ..ir.stmt import Alloc, Buffer, Check, Loop, Program, Return, Stmt
from ..ir.types import INT64
from ..ir.walk import accesses, bound_in, expressions, find, outputs, walk
from ..target import Gpu
from . import abi
from .nvptx import KernelBody, kernel_function
from .statements import OUTCOME, Body, Unit
from .text import POINTER, VOID, Module, Value, word, words_of

_MOST_WORDS = 400  # a kernel's parameters take at most 4 KiB


def emit_launches(
    host: Module, device: Module, program: Program, gpu: Gpu, strict: bool, attributes: str
) -> None:
    unit = Unit(host, program, strict, attributes)
    _Host(unit, Unit(device, program, strict, ""), program, gpu).run(program)
    count = f"@{abi.KERNEL_COUNT} = constant i64 {len(device.functions)}"
    host.declarations[abi.KERNEL_COUNT] = count


def with_image(host: str, image: str) -> str:
    """The host's LLVM IR, with the device's code as a constant."""
    data = image.encode() + b"\0"
    text = "\\" + data.hex("\\")
    return f'{host}@{abi.IMAGE} = constant [{len(data)} x i8] c"{text}"\n'


def _uses(stmts: Sequence[Stmt]) -> Counter[Var]:
    return Counter(var for e in expressions(stmts) for var in e.free)


class _Host(Body):
    stack_bytes = -1

    def __init__(self, unit: Unit, device: Unit, program: Program, gpu: Gpu) -> None:
        super().__init__(unit, unit.function("run", "ptr noalias %inputs"))
        self.device, self.gpu, self.uses = device, gpu, _uses(program.body.stmts)

    def needs_the_host(self, stmt: Stmt) -> bool:
        sizes = [alloc.constant_bytes for alloc in find([stmt], Alloc)]
        is_local = all(size is not None and size <= self.gpu.local_bytes for size in sizes)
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
        passed: list[Expr | Buffer] = [*fixed, *buffers]
        values = [*map(self.get, fixed), *map(self.known.__getitem__, buffers)]
        number, words = len(self.device.module.functions), abi.RECORD_HEAD + words_of(values)
        if words > _MOST_WORDS:
            raise TargetError(f"a nest uses {words} numbers and arrays; a GPU takes {_MOST_WORDS}")
        function = kernel_function(self.device.module, number, words, threads)
        kernel = KernelBody(self.device, function, stmts, threads, passed, values)
        results = kernel.perform(handed)

        record = f.slot(f"[{max(words, words_of(results))} x i64]")
        f.pack(values, f.advance(record, abi.RECORD_HEAD))
        reports = handed or any(isinstance(stmt, Check | Return) for stmt in walk(stmts))
        args = (
            word(number),
            blocks,
            word(threads),
            record,
            word(words_of(results) if reports else -1),
        )
        self.heed(f.call(abi.LAUNCH, word(0), OUTCOME, *args))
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
