"""Sums a stencil's taps row by row, so that iterations side by side share the rows' sums."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice

from ...arith.facts import Facts
from ...ir.expr import Expr, Op, with_args
from ...ir.stmt import Load, Loop, Stmt
from ...ir.walk import find, map_expressions

_FEWEST_TAPS, _MOST_TAPS = 6, 200


def regroup(loop: Loop, facts: Facts) -> list[Stmt]:
    if loop.jam == 1 or any(inner.carried for inner in find([loop], Loop)):
        return [loop]
    rows = {load.var: (load.buffer, load.index[:-1]) for load in find([loop], Load)}
    memo: dict[Expr, Expr] = {}

    def terms(e: Expr) -> Iterator[Expr]:
        if isinstance(e, Op) and e.name == "add":
            for arg in e.args:
                yield from terms(arg)
        else:
            yield e

    def visit(e: Expr) -> Expr:
        if e not in memo:
            taps = list(islice(terms(e), _MOST_TAPS + 1)) if e.type.is_float else []
            if _FEWEST_TAPS <= len(taps) <= _MOST_TAPS:
                groups: dict[object, Expr] = {}
                for tap in map(visit, taps):
                    row = frozenset(rows[var] for var in tap.free if var in rows)
                    groups[row] = groups[row] + tap if row in groups else tap
                memo[e] = reduce(Expr.__add__, groups.values())
            else:
                memo[e] = with_args(e, visit)
        return memo[e]

    return [replace(loop, body=map_expressions(loop.body, visit))]
