"""Lowering: from subscripts and exact integers to offsets and machine widths."""

from collections.abc import Iterator
from dataclasses import replace

from ..arith.facts import Facts
from ..arith.launch import Launch
from ..ir.stmt import Program
from .common import share_floats
from .floats import lower_floats
from .interleave import merge_loads, merge_stores
from .lanes import narrow_lanes
from .offsets import flatten, split_offsets
from .prefetch import prefetch
from .sequence import sequence_tiles
from .sticky import defer_checks
from .tiles import narrow_inner_loops
from .widths import assign_widths


def lower(program: Program, launch: Launch, min_bits: int) -> Iterator[tuple[str, Program]]:
    facts = Facts(launch)
    body = flatten(program.body)
    body = body if launch.target.gpu or launch.target.simd else prefetch(body)
    if min_bits <= launch.target.narrow:
        body = narrow_inner_loops(body, facts)
    body = merge_stores(split_offsets(body))
    body = merge_loads(body) if launch.target.simd else body
    yield "offsets", (program := replace(program, body=body))
    yield "floats", (program := lower_floats(program, launch.target))
    yield "widths", (program := assign_widths(program, facts, min_bits))
    if launch.target.simd:
        body = narrow_lanes(defer_checks(program.body) if program.hopeful else program.body)
        yield "lanes", (program := replace(program, body=body))
    body = sequence_tiles(program.body)
    yield "sequence", replace(program, body=body if launch.target.gpu else share_floats(body))
