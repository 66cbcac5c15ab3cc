"""Proves that the checks which a variant lacks could not have failed."""

from narrowgauge.ir.expr import ZERO, Const, Op, Var, conjuncts, iota, nodes, substitute
from narrowgauge.ir.stmt import Alloc, Check, Load, Store, row_major
from narrowgauge.ir.walk import find, operands

from .solver import QUICK
from .terms import equal, every, is_constant, negation, quotient, within
from .walk import Walk

_UNROLLED = 32


class Source(Walk):
    """The program as it was written. What `final` no longer tests of it must always hold."""

    def __init__(self, program, final, *args):
        super().__init__(program, *args)
        self.kept = {}
        for check in find(final.body.stmts, Check):
            self.kept.setdefault(check.fault.number, set()).update(conjuncts(check.condition))

    def stmt(self, stmt):
        if isinstance(stmt, Check):
            kept = self.kept.get(stmt.fault.number, ())
            for part in conjuncts(stmt.condition):
                if not any(_may_become(part, other, stmt) for other in kept):
                    what = f"holds, for line {stmt.fault.site.line}"
                    self.solver.require(self.exact(part), what, part)
        super().stmt(stmt)

    def define(self, var, value):
        self.bind(var, value)

    def part_of_a_sum(self, var, value):
        self.solver.require(self.in_sum(var, value), "is in the range of its sum", var)

    def loop(self, loop):
        start, state = self.exact(loop.start), list(map(self.exact, loop.inits))
        trips = self.exact(loop.trips) if loop.counted else None
        if not loop.carried or not is_constant(trips) or trips > _UNROLLED:
            return super().loop(loop)
        for step in range(trips):
            self.assign((loop.var, *loop.carried), (start + step, *state))
            for var, value in zip((loop.var, *loop.carried), (start + step, *state), strict=True):
                self.bind(var, value)
            state = self.block(loop.body)
        self.assign(loop.results, state)
        for var, value in zip(loop.results, state, strict=True):
            self.bind(var, value)

    def iteration(self, loop):
        """A sum has had one term for each iteration so far."""
        done = self.exact(loop.var - loop.start)

        def has_terms(count, values):
            for var, init, value in zip(loop.carried, loop.inits, values, strict=True):
                if found := self.sums.get(var.name):
                    yield within(value - self.exact(init), count * found.low, count * found.high)

        self.solver.assume(*has_terms(done, map(self.exact, loop.carried)))
        updates = super().iteration(loop)
        self.solver.require(every(*has_terms(done + 1, updates)), "a sum has no larger term")
        return updates


def _may_become(part, other, check):
    """Whether a later program may have `other` for a part of a check.

    The ends of a dtype or of the word tell their tests apart. `Accesses` sees to the rest.
    """
    match part, other:
        case Op("le", (a, b)), Op("le", (c, d)) if check.fault.kind is OverflowError:
            return a is c if isinstance(a, Const) else b is d or not isinstance(b, Const)
    return True


class Accesses(Walk):
    """A scheduled program: each element exists, each stored value fits, and no divisor is 0."""

    def __init__(self, program, *args, unbounded=()):
        super().__init__(program, *args)
        self.unbounded = unbounded  # the arrays whose stored values are not proved to fit
        self.shapes = {array.buffer: array.buffer.shape for array in program.arrays}

    def stmt(self, stmt):
        self.divisors(operands(stmt)[: 1 if isinstance(stmt, Check) else None])
        if isinstance(stmt, Alloc):
            self.shapes[stmt.buffer] = stmt.shape
        if isinstance(stmt, Load | Store):
            self.exists(stmt)
        super().stmt(stmt)
        match stmt:
            case Store(buffer, _, value) if value.type.is_int and buffer.name not in self.unbounded:
                fits = within(self.exact(value), *buffer.dtype.limits)
                self.solver.require(fits, f"fits {buffer.name}", value)

    def hand_on(self, stmt, block):
        self.divisors(block.results)

    def divisors(self, roots):
        for e in nodes(*roots):
            if isinstance(e, Op) and e.name in ("floordiv", "mod"):
                self.solver.require(negation(equal(self.exact(e.args[1]), 0)), "has a divisor", e)

    def exists(self, access):
        buffer, index = access.buffer, access.index
        shape = self.shapes.get(buffer, buffer.shape)
        if access.unmasked:
            lanes = max(e.lanes for e in index)
            self.bind(any_lane := Var("lane", limits=(0, lanes - 1)))
            index = [substitute(e, {iota(lanes): any_lane}) for e in index]
        ats, extents, strides = (
            list(map(self.exact, each))
            for each in (index, shape, buffer.strides or row_major(shape))
        )
        claims = [within(at, 0, extent - 1) for at, extent in zip(ats, extents, strict=True)]
        # Where rows adjoin, one subscript may be left at 0 while the next runs over them all.
        for axis, at in enumerate(ats[1:], 1):
            if index[axis - 1] is ZERO and not self.solver.holds(claims[axis], QUICK):
                down, across, extent = strides[axis - 1], strides[axis], extents[axis]
                row = extent if down == across * extent else quotient(down, across)
                extents[axis] = extents[axis - 1] * row
                claims[axis] = every(
                    equal(down, across * row), row <= extent, within(at, 0, extents[axis] - 1)
                )
        self.solver.require(every(*claims), f"line {access.site.line} stays inside {buffer.name}")
