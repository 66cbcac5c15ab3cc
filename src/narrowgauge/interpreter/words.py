"""Holds integers to a machine word, and raises when a compiled kernel would.

That is not when one outgrows the word, as a mask may still discard its high bits, but when those
are first needed. Until then it is a `Wide`. Constants are exact at any size, so they are `Known`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from ..ir.types import word_limits
from ..tuples import each
from .failures import site_of
from .meaning import Interpreter
from .operators import OPERATORS

_RING = ("Add", "Sub", "Mult", "BitAnd", "BitOr", "BitXor")  # low bits depend on low bits alone
_LARGEST_CONSTANT = 1024  # bits


class Known(int):
    """An integer that the compiler would have as a constant."""


def _comparison(test: Callable[[Any, Any], bool]) -> Any:
    return lambda self, other: test(self.value, other) if self.is_known else self.fail()


class Wide:
    """An integer past the word. Only its low bits are right, unless it `is_known`."""

    __array_ufunc__ = None  # NumPy's numbers then leave comparisons to this class

    def __init__(self, value: int, is_known: bool, message: str) -> None:
        self.value, self.is_known, self.message, self.site = value, is_known, message, site_of()

    def __repr__(self) -> str:
        return repr(self.value) if self.is_known else f"<{self.message}>"

    def fail(self) -> NoReturn:
        error = OverflowError(self.message)
        vars(error)["site"] = self.site
        raise error

    def __float__(self) -> float:
        return float(self.value) if self.is_known else self.fail()

    __index__ = __bool__ = bit_length = bit_count = fail
    __lt__, __le__, __eq__, __ne__, __ge__, __gt__ = (
        _comparison(getattr(operator, name)) for name in ("lt", "le", "eq", "ne", "ge", "gt")
    )


def _is_known(value: Any) -> bool:
    return isinstance(value, Known) or (isinstance(value, Wide) and value.is_known)


def _bits(value: Any) -> int:
    return value.value if isinstance(value, Wide) else int(value)


class Words(Interpreter):
    INTEGERS = (int, Wide)

    def __init__(self, word: int) -> None:
        super().__init__()
        self.word, (self.low, self.high) = word, word_limits(word)

    def fitted(self, value: int, text: str) -> Any:
        return value if self.low <= value <= self.high else self._wide(value, False, text)

    def constant(self, value: int, text: str) -> Any:
        return Known(value) if self.low <= value <= self.high else self._wide(value, True, text)

    def settled(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return each(self.settled, value)
        return int(value) if isinstance(value, Known | Wide) else value

    def compared(self, value: Any) -> Any:
        return int(value) if isinstance(value, Known) else value  # NumPy takes only `int` as weak

    def argument(self, value: Any) -> Any:
        return _bits(value) if _is_known(value) else self.settled(value)

    def truncated(self, value: Any, text: str) -> Any:
        if isinstance(value, Known | Wide):
            return value
        if abs(value) == math.inf or not self.low <= (whole := int(value)) <= self.high:
            raise OverflowError(f"a float needs more than {self.word} bits as an integer")
        return whole

    def low_bits(self, value: Any) -> int:
        return _bits(value)

    def integers(self, name: str, x: Any, y: Any, text: str) -> Any:
        a, b, are_known = _bits(x), _bits(y), _is_known(x) and _is_known(y)
        grows = {"LShift": b, "Pow": b * a.bit_length()}.get(name, 0)
        if are_known and (name in _RING or b > 0) and grows <= _LARGEST_CONSTANT:
            result = OPERATORS[name](a, b)
            return result if name == "Div" else self.constant(result, text)
        if name == "Mod" and _is_known(y) and 0 < b <= self.high + 1 and b.bit_count() == 1:
            return a % b
        if name == "BitAnd" and any(isinstance(side, int) and side >= 0 for side in (x, y)):
            return a & b
        if name in _RING:
            return self._from_low_bits(OPERATORS[name](a, b), text, x, y)
        if name == "Pow":
            return self._power(x, y, text)
        a, b = a if name == "LShift" else int(x), int(y)
        if name in ("LShift", "RShift") and b < 0:
            raise ValueError(f"negative shift count {b}")
        if name == "LShift":  # a longer shift leaves the same low bits, and overflows just the same
            return self._from_low_bits(a << min(b, 64), text, x)
        if name != "RShift" and b == 0:
            raise ZeroDivisionError("division by zero")
        return float(a) / float(b) if name == "Div" else self.fitted(OPERATORS[name](a, b), text)

    def _power(self, x: Any, y: Any, text: str) -> Any:
        if (exponent := int(y)) < 0:
            if not _is_known(y):
                raise ValueError(f"an integer cannot have the negative power {exponent}")
            if int(x) == 0:
                raise ZeroDivisionError("0 cannot have a negative power")
            return float(x) ** exponent
        if exponent == 0:
            return 1
        if abs(base := _bits(x)) < 2 or exponent <= 64:
            return self._from_low_bits(base**exponent, text, x)
        return self._from_low_bits(pow(base, exponent, 1 << 64) + (1 << 64), text, x)

    def _from_low_bits(self, value: int, text: str, *operands: Any) -> Any:
        """The first operand to have overflowed stays the one to blame."""
        if (first := next((x for x in operands if isinstance(x, Wide)), None)) is None:
            return self.fitted(value, text)
        result = self._wide(value, False, text)
        result.message, result.site = first.message, first.site
        return result

    def _wide(self, value: int, is_known: bool, text: str) -> Wide:
        message = f"`{text}` needs more than {self.word} bits"
        return Wide(value if is_known else value % (1 << 64), is_known, message)
