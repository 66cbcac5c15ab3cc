"""Tensor expressions with symbolic shapes, beside the same work written as loops.

python benchmarks/te_versus_loops.py [NAME ...]
"""

import statistics
import sys
from functools import partial

import core_kernels
import numpy as np
import tuned_kernels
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


POOL = {"size": 3, "stride": 1, "padding": 1, "count_include_pad": False, "layout": "CHW"}

# The loops, the tensor expression, and the dtypes and shapes of the inputs and then the output.
CASES = {
    "add": (core_kernels.add, ops.add, "iii", [2**22], [2**22], [2**22]),
    "three stages": (
        *(scaled_sum, lambda a, b: abs(a * 0.5 + b) - 1),
        *("fff", [1024, 1024], [1024], [1024, 1024]),
    ),
    "transpose": (core_kernels.transpose, ops.transpose, "ff", [2000, 2000], [2000, 2000]),
    "embedding": (
        *(core_kernels.embedding, partial(ops.take, axis=0)),
        *("flf", [30522, 768], [4096], [4096, 768]),
    ),
    "column_sum": (core_kernels.column_sum, partial(ops.sum, axis=0), "ff", [2048, 2048], [2048]),
    "row_argmax": (
        row_argmax,
        partial(ops.argmax, axis=1),
        "fl",
        [2048, 2048],
        [2048],
    ),
    "avg_pool": (
        *(core_kernels.avg_pool, partial(ops.avg_pool, **POOL)),
        *("ii", [64, 112, 112], [64, 112, 112]),
    ),
    "max_pool": (
        *(tuned_kernels.max_pool, partial(ops.max_pool, size=2, layout="CHW")),
        *("ff", [64, 224, 224], [64, 112, 112]),
    ),
    "softmax": (core_kernels.softmax, ops.softmax, "ff", [2048, 1024], [2048, 1024]),
    "layer_norm": (
        *(tuned_kernels.layer_norm, ops.layer_norm),
        *("ffff", [2048, 768], [768], [768], [2048, 768]),
    ),
    "matmul": (core_kernels.matmul, ops.matmul, "fff", [512, 512], [512, 512], [512, 512]),
    "int8_matmul": (
        *(tuned_kernels.int8_matmul, partial(ops.matmul, out_dtype="int32")),
        *("bbi", [512, 512], [512, 512], [512, 512]),
    ),
    "conv2d": (tuned_kernels.conv2d, convolved, "fff", [64, 58, 58], [64, 64, 3, 3], [64, 56, 56]),
}


def prepared(name):
    """The call of each form, once both have run and agreed."""
    loops, expression, dtypes, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    *inputs, out = (
        rng.random(shape, dtype) if dtype == "f" else rng.integers(128, size=shape, dtype=dtype)
        for dtype, shape in zip(dtypes, shapes, strict=True)
    )
    if name == "embedding":
        inputs[1] = rng.integers(len(inputs[0]), size=len(out))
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
