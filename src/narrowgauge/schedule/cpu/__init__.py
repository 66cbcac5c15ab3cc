"""Maps loops to a processor's threads, vectors and registers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.launch import Launch
from ...arith.positions import LoopRule, descend, inside_out, map_loops
from ...arith.simplify import simplify
from ...ir.stmt import Block, Loop, Program, Stmt
from ...ir.walk import find
from ..analysis.dependence import mark_independent
from ..arrange import Stages, arrange, size_of
from ..common.jam import unroll_and_jam
from ..common.sums import block_sums
from ..common.trim import fit_to_cpu
from ..labels import Step, kept
from ..prepare.order import collapse
from ..prepare.registers import hoist_invariants
from ..prepare.streamline import outline
from .borders import split_borders, split_outer_borders
from .ends import branch_on_ends
from .folding import fold_storage
from .pack import pack
from .plan import plan
from .private import privatise
from .regroup import regroup
from .simd import cap_positions, merge_channels, unbranch
from .stream import stream_stores
from .threads import use_threads
from .vectors import vectorize


def schedule_for_cpu(
    source: Program, launch: Launch, strict: bool, hopeful: bool, steps: Sequence[Step] = ()
) -> Stages:
    facts, stages = Facts(launch), arrange(source, launch, strict, hopeful, steps)
    yield from stages.items()
    program = [*stages.values()][-1]

    def after(step: Callable[..., Block], *args: object) -> Program:
        nonlocal program
        program = replace(program, body=step(program.body, facts, *args))
        return program

    if "steps" in stages:
        yield "trim", after(fit_to_cpu, program.hopeful)
    program = replace(program, body=fold_storage(program.body))
    after(mark_independent, strict)
    private = privatise(program.body, facts, program.threads, strict)
    if outline(private) != outline(program.body):
        program = replace(program, body=mark_independent(private, facts, strict))
    if launch.target.simd:
        cap_positions(program.body, facts)
        after(inside_out, unbranch)
        after(inside_out, split_outer_borders)
        program = replace(program, body=kept(program.body))
        after(simplify)
        after(inside_out, merge_channels)
    after(collapse)
    after(hoist_invariants)
    yield "plan", after(plan, program.hopeful, size_of(source, launch))
    if not strict:
        after(inside_out, regroup)
    yield "threads", after(use_threads, program.threads)
    after(_in_vector_loops, split_borders, bool(launch.target.simd))
    yield "borders", after(stream_stores, program)
    after(_in_vector_loops, vectorize)
    program = replace(program, body=kept(program.body, False))
    yield "vectors", after(simplify)
    after(inside_out, pack)
    if any(loop.jam > 1 for loop in find(program.body.stmts, Loop)):
        after(inside_out, unroll_and_jam)
        yield "tiles", after(simplify)
    if not strict:
        yield "sums", after(block_sums)
    if not launch.target.simd:  # whose branches cost more
        yield "ends", replace(program, body=branch_on_ends(program.body))


def _in_vector_loops(block: Block, facts: Facts, step: LoopRule, scalar: bool = False) -> Block:
    """With `scalar`, also in the innermost loops that would be vectors on another target."""

    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        is_plain = scalar and not (loop.obstacle or loop.carried or find(loop.body.stmts, Loop))
        if loop.lanes > 1 or (is_plain and loop.jam == 1 and not loop.threads):
            return step(loop, here)
        return [descend(loop, here, visit)]

    return map_loops(block, facts, visit)
