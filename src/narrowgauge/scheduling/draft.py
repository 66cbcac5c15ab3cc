"""The program on which steps are tried as they are given, before any launch is known."""

from dataclasses import replace

from ..arith.facts import Facts
from ..arith.launch import Launch
from ..frontend import Definition
from ..ir.expr import Expr
from ..ir.signature import Kind
from ..ir.stmt import Check, Loop, Program, Stmt
from ..ir.walk import map_statements
from ..schedule.arrange import prepared
from ..schedule.labels import labelled
from ..schedule.prepare.layout import settle_layout
from ..schedule.prepare.small_data import bet_on_small_data
from ..target import find_target

WORD = 64
_MOST_ELEMENTS = 40  # as a power of two
_LONGEST_AXIS = 10


def draft(definition: Definition, kinds: dict[str, Kind]) -> tuple[Program, Facts]:
    """The kernel for a launch that is as kind as can be, so that only true faults stop a step.

    Its arrays are large, contiguous, alike in shape and apart, and no check in its loops fails.
    """
    program = definition.translate(kinds, WORD, False).program
    rank = max((len(array.buffer.strides) for array in program.arrays), default=1)
    extent = 1 << min(_MOST_ELEMENTS // max(rank, 1), _LONGEST_AXIS)
    values: dict[Expr, int] = dict.fromkeys(program.inputs, extent)
    values |= {array.address: at << _MOST_ELEMENTS + 8 for at, array in enumerate(program.arrays)}
    facts = Facts(Launch(find_target("cpu"), values))
    arrays = tuple(replace(array, contiguous=True) for array in program.arrays)
    program = settle_layout(
        replace(program, arrays=arrays, body=labelled(program.body)), facts.launch
    )
    body = bet_on_small_data(prepared(program, facts, hopeful=False).body, facts)

    def unchecked(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Loop):
            return [stmt]
        return [
            replace(
                stmt, body=map_statements(stmt.body, lambda s: [] if isinstance(s, Check) else [s])
            )
        ]

    return prepared(replace(program, body=map_statements(body, unchecked)), facts, False), facts
