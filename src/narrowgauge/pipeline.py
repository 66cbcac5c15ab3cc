"""Strings the stages together, from a translated program to LLVM IR and its guard."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from .arith.facts import Facts
from .arith.launch import Launch
from .codegen.gpu import emit_host, emit_kernels
from .codegen.guard import emit_admit
from .codegen.machine import function_attributes
from .codegen.statements import emit_run
from .codegen.text import Module
from .errors import CompileError
from .ir.expr import FALSE, is_index
from .ir.stmt import Loop, Program
from .ir.walk import find
from .lower import lower
from .schedule import Step, schedule
from .schedule.cost import work
from .target import Target, find_target

_BRIEF_WORK = 1 << 14

# Called with each stage's name and result. The tests put the verifier here.
observers: list[Callable[[str, Program], None]] = []
_RECURSION_LIMIT = 20_000  # passes recurse along chains of expressions
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextmanager
def compiling() -> Iterator[None]:
    """One thread compiles at a time."""
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        except RecursionError:
            raise CompileError(
                "the kernel is too large: one value depends on a chain of thousands of operations. "
                "Write the repeated steps as a loop"
            ) from None
        finally:
            sys.setrecursionlimit(limit)


@dataclass(frozen=True)
class Options:
    target: Target
    min_bits: int
    strict: bool
    follows: bool = False  # whether the kernel goes to a GPU that has its arrays
    steps: tuple[Step, ...] = ()  # of the user's schedule

    @staticmethod
    def of(
        target: str | Target | None = None, min_bits: int | None = None, strict: bool = False
    ) -> "Options":
        """From a user's keywords."""
        found = find_target(target)
        if min_bits is not None and min_bits not in found.widths:
            raise ValueError(f"min_bits must be one of {found.widths}, not {min_bits!r}")
        return Options(found, min_bits or found.narrow, bool(strict), target is None)


class Compiled(NamedTuple):
    launch: Launch
    stages: dict[str, Program]
    code: str  # LLVM IR or shader source for the target
    host: str = ""  # LLVM IR for the CPU, if that launches
    kernels: int = 0  # so many kernels


def compile_variant(
    source: Program, values: Sequence[int], options: Options, hopeful: bool, guarded: bool
) -> Compiled:
    """The variant for a launch with these inputs. Unless `guarded`, it serves every launch."""
    launch = Launch(options.target, dict(zip(source.inputs, values, strict=True)), guarded)
    stages = {"source": source}

    def record(name: str, program: Program) -> None:
        stages[name] = program
        for observer in observers:
            observer(name, program)

    program = source
    scheduler = schedule
    if options.target.gpu:
        from .gpu import schedule_for_gpu as scheduler  # most programs never need it
    for name, program in scheduler(source, launch, options.strict, hopeful, options.steps):
        record(name, program)
    for name, program in lower(program, launch, options.min_bits):  # noqa: B020
        record(name, program)

    module = Module()
    if gpu := options.target.gpu:
        attributes = function_attributes(find_target("cpu"))
        kernels = emit_host(module, program, gpu, options.strict, attributes)
        code = emit_kernels(kernels, program, options.target, options.strict)
        emit_admit(module, source.inputs, launch.guard, launch.refused, FALSE)
        return Compiled(launch, stages, code, str(module), len(kernels))

    proved = stages["prove"].body.stmts
    is_known = all(loop.stop and is_index(loop.trips) for loop in find(proved, Loop))
    is_brief = work(proved, Facts(launch.trial(guarded=False))) < _BRIEF_WORK if is_known else FALSE
    emit_run(module, program, options.strict, function_attributes(options.target))
    emit_admit(module, source.inputs, launch.guard, launch.refused, is_brief)
    return Compiled(launch, stages, str(module))
