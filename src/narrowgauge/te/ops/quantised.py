"""To and from integers that stand for `(q - zero_point) * scale`.

Each parameter is a number, an expression, a tensor with no axes, or a vector along `axis`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...intrinsics import saturate
from .. import functions as te
from ..nodes import Expr, lift
from ..tensors import Tensor, integer, stage
from .axes import along, axes_of, expect
from .totals import widened


def _with_parameters(
    x: Tensor, parameters: Sequence[Any], axis: int, name: str, formula: Callable[..., Expr]
) -> Tensor:
    expect(x)
    vectors = {p for p in parameters if isinstance(p, Tensor) and p.ndim}
    needs = [r for p in parameters if p in vectors for r in along(p, x, axes_of(x, axis))]

    def element(*i: Expr) -> Expr:
        return formula(x[i], *(p[i[axis]] if p in vectors else lift(p) for p in parameters))

    return stage(x.shape, element, name, needs)


def quantise(
    x: Tensor,
    scale: Any,
    zero_point: Any = 0,
    dtype: Any = "int8",
    axis: int = -1,
    name: str = "quantise",
) -> Tensor:
    """`round(x / scale) + zero_point`, saturated. Ties go to the even number."""

    def formula(value: Expr, scale: Expr, zero_point: Expr) -> Expr:
        steps = te.round(widened(value) / scale)
        return saturate(
            steps + integer(zero_point, "a zero point").converted(None, steps.type), dtype
        )

    return _with_parameters(x, (scale, zero_point), axis, name, formula)


def dequantise(
    x: Tensor,
    scale: Any,
    zero_point: Any = 0,
    dtype: Any = "float32",
    axis: int = -1,
    name: str = "dequantise",
) -> Tensor:
    """`(x - zero_point) * scale`."""

    def formula(value: Expr, scale: Expr, zero_point: Expr) -> Expr:
        steps = value - integer(zero_point, "a zero point")
        return (steps.converted(None, widened(te.const(0, dtype)).type) * scale).astype(dtype)

    return _with_parameters(x, (scale, zero_point), axis, name, formula)


def requantise(
    x: Tensor,
    multiplier: Any,
    shift: Any,
    zero_point: Any = 0,
    dtype: Any = "int8",
    axis: int = -1,
    name: str = "requantise",
) -> Tensor:
    """`round(x * multiplier / 2**shift) + zero_point` in exact integers, saturated. Ties go up."""

    def formula(*numbers: Expr) -> Expr:
        value, multiplier, shift, zero_point = (integer(n, "each operand") for n in numbers)
        return saturate(((value * multiplier + (1 << shift >> 1)) >> shift) + zero_point, dtype)

    return _with_parameters(x, (multiplier, shift, zero_point), axis, name, formula)


def fixed_point(scale: Any) -> tuple[Any, Any]:
    """The int32 multiplier and shift with which `requantise` scales by a number, or by an array."""
    scale = np.asarray(scale, np.float64)
    if not np.all(np.abs(scale) <= 2**30):
        raise ValueError(f"a scale must lie within 2^30 of zero, but this is {scale}")
    shift = np.clip(30 - np.frexp(scale)[1], 0, 62).astype(np.int32)
    return np.rint(np.ldexp(scale, shift)).astype(np.int32), shift
