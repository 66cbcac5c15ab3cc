"""The functions of Python, `math`, `cmath` and NumPy that kernels may call, and attributes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import numpy_dtype
from ...ir.expr import ONE, ZERO, Const, Expr
from ...ir.types import BOOL
from .. import arrays, prelude, sequences
from ..builder import Builder
from ..formulas import mapped
from ..numbers import integer
from ..values import Complex, Formula, Record, Value, View, describe, is_array
from ..views import size
from . import imaginary, loops, making, reductions  # noqa: F401 (each fills the table)
from .scalars import INFIX, cast
from .table import ELEMENTWISE, HANDLERS, READERS, Handler, dtype

__all__ = ["HANDLERS", "INFIX", "Method", "attribute", "called", "cast", "dtype"]

_ARRAY_METHODS = """
    sum prod min max argmin argmax mean var std any all cumsum dot trace searchsorted
    copy astype reshape ravel transpose clip round conj conjugate
""".split()


class Method:
    """A function with its first argument bound: one of the table's, or else one to inline."""

    def __init__(self, function: Any, owner: Value) -> None:
        self.function, self.owner = function, owner


def _fill(b: Builder, view: View, value: Value) -> None:
    arrays.assign(b, view, value, view.buffer.name)


HANDLERS |= {np.ndarray.fill: _fill, np.ndarray.flatten: making.flatten}
HANDLERS[int.bit_length] = lambda b, x: b.inline(prelude.bit_length, integer(b, x))


def called(b: Builder, function: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
    """A call of a function in the table. Its positional arguments may be formulas."""
    handler: Handler = partial(HANDLERS[function], b, **keywords)
    match args:
        case [View() as view] if not (view.paired and view.folds):
            if function is np.real or (function is np.imag and view.paired):
                return attribute(b, view, function.__name__)
    if function in ELEMENTWISE or (isinstance(function, np.ufunc) and not function.signature):
        if any(map(is_array, args)) or (function is not abs and tuple in map(type, args)):
            if any(map(is_array, keywords.values())):
                b.reject("pass arrays by position here, and assign the result with `out[:] = ...`")
            args = [loops.array(b, x) if isinstance(x, tuple) else x for x in args]
            return mapped(b, handler, *args)
    return handler(*(args if function in READERS else [arrays.kept(b, arg) for arg in args]))


def attribute(b: Builder, value: Value, name: str) -> Value:
    if isinstance(value, Formula) and name not in (*_ARRAY_METHODS, "real", "imag"):
        value = arrays.kept(b, value)
    match value, name:
        case View(), "shape":
            return value.shape
        case View(), "ndim":
            return Const(len(value.axes))
        case View(), "size":
            return size(b, value.shape)
        case View(), "dtype":
            return numpy_dtype(value.dtype)
        case View(), "itemsize":
            return Const(value.dtype.size)
        case View(), "T":
            return replace(value, axes=value.axes[::-1])
        case View(), "flat":
            return sequences.elements(b, value)
        case View(), "fill" | "flatten":
            return Method(getattr(np.ndarray, name), value)
        case View(paired=True), "real" | "imag":
            if value.folds:
                b.reject(f"take `.{name}` before reshaping, or use `np.{name}(...)` for a copy")
            part = ZERO if name == "real" else ONE
            return replace(value, origin=(*value.origin, part), paired=False)
        case View(paired=False), "real":
            return value
        case View(paired=False), "conj" | "conjugate":
            return Method(np.asarray, value)
        case View() | Formula() | Expr() | Complex(), "real" | "imag":
            return called(b, getattr(np, name), [value], {})
        case View() | Formula(), _ if name in _ARRAY_METHODS:
            return Method(getattr(np, name), value)
        case Expr() | Complex(), "conjugate" | "conj" | "astype":
            return Method(getattr(np, name), value)
        case Expr(), "bit_count" | "bit_length" if value.type != BOOL:
            return Method(np.bitwise_count if name == "bit_count" else int.bit_length, value)
        case Record(), _ if name in value.fields:
            return value[value.fields.index(name)]
    b.reject(f"`.{name}` of {describe(value)} is not supported; see docs/language.md for what is")
