"""Calls of Python's and NumPy's functions. Most mean what they always do."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import intrinsics
from . import floats
from .arrays import Array, exact, plain
from .operators import Operators

_OPERATORS: dict[Any, str] = {
    np.add: "Add", np.subtract: "Sub", np.multiply: "Mult", np.divide: "Div",
    np.floor_divide: "FloorDiv", np.mod: "Mod", np.power: "Pow", pow: "Pow",
    np.left_shift: "LShift", np.right_shift: "RShift", np.bitwise_and: "BitAnd",
    np.bitwise_or: "BitOr", np.bitwise_xor: "BitXor",
}  # fmt: skip
# NumPy would give these a machine's integers.
_ON_INTEGERS: dict[Any, Callable[..., Any]] = {
    np.minimum: min, np.fmin: min, np.maximum: max, np.fmax: max, np.abs: abs, np.round: round,
    np.around: round, np.floor: int, np.ceil: int, np.trunc: int, np.gcd: math.gcd,
    np.lcm: math.lcm, np.bitwise_count: int.bit_count, np.sign: lambda x: (x > 0) - (x < 0),
    np.clip: lambda x, low, high: min(max(x, low), high), np.where: lambda c, x, y: x if c else y,
}  # fmt: skip
# These add up or multiply the elements of so many arrays.
_TOTALS: dict[Any, int] = {
    np.sum: 1, np.prod: 1, np.cumsum: 1, np.trace: 1,
    np.dot: 2, np.matmul: 2, np.outer: 2, np.cross: 2,
}  # fmt: skip
_FOLDS: dict[Any, tuple[str, int]] = {sum: ("Add", 0), math.prod: ("Mult", 1)}
_FILLED: dict[Any, int] = {np.array: 0, np.asarray: 0, np.full: 1, np.full_like: 1}  # by which
_NOT_FLOATS = "ceil comb factorial floor gcd isclose isfinite isinf isnan isqrt lcm perm trunc"


class Library(Operators):
    def argument(self, value: Any) -> Any:
        """A value that is given to a library."""
        return value

    def low_bits(self, value: Any) -> int:
        return value

    def call(self, function: Any, text: str, /, *args: Any, **options: Any) -> Any:
        match args := exact(args, self):
            case (x, y) if function in _OPERATORS:
                return self.binary(_OPERATORS[function], x, y, text)
            case (x, y) if function is divmod:
                return self.binary("FloorDiv", x, y, text), self.binary("Mod", x, y, text)
            case (x,) if function is np.square:
                return self.binary("Mult", x, x, text)
            case (x,) if function is np.negative or function is np.invert:
                return self.unary("USub" if function is np.negative else "Invert", x, text)
            case (Array(),) if function is abs:
                function = np.abs
            case (x,) if function is int:
                return self.truncated(x, text)
            case (x, *rest) if function is intrinsics.wrap:
                return function(self.low_bits(self.truncated(x, text)), *rest, **options)
            case (x,) if isinstance(function, type) and issubclass(function, np.generic):
                return self._cast(x, function)
            case (x, dtype) if function is np.astype:
                return self._cast(x, dtype)
            case (items, *rest) if function in _FOLDS:
                return self._fold(function, text, items, *rest, **options)
        options = {name: plain(self.argument(value)) for name, value in options.items()}
        result = self._plainly(function, text, [*map(self.argument, args)], options)
        return self.fitted(result, text) if type(result) is int else result

    def _cast(self, x: Any, dtype: Any) -> Any:
        x = self.as_array(x)
        return x.kept(dtype) if isinstance(x, Array) else self.converted(x, np.dtype(dtype))

    def _fold(self, function: Any, text: str, items: Any, start: Any = None) -> Any:
        name, identity = _FOLDS[function]
        total = identity if start is None else start
        for item in items:
            total = self.settled(self.binary(name, total, item, text))
        return total

    def _plainly(self, function: Any, text: str, args: list[Any], options: dict[str, Any]) -> Any:
        home = str(getattr(function, "__module__", None))
        if function is complex or home in ("math", "cmath"):
            if function.__name__ not in _NOT_FLOATS.split():
                return floats.from_math(function, *args)
        elif isinstance(function, np.ufunc) or home.startswith("numpy"):
            return self._from_numpy(function, text, args, options)
        return exact(function(*args, **options), self, text)

    def _from_numpy(self, function: Any, text: str, args: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(function, np.ufunc) or function in _ON_INTEGERS or function in _TOTALS:
            return self._arithmetic(function, text, args, named)
        if function is np.mean and self.is_whole(x := self.as_array(args[0])):
            total = self._arithmetic(np.sum, text, args, named)
            return self.binary("Div", total, x.size // max(np.size(total), 1), text)
        try:
            result = function(*plain(args), **named)
        except ValueError as error:
            if "too big" in str(error):  # NumPy's word for a size past the address space
                raise MemoryError(f"cannot allocate `{text}`") from None
            raise
        for arg in args:
            if isinstance(arg, Array) and np.may_share_memory(result, arg.array):
                return arg.part(result)
        result = exact(result, self, text)
        if function in _FILLED and not isinstance(args[0], range):  # NumPy wraps what does not fit
            result[...] = [*args, *named.values()][_FILLED[function]]
        return result

    def _arithmetic(self, function: Any, text: str, args: list[Any], named: dict[str, Any]) -> Any:
        count = _TOTALS.get(function, 1 if function in (np.round, np.around, np.ldexp) else 3)
        first = function is np.where  # its condition has no part in the result's type
        operands = [*map(self.as_array, args[first:count])]

        def applied(*numbers: Any) -> Any:
            return function(*plain(args[:first]), *numbers, *plain(args[count:]), **named)

        if all(map(self.is_whole, operands)):
            if function in _TOTALS:
                return self.computed(
                    applied, text, *(self.unary("UAdd", x, text) for x in operands)
                )
            if on_integers := _ON_INTEGERS.get(function):
                return self.mapped(lambda *xs: on_integers(*self.settled(xs), **named), text, *args)
            if isinstance(function, np.ufunc) and function.types[0].endswith("?"):  # a test
                return exact(applied(*plain(operands)), self, text)
        kind = floats.common_type(*operands)
        result = applied(*(floats.strengthened(x, kind) for x in operands))[()]
        is_weak = kind is float and function in _ON_INTEGERS and not np.ndim(result)
        return float(result) if is_weak else exact(result, self, text)
