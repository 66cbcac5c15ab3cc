"""Deals the iterations of a band out to threads, in turn, so that neighbours read neighbours.

Memory answers late, so a thread takes a batch of iterations and starts all of their loads first.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from ..arith.loops import band, counter, fresh
from ..ir.expr import ZERO, Expr, Var, ceildiv, is_launch, maximum, minimum, select
from ..ir.stmt import Block, Check, If, Let, Load, Loop, Stmt
from ..ir.walk import bind, copy, find, used_in
from ..schedule.analysis.cost import operations
from ..schedule.analysis.reductions import Reduction
from ..schedule.common.jam import jam
from ..schedule.common.parts import starts
from .grid import Digits, Place, may_repeat, points, runs
from .runs import Run

_AHEAD = 4  # iterations in each batch of a long share
_WHOLE = (1, 2, 4, 8, 12, 16)  # the lengths of shares that are a single batch
_LIGHT = 64  # operations in a body that is worth copying


def is_shared(stmt: Stmt) -> bool:
    return isinstance(stmt, Loop) and not stmt.obstacle


def shared_band(loop: Loop) -> list[Loop]:
    """The loops whose iterations are dealt out together. A thread divides by the inner extents."""
    first, *inner = band(loop)
    has_passengers = len(loop.carried) > 1  # which are ordered by one counter alone
    fit = takewhile(lambda each: is_shared(each) and is_launch(each.trips), inner)
    return [first] if has_passengers else [first, *fit]


class Share:
    """What falls to `member` among `size` threads. It runs its iterations in order."""

    def __init__(
        self, loops: Sequence[Loop], body: Block, member: Expr, size: Expr | int, place: Place
    ) -> None:
        self.loops, self.body, self.member, self.size, self.place = loops, body, member, size, place
        self.total = (
            select(runs(loops), points(loops), 0) if loops[1:] else maximum(loops[0].trips, 0)
        )

    def run(self, found: list[Reduction]) -> tuple[list[Stmt], tuple[Var, ...]]:
        """The statements, and the thread's parts of the band's reductions."""
        loops, body, size, place, total = self.loops, self.body, self.size, self.place, self.total
        state = starts(found, loops[0].inits)
        if find(body.stmts, Loop) or operations(*body) > _LIGHT:
            last = self._rounds(ZERO, total, 1, None, state)
            return [last], last.results
        is_one_each = place.facts.proves(total <= size)  # runs would leave threads idle
        run = Run(loops[0], body, place) if len(loops) == 1 and not is_one_each else None
        length = run.length if run else 1
        is_team = isinstance(size, int)  # a whole grid has fewer threads for each element
        units, ahead = total // length, max(_AHEAD * (1 if is_team else 2) // length, 2)
        whole = [n // length for n in _WHOLE if is_team and n % length == 0]
        batch = next((n for n in whole if place.when((units >= 1) & (units <= n * size))), None)
        out: list[Stmt]
        if batch:  # with no loop around them, loads serve all passes over a row
            stmts, results = self._batch(self.member, units, batch, run, state, may_be_idle=True)
            out = [*stmts, *bind(parts := fresh(loops[0].results), results)]
        else:
            out = [main := self._rounds(ZERO, units, ahead, run, state)]
            parts = main.results
        if length > 1 and not (batch and place.when((total % length).eq(0))):
            out.append(rest := self._rounds(units * length, total, 1, None, parts))
            parts = rest.results
        return out, parts

    def _rounds(
        self, start: Expr, stop: Expr, batch: int, run: Run | None, inits: Sequence[Expr]
    ) -> Loop:
        outer, first = self.loops[0], start + self.member
        k, carried = counter(self.loops[-1].var.name), fresh(outer.carried)
        body = self._batch(first + k * batch * self.size, stop, batch, run, carried)
        count = ceildiv(stop - first, self.size * batch)
        count = count if start is ZERO else minimum(count, 16)  # what is left is under a run
        loop = Loop(k, ZERO, count, body, outer.site, carried, tuple(inits), fresh(outer.results))
        return replace(loop, obstacle=None)

    def _batch(
        self,
        first: Expr,
        stop: Expr,
        count: int,
        run: Run | None,
        state: Sequence[Expr],
        may_be_idle: bool = False,
    ) -> Block:
        """Runs `first`, `first + size` and so on. Those from `stop` on only load, as the last."""
        loops, carried, digits = self.loops, self.loops[-1].carried, Digits(self.place.facts)
        length, early, late = run.length if run else 1, list[Block](), list[Stmt]()
        for turn in range(count):
            number, is_sure = first + turn * self.size, not turn and not may_be_idle
            unit = number if is_sure else digits.below("turn", minimum(number, stop - 1), stop)
            before, stmts = state, list[Stmt]()
            for at in range(length):
                number_in_band = unit * length + at
                values: dict[Expr, Expr] = {loops[0].var: loops[0].start + number_in_band}
                if loops[1:]:
                    values = digits.counters(number_in_band, loops)
                body = run.iteration(at) if run else self.body
                one, results = copy(body, values | dict(zip(carried, state, strict=True)))
                early.append(Block(one[: self._early]))
                stmts += [*one[self._early :], *bind(state := fresh(carried), results)]
            if not is_sure:
                done, state = Block(tuple(stmts), tuple(state)), fresh(carried)
                stmts = [If(number < stop, done, Block((), tuple(before)), state)]
            late += stmts
        return Block((*digits.stmts, *jam(early).stmts, *late), tuple(state))

    @cached_property
    def _early(self) -> int:
        """How many of the body's first statements may run for a whole batch ahead of the rest."""
        body, carried = self.body, {*self.loops[-1].carried}
        checks = find(body.stmts, Check)
        may_check = may_repeat(body) and (self.place.hopeful or len(checks) == 1)
        kinds = (Load, Let, Check) if may_check else (Load, Let)

        def is_free(stmt: Stmt) -> bool:
            return isinstance(stmt, kinds) and not used_in([stmt]) & carried

        return len(list(takewhile(is_free, body.stmts)))
