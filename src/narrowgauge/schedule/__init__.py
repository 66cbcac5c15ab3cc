"""The automatic scheduler: decides the order in which iterations run, and on what."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ..arith.facts import Facts
from ..arith.induction import infer_ranges
from ..arith.launch import Launch
from ..arith.positions import descend, map_loops
from ..arith.simplify import simplify
from ..ir.stmt import Block, Loop, Program, Stmt
from .borders import split_borders
from .dependence import mark_independent
from .hope import hope
from .layout import settle_layout
from .plan import plan
from .registers import hoist_invariants, promote_elements
from .sums import block_sums
from .threads import use_threads
from .unflatten import unflatten
from .vectors import vectorize

Stages = Iterator[tuple[str, Program]]


def prove(program: Program, launch: Launch) -> Program:
    """Settles the layout, and removes every check that ranges make needless."""
    program, facts = settle_layout(program, launch), Facts(launch)
    body = tighten(simplify(program.body, facts), facts)
    if (promoted := promote_elements(body, facts)) != body:
        body = tighten(simplify(promoted, facts), facts)
    return replace(program, body=body)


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

    yield "prove", (program := prove(program, launch))
    yield "unflatten", after(unflatten)
    if hopeful:
        yield "hope", (program := hope(program, facts))
    after(mark_independent, strict)
    after(hoist_invariants)
    yield "plan", after(plan, program.hopeful)
    yield "threads", after(use_threads, program.threads)
    after(_where_planned, split_borders)
    yield "borders", after(simplify)
    after(_where_planned, vectorize)
    yield "vectors", after(simplify)
    if not strict:
        yield "sums", after(block_sums)


def _where_planned(block: Block, facts: Facts, step: Callable[[Loop, Facts], list[Stmt]]) -> Block:
    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        return step(loop, here) if loop.lanes > 1 else [descend(loop, here, visit)]

    return map_loops(block, facts, visit)
