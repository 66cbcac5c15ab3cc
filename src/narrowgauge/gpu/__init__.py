"""Maps loops to a GPU's blocks and threads. It stands where the CPU's scheduler does.

What comes out is a program for the host, in which each loop over `blockIdx.x` is a launch.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from ..arith.facts import Facts
from ..arith.launch import Launch
from ..arith.loops import band, rebound, remark
from ..arith.positions import descend, map_loops
from ..arith.simplify import simplify
from ..ir.expr import product
from ..ir.stmt import Alloc, Block, Loop, Program, Return, Stmt
from ..ir.walk import find
from ..schedule.analysis.cost import iterations, trip_estimate
from ..schedule.analysis.dependence import mark_independent
from ..schedule.arrange import Stages, arrange
from ..schedule.common.scatters import map_scatters
from ..schedule.common.trim import fit_to_cpu
from ..schedule.labels import Step, kept
from ..schedule.prepare.order import collapse
from .bands import spread
from .bound import as_bound, in_boxes, is_bound
from .finish import finish_launches
from .grid import Place, only_if, runs
from .scatter import atomically, through_shared_memory
from .scratch import is_local, with_room
from .teams import shared_loops
from .totals import in_one_block, in_two_stages

_ONE_BLOCK = 1 << 13  # iterations that a single block does sooner than a launch of their own


def schedule_for_gpu(
    source: Program, launch: Launch, strict: bool, hopeful: bool, steps: Sequence[Step] = ()
) -> Stages:
    facts, stages = Facts(launch), arrange(source, launch, strict, hopeful, steps)
    yield from stages.items()
    program = [*stages.values()][-1]
    body = program.body
    if "steps" in stages:
        body = map_loops(body, facts, _fitted)
    body = map_scatters(mark_independent(body, facts, strict), facts, strict, atomically)
    body = map_loops(mark_independent(body, facts, strict), facts, _collapsed)
    yield "plan", replace(program, body=body)
    place = Place(facts, program.hopeful, {array.buffer: array.address for array in program.arrays})

    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        if bound := as_bound(loop, place.at(here)):
            return [bound]
        if not loop.axis and is_bound(loop) and loop.obstacle:
            return [descend(loop, here, visit)]
        if not _needs_room(loop, place):
            counted = loop if loop.obstacle else remark(loop, "no threads: each is launched alone")
            return _launched(loop, place.at(here)) or [descend(counted, here, visit)]
        if loop.obstacle:
            return [descend(loop, here, visit)]
        if not (batched := with_room(loop, place.at(here))):
            why = "no threads: what it allocates is too large, or has a size that data decide"
            return [descend(remark(loop, why), here, visit)]
        *allocs, batches = mark_independent(Block(tuple(batched)), here, strict).stmts
        assert isinstance(batches, Loop)
        return [*allocs, descend(batches, here, visit)]

    body = simplify(kept(map_loops(body, facts, visit), False), facts)
    yield "threads", replace(program, body=body)
    yield "sums", replace(program, body=finish_launches(body, facts, strict))


def _fitted(nest: Loop, facts: Facts) -> list[Stmt]:
    """Tidies up after the steps. A bound nest keeps its splits."""
    fit = in_boxes if is_bound(nest) else fit_to_cpu
    return rebound(fit(Block((nest,), nest.results), facts), nest)


def _collapsed(nest: Loop, facts: Facts) -> Iterable[Stmt]:
    return [nest] if is_bound(nest) else collapse(Block((nest,)), facts).stmts


def _needs_room(loop: Loop, place: Place) -> bool:
    return not all(is_local(alloc, place) for alloc in find([loop], Alloc))


def _launched(loop: Loop, place: Place) -> list[Stmt] | None:
    """The launches that stand for a loop, or None if the host is to count its iterations."""
    facts, inner = place.facts, shared_loops(loop.body.stmts)
    longest = iterations(inner, facts.inside(loop))
    if loop.obstacle:
        may_share = inner and not find([loop], Alloc) and not find([loop], Return)
        if may_share and place.when(longest <= _ONE_BLOCK):
            return in_one_block(loop, place.gpu.threads, place)
        return None
    loops = list(takewhile(lambda each: not each.obstacle, band(loop)))
    if shared_loops(loops[-1].body.stmts):  # a few long rows are better launched one by one
        total = product(trip_estimate(each, facts) for each in loops)
        if place.when((total <= 16) & (longest >= total * 8 * place.gpu.resident)):
            return None
    if loop.carried:
        return in_two_stages(loop, place)
    if tabled := through_shared_memory(loop, place):
        return [tabled]
    inside = place.at(facts.given(runs(loops)))
    return [only_if(runs(loops), spread(loops, loops[-1].body, inside))]
