"""`ng.blas` beside the library call that it makes, on inputs whose integers all fit.

The direct call is a bare `ctypes` one, with its addresses worked out beforehand.
"""

import ctypes
import statistics
import sys

import numpy as np
import scipy_openblas32
from measure import seconds
from report import table, times

from narrowgauge import blas

ROW_MAJOR, PLAIN = 101, 111
TURNS = 9
# Elements in a vector, and on a side of gemv's and gemm's matrices.
SIZES = {"small": (16, 8, 8), "large": (2**26, 8192, 2048)}


def direct(name, dtype, *arguments):
    real, letter = (ctypes.c_float, "s") if dtype == "float32" else (ctypes.c_double, "d")
    symbol = f"i{letter}amax" if name == "iamax" else letter + name
    routine = scipy_openblas32.dll["scipy_cblas_" + symbol]
    routine.restype = ctypes.c_size_t if name == "iamax" else real
    kinds = {int: ctypes.c_int, float: real, np.ndarray: ctypes.c_void_p}
    routine.argtypes = [kinds[type(value)] for value in arguments]
    values = [value.ctypes.data if type(value) is np.ndarray else value for value in arguments]
    return lambda: routine(*values)


def cases(dtype, n, v, m):
    """Each routine's name, our call, the library's arguments, and the array that is written."""
    random = np.random.default_rng(0).random
    x, y = random(n, dtype), random(n, dtype)
    x[n // 2] = 2  # the library's iamax takes longer the later its answer lies
    yield "dot", lambda: blas.dot(x, y), (n, x, 1, y, 1), None
    yield "nrm2", lambda: blas.nrm2(x), (n, x, 1), None
    yield "asum", lambda: blas.asum(x), (n, x, 1), None
    yield "iamax", lambda: blas.iamax(x), (n, x, 1), None
    yield "axpy", lambda: blas.axpy(0.5, x, y), (n, 0.5, x, 1, y, 1), y
    yield "scal", lambda: blas.scal(-1.0, y), (n, -1.0, y, 1), y
    w, p, q = random((v, v), dtype), random(v, dtype), random(v, dtype)
    arguments = (ROW_MAJOR, PLAIN, v, v, 1.0, w, v, p, 1, 0.0, q, 1)
    yield "gemv", lambda: blas.gemv(w, p, q), arguments, q
    a, b, c = random((3, m, m), dtype)
    arguments = (ROW_MAJOR, PLAIN, PLAIN, m, m, m, 1.0, a, m, b, m, 0.0, c, m)
    yield "gemm", lambda: blas.gemm(a, b, c), arguments, c


def outcome(run, written):
    """A call's result, with what it wrote put back as it was."""
    if written is None:
        return run()
    before = written.copy()
    run()
    after, written[...] = written.copy(), before
    return after


def compare(name, dtype, ours, arguments, written):
    theirs = direct(name, dtype, *arguments)
    # The direct call's long float32 sums are the less accurate ones.
    tolerance = {"iamax": 0, "dot": 1e-2, "asum": 1e-2}.get(name, 1e-5)
    if not np.allclose(outcome(ours, written), outcome(theirs, written), rtol=tolerance, atol=0):
        sys.exit(f"{name} of {dtype}: the results differ")
    turns = [(seconds(ours), seconds(theirs)) for _ in range(TURNS)]
    medians = [f"{statistics.median(column) * 1e6:,.1f}" for column in zip(*turns, strict=True)]
    return [*medians, times(statistics.median(mine / other for mine, other in turns))]


if __name__ == "__main__":
    for size in sys.argv[1:] or SIZES:
        rows = [
            [name, dtype, *compare(name, dtype, *case)]
            for dtype in ("float32", "float64")
            for name, *case in cases(dtype, *SIZES[size])
        ]
        table([size, "dtype", "ng.blas, µs", "direct, µs", "ng.blas / direct"], rows)
