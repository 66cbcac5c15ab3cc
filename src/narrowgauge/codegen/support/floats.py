"""IEEE arithmetic on the bits of floats, correctly rounded, with subnormal numbers.

Each operation takes its arguments apart, finds an integer result that has at least two bits more
than the format, and rounds once. Where that integer is not exact, its lowest bit is set: a
*sticky* bit, which tells a tie from what lies just past it.
"""

from collections.abc import Callable
from typing import NamedTuple

from .bits import Bits, choose, repeat


class Form(NamedTuple):
    name: str
    bits: int
    fraction: int  # bits after the point

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def infinity(self) -> int:
        return self.sign - (1 << self.fraction)

    @property
    def nan(self) -> int:
        return self.infinity | 1 << self.fraction - 1

    @property
    def least(self) -> int:
        """The smallest subnormal number is 2 to this power."""
        return 2 - (1 << self.bits - self.fraction - 2) - self.fraction


HALF, SINGLE, DOUBLE = Form("half", 16, 10), Form("float", 32, 23), Form("double", 64, 52)


class _Parts:
    """A finite number is `digits` * 2^`exponent`. Unless it is 0, it has all of its digits."""

    def __init__(self, form: Form, x: Bits) -> None:
        self.is_negative, self.size = x < 0, x.to(64) & form.sign - 1
        self.is_zero, self.is_infinite = self.size.is_(0), self.size.is_(form.infinity)
        self.is_nan = self.size > form.infinity
        field = (self.size >> form.fraction).at_least(1) - 1
        digits = self.size - (field << form.fraction)
        missing = digits.leading_zeros() - (63 - form.fraction)
        self.digits, self.exponent = digits << missing, field + form.least - missing


def _shifted_out(x: Bits, places: Bits) -> Bits:
    """x >> places, with a sticky bit. The top bit of `x` must be clear."""
    places = places.at_most(x.width - 1).to(x.width)
    kept = x >> places
    return kept | (kept << places).is_not(x).to(x.width)


def _rounded(form: Form, digits: Bits, exponent: Bits) -> Bits:
    """The bits of the float nearest to digits * 2^exponent."""
    is_zero, zeros = digits.is_(0), digits.leading_zeros().at_most(digits.width - 1)
    full, spare = digits << zeros, digits.width - 62
    digits = (full >> spare).to(64) | (full & (1 << spare) - 1).is_not(0).to(64)
    exponent += zeros.like(spare).to(64) - zeros.to(64)
    unit = (exponent + (61 - form.fraction)).at_least(form.least)  # of the last digit kept
    quarters = _shifted_out(digits, unit - exponent - 2)
    kept = quarters + 1 + (quarters >> 2 & 1) >> 2  # ties go to even
    # The leading digit adds one to the exponent's field, and so does a carry out of it.
    field = unit - form.least
    overflows = field > (form.infinity >> form.fraction) - 2
    return choose(is_zero, 0, choose(overflows, form.infinity, (field << form.fraction) + kept))


def _result(
    form: Form, size: Bits, is_negative: Bits, is_infinite: Bits | None, is_nan: Bits | None
) -> Bits:
    for condition, special in ((is_infinite, form.infinity), (is_nan, form.nan)):
        size = size if condition is None else choose(condition, special, size)
    return (size | is_negative.to(64) << form.bits - 1).to(form.bits)


def convert(old: Form, new: Form, x: Bits) -> Bits:
    a = _Parts(old, x)
    return _result(new, _rounded(new, a.digits, a.exponent), a.is_negative, a.is_infinite, a.is_nan)


def from_int(form: Form, signed: bool, x: Bits) -> Bits:
    is_negative = (x < 0) & int(signed)
    return _result(form, _rounded(form, x.negated(is_negative), x.like(0)), is_negative, None, None)


def to_int(form: Form, signed: bool, x: Bits) -> Bits:
    """Toward zero. Callers have tested that it fits."""
    a = _Parts(form, x)
    whole = a.digits << a.exponent.at_least(0).at_most(63) >> (-a.exponent).at_least(0).at_most(63)
    return whole.negated(a.is_negative) if signed else whole


def _product(a: _Parts, b: _Parts) -> tuple[Bits, Bits, Bits, Bits, Bits]:
    """Its exact digits and exponent, and whether it is negative, infinite, or NaN."""
    is_infinite = a.is_infinite | b.is_infinite
    is_nan = a.is_nan | b.is_nan | is_infinite & (a.is_zero | b.is_zero)
    digits, exponent = a.digits.to(128) * b.digits.to(128), a.exponent + b.exponent
    return digits, exponent, a.is_negative ^ b.is_negative, is_infinite, is_nan


def multiply(form: Form, x: Bits, y: Bits) -> Bits:
    digits, exponent, *flags = _product(_Parts(form, x), _Parts(form, y))
    return _result(form, _rounded(form, digits, exponent), *flags)


def multiply_add(form: Form, x: Bits, y: Bits, z: Bits) -> Bits:
    digits, exponent, is_negative, is_infinite, is_nan = _product(_Parts(form, x), _Parts(form, y))
    c = _Parts(form, z)
    # Both terms move up to bit 124, and the smaller one back down. It loses bits only if it is
    # so much smaller that nothing cancels. A zero counts as the smallest.
    terms = []
    for term, power, places in (
        (digits, exponent, 124 - 2 * form.fraction),
        (c.digits.to(128), c.exponent, 124 - form.fraction),
    ):
        terms.append((term << places, choose(term.is_(0), -(1 << 16), power - places)))
    exponent = terms[0][1].at_least(terms[1][1])
    first, second = (_shifted_out(term, exponent - power) for term, power in terms)
    differ = is_negative ^ c.is_negative
    total = first + second.negated(differ)
    sign = choose(total.is_(0), is_negative & c.is_negative, is_negative ^ (total < 0))
    sign = choose(is_infinite, is_negative, choose(c.is_infinite, c.is_negative, sign))
    is_nan |= c.is_nan | is_infinite & c.is_infinite & differ
    size = _rounded(form, abs(total), exponent)
    return _result(form, size, sign, is_infinite | c.is_infinite, is_nan)


def _long_division(x: Bits, d: Bits, places: Bits) -> list[Bits]:
    """The low bits of the quotient of x * 2^places by d, and the remainder; x < 2d."""

    def step(quotient: Bits, rest: Bits) -> tuple[Bits, Bits]:
        is_short = rest < d
        return quotient << 1 | (is_short ^ 1).to(64), choose(is_short, rest, rest - d) << 1

    quotient, doubled = repeat(places + 1, step, x.like(0), x)
    return [quotient, doubled >> 1]


def divide(form: Form, x: Bits, y: Bits) -> Bits:
    a, b, places = _Parts(form, x), _Parts(form, y), form.fraction + 4
    quotient, rest = _long_division(a.digits, b.digits, a.digits.like(places))
    size = _rounded(form, quotient | rest.is_not(0).to(64), a.exponent - b.exponent - places)
    is_nan = a.is_nan | b.is_nan | a.is_zero & b.is_zero | a.is_infinite & b.is_infinite
    sign = a.is_negative ^ b.is_negative
    return _result(form, choose(b.is_infinite, 0, size), sign, a.is_infinite | b.is_zero, is_nan)


def remainder(form: Form, x: Bits, y: Bits) -> Bits:
    a, b = _Parts(form, x), _Parts(form, y)
    _, rest = _long_division(a.digits, b.digits, a.exponent - b.exponent)
    size = choose(a.size < b.size, a.size, _rounded(form, rest, b.exponent))
    return _result(form, size, a.is_negative, None, a.is_nan | b.is_nan | a.is_infinite | b.is_zero)


def square_root(form: Form, x: Bits) -> Bits:
    """By hand, as at school: two bits of the number give one of its root."""

    def step(root: Bits, rest: Bits, coming: Bits) -> tuple[Bits, ...]:
        rest, trial = rest << 2 | coming >> 62, root << 2 | 1
        is_short = rest < trial
        return root << 1 | (is_short ^ 1).to(64), choose(is_short, rest, rest - trial), coming << 2

    a, steps = _Parts(form, x), form.fraction + 4
    places = (a.exponent + form.fraction & 1) + (62 - form.fraction)  # leaves an even exponent
    zero = a.digits.like(0)
    root, rest, _ = repeat(zero.like(steps), step, zero, zero, a.digits << places)
    half = (a.exponent - places + (1 << 16) >> 1) - (1 << 15)  # `>>` is unsigned
    size = _rounded(form, root | rest.is_not(0).to(64), half + (32 - steps))
    is_nan = a.is_nan | a.is_negative & (a.is_zero ^ 1)
    return _result(form, size, a.is_negative, a.is_infinite, is_nan)


def _rounding(is_up: Callable[[Bits, Bits, Bits], Bits]) -> Callable[[Form, Bits], Bits]:
    """`is_up` takes the sign, the whole part, and what is left of the size in sticky quarters."""

    def write(form: Form, x: Bits) -> Bits:
        a = _Parts(form, x)
        quarters = _shifted_out(a.digits << 2, (-a.exponent).at_least(0))
        whole = quarters >> 2
        whole += is_up(a.is_negative, whole, quarters & 3).to(64)
        size = choose(a.exponent < 0, _rounded(form, whole, whole.like(0)), a.size)
        return _result(form, size, a.is_negative, None, None)

    return write


_to_even = _rounding(lambda _, whole, left: left + (whole & 1) > 2)

# name -> the number of arguments, and what computes it
C_FUNCTIONS: dict[str, tuple[int, Callable[..., Bits]]] = {
    "sqrt": (1, square_root),
    "fmod": (2, remainder),
    "fma": (3, multiply_add),
    "trunc": (1, _rounding(lambda _, whole, left: left < 0)),
    "floor": (1, _rounding(lambda is_negative, _, left: is_negative & (left > 0))),
    "ceil": (1, _rounding(lambda is_negative, _, left: (is_negative ^ 1) & (left > 0))),
    "roundeven": (1, _to_even),
}
