"""Walks an exact program once, with symbols for its inputs, and proves the ranges that it declares.

A loop's body is proved for any iteration, from an invariant that is proved to last.
"""

from contextlib import contextmanager
from typing import NamedTuple

from narrowgauge.ir.expr import Op, is_launch
from narrowgauge.ir.stmt import Alloc, Check, If, Let, Load, Loop, Store
from narrowgauge.ir.types import BOOL
from narrowgauge.ir.walk import find

from .exact import MOVES, Exact
from .solver import QUICK, Solver
from .terms import choose, equal, every, negation, symbol_of, unknown, within


class Sum(NamedTuple):
    """Variables of this name add up `count` terms from `low` to `high`, or some of those terms."""

    name: str
    low: int
    high: int
    count: str  # the name of an input
    in_parts: bool = True  # whether the scheduler splits it, so that parts are taken on trust


class Walk:
    def __init__(self, program, launch, sums=()):
        self.program, self.solver, self.exact = program, Solver(), Exact(launch.target.word)
        self.sums = {each.name: each for each in sums}
        self.inputs = {}
        # The loads from scratch arrays that expect less than the whole range of the dtype.
        scratch = {alloc.buffer for alloc in find(program.body.stmts, Alloc)}
        loads = (load for load in find(program.body.stmts, Load) if load.buffer in scratch)
        self.readers = [load for load in loads if load.var.limits != load.buffer.element().limits]
        # Where arrays lie in memory has no bearing on a range.
        self.guard = [e for e in launch.guard if not e.free & {a.address for a in program.arrays}]
        self.exact.holds = lambda claim: self.solver.holds(claim, QUICK[:1])

    def prove(self):
        """Gives the number of claims."""
        for var in self.program.inputs:
            symbol_of(symbol := unknown(var.type == BOOL)).is_input = True
            self.inputs[var.name] = self.bind(var, symbol)
        self.solver.assume(*map(self.exact, self.guard))
        self.block(self.program.body)
        return self.solver.claims

    @contextmanager
    def scope(self, *facts):
        outer, self.exact.values = self.exact.values, dict(self.exact.values)
        with self.solver.scope(*facts):
            yield
        self.exact.values = outer

    def reconsider_the_launch(self):
        """Reads the guard again where more is known, which may settle a `min` or a `max`."""
        self.exact.values = {e: known for e, known in self.exact.values.items() if not e.depth}
        self.solver.assume(*map(self.exact, self.guard))

    def bind(self, var, value=None):
        """Gives a variable a new symbol, or a value. Its range has been proved by now."""
        self.exact.bind(var, value := unknown(var.type == BOOL) if value is None else value)
        if var.type.is_int:
            self.solver.assume(self.exact.in_range(var, value), self.in_sum(var, value))
        return value

    def define(self, var, value):
        if var.type.is_int:
            symbol = unknown()
            symbol_of(symbol).detail = equal(symbol, value)
            self.bind(var, symbol)
        else:
            self.bind(var, value)

    def in_sum(self, var, value):
        if (found := self.sums.get(var.name)) is None:
            return True
        count = self.inputs[found.count]
        return within(value, count * found.low, count * found.high)

    def assign(self, variables, values):
        for var, value in zip(variables, values, strict=True):
            if var.type.is_int:
                self.part_of_a_sum(var, value)
                self.require_in_range(var, value)

    def require_in_range(self, var, value):
        self.solver.require(self.exact.in_range(var, value), "is in its range", var)

    def part_of_a_sum(self, var, value):
        """That each term goes into one part only is the scheduler's word."""
        self.solver.assume(self.in_sum(var, value))

    def block(self, block):
        """Gives its results."""
        for stmt in block.stmts:
            self.stmt(stmt)
        return list(map(self.exact, block.results))

    def stmt(self, stmt):
        exact = self.exact
        match stmt:
            case Let():
                for source in _sources(stmt.value):
                    self.assign([stmt.var], [exact(source)])
                self.define(stmt.var, exact(stmt.value))
            case Load():
                self.load(stmt)
            case Store():
                self.offer(stmt.buffer, exact(stmt.value))
            case Alloc() if stmt.zeroed:
                self.offer(stmt.buffer, 0)
            case Check():
                self.solver.assume(exact(stmt.condition))
            case If():
                condition = exact(stmt.condition)
                then = self.branch(stmt, stmt.then, condition)
                orelse = self.branch(stmt, stmt.orelse, negation(condition))
                for var, a, b in zip(stmt.results, then, orelse, strict=True):
                    self.define(var, choose(condition, a, b))
            case Loop():
                self.loop(stmt)

    def load(self, load):
        """An element is anything that its dtype holds, or what the kernel stored in its scratch."""
        value = None
        if load.var.type.is_int:
            value = unknown(axiom=lambda value: within(value, *load.buffer.dtype.limits))
            if load not in self.readers:
                self.require_in_range(load.var, value)
        self.bind(load.var, value)

    def offer(self, buffer, value):
        for load in self.readers:
            if load.buffer is buffer:
                self.assign([load.var], [value])

    def branch(self, stmt, block, condition):
        with self.scope(condition):
            if is_launch(stmt.condition):
                self.reconsider_the_launch()
            self.assign(stmt.results, results := self.block(block))
            self.hand_on(stmt, block)
        return results

    def loop(self, loop):
        inits = list(map(self.exact, loop.inits))
        self.assign(loop.carried + loop.results, inits * 2)
        with self.scope():
            self.enter(loop)
            self.assign(loop.carried + loop.results, self.iteration(loop) * 2)
            self.hand_on(loop, loop.body)
        for var in loop.results:
            self.bind(var)

    def enter(self, loop):
        """Binds the variables of any one iteration."""
        start, stop = self.exact(loop.start), loop.stop and self.exact(loop.stop)
        counter = unknown()
        self.solver.assume(start <= counter, stop is None or every(start < stop, counter < stop))
        if stop is not None:
            self.assign([loop.var], [counter])
        self.bind(loop.var, counter)
        for var in loop.carried:
            self.bind(var)

    def iteration(self, loop):
        """Gives what it hands on."""
        return self.block(loop.body)

    def hand_on(self, stmt, block):
        """Called at the end of each block of a statement."""


def _sources(e):
    """What is proved of one lane or thread holds for the one that a value comes from."""
    if isinstance(e, Op) and e.name in MOVES and e.type.is_int:
        return dict.fromkeys(source for arg in e.args for source in _sources(arg))
    return [e]
