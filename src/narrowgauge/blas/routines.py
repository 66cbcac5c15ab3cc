"""The routines as users call them. Each array that is written is returned as it was given."""

from typing import Any

import numpy as np

from . import openblas, products, vectors
from .operands import array, matrix, output, overlap, real, vector


def dot(x: Any, y: Any) -> float:
    """The sum of `x[i] * y[i]`."""
    x = array("x", x, 1)
    y = array("y", y, 1, x)
    _same_length(x, y)
    return vectors.dot(openblas.library(x.dtype), vector(x), vector(y))


def nrm2(x: Any) -> float:
    """The Euclidean norm. No square overflows or underflows on the way."""
    x = array("x", x, 1)
    return vectors.nrm2(openblas.library(x.dtype), vector(x))


def asum(x: Any) -> float:
    """The sum of magnitudes."""
    x = array("x", x, 1)
    return vectors.asum(openblas.library(x.dtype), vector(x))


def iamax(x: Any) -> int:
    """The position, from zero, of the first NaN, or else of the first largest magnitude."""
    x = array("x", x, 1)
    if not len(x):
        raise ValueError("`x` is empty, so it has no largest element")
    return vectors.iamax(openblas.library(x.dtype), vector(x))


def axpy(alpha: Any, x: Any, y: Any) -> Any:
    """`y += alpha * x`, in place. Returns `y`."""
    alpha, x = real("alpha", alpha), array("x", x, 1)
    out = output("y", y, 1, x)
    _same_length(x, out)
    if overlap(x, out) and vector(x) != vector(out):
        x = x.copy()
    vectors.axpy(openblas.library(x.dtype), alpha, vector(x), vector(out))
    return y


def scal(alpha: Any, x: Any) -> Any:
    """`x *= alpha`, in place. Returns `x`."""
    alpha, out = real("alpha", alpha), output("x", x, 1)
    vectors.scal(openblas.library(out.dtype), alpha, vector(out))
    return x


def gemv(a: Any, x: Any, y: Any = None, *, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
    """`y = alpha * a @ x + beta * y`, in place or in a new array. Returns `y`."""
    return _product(alpha, a, x, beta, y, ndim=1)


def gemm(a: Any, b: Any, c: Any = None, *, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
    """`c = alpha * a @ b + beta * c`, in place or in a new array. Returns `c`."""
    return _product(alpha, a, b, beta, c, ndim=2)


def _same_length(x: np.ndarray, y: np.ndarray) -> None:
    if len(x) != len(y):
        raise ValueError(f"`x` has {len(x)} elements but `y` has {len(y)}")


def _product(alpha: Any, a: Any, b: Any, beta: Any, c: Any, ndim: int) -> Any:
    b_name, c_name = ("x", "y") if ndim == 1 else ("b", "c")
    alpha, beta, a = real("alpha", alpha), real("beta", beta), array("a", a, 2)
    b = array(b_name, b, ndim, a)
    if a.shape[1] != len(b):
        raise ValueError(f"`a` of shape {a.shape} cannot multiply `{b_name}` of shape {b.shape}")
    shape = (len(a), *b.shape[1:])
    if c is None:
        if beta:
            raise ValueError(f"beta is {beta}, but there is no `{c_name}` for it to scale")
        c = out = work = np.empty(shape, a.dtype)
    else:
        out = output(c_name, c, ndim, a)
        if out.shape != shape:
            raise ValueError(f"`{c_name}` has shape {out.shape}, but the product has {shape}")
        work = out.copy("K") if overlap(a, out) or overlap(b, out) else out
    products.multiply(openblas.library(a.dtype), alpha, matrix(a), matrix(b), beta, matrix(work))
    if work is not out:
        out[...] = work
    return c
