"""Runs of adjacent iterations whose elements one thread moves as aligned vectors."""

import math
from dataclasses import replace

from ..arith.launch import can_guard
from ..arith.poly import Poly, slope
from ..ir.expr import Expr, all_of, product, substitute
from ..ir.stmt import Block, Load, Loop, Stmt, Store
from ..ir.walk import accesses, map_statements
from ..schedule.analysis.patterns import offset, steps
from .grid import Place

_VECTOR_BYTES = 16
_LONGEST_STEP = 4


class Run:
    """`length` iterations of `loop`, from a multiple of that. It is 1 if rows are not aligned."""

    def __init__(self, loop: Loop, body: Block, place: Place) -> None:
        self.body, self.length = body, 1
        self._places: dict[Stmt, tuple[int, int]] = {}  # each access's first element, and its step
        rates = {access: rate for access, rate in steps(loop, body).items() if rate != 0}
        moving = [access for access, rate in rates.items() if rate is not None]
        if not moving or any(isinstance(access, Store) for access in rates.keys() - {*moving}):
            return
        sizes = [access.buffer.dtype.size for access in moving]
        length = max(_VECTOR_BYTES // max(sizes), 4 // min(sizes))
        needs: list[Expr] = []
        for access in moving:
            at, buffer = offset(access), access.buffer
            step = (slope(at, loop.var) or Poly.of(0)).constant
            if not step or step < 0:  # a clamp or a division: it is loaded element by element
                continue
            first = Poly.of(substitute(at, {loop.var: loop.start}))
            if step > _LONGEST_STEP or buffer.unit != buffer.dtype.size:
                return
            elements = min(length, _VECTOR_BYTES // buffer.unit)
            for monomial, coefficient in (first - first.offset).terms.items():
                needs.append((product(filter(can_guard, monomial)) * coefficient % elements).eq(0))
            if buffer in place.addresses:  # scratch arrays are aligned
                needs.append((place.addresses[buffer] % (elements * buffer.unit)).eq(0))
            self._places[access] = first.offset, step
        is_stored_whole = all(
            a in self._places for a in accesses(body.stmts) if a in rates and isinstance(a, Store)
        )
        if self._places and is_stored_whole and place.when(all_of(dict.fromkeys(needs))):
            self.length = length

    def iteration(self, at: int) -> Block:
        """The body, with the alignments that it has in iteration `at` of a run."""

        def mark(stmt: Stmt) -> list[Stmt]:
            if self.length == 1 or not isinstance(stmt, Load | Store) or stmt not in self._places:
                return [stmt]
            first, step = self._places[stmt]
            size = math.gcd(first + step * at, self.length) * stmt.buffer.unit
            return [replace(stmt, aligned=min(size, _VECTOR_BYTES))]

        return map_statements(self.body, mark)
