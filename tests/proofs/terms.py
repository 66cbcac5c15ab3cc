"""Numbers and formulas over unbounded integers. Constants are Python's own `int` and `bool`.

A number is a polynomial over symbols. Whatever else it needs, such as a quotient or a choice, is a
symbol with an axiom. Equal terms are one object.
"""

import math
from collections import Counter
from functools import cached_property, reduce

_interned = {}


def start_afresh():
    """Forgets all terms, so that what z3 is asked does not depend on earlier proofs."""
    _interned.clear()


def _intern(kind, *parts):
    if (key := (kind, *parts)) not in _interned:
        _interned[key] = kind(*parts)
    return _interned[key]


class Symbol(int):
    """An unknown. As an `int` it is its place in the order of creation."""

    axiom = True  # what always holds of it
    detail = True  # the same, but many proofs do better without it
    origin = None  # the function and arguments that it is the result of
    is_input = False  # whether the launch alone decides it
    root = None  # the newest other variable that it depends on


def name(monomial):
    return "n" + "_".join(map(str, monomial))


def times(p, q):
    """The product of two maps from monomials, which are sorted symbols, to coefficients."""
    total = {}
    for m, c in p.items():
        for n, d in q.items():
            key = tuple(sorted(m + n))
            total[key] = total.get(key, 0) + c * d
    return total


def terms_of(x):
    return x.terms if isinstance(x, Number) else {(): x}


def number(terms):
    items = sorted(item for item in terms.items() if item[1])
    return _intern(Number, tuple(items)) if items and items[-1][0] else terms.get((), 0)


class Ring:
    """The operators that follow from `+` and `*`."""

    def __radd__(self, other):
        return self + other

    def __rmul__(self, other):
        return self * other

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other


class Number(Ring):
    def __init__(self, items):
        self.terms = dict(items)
        self.symbols = frozenset(symbol for monomial in self.terms for symbol in monomial)

    def __add__(self, other):
        total = Counter(self.terms)
        total.update(terms_of(other))
        return number(total)

    def __mul__(self, other):
        return number(times(self.terms, terms_of(other)))

    def __ge__(self, other):
        return nonnegative(self - other)

    def __le__(self, other):
        return nonnegative(other - self)

    def __gt__(self, other):
        return self >= other + 1

    def __lt__(self, other):
        return self <= other - 1


class Formula:
    """`kind` is "and" or "or" of formulas, ">=" of a number and 0, or "is" or "not" of a symbol."""

    def __init__(self, kind, *parts):
        self.kind, self.parts = kind, parts
        if kind in ("is", "not"):
            self.symbols = frozenset(parts)
        else:
            self.symbols = frozenset().union(*(part.symbols for part in parts))

    def __bool__(self):
        raise TypeError("only the solver knows whether a formula is true")

    @cached_property
    def newest(self):
        """Of its symbols, unless they are all inputs."""
        return max((symbol for symbol in self.symbols if not symbol.is_input), default=None)

    @cached_property
    def root(self):
        return max(symbol.root for symbol in self.symbols if not symbol.is_input)

    @cached_property
    def leaves(self):
        if self.kind not in ("and", "or"):
            return (self,)
        return tuple(dict.fromkeys(leaf for part in self.parts for leaf in part.leaves))

    @cached_property
    def text(self):
        """In SMT-LIB, with a name for each monomial."""
        if self.kind == ">=":
            return f"(>= {written(self.parts[0].terms)} 0)"
        if self.kind in ("is", "not"):
            return f"b{self.parts[0]}" if self.kind == "is" else f"(not b{self.parts[0]})"
        return f"({self.kind} {' '.join(part.text for part in self.parts)})"


def written(terms):
    def term(monomial, c):
        literal = str(c) if c >= 0 else f"(- {-c})"
        return f"(* {literal} {name(monomial)})" if monomial else literal

    return f"(+ 0 {' '.join(term(*item) for item in terms.items())})"


def is_constant(*values):
    return all(isinstance(value, int) for value in values)


def is_truth(value):
    return isinstance(value, bool | Formula)


def symbols(value):
    return frozenset() if isinstance(value, int) else value.symbols


def symbol_of(value):
    """The symbol that a term is, if it is no more than one."""
    found = next(iter(symbols(value)), None)
    return found if found is not None and found.term is value else None


def origin(value):
    """The function and arguments that a term is the result of, or else itself and none."""
    return getattr(symbol_of(value), "origin", None) or (value, ())


def unknown(is_bool=False, axiom=lambda _: True, is_lane=False):
    """Lanes count as the newest symbols, as they are what varies innermost."""
    symbol = _interned[object()] = Symbol(len(_interned) + is_lane * 10**9)
    symbol.root = symbol
    symbol.term = _intern(Formula, "is", symbol) if is_bool else number({(symbol,): 1})
    symbol.axiom = axiom(symbol.term)
    return symbol.term


def function(key, args, is_bool=False, axiom=lambda result: True):
    """The result of a function, of which only `axiom` is known."""
    if (key, args) not in _interned:
        result = _interned[key, args] = unknown(is_bool, is_lane=key == "lane")
        symbol = symbol_of(result)
        varying = [s.root for arg in args for s in symbols(arg) if not s.is_input]
        symbol.is_input, symbol.root = not varying and key != "lane", max(varying, default=symbol)
        symbol.origin, symbol.axiom = (key, args), axiom(result)
    return _interned[key, args]


def is_known(key, args):
    return (key, args) in _interned


# Formulas


def nonnegative(x):
    if is_constant(x):
        return x >= 0
    common = math.gcd(*(c for monomial, c in x.terms.items() if monomial))
    return _intern(Formula, ">=", number({m: c // common for m, c in x.terms.items()}))


def _joined(kind, neutral, parts):
    if any(part is (not neutral) for part in parts):
        return not neutral
    parts = list(dict.fromkeys(part for part in parts if part is not neutral))
    return _intern(Formula, kind, *parts) if parts[1:] else parts[0] if parts else neutral


def every(*parts):
    return _joined("and", True, parts)


def either(*parts):
    return _joined("or", False, parts)


def negation(a):
    if is_constant(a):
        return not a
    if a.kind == ">=":
        return a.parts[0] < 0
    if a.kind in ("is", "not"):
        return _intern(Formula, "not" if a.kind == "is" else "is", *a.parts)
    return (either if a.kind == "and" else every)(*map(negation, a.parts))


def implies(a, b):
    return either(negation(a), b)


def equal(a, b):
    if is_truth(a):
        return a is b or choose(a, b, negation(b))
    return every(a <= b, a >= b)


def within(x, low, high):
    """Ends may be infinite."""
    return every(low == -math.inf or x >= low, high == math.inf or x <= high)


# Functions


def choose(condition, a, b):
    if is_constant(condition) or a == b:
        return b if condition is False else a
    if is_truth(a):
        return every(implies(condition, a), either(condition, b))
    return function(
        "choose", (condition, a, b), axiom=lambda x: choose(condition, equal(x, a), equal(x, b))
    )


def lesser(*values):
    def of_two(a, b):
        if is_constant(a - b):
            return a if a - b <= 0 else b
        return function(
            "min", (a, b), axiom=lambda x: every(x <= a, x <= b, either(x >= a, x >= b))
        )

    return reduce(of_two, values)


def greater(*values):
    def of_two(a, b):
        if is_constant(a - b):
            return b if a - b <= 0 else a
        return function(
            "max", (a, b), axiom=lambda x: every(x >= a, x >= b, either(x <= a, x <= b))
        )

    return reduce(of_two, values)


def _is_remainder(r, d):
    return every(implies(d > 0, within(r, 0, d - 1)), implies(d < 0, within(r, d + 1, 0)))


def quotient(x, d):
    """Python's x // d. Nothing is known of it where d is 0."""
    if d == 1 or (is_constant(x, d) and d):
        return x if d == 1 else x // d
    # With whole multiples of d taken out, equal quotients are more often one term.
    if is_constant(d) and d:
        whole = number({m: c // d for m, c in x.terms.items() if not m or c % d == 0})
    else:
        whole = int(len(terms_of(x - d).keys() - {()}) < len(terms_of(x).keys() - {()}))
    if whole != 0:
        return whole + quotient(x - whole * d, d)

    def axiom(q):
        # That q lies between 0 and x follows from the rest, but not without multiplying.
        is_smaller = choose(x >= 0, within(q, 0, x), within(q, x, -1))
        return every(_is_remainder(x - q * d, d), is_constant(d) or implies(d > 0, is_smaller))

    return function("//", (x, d), axiom=axiom)


def remainder(x, d):
    rest = x - quotient(x, d) * d
    if is_constant(d):
        return rest
    return function("%", (x, d), axiom=lambda r: every(equal(r, rest), _is_remainder(r, d)))


def wrapped(x, low, high):
    return remainder(x - low, high - low + 1) + low


def bit_axiom(x, y, both, sizes=(7, 8, 15, 16, 31, 32, 63, 64)):
    """What is true of `both == x & y`. Then x | y is x + y - both, and x ^ y is that less both."""
    any_ = x + y - both
    known = [implies(side >= 0, within(both, 0, side)) for side in (x, y)]
    known += [implies(side < 0, within(any_, side, -1)) for side in (x, y)]
    # None of the three needs more bits than the operands have.
    for top in (1 << bits for bits in sizes):
        operands, results = (
            every(*(within(value, -top, top - 1) for value in values))
            for values in ((x, y), (both, any_, any_ - both))
        )
        known.append(implies(operands, results))
    return every(*known)


def bit_and(x, y):
    if is_constant(x, y) or x is y:
        return x if x is y else x & y
    for value, mask in ((x, y), (y, x)):
        if is_constant(mask) and mask & (mask + 1) == 0:
            return value if mask < 0 else remainder(value, mask + 1)
    return function("&", (x, y), axiom=lambda both: bit_axiom(x, y, both))
