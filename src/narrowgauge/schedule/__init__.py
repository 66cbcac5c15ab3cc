"""The automatic scheduler: decides the order in which iterations run, and on what."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ..arith.facts import Facts
from ..arith.induction import infer_ranges
from ..arith.launch import Launch
from ..arith.positions import LoopRule, descend, inside_out, map_loops
from ..arith.simplify import simplify
from ..ir.stmt import Block, Loop, Program, Stmt
from ..ir.walk import find
from .borders import split_borders
from .cost import iterations
from .dependence import mark_independent
from .fuse import fuse_loops
from .hope import hope
from .jam import unroll_and_jam
from .layout import settle_layout
from .order import collapse, sink_loads, sink_updates
from .pack import pack
from .plan import plan
from .private import privatise
from .registers import carry_best_elements, hoist_invariants, promote_elements
from .regroup import regroup
from .specialise import specialise
from .stream import stream_stores
from .sums import block_sums
from .threads import use_threads
from .unflatten import unflatten
from .vectors import vectorize

Stages = Iterator[tuple[str, Program]]


def prove(program: Program, launch: Launch) -> Program:
    """Settles the layout, and removes every check that ranges make needless."""
    program, facts = settle_layout(program, launch), Facts(launch)
    body = tighten(simplify(program.body, facts), facts)
    plain = _outline(body := sink_updates(sink_loads(body), facts))
    body = fuse_loops(carry_best_elements(promote_elements(body, facts), facts), facts)
    if _outline(body) != plain:
        body = tighten(simplify(body, facts), facts)
    return replace(program, body=body)


def _outline(block: Block) -> list[int]:
    return [len(loop.carried) for loop in find(block.stmts, Loop)]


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
    size = iterations(program.body.stmts, unguarded)
    yield "prove", (program := prove(specialise(program, facts, size >= launch.target.hot), launch))
    yield "unflatten", after(unflatten)
    if hopeful:
        yield "hope", (program := hope(program, facts))
    after(mark_independent, strict)
    private = privatise(program.body, facts, program.threads, strict)
    if _outline(private) != _outline(program.body):
        program = replace(program, body=mark_independent(private, facts, strict))
    after(collapse)
    after(hoist_invariants)
    yield "plan", after(plan, program.hopeful, size)
    if not strict:
        after(inside_out, regroup)
    yield "threads", after(use_threads, program.threads)
    after(_in_vector_loops, split_borders)
    yield "borders", after(stream_stores, program)
    after(_in_vector_loops, vectorize)
    yield "vectors", after(simplify)
    after(inside_out, pack)
    if any(loop.jam > 1 for loop in find(program.body.stmts, Loop)):
        after(inside_out, unroll_and_jam)
        yield "tiles", after(simplify)
    if not strict:
        yield "sums", after(block_sums)


def _in_vector_loops(block: Block, facts: Facts, step: LoopRule) -> Block:
    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        return step(loop, here) if loop.lanes > 1 else [descend(loop, here, visit)]

    return map_loops(block, facts, visit)
