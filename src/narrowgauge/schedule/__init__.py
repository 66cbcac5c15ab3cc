"""The automatic scheduler: decides the order in which iterations run, and on what."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from ..arith.facts import Facts
from ..arith.induction import infer_ranges
from ..arith.launch import Launch
from ..arith.positions import LoopRule, descend, inside_out, map_loops
from ..arith.simplify import simplify
from ..ir.stmt import Block, Loop, Program, Stmt
from ..ir.walk import find
from .align import align_stores
from .borders import split_borders
from .cost import iterations
from .dependence import mark_independent
from .hope import hope
from .jam import unroll_and_jam
from .layout import settle_layout
from .order import collapse, sink_loads, sink_updates
from .pack import pack
from .plan import plan
from .private import privatise
from .registers import hoist_invariants, promote_elements
from .regroup import regroup
from .specialise import specialise
from .sums import block_sums
from .threads import use_threads
from .unflatten import unflatten
from .vectors import vectorize

Stages = Iterator[tuple[str, Program]]


def prove(program: Program, launch: Launch) -> Program:
    """Settles the layout, and removes every check that ranges make needless."""
    program, facts = settle_layout(program, launch), Facts(launch)
    body = tighten(simplify(program.body, facts), facts)
    body = sink_updates(sink_loads(body), facts)
    if _carried(promoted := promote_elements(body, facts)) > _carried(body):
        body = tighten(simplify(promoted, facts), facts)
    return replace(program, body=body)


def _carried(block: Block) -> int:
    return sum(len(loop.carried) for loop in find(block.stmts, Loop))


def tighten(block: Block, facts: Facts) -> Block:
    for _ in range(2):  # the second round sees the ranges that the first has found
        if (ranged := infer_ranges(block, facts)) is block:
            break
        block = simplify(ranged, facts)
    return block


def schedule(program: Program, launch: Launch, strict: bool, hopeful: bool) -> Stages:
    facts = Facts(launch)

    def after(step: Callable[..., Block], *args: object) -> Program:
        nonlocal program
        program = replace(program, body=step(program.body, facts, *args))
        return program

    unguarded = Facts(launch.trial(guarded=False))
    is_hot = iterations(program.body.stmts, unguarded) >= launch.target.hot
    yield "prove", (program := prove(specialise(program, facts, is_hot), launch))
    yield "unflatten", after(unflatten)
    if hopeful:
        yield "hope", (program := hope(program, facts))
    after(mark_independent, strict)
    private = privatise(program.body, facts, program.threads, strict)
    if any(loop.threads for loop in find(private.stmts, Loop)):
        program = replace(program, body=mark_independent(private, facts, strict))
    after(collapse)
    after(hoist_invariants)
    yield "plan", after(plan, program.hopeful, is_hot)
    if not strict:
        after(
            inside_out,
            lambda loop, _: [regroup(loop) if loop.jam > 1 and not _carried(loop.body) else loop],
        )
    yield "threads", after(use_threads, program.threads)
    after(_in_vector_loops, split_borders)
    yield "borders", after(_in_vector_loops, partial(align_stores, program=program))
    after(_in_vector_loops, vectorize)
    yield "vectors", after(simplify)
    if any(loop.jam > 1 for loop in find(program.body.stmts, Loop)):
        after(inside_out, lambda loop, here: pack(loop, here) if loop.jam > 1 else [loop])
        after(inside_out, lambda loop, here: unroll_and_jam(loop, here) if loop.jam > 1 else [loop])
        yield "tiles", after(simplify)
    if not strict:
        yield "sums", after(block_sums)


def _in_vector_loops(block: Block, facts: Facts, step: LoopRule) -> Block:
    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        return step(loop, here) if loop.lanes > 1 else [descend(loop, here, visit)]

    return map_loops(block, facts, visit)
