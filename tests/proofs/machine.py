"""What expressions mean once they have widths: what a machine computes, wrapping and all."""

from narrowgauge.ir.expr import Const, Op, Var
from narrowgauge.ir.printer import show
from narrowgauge.ir.types import FLOAT32, FLOAT64, word_limits

from .exact import MOVES, ON_INTEGERS
from .solver import QUICK
from .terms import (
    choose,
    equal,
    every,
    is_known,
    origin,
    quotient,
    symbols,
    unknown,
    within,
    wrapped,
)

_RING = ("add", "sub", "mul", "and", "or", "xor", "select", "dot4", *MOVES)
DIGITS = {FLOAT32: 24, FLOAT64: 53}


class Machine:
    """Gives the meaning of expressions at the solver's place in a program.

    `bits` is some number that has an integer's bits, and `value` is the one that they stand for.
    Where the first is proved to fit, the two are one, and so most results come out as the very
    terms that the exact program has.
    """

    def __init__(self, exact, solver):
        self.exact, self.solver = exact, solver
        self.constants = []  # those of the exact expression at hand
        self.known = {}  # the `bits` of variables, and of what has been met in this scope
        self.named = {}  # variables that only the sized program has, and their expressions

    def value(self, e):
        if isinstance(e, Const) and e.type.is_int:
            return wrapped(e.value, *e.type.limits)
        bits = self.bits(e)
        if not e.type.is_int or self.solver.holds(within(bits, *e.type.limits)):
            return bits
        return wrapped(bits, *e.type.limits)

    def bits(self, e):
        e = self.named.get(e, e)
        if isinstance(e, Const):
            return self._constant(e) if e.type.is_int else self.exact(e)
        if e not in self.known:
            assert not isinstance(e, Var), f"{e.name} is not bound"
            self.known[e] = self._operation(e)
        return self.known[e]

    def address(self, e):
        """A part of an address as CPUs take it: what is tagged not to wrap is done in 64 bits."""
        if isinstance(e, Op) and e.tag in ("exact", "offset"):
            return ON_INTEGERS[e.name](*map(self.address, e.args))
        return self.value(e) if e.type.bits < 64 else self.bits(e)

    def _constant(self, e):
        """Any number with these low bits will do, and one that the exact program has does best."""
        half = 1 << e.type.bits - 1
        alike = [value for value in self.constants if (value - e.value) % (2 * half) == 0]
        return min(alike, key=abs, default=wrapped(e.value, -half, half - 1))

    def _operation(self, e):
        if (result := self._division(e)) is not None:
            return result
        solver, type = self.solver, e.type
        match e:
            case Op("resize", (x,)):
                return self.value(x) if type.bits > x.type.bits else self.bits(x)
            case Op("add" | "sub" | "mul") if e.tag == "exact":
                result = ON_INTEGERS[e.name](*map(self.value, e.args))
                solver.require(within(result, *type.limits), "never wraps", e)
                return result
            case Op("shl" | "shr", (x, places)):
                x, places = self.bits(x) if e.name == "shl" else self.value(x), self.value(places)
                is_defined = within(places, 0, type.bits - 1)
                result = ON_INTEGERS[e.name](x, places)
                return choose(solver.holds(is_defined, QUICK) or is_defined, result, unknown())
            case Op("udiv", (x, d)):
                # Lanes that are off and threads that have failed divide too, so no fact may help.
                match d:
                    case Const(value) | Op("max", (_, Const(value))) if value > 0:
                        result = quotient(self.value(x), self._divisor(d))
                        solver.require(not e.tag or result < 1 << e.tag, "has so few digits", e)
                        return result
                raise AssertionError(f"{show(e)} may trap")
            case Op("mulhi", (x, y)):
                return quotient(self.value(x) * self.value(y), 1 << type.bits)
            case Op("lt", (_, count)) if e.tag == "prefix":
                solver.require(within(self.value(count), 1, e.lanes), "has a lane on", e)
            case Op("cast", (x,)) if x.type.is_int:
                solver.require(within(self.value(x), *word_limits(64)), "takes a word", e)
            case Op("cast", (x,)) if type.is_int and x.type.is_float:
                return self._converted(self.exact.operation(e, (self.value(x),)), type)
            case Op("and" | "or" | "xor", args) if type.is_int and all(arg.free for arg in args):
                # If the exact program has no such term, the operands' signs are all that is known.
                if not is_known("&", tuple(map(self.bits, args))):
                    return ON_INTEGERS[e.name](*map(self.value, args))
        read = self.bits if e.name in _RING or e.name == "bits" else self.value
        result = self.exact.operation(e, tuple(map(read, e.args)))
        return self._signed(e, result) if e.name == "select" and type.is_int else result

    def _signed(self, e, result):
        """The exact program's own term, if `e` gives the quotient of a magnitude its sign back."""
        for symbol in sorted(symbols(self.bits(e.args[-1]))):
            match symbol.origin:
                case "//", (size, d) if origin(size)[0] == "max":
                    signed = quotient(origin(size)[1][0], d)
                    if self.solver.holds(equal(result, signed), QUICK):
                        return signed
        return result

    def _converted(self, whole, type):
        """A float that does not fit an integer type becomes anything at all."""
        return whole if self.solver.holds(within(whole, *type.limits)) else unknown()

    def _divisor(self, d):
        match d:
            case Op("max", (inner, Const(1))) if self.solver.holds(self.value(inner) >= 1):
                return self.value(inner)
        return self.value(d)

    def _division(self, e):
        """The quotient, if `e` finds one. tests/test_rules.py has the lemmas for any divisor."""
        match e:
            case Op("shr", (Op("mulhi", (Op("add", (x, same)), multiplier)), places)) if x is same:
                match self.named.get(multiplier, multiplier), self.named.get(places, places):
                    case Op("reciprocal", (d,)), Op("log2_ceil", (again,)) if d is again:
                        x, d, top = self.value(x), self._divisor(d), (1 << e.type.bits - 1) - 1
                        claim = every(within(x, 0, top), within(d, 1, top))
                        self.solver.require(every(not e.type.signed, claim), "can divide", e)
                        return quotient(x, d)
            case Op("shr", (Op("mulhi", (x, Const() as multiplier)), Const(places))):
                x, multiplier = self.value(x), self.value(multiplier)
                power = 1 << e.type.bits + places
                found = quotient(x, -(-power // multiplier))
                if self.solver.holds(equal(quotient(x * multiplier, power), found)):
                    return found
            case Op("cast", (Op("math", (Op("div", (Op("cast", (x,)), Op("cast", (d,)))),)) as q,)):
                if q.tag == "floor" and x.type.is_int and d.type.is_int and e.type.is_int:
                    x, d, top = self.value(x), self.value(d), 1 << DIGITS[q.type] - 1
                    if self.solver.holds(every(within(x, -top, top), within(d, -top, top))):
                        return self._converted(quotient(x, d), e.type)
        return None
