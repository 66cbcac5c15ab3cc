"""Reductions along numbered axes."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.types import INT
from .. import reductions as te
from ..dtypes import declared, promote
from ..nodes import Expr, ReduceAxis
from ..tensors import Tensor, reduce_axis, stage
from .axes import Axes, axes_of, replaced, unravel


def reduced(
    x: Tensor, axis: Axes, keepdims: bool, name: str, reduce: Callable[[Any, list[ReduceAxis]], Any]
) -> Tensor:
    """The stage of `reduce(subscripts, reduce axes)`, for subscripts that run over `x`."""
    axes = sorted(axes_of(x, axis))
    ks = {a: reduce_axis((0, x.shape[a]), f"k{a}") for a in axes}
    shown = [a for a in range(x.ndim) if keepdims or a not in axes]

    def element(*i: Expr) -> Any:
        index = dict(zip(shown, i, strict=True)) | ks
        return reduce([index[a] for a in range(x.ndim)], list(ks.values()))

    return stage([1 if a in axes else x.shape[a] for a in shown], element, name)


def widened(term: Expr) -> Expr:
    """16-bit floats are too coarse to add up in."""
    return term.astype("float32") if term.type.is_float and term.type.bits == 16 else term


def total(
    factors: Sequence[Expr], axes: Sequence[ReduceAxis], dtype: Any, bias: Expr | None = None
) -> Expr:
    """The sum of a product, and a bias. It is of `dtype`, or else of the type that those have."""
    natural = functools.reduce(promote, (e.type for e in (*factors, bias) if e is not None), INT)
    wanted = natural if dtype is None else declared(dtype)
    if wanted.is_float:  # integers are exact, whatever their dtypes
        factors = [widened(factor.converted(None, wanted)) for factor in factors]
    result = te.sum(functools.reduce(operator.mul, factors), axes)
    return (result if bias is None else result + bias).converted(None, wanted)


def sum(
    x: Tensor, axis: Axes = None, keepdims: bool = False, dtype: Any = None, name: str = "sum"
) -> Tensor:
    """In the dtype of `x` unless another is given. Booleans are counted."""
    return reduced(x, axis, keepdims, name, lambda i, ks: total([x[i]], ks, dtype))


def mean(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "mean") -> Tensor:
    def average(i: Any, ks: list[ReduceAxis]) -> Expr:
        count = math.prod(k.stop for k in ks)
        return (te.sum(widened(x[i]), ks) * 1.0 / count).converted(None, (x[i] / 1).type)

    return reduced(x, axis, keepdims, name, average)


def _operator(default: str, reduce: Callable[[Expr, list[ReduceAxis]], Expr]) -> Any:
    def apply(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = default) -> Tensor:
        return reduced(x, axis, keepdims, name, lambda i, ks: reduce(x[i], ks))

    apply.__name__ = apply.__qualname__ = default
    apply.__doc__ = f"`np.{default}`, of a tensor."
    return apply


_conjunction = te.comm_reducer(lambda a, b: a & b, lambda _: True, "all")
_disjunction = te.comm_reducer(lambda a, b: a | b, lambda _: False, "any")
prod, min, max = _operator("prod", te.prod), _operator("min", te.min), _operator("max", te.max)
all = _operator("all", lambda term, ks: _conjunction(term.astype(bool), ks))
any = _operator("any", lambda term, ks: _disjunction(term.astype(bool), ks))


def argmin(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "argmin") -> Tensor:
    """Over several axes, the position counts through them in row-major order."""
    return _position(te.argmin, x, axis, keepdims, name)


def argmax(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "argmax") -> Tensor:
    """Over several axes, the position counts through them in row-major order."""
    return _position(te.argmax, x, axis, keepdims, name)


def _position(
    find: Callable[..., Expr], x: Tensor, axis: Axes, keepdims: bool, name: str
) -> Tensor:
    axes = sorted(axes_of(x, axis))
    shape = [x.shape[a] for a in axes]
    k = reduce_axis((0, math.prod(shape)))
    flat = dict(zip(axes, unravel(k, shape), strict=True))
    return reduced(x, axis, keepdims, name, lambda i, _: find(x[replaced(i, flat)], k))
