"""Proves that a program with widths computes what the exact one does, statement by statement."""

import math
from contextlib import contextmanager

from narrowgauge.ir.expr import Const, nodes
from narrowgauge.ir.stmt import Check, Let, Load, Loop, Store
from narrowgauge.ir.walk import blocks, operands, outputs, walk

from .machine import Machine
from .terms import equal, negation, number, origin, remainder, terms_of, within
from .walk import Walk


class Lockstep(Walk):
    def __init__(self, program, sized, *args):
        super().__init__(program, *args)
        self.machine = Machine(self.exact, self.solver)
        # The sized program begins with what it computes once, and then has the same statements.
        extra = len(sized.body.stmts) - len(program.body.stmts)
        self.machine.named = {let.var: let.value for let in sized.body.stmts[:extra]}
        self.upcoming, self.twins = walk(sized.body.stmts[extra:]), {}
        self.twins.update(zip(program.inputs, sized.inputs, strict=True))

    @contextmanager
    def scope(self, *facts):
        outer, self.machine.known = self.machine.known, dict(self.machine.known)
        with super().scope(*facts):
            yield
        self.machine.known = outer

    def reconsider_the_launch(self):
        super().reconsider_the_launch()
        self.machine.known = {e: known for e, known in self.machine.known.items() if not e.depth}

    def bind(self, var, value=None):
        value = self.machine.known[self.twins[var]] = super().bind(var, value)
        if var.type.is_int:  # so the low bits of what it is given are all that matter
            type = self.twins[var].type
            self.solver.require(within(value, *type.limits), f"fits {type}", var)
        return value

    def stmt(self, stmt):
        twin = self.twins[stmt] = next(self.upcoming)
        assert type(twin) is type(stmt)
        self.twins.update(zip(outputs(stmt), outputs(twin), strict=True))
        match stmt:
            case Load() | Store():
                assert (twin.buffer, twin.pattern) == (stmt.buffer, stmt.pattern)
                for part, sized in zip(stmt.index, twin.index, strict=True):
                    self.agree(part, sized, 64)
                    self.congruent(self.exact(part), self.machine.address(sized), 64, part)
                if isinstance(stmt, Load):
                    assert twin.var.type == stmt.buffer.dtype
                else:
                    assert twin.value.type == stmt.buffer.dtype
                    self.agree(stmt.value, twin.value, twin.value.type.bits)
            case Check():
                self.agree(stmt.condition, twin.condition)
                with self.scope(negation(self.exact(stmt.condition))):
                    self.each(stmt.values, twin.values)
            case Let():
                self.pass_on([stmt.value], [twin.value], [twin.var])
            case Loop():
                ours, theirs = ((loop.var, *loop.carried) for loop in (stmt, twin))
                self.twins.update(zip(ours, theirs, strict=True))
                self.pass_on(stmt.inits, twin.inits, twin.carried)
                assert [v.type for v in twin.carried] == [v.type for v in twin.results]
                if stmt.stop is not None:
                    assert twin.start.type == twin.stop.type == twin.var.type
                    self.each((stmt.start, stmt.stop), (twin.start, twin.stop))
            case _:
                self.each(operands(stmt), operands(twin))
        super().stmt(stmt)

    def hand_on(self, stmt, block):
        twin = self.twins[stmt]
        at = [each is block for each in blocks(stmt)].index(True)
        self.pass_on(block.results, blocks(twin)[at].results, twin.results)
        if isinstance(stmt, Loop):
            self.agree(stmt.until, twin.until)

    def pass_on(self, exprs, sized, variables):
        for e, twin, var in zip(exprs, sized, variables, strict=True):
            assert twin.type == var.type
            self.agree(e, twin, var.type.bits)

    def each(self, exprs, sized):
        for pair in zip(exprs, sized, strict=True):
            self.agree(*pair)

    def agree(self, e, sized, bits=math.inf):
        """The two have the same value, or at least so many of the same low bits."""
        value, type, numbers = self.exact(e), sized.type, (c for c in nodes(e) if c.type.is_int)
        self.machine.constants = [c.value for c in numbers if isinstance(c, Const)]
        if not type.is_int:
            is_same = self.matches(value, other := self.machine.value(sized))
            return self.solver.require(is_same or equal(value, other), "is the same when sized", e)
        if type.bits < bits:
            self.solver.require(within(value, *type.limits), f"fits {type}", e)
        self.congruent(value, self.machine.bits(sized), min(type.bits, bits), e)

    def congruent(self, a, b, bits, e):
        gap = number({m: c for m, c in terms_of(a - b).items() if c % (1 << bits)})
        is_same = gap == 0 or self.matches(a, b) or self.solver.holds(equal(gap, 0))
        claim = is_same or equal(remainder(gap, 1 << bits), 0)
        self.solver.require(claim, f"has the same low {bits} bits when sized", e)

    def matches(self, a, b):
        """Whether two terms are one function of equal arguments."""
        (function, ours), (other, theirs) = origin(a), origin(b)
        if a == b or function != other:
            return a == b
        pairs = zip(ours, theirs, strict=True)
        return all(self.matches(x, y) or self.solver.holds(equal(x, y)) for x, y in pairs)
