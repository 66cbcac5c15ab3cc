"""The operators and conversions, on numbers and on whole arrays, for integers of any size."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import floats
from .arrays import MACHINE_NUMBERS, Array, exact

# By the names of their nodes in `ast`.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "Pow": operator.pow,
    "LShift": operator.lshift, "RShift": operator.rshift, "BitAnd": operator.and_,
    "BitOr": operator.or_, "BitXor": operator.xor, "MatMult": operator.matmul,
    "UAdd": operator.pos, "USub": operator.neg, "Invert": operator.invert,
}  # fmt: skip
_COMPARISONS = {
    "Lt": operator.lt, "LtE": operator.le, "Eq": operator.eq,
    "Gt": operator.gt, "GtE": operator.ge, "NotEq": operator.ne,
}  # fmt: skip
_INEXACT = (float, complex, np.generic)  # bfloat16 is no `np.inexact`


class Operators:
    """`text` is always the source of what is being computed."""

    INTEGERS: tuple[type, ...] = (int,)

    # These six are for a subclass that minds how large integers get.

    def integers(self, name: str, x: Any, y: Any, text: str) -> Any:
        return self.fitted(OPERATORS[name](x, y), text)

    def fitted(self, value: int, text: str) -> Any:
        """An integer that has just been computed."""
        return value

    def constant(self, value: int, text: str) -> Any:
        return self.fitted(value, text)

    def truncated(self, value: Any, text: str) -> Any:
        return self.fitted(int(value), text)

    def settled(self, value: Any) -> Any:
        """A value of which every bit is needed."""
        return value

    def compared(self, value: Any) -> Any:
        return value

    def binary(self, name: str, x: Any, y: Any, text: str) -> Any:
        if isinstance(x, self.INTEGERS) and isinstance(y, self.INTEGERS):
            if type(x) is type(y) is bool and name.startswith("Bit"):
                return OPERATORS[name](x, y)
            return self.integers(name, x, y, text)
        if type(x) is type(y) and isinstance(x, np.floating):
            return OPERATORS[name](x, y)
        if isinstance(x, MACHINE_NUMBERS) or isinstance(y, MACHINE_NUMBERS):
            return self.binary(name, exact(x, self), exact(y, self), text)
        if isinstance(x, Array) or isinstance(y, Array):
            return self._on_arrays(name, self.as_array(x), self.as_array(y), text)
        if isinstance(x, _INEXACT) or isinstance(y, _INEXACT):
            return floats.operate(OPERATORS[name], x, y)
        return OPERATORS[name](x, y)

    def unary(self, name: str, x: Any, text: str) -> Any:
        x = exact(x, self)
        if name == "Invert" and (type(x) is bool or (isinstance(x, Array) and x.dtype == bool)):
            return exact(np.logical_not(x), self, text)
        if self.is_whole(x):
            start = self.constant(-1 if name == "Invert" else 0, text)
            return self.binary("Add" if name == "UAdd" else "Sub", start, x, text)
        return exact(OPERATORS[name](x.array if isinstance(x, Array) else x), self, text)

    def converted(self, value: Any, dtype: np.dtype, what: str = "") -> Any:
        if dtype.kind not in "iu":
            return bool(value) if dtype.kind == "b" else floats.strengthened(value, dtype)
        whole = value if type(value) is int else int(self.truncated(value, ""))
        if whole not in _holds(dtype):
            raise OverflowError(f"{whole} does not fit {dtype}{what}")
        return whole

    def is_whole(self, x: Any) -> bool:
        return x.home.kind in "biu" if isinstance(x, Array) else isinstance(x, self.INTEGERS)

    def as_array(self, x: Any) -> Any:
        """Beside an array, a tuple is one too."""
        return exact(np.array(self.settled(x)), self) if isinstance(x, tuple | list) else x

    def mapped(self, function: Callable[..., Any], text: str, *operands: Any) -> Any:
        """`function` of each element of some integers and arrays of them."""
        if not any(isinstance(x, Array) for x in operands):
            return function(*operands)
        return self.computed(np.frompyfunc(function, len(operands), 1), text, *operands)

    def computed(self, function: Callable[..., Any], text: str, *operands: Any) -> Any:
        """One of NumPy's functions, given Python's integers in place of its own."""
        result = function(*map(_objects, operands))
        if not isinstance(result, np.ndarray):
            return self.fitted(result, text) if type(result) is int else result
        if result.size and isinstance(first := result.flat[0], float | bool):
            return Array(result.astype(type(first)), self, text)
        formula = Array(result, self, text)
        if any(isinstance(x, Array) and x.home == np.uint64 for x in operands):
            formula.home = np.dtype(np.uint64)
        return formula

    def _on_arrays(self, name: str, x: Any, y: Any, text: str) -> Any:
        operation = _COMPARISONS.get(name) or OPERATORS[name]
        if not (self.is_whole(x) and self.is_whole(y)):
            kind = floats.common_type(x, y)
            result = operation(floats.strengthened(x, kind), floats.strengthened(y, kind))
            return exact(result, self, text)
        if name == "MatMult":
            return self.computed(np.matmul, text, x, y)
        if name in _COMPARISONS:
            return exact(operation(_objects(x), _objects(y)), self, text)
        result = self.mapped(lambda a, b: self.binary(name, a, b, text), text, x, y)
        return result.kept(np.float64) if name == "Div" else result


def _objects(x: Any) -> np.ndarray:
    if isinstance(x, Array):
        return x.array.astype(object)
    (boxed := np.empty((), object))[()] = x
    return boxed


@functools.cache
def _holds(dtype: np.dtype) -> range:
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
