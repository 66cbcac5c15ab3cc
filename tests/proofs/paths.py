"""Runs ordinary Python on unknown integers, once for each way that its comparisons can go."""

import itertools
import math

from .solver import Solver
from .terms import Ring, equal, greater, lesser, negation, quotient, unknown


def each_path(run):
    """Calls `run(path)` until every path has been taken. Gives their number."""
    pending, count = [[]], 0
    while pending:
        run(Path(pending.pop(), pending))
        count += 1
    return count


class Path(Solver):
    def __init__(self, turns, pending):
        super().__init__()
        self.turns, self.pending, self.taken = turns, pending, []

    def integer(self):
        return Integer(unknown(), self)

    def decide(self, condition):
        if len(self.taken) < len(self.turns):
            turn = self.turns[len(self.taken)]
        else:
            turn = not self.holds(negation(condition), _AT_ONCE)
            if turn and not self.holds(condition, _AT_ONCE):
                self.pending.append([*self.taken, False])
        self.taken.append(turn)
        self.assume(condition if turn else negation(condition))
        return turn


_AT_ONCE = [(0, "all", "Real")]


def term(value):
    return value.term if isinstance(value, Integer) else value


class Integer(Ring):
    """Stands in for an `int`, also beside the infinities of `float`."""

    def __init__(self, term, path):
        self.term, self.path = term, path

    def like(self, term):
        return Integer(term, self.path)

    def __add__(self, other):
        return other if isinstance(other, float) else self.like(self.term + term(other))

    def __mul__(self, other):
        if isinstance(other, float):
            return other if self > 0 else -other if self else math.nan
        return self.like(self.term * term(other))

    def __invert__(self):
        return -1 - self

    def __abs__(self):
        return most(self, -self)

    def __floordiv__(self, other):
        return self.like(quotient(self.term, term(other)))

    def __le__(self, other):
        return other > 0 if isinstance(other, float) else self.path.decide(self.term <= term(other))

    def __ge__(self, other):
        return -self <= -other

    def __lt__(self, other):
        return not self >= other

    def __gt__(self, other):
        return not self <= other

    def __bool__(self):
        return not self.path.decide(equal(self.term, 0))

    def bit_length(self):
        return next(bits for bits in itertools.count() if abs(self) < 1 << bits)


def _extreme(of_terms, of_numbers, winner):
    """`min` or `max`, with no paths to take."""

    def extreme(*values):
        values = list(values if values[1:] else values[0])
        unknowns = [value for value in values if isinstance(value, Integer)]
        if not unknowns or winner in values:
            return winner if unknowns else of_numbers(values)
        return unknowns[0].like(of_terms(*(term(value) for value in values if value != -winner)))

    return extreme


least, most = _extreme(lesser, min, -math.inf), _extreme(greater, max, math.inf)
