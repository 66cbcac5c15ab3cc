"""What the IR's expressions mean before they have widths.

A vector stands for any one of its lanes. A float is a name, of which nothing is known but that the
same operation on the same operands gives the same one.
"""

import operator

from narrowgauge.ir.expr import Const, Var, is_launch
from narrowgauge.ir.types import BOOL, integer, word_limits

from .terms import (
    bit_and,
    choose,
    either,
    equal,
    every,
    function,
    greater,
    is_constant,
    lesser,
    negation,
    quotient,
    remainder,
    unknown,
    within,
    wrapped,
)


def power(places):
    """2^places, for 0 to 64 places."""
    if is_constant(places):
        return 1 << places if 0 <= places <= 64 else unknown()

    def axiom(p):
        return every(
            *(choose(places <= k, p <= 1 << k, p >= 2 << k) for k in range(64)),
            within(p, 1, 1 << 64),
        )

    return function("power", (places,), axiom=axiom)


ON_INTEGERS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": quotient,
    "mod": remainder,
    "min": lesser,
    "max": greater,
    "and": bit_and,
    "or": lambda x, y: x + y - bit_and(x, y),
    "xor": lambda x, y: x + y - 2 * bit_and(x, y),
    "shl": lambda x, places: x * power(places),
    "shr": lambda x, places: quotient(x, power(places)),
    "from_end": lambda at, extent: choose(at < 0, at + extent, at),
    "lt": operator.lt,
    "le": operator.le,
    "eq": equal,
}
ON_BOOLEANS = {
    "and": every,
    "or": either,
    "xor": lambda a, b: negation(equal(a, b)),
    "not": negation,
    "likely": lambda a: a,
    "cast": lambda a: choose(a, 1, 0),
}
MOVES = ("shuffle", "from_thread")  # these take a value from another lane or thread


class Exact:
    """Call it with an expression, once `values` has its variables."""

    def __init__(self, word=64):
        self.word, self.values = word, {}
        self.holds = lambda _: False  # whether something about the launch is known here

    def __call__(self, e):
        if e not in self.values:
            assert not isinstance(e, Var), f"{e.name} is not bound"
            args = () if isinstance(e, Const) else tuple(map(self, e.args))
            self.values[e] = self.operation(e, args)
        return self.values[e]

    def bind(self, var, value):
        if var in self.values:
            self.values = {e: known for e, known in self.values.items() if var not in e.free}
        self.values[var] = value

    def in_range(self, var, value):
        """That `value` is in the range which a variable declares."""
        low, high = (None if end is None else self(end) for end in var.bounds)
        ends = (low is None or value >= low), (high is None or value <= high)
        return every(within(value, *var.limits), *ends)

    def operation(self, e, args):
        if isinstance(e, Const):
            return function((repr(e.value), e.type), ()) if e.type.is_float else e.value
        if e.name == "iota":
            return function("lane", (e.tag,), axiom=lambda lane: within(lane, 0, e.tag - 1))
        if e.name in ("select", "rarely"):
            return choose(*args)
        if e.name == "wrap":
            return wrapped(*args, *e.tag.limits)
        if e.name in ("min", "max") and is_launch(e):
            for low, high in (args, args[::-1]):
                if self.holds(low <= high):
                    return low if e.name == "min" else high
        source = e.args[0].type
        if e.name in (*MOVES, "dot4", "bit_count") or source.is_float or e.type.is_float:
            key = e.name, None if e.name == "cast" else e.tag, e.type.is_int or e.type
            return function(key, args, e.type == BOOL, lambda result: self._known_of(e, result))
        return (ON_BOOLEANS if source == BOOL else ON_INTEGERS)[e.name](*args)

    def _known_of(self, e, value):
        """What holds of an integer that is not computed here, or is another lane's or thread's."""
        if not e.type.is_int or (e.type.bits and not isinstance(e, Const)):
            return True
        if isinstance(e, Var | Const):
            return self.in_range(e, value) if isinstance(e, Var) else equal(value, e.value)
        match e.name:
            case "shuffle" | "from_thread":
                return either(*(self._known_of(arg, value) for arg in e.args))
            case "bit_count":
                return within(value, 0, self.word)
            case "dot4" | "bits":
                return within(
                    value, *integer(32 if e.name == "dot4" else e.args[0].type.bits).limits
                )
            case "cast" if e.args[0].type.is_float:
                return within(value, *(e.tag.limits if e.tag else word_limits(self.word)))
        return True
