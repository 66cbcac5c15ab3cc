"""Runs two exact programs on the same unknown memory, and proves that they end alike.

Unlike the other proofs, this covers only the calls in which no loop runs more than a few times.
"""

from narrowgauge.ir.stmt import Check, If, Let, Load, Loop, Return, Store

from .exact import Exact
from .solver import Solver
from .terms import choose, equal, every, implies, negation, unknown, within

_NO_FAULT = -1


def prove_alike(first, second, launch, trips=(3, 3)):
    """The same error, or else the same results and arrays. Declared ranges are proved too."""
    solver, exact, before = Solver(), Exact(launch.target.word), _Before()
    for var in first.inputs:
        exact.values[var] = unknown()
        solver.assume(exact.in_range(var, exact(var)))
    solver.assume(*map(exact, launch.guard))
    ours, theirs = (
        _Run(each, exact, before, most) for each, most in zip((first, second), trips, strict=True)
    )
    solver.assume(*ours.is_short)
    assert not solver.holds(ours.fault >= 0), "no call is left to compare"
    for claim, what, var in ours.claims + theirs.claims:
        solver.require(claim, what, var)
    solver.require(every(*theirs.is_short), "no loop has grown")
    solver.require(equal(ours.fault, theirs.fault), "the errors are the same")
    solver.assume(ours.fault < 0)
    for a, b in zip(ours.results, theirs.results, strict=True):
        solver.require(equal(a, b), "the results are the same")
    for buffer in (array.buffer for array in first.arrays):
        index = [unknown() for _ in buffer.shape]
        claim = equal(ours.read(buffer, index), theirs.read(buffer, index))
        solver.require(claim, f"{buffer.name} ends the same")


def _latest(entries, buffer, index, value):
    """The value of the last entry that is for this element."""
    for name, at, happens, stored in entries:
        if name == buffer.name:
            value = choose(every(happens, *map(equal, at, index)), stored, value)
    return value


class _Before:
    """The arrays as they were at the call."""

    def __init__(self):
        self.seen = {}

    def read(self, buffer, index):
        if (key := (buffer.name, tuple(index))) not in self.seen:
            value = unknown(axiom=lambda value: within(value, *buffer.dtype.limits))
            entries = ((*place, True, old) for place, old in self.seen.items())
            self.seen[key] = _latest(entries, buffer, index, value)
        return self.seen[key]


class _Run:
    def __init__(self, program, exact, before, trips):
        self.exact, self.before, self.trips = exact, before, trips
        self.fault, self.stores, self.results = _NO_FAULT, [], []
        self.claims, self.is_short = [], []
        self.block(program.body, True)

    def read(self, buffer, index):
        return _latest(self.stores, buffer, index, self.before.read(buffer, index))

    def bind(self, variables, values, runs):
        for var, value in zip(variables, values, strict=True):
            self.exact.bind(var, value)
            if var.type.is_int:
                claim = implies(every(runs, self.fault < 0), self.exact.in_range(var, value))
                self.claims.append((claim, "is in its range", var))

    def each(self, exprs):
        return list(map(self.exact, exprs))

    def block(self, block, runs):
        for stmt in block.stmts:
            self.stmt(stmt, runs)
        return self.each(block.results)

    def stmt(self, stmt, runs):
        match stmt:
            case Let():
                self.bind([stmt.var], [self.exact(stmt.value)], runs)
            case Load():
                self.bind([stmt.var], [self.read(stmt.buffer, self.each(stmt.index))], runs)
            case Store():
                entry = stmt.buffer.name, self.each(stmt.index), runs, self.exact(stmt.value)
                self.stores.append(entry)
            case Check():
                fails = every(runs, self.fault < 0, negation(self.exact(stmt.condition)))
                self.fault = choose(fails, stmt.fault.number, self.fault)
            case Return():
                self.results += (choose(runs, value, 0) for value in self.each(stmt.values))
            case If():
                holds = self.exact(stmt.condition)
                then = self.block(stmt.then, every(runs, holds))
                orelse = self.block(stmt.orelse, every(runs, negation(holds)))
                pairs = zip(then, orelse, strict=True)
                self.bind(stmt.results, [choose(holds, *pair) for pair in pairs], runs)
            case Loop():
                self.loop(stmt, runs)
            case _:
                raise NotImplementedError(stmt)

    def loop(self, loop, runs):
        start, stop = self.exact(loop.start), loop.stop and self.exact(loop.stop)
        state, going = self.each(loop.inits), every(runs, stop is None or start < stop)
        for step in range(self.trips):
            if going is False:
                break
            self.bind((loop.var, *loop.carried), (start + step, *state), going)
            pairs = zip(self.block(loop.body, going), state, strict=True)
            state = [choose(going, *pair) for pair in pairs]
            is_last = stop is not None and start + step + 1 >= stop
            going = every(going, negation(self.exact(loop.until)), negation(is_last))
        self.is_short.append(implies(self.fault < 0, negation(going)))
        self.bind(loop.results, state, runs)
