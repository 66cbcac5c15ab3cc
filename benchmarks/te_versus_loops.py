"""Tensor expressions with symbolic shapes, beside the same work written as loops.

python benchmarks/te_versus_loops.py [NAME ...]
"""

import statistics
import sys
from functools import partial

import core_kernels as core
import numpy as np
import tuned_kernels as tuned
from measure import seconds
from report import table, times

import narrowgauge as ng
from narrowgauge import te
from narrowgauge.te import ops

TURNS = 9


def scaled_sum(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = abs(a[i, j] * 0.5 + b[j]) - 1


def row_argmax(x, out):
    """With NumPy's meaning, which `te.argmax` has too: the first NaN wins."""
    for i in range(x.shape[0]):
        best, at, nan_at = x[i, 0], 0, x.shape[1]
        for j in range(x.shape[1]):
            if x[i, j] > best:
                best, at = x[i, j], j
            if x[i, j] != x[i, j]:
                nan_at = min(nan_at, j)
        out[i] = nan_at if nan_at < x.shape[1] else at


def convolved(x, w):
    _, height, width = x.shape
    c, di, dj = (te.reduce_axis((0, extent)) for extent in w.shape[1:])
    shape = (w.shape[0], height - w.shape[2] + 1, width - w.shape[3] + 1)
    return te.compute(
        shape, lambda o, i, j: te.sum(x[c, i + di, j + dj] * w[o, c, di, dj], axis=[c, di, dj])
    )


avg_pool = partial(ops.avg_pool, size=3, stride=1, padding=1, count_include_pad=False, layout="CHW")
max_pool = partial(ops.max_pool, size=2, layout="CHW")
int8_matmul = partial(ops.matmul, out_dtype="int32")

# The loops, the tensor expression, and the dtypes and shapes of the inputs and then the output.
CASES = {
    "add": (core.add, ops.add, "i4:4194304 " * 3),
    "scaled_sum": (scaled_sum, lambda a, b: abs(a * 0.5 + b) - 1, "f4:999x999 f4:999 f4:999x999"),
    "transpose": (core.transpose, ops.transpose, "f4:2000x2000 " * 2),
    "embedding": (core.embedding, partial(ops.take, axis=0), "f4:30522x768 i8:4096 f4:4096x768"),
    "column_sum": (core.column_sum, partial(ops.sum, axis=0), "f4:2048x2048 f4:2048"),
    "row_argmax": (row_argmax, partial(ops.argmax, axis=1), "f4:2048x2048 i8:2048"),
    "avg_pool": (core.avg_pool, avg_pool, "i4:64x112x112 " * 2),
    "max_pool": (tuned.max_pool, max_pool, "f4:64x224x224 f4:64x112x112"),
    "softmax": (core.softmax, ops.softmax, "f4:2048x1024 " * 2),
    "layer_norm": (tuned.layer_norm, ops.layer_norm, "f4:2048x768 f4:768 f4:768 f4:2048x768"),
    "matmul": (core.matmul, ops.matmul, "f4:512x512 " * 3),
    "int8_matmul": (tuned.int8_matmul, int8_matmul, "i1:512x512 i1:512x512 i4:512x512"),
    "conv2d": (tuned.conv2d, convolved, "f4:64x58x58 f4:64x64x3x3 f4:64x56x56"),
}


def random_array(description, rng):
    dtype, extents = description.split(":")
    shape = [int(extent) for extent in extents.split("x")]
    if dtype == "f4":
        return rng.random(shape, dtype)
    return rng.integers(
        min(np.iinfo(dtype).max, 30522), size=shape, dtype=dtype
    )  # ids of the table


def prepared(name):
    """The call of each form, once both have run and agreed."""
    (loops, expression, arrays), rng = CASES[name], np.random.default_rng(0)
    *inputs, out = (random_array(description, rng) for description in arrays.split())
    tensors = [te.placeholder([te.var() for _ in array.shape], array.dtype) for array in inputs]
    ours = partial(te.kernel([*tensors, expression(*tensors)]), *inputs, out)
    theirs = partial(ng.kernel(loops), *inputs, out)
    theirs()
    expected, out[...] = out.copy(), -1
    ours()
    tolerance = 1e-5 * (out.dtype.kind == "f")
    if not np.allclose(out, expected, tolerance, tolerance * abs(expected).mean()):
        sys.exit(f"{name}: the results differ")
    return ours, theirs


def compare(name):
    ours, theirs = prepared(name)
    turns = [(seconds(ours), seconds(theirs)) for _ in range(TURNS)]
    medians = [f"{statistics.median(column) * 1e6:,.0f}" for column in zip(*turns, strict=True)]
    return [name, *medians, times(statistics.median(mine / other for mine, other in turns))]


if __name__ == "__main__":
    table(["kernel", "te, µs", "loops, µs", "te / loops"], map(compare, sys.argv[1:] or CASES))
