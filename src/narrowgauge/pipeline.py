"""Strings the stages together, from a translated program to LLVM IR and its guard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .arith.facts import Facts
from .arith.launch import Launch
from .arith.positions import positions
from .codegen.guard import emit_admit
from .codegen.machine import function_attributes
from .codegen.statements import emit_run
from .codegen.text import Module
from .ir.expr import FALSE, Expr
from .ir.stmt import Block, Loop, Program, Stmt
from .lower import lower
from .schedule.analysis.cost import work
from .schedule.cpu import schedule_for_cpu
from .schedule.labels import Step
from .target import Target, find_target

_BRIEF_WORK = 1 << 14

# Called with each stage's name and result. The tests put the verifier here.
observers: list[Callable[[str, Program], None]] = []


@dataclass(frozen=True)
class Options:
    target: Target
    min_bits: int
    strict: bool
    follows: bool = False  # whether the kernel goes to a GPU that has its arrays
    steps: tuple[Step, ...] = ()  # of the user's schedule
    lane_bits: int = 8  # the narrowest lane of a target's `simd`: `min_bits`, if that was given

    @staticmethod
    def of(
        target: str | Target | None = None, min_bits: int | None = None, strict: bool = False
    ) -> "Options":
        """From a user's keywords."""
        found = find_target(target)
        if min_bits is not None and min_bits not in found.widths:
            raise ValueError(f"min_bits must be one of {found.widths}, not {min_bits!r}")
        bits, lane_bits = min_bits or found.narrow, min_bits or Options.lane_bits
        return Options(found, bits, bool(strict), target is None, lane_bits=lane_bits)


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
    target = options.target.with_lanes_of(options.lane_bits)
    launch = Launch(target, dict(zip(source.inputs, values, strict=True)), guarded)
    stages = {"source": source}

    def record(name: str, program: Program) -> None:
        stages[name] = program
        for observer in observers:
            observer(name, program)

    program = source
    scheduler = schedule_for_cpu
    if options.target.gpu:
        from .gpu import schedule_for_gpu as scheduler  # most programs never need it
    for name, program in scheduler(source, launch, options.strict, hopeful, options.steps):
        record(name, program)
    for name, program in lower(program, launch, options.min_bits):  # noqa: B020
        record(name, program)

    module = Module()
    if gpu := options.target.gpu:
        from .codegen.gpu import emit_host, emit_kernels

        attributes = function_attributes(find_target("cpu"))
        kernels = emit_host(module, program, gpu, options.strict, attributes)
        code = emit_kernels(kernels, program, options.target, options.strict)
        emit_admit(module, source.inputs, launch.guard, launch.refused, FALSE)
        return Compiled(launch, stages, code, str(module), len(kernels))

    is_brief = _is_brief(stages["prove"].body, Facts(launch.trial(guarded=False)))
    emit_run(module, program, options.strict, function_attributes(target), target)
    emit_admit(module, source.inputs, launch.guard, launch.refused, is_brief)
    return Compiled(launch, stages, str(module))


def _is_brief(body: Block, facts: Facts) -> Expr:
    """Whether a launch surely ends so soon that it may keep the GIL, and ignore Ctrl-C."""

    def may_be_long(stmt: Stmt, here: Facts) -> bool:
        return isinstance(stmt, Loop) and not (stmt.stop and here.guarded_bound(stmt.trips))

    if any(may_be_long(*position) for position in positions(body, facts)):
        return FALSE
    return work(body.stmts, facts) < _BRIEF_WORK
