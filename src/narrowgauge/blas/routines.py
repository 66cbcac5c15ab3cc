"""The routines as users call them. Each array that is written is returned as it was given."""

from typing import Any

import numpy as np

from ..errors import TargetError
from ..runtime.devices.placed import DeviceArray, Placed, new_array
from . import openblas, products, vectors
from .library import Library
from .operands import array, matrix, output, overlap, real, vector


def dot(x: Any, y: Any) -> float:
    """The sum of `x[i] * y[i]`."""
    x = array("x", x, 1)
    y = array("y", y, 1, x)
    _same_length(x, y)
    return vectors.dot(_library(x, y), vector(x), vector(y))


def nrm2(x: Any) -> float:
    """The Euclidean norm. No square overflows or underflows on the way."""
    x = array("x", x, 1)
    return vectors.nrm2(_library(x), vector(x))


def asum(x: Any) -> float:
    """The sum of magnitudes."""
    x = array("x", x, 1)
    return vectors.asum(_library(x), vector(x))


def iamax(x: Any) -> int:
    """The position, from zero, of the first NaN, or else of the first largest magnitude."""
    x = array("x", x, 1)
    if not len(x):
        raise ValueError("`x` is empty, so it has no largest element")
    return vectors.iamax(_library(x), vector(x))


def axpy(alpha: Any, x: Any, y: Any) -> Any:
    """`y += alpha * x`, in place. Returns `y`."""
    alpha, x = real("alpha", alpha), array("x", x, 1)
    out = output("y", y, 1, x)
    _same_length(x, out)
    library = _library(x, out)
    if overlap(x, out) and vector(x) != vector(out):
        with products.blank(library, matrix(x)) as copy:
            library.copy(matrix(x), copy)
            vectors.axpy(library, alpha, copy.column(0), vector(out))
    else:
        vectors.axpy(library, alpha, vector(x), vector(out))
    return y


def scal(alpha: Any, x: Any) -> Any:
    """`x *= alpha`, in place. Returns `x`."""
    alpha, out = real("alpha", alpha), output("x", x, 1)
    vectors.scal(_library(out), alpha, vector(out))
    return x


def gemv(a: Any, x: Any, y: Any = None, *, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
    """`y = alpha * a @ x + beta * y`, in place or in a new array. Returns `y`."""
    return _product(alpha, a, x, beta, y, ndim=1)


def gemm(a: Any, b: Any, c: Any = None, *, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
    """`c = alpha * a @ b + beta * c`, in place or in a new array. Returns `c`."""
    return _product(alpha, a, b, beta, c, ndim=2)


def _library(*arrays: np.ndarray) -> Library:
    """The one for where the arrays are. On a GPU it works on the stream of the last."""
    last = arrays[-1]
    if Placed not in map(type, arrays):
        return openblas.library(last.dtype)
    places = {str(getattr(each, "where", "cpu")) for each in arrays}
    if len(places) > 1:
        raise TargetError(f"the arrays are on {' and '.join(sorted(places))}; move them to one")
    assert isinstance(last, Placed) and last.where and last.where.target.gpu
    if last.where.target.gpu.driver != "cuda":
        raise TargetError(f"the arrays are on {last.where}; ng.blas runs on the CPU and on CUDA")
    from . import cublas

    for stream in {getattr(each, "stream", None) or 0 for each in arrays} - {last.stream or 0}:
        last.where.device.wait(stream)
    return cublas.library(last.dtype, last.where, last.stream or 0)


def _new(shape: tuple[int, ...], like: np.ndarray) -> Any:
    if not isinstance(like, Placed) or not like.where:
        return np.empty(shape, like.dtype)
    return DeviceArray(new_array(shape, like.dtype, False, like.where.device, 0), like.where)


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
    if c is None and beta:
        raise ValueError(f"beta is {beta}, but there is no `{c_name}` for it to scale")
    out = output(c_name, c := _new(shape, a) if c is None else c, ndim, a)
    if out.shape != shape:
        raise ValueError(f"`{c_name}` has shape {out.shape}, but the product has {shape}")
    library, result = _library(a, b, out), matrix(out)
    if overlap(a, out) or overlap(b, out):
        with products.blank(library, result) as copy:
            library.copy(result, copy)
            products.multiply(library, alpha, matrix(a), matrix(b), beta, copy)
            library.copy(copy, result)
    else:
        products.multiply(library, alpha, matrix(a), matrix(b), beta, result)
    return c
