"""Python's operators and NumPy's ufuncs, for expressions and for whole tensors alike."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..intrinsics import Symbolic
from ..ir.types import Type
from .dtypes import declared
from .origin import reject


def _forward(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, *others: self.apply(ufunc, self, *others)


def _reflected(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: self.apply(ufunc, other, self)


def _both(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(ufunc), _reflected(ufunc)


class Operand(Symbolic):
    @staticmethod
    @abstractmethod
    def apply(ufunc: np.ufunc, *operands: Any) -> Any: ...

    __add__, __radd__ = _both(np.add)
    __sub__, __rsub__ = _both(np.subtract)
    __mul__, __rmul__ = _both(np.multiply)
    __truediv__, __rtruediv__ = _both(np.divide)
    __floordiv__, __rfloordiv__ = _both(np.floor_divide)
    __mod__, __rmod__ = _both(np.mod)
    __pow__, __rpow__ = _both(np.power)
    __lshift__, __rlshift__ = _both(np.left_shift)
    __rshift__, __rrshift__ = _both(np.right_shift)
    __and__, __rand__ = _both(np.bitwise_and)
    __or__, __ror__ = _both(np.bitwise_or)
    __xor__, __rxor__ = _both(np.bitwise_xor)
    __lt__, __gt__ = _forward(np.less), _forward(np.greater)
    __le__, __ge__ = _forward(np.less_equal), _forward(np.greater_equal)
    __eq__ = equal = _forward(np.equal)
    __ne__ = _forward(np.not_equal)
    __neg__, __invert__, __abs__ = _forward(np.negative), _forward(np.invert), _forward(np.abs)
    # Sets and dicts try `is` before `==`, and no two objects share this hash.
    __hash__ = object.__hash__

    def __pos__(self) -> Any:
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            reject(f"`np.{ufunc.__name__}` takes only operands here; reduce with `te.sum` and kin")
        return self.apply(ufunc, *operands)

    def astype(self, dtype: Any) -> Any:
        """This as data of a dtype. An integer that does not fit raises `OverflowError`."""
        return self.converted(None, declared(dtype))

    @abstractmethod
    def converted(self, conversion: Callable[..., Any] | None, dtype: Type) -> Any: ...

    def __bool__(self) -> NoReturn:
        reject(
            f"`{self}` is neither true nor false until the kernel runs; in place of `if`, `and`, "
            "`or`, `not`, `a < b < c`, `min` and `max`, use `te.if_then_else`, `te.all`, `te.any`, "
            "`~`, `te.min` and `te.max`"
        )

    def __matmul__(self, other: Any) -> NoReturn:
        reject("`@` is not supported; use `te.ops.matmul`")

    def __index__(self) -> NoReturn:
        reject(
            f"`{self}` is not a Python number; convert it with `.astype`, call `te.exp` for "
            "`math.exp`, loop with `te.reduce_axis`, and look values up in a placeholder"
        )

    __round__ = __index__
