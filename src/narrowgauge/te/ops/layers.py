"""Matrix products, normalisations and activations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import functions as te
from .. import reductions
from ..nodes import Expr, ReduceAxis
from ..origin import reject
from ..tensors import Tensor, agree, broadcast, reduce_axis, stage, stretched
from .axes import Axes, along, axes_of, expect
from .totals import reduced, total, widened


def dense(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    out_dtype: Any = None,
    name: str = "dense",
) -> Tensor:
    """`x @ weight.T + bias`, along the last axis of `x`."""
    expect(x, weight)
    if x.ndim < 1 or weight.ndim != 2:
        raise ValueError("`dense` takes data [..., inputs] and weights [outputs, inputs]")
    needs = agree(x, -1, weight, 1) + ([] if bias is None else along(bias, weight, [0]))
    k = reduce_axis((0, weight.shape[1]))

    def element(*i: Expr) -> Expr:
        factors = [x(*i[:-1], k), weight[i[-1], k]]
        return total(factors, [k], out_dtype, None if bias is None else bias[i[-1]])

    return stage((*x.shape[:-1], weight.shape[0]), element, name, needs)


def matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: Any = None,
    name: str = "matmul",
) -> Tensor:
    """Products of the matrices in the last two axes. The axes before them are broadcast."""
    expect(a, b)
    if min(a.ndim, b.ndim) < 2:
        raise ValueError("`matmul` takes tensors of two axes or more; see `expand_dims`")
    a_rows, a_inner = (-1, -2) if transpose_a else (-2, -1)
    b_inner, b_columns = (-1, -2) if transpose_b else (-2, -1)
    batch, needs = broadcast([a, b], skip=2)
    k = reduce_axis((0, a.shape[a_inner]))

    def element(*i: Expr) -> Expr:
        *outer, row, column = i
        left = a(*stretched(a.shape[:-2], outer), *((k, row) if transpose_a else (row, k)))
        right = b(*stretched(b.shape[:-2], outer), *((column, k) if transpose_b else (k, column)))
        return total([left, right], [k], out_dtype)

    shape = (*batch, a.shape[a_rows], b.shape[b_columns])
    return stage(shape, element, name, needs + agree(a, a_inner, b, b_inner))


def batch_matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = True,
    out_dtype: Any = None,
    name: str = "batch_matmul",
) -> Tensor:
    """`matmul` with TVM's default, in which `b` is [..., columns, inner]."""
    return matmul(a, b, transpose_a, transpose_b, out_dtype, name)


def _floats(x: Tensor) -> None:
    expect(x)
    if not x.type.is_float:
        reject(f"`{x.name}` is {x.dtype}, but floats are needed here; convert with `.astype`")


def _statistic(
    x: Tensor, axis: Axes, name: str, reduce: Callable[[Any, list[ReduceAxis]], Any]
) -> Callable[[Sequence[Expr]], Expr]:
    """A reduction's stage, as a function of subscripts into `x`."""
    axes, result = axes_of(x, axis), reduced(x, axis, False, name, reduce)
    return lambda i: result[[j for a, j in enumerate(i) if a not in axes]]


def _below_the_top(x: Tensor, axis: Axes, name: str) -> Callable[[Sequence[Expr]], Expr]:
    """Each element less the greatest along the axis, so that `exp` of it cannot overflow."""
    _floats(x)
    # It is quicker to pass a NaN by. That still spoils its row, through the sum.
    greatest = reductions.comm_reducer(
        lambda top, term: te.if_then_else(term > top, term, top),
        lambda dtype: te.const(-math.inf, dtype),
        "max",
    )
    top = _statistic(x, axis, f"{name}_max", lambda i, ks: greatest(x[i], ks))
    return lambda i: widened(x[i]) - top(i)


def softmax(x: Tensor, axis: Axes = -1, name: str = "softmax") -> Tensor:
    shifted = _below_the_top(x, axis, name)
    e = stage(x.shape, lambda *i: te.exp(shifted(i)), f"{name}_exp")
    scale = _statistic(x, axis, f"{name}_scale", lambda i, ks: 1 / reductions.sum(e[i], ks))
    return stage(x.shape, lambda *i: (e[i] * scale(i)).converted(None, x.type), name)


def log_softmax(x: Tensor, axis: Axes = -1, name: str = "log_softmax") -> Tensor:
    shifted = _below_the_top(x, axis, name)
    log_sum = _statistic(
        x, axis, f"{name}_sum", lambda i, ks: te.log(reductions.sum(te.exp(shifted(i)), ks))
    )
    return stage(x.shape, lambda *i: (shifted(i) - log_sum(i)).converted(None, x.type), name)


def layer_norm(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    axis: Axes = -1,
    epsilon: Any = 1e-5,
    name: str = "layer_norm",
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, the last two along the axes."""
    _floats(x)
    axes = axes_of(x, axis)
    needs = [r for vector in (gamma, beta) if vector is not None for r in along(vector, x, axes)]
    count = math.prod(x.shape[a] for a in axes)
    mean = _statistic(
        x, axis, f"{name}_mean", lambda i, ks: reductions.sum(widened(x[i]), ks) / count
    )

    def inverse_deviation(i: Any, ks: list[ReduceAxis]) -> Expr:
        return te.rsqrt(reductions.sum((x[i] - mean(i)) ** 2, ks) / count + epsilon)

    scale = _statistic(x, axis, f"{name}_scale", inverse_deviation)

    def element(*i: Expr) -> Expr:
        value, inner = (x[i] - mean(i)) * scale(i), [i[a] for a in axes]
        value = value if gamma is None else value * gamma[inner]
        return (value if beta is None else value + beta[inner]).converted(None, x.type)

    return stage(x.shape, element, name, needs)


def relu(x: Tensor, name: str = "relu") -> Tensor:
    expect(x)
    return te.maximum(x, 0, name=name)


def gelu(x: Tensor, name: str = "gelu") -> Tensor:
    """In its exact form, with `erf`."""
    _floats(x)

    def element(*i: Expr) -> Expr:
        value = widened(x[i])
        return (0.5 * value * (1 + te.erf(value * math.sqrt(0.5)))).converted(None, x.type)

    return stage(x.shape, element, name)
