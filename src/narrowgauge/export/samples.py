"""What a kernel's checks ask of the launch, at a few of its iterations. It proves nothing."""

import random
from collections.abc import Iterator

from ..ir.expr import TRUE, Expr, Op, conjuncts, is_evaluable, is_launch, substituter
from ..ir.stmt import Block, Check, If, Loop

_SAMPLES = 16
_STEPS = 997  # the positions within a loop that may be picked


def sampled_checks(block: Block) -> list[Expr]:
    """Those that data decide are left out."""
    rng, found = random.Random(0), list[Expr]()

    def visit(block: Block, counters: dict[Expr, Expr], is_reached: Expr, sample: int) -> None:
        here = substituter(dict(counters))
        for stmt in block.stmts:
            match stmt:
                case Check():
                    parts = filter(_is_known, _inequalities(here(stmt.condition)))
                    found.extend(~is_reached | part for part in parts)
                case If() if _is_known(condition := here(stmt.condition)):
                    visit(stmt.then, counters, is_reached & condition, sample)
                    visit(stmt.orelse, counters, is_reached & ~condition, sample)
                case Loop() if stmt.stop is not None:
                    # The first sample has every loop at its end, and the second at its start.
                    steps = _STEPS, 0, rng.choice([0, _STEPS, rng.randrange(_STEPS)])
                    at = stmt.start + (stmt.trips - 1) * steps[min(sample, 2)] // _STEPS
                    visit(stmt.body, counters | {stmt.var: here(at)}, is_reached, sample)

    for sample in range(_SAMPLES):
        visit(block, {}, TRUE, sample)
    return [*dict.fromkeys(condition for condition in found if condition.free)]


def _is_known(e: Expr) -> bool:
    return is_launch(e) and is_evaluable(e)


def _inequalities(condition: Expr) -> Iterator[Expr]:
    for part in conjuncts(condition):
        match part:
            case Op("eq", (a, b)) if a.type.is_int:
                yield from (a <= b, b <= a)
            case _:
                yield part
