"""The operator library against NumPy and torch, however its shapes are declared."""

import itertools
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import narrowgauge as ng
from narrowgauge import te
from narrowgauge.te import ops

# Ways to declare an extent, which are taken in turn.
SHAPES = {
    "static": [int],
    "int32": [lambda _: te.var("n", "int32")],
    "int64": [lambda _: te.var("n", "int64")],
    "mixed": [
        lambda _: te.var("n", "int32"),
        lambda size: te.const(size, "int64"),
        lambda _: te.var("n", "int64"),
        np.int32,
        lambda _: te.size_var("n", "uint16"),
    ],
}


def data(dtype, *shape, most=100):
    rng = np.random.default_rng([len(shape), *shape])
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(-most * (np.dtype(dtype).kind == "i"), most, shape).astype(dtype)


f32, i8, i32 = partial(data, "float32"), partial(data, "int8"), partial(data, "int32")


def placeholders(arrays, declared):
    """Each extent has a variable of its own, except that a 1 stays static and so broadcasts."""
    ways = itertools.cycle(SHAPES[declared])
    return [
        te.placeholder([1 if size == 1 else next(ways)(size) for size in a.shape], a.dtype, name)
        for a, name in zip(arrays, "abc", strict=False)
    ]


def in_torch(function, *options, **named):
    return lambda *arrays: function(*map(torch.from_numpy, arrays), *options, **named).numpy()


def with_options(ours, theirs, *arrays, **options):
    return partial(ours, **options), partial(theirs, **options), *arrays


def floored_pool(x, **options):
    return np.floor(in_torch(functional.avg_pool2d, **options)(x.astype(float))).astype(x.dtype)


def channels_last(function):
    return lambda x: function(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)


def blocked_pool(x):
    """NCHWc, by way of NCHW."""
    planes = [floored_pool(x[..., c], **SAME, kernel_size=3) for c in range(x.shape[-1])]
    return np.stack(planes, -1)


def requantised(x, multiplier, shift):
    exact = np.vectorize(
        lambda x, m, s: (Fraction(int(x) * int(m), 2 ** int(s)) + Fraction(1, 2)) // 1
    )
    return np.clip(exact(x, multiplier, shift) + 3, -128, 127).astype(np.int8)


SAME = {"stride": 1, "padding": 1, "count_include_pad": False}
WITH_NAN = np.where(f32(9, 70) > 2.2, np.nan, f32(9, 70).round()).astype("float32")
SCALES = np.linspace(0.01, 0.05, 5, dtype="float32")

# Ours, theirs, and the arguments of both.
CASES = {
    "add": (ops.add, np.add, f32(4, 1, 19), i8(5, 1)),
    "subtract": (ops.subtract, np.subtract, i32(5, 19), data("int64", 19)),
    "multiply": (ops.multiply, np.multiply, f32(5, 19), i32()),
    "divide": (ops.divide, np.divide, i32(5, 19), i8(19) | 1),
    "floordiv": (ops.floordiv, np.floor_divide, i32(5, 19), i8(5, 1) | 1),
    "floormod": (ops.floormod, np.mod, i32(5, 19), i8(19) | 1),
    "power": (ops.power, np.power, abs(f32(5, 19)), f32(19)),
    "maximum": (ops.maximum, np.maximum, WITH_NAN, f32(70)),
    "minimum": (ops.minimum, np.minimum, i8(5, 19), data("uint8", 5, 19)),
    "where": (ops.where, np.where, i8(5, 1) > 0, i32(19), i8(5, 19)),
    "operators": (*[lambda a, b: -(2 - a * b) / 4 + (a > b)] * 2, f32(5, 19), f32(19)),
    "cast": (lambda a: ops.cast(a, "int16"), lambda a: a.astype("int16"), f32(5, 19) * 99),
    "sum": with_options(ops.sum, np.sum, f32(4, 5, 19), axis=(0, -1), keepdims=True),
    "sum of all": with_options(ops.sum, np.sum, i8(40, 19), dtype="int32"),
    "sum of halves": (ops.sum, lambda a: np.float16(a.size), np.ones((50, 60), "float16")),
    "count": with_options(ops.sum, np.sum, i8(5, 19) > 0, axis=0),
    "prod": with_options(ops.prod, np.prod, data("int64", 5, 4), axis=1),
    "mean": with_options(ops.mean, np.mean, i8(4, 5, 19), axis=(1, 2)),
    "max": with_options(ops.max, np.max, WITH_NAN, axis=1),
    "min": with_options(ops.min, np.min, i8(4, 5, 19), axis=(0, 1)),
    "argmax": with_options(ops.argmax, np.argmax, WITH_NAN, axis=-1, keepdims=True),
    "argmin": (ops.argmin, np.argmin, i8(4, 5, 19)),
    "any": with_options(ops.any, np.any, i8(30, 19) > 90, axis=1),
    "all": with_options(ops.all, np.all, i8(30, 19, most=9), axis=1),
    "transpose": with_options(ops.transpose, np.transpose, f32(4, 5, 19), axes=(2, 0, 1)),
    "reverse axes": (ops.transpose, np.transpose, i8(21, 19)),
    "split an axis": with_options(ops.reshape, np.reshape, i32(4, 18), shape=(4, -1, 3)),
    "merge axes": (
        lambda a: ops.reshape(a, (a.shape[0], a.shape[1] * a.shape[2])),
        lambda a: a.reshape(4, -1),
        i8(4, 5, 19),
    ),
    "reshape": with_options(ops.reshape, np.reshape, f32(4, 5, 6), shape=(15, 1, 8)),
    "expand_dims": with_options(ops.expand_dims, np.expand_dims, i8(5, 19), axis=(0, -1)),
    "broadcast_to": with_options(ops.broadcast_to, np.broadcast_to, i8(5, 1), shape=(2, 5, 19)),
    "concatenate": (
        lambda *parts: ops.concatenate(parts, 1),
        lambda *parts: np.concatenate(parts, 1),
        i32(5, 19),
        i8(5, 2),
        i32(5, 7),
    ),
    "pad": (
        lambda a: ops.pad(a, [0, (1, 2), 3], value=-7),
        lambda a: np.pad(a, [(0, 0), (1, 2), (3, 3)], constant_values=-7),
        i8(2, 5, 19),
    ),
    **{
        f"pad by {mode}": (
            partial(ops.pad, padding=4, mode=mode),
            partial(np.pad, pad_width=4, mode=mode),
            f32(5, 19),
        )
        for mode in ("edge", "reflect", "wrap")
    },
    "take": with_options(ops.take, np.take, f32(3, 9, 19), data("int64", 2, 4, most=9), axis=1),
    "take and clip": with_options(ops.take, np.take, i8(9, 19), i32(30, most=250), mode="clip"),
    "take and wrap": with_options(ops.take, np.take, i8(9, 19), i8(30), axis=-1, mode="wrap"),
    "max_pool": (
        partial(ops.max_pool, size=2),
        in_torch(functional.max_pool2d, 2),
        i32(2, 3, 9, 21),
    ),
    "padded max_pool": (
        partial(ops.max_pool, size=(3, 2), stride=2, padding=1, dilation=(1, 2), ceil_mode=True),
        in_torch(functional.max_pool2d, (3, 2), 2, 1, (1, 2), ceil_mode=True),
        f32(2, 3, 10, 21) - 5,
    ),
    "max_pool along one axis": (
        partial(ops.max_pool, size=3, padding=1, layout="NCW"),
        in_torch(functional.max_pool1d, 3, padding=1),
        f32(2, 3, 40),
    ),
    "avg_pool": (
        partial(ops.avg_pool, size=3, stride=2, padding=1, ceil_mode=True, layout="NHWC"),
        channels_last(in_torch(functional.avg_pool2d, 3, 2, 1, ceil_mode=True)),
        f32(2, 8, 6, 19),
    ),
    "integer avg_pool": (
        partial(ops.avg_pool, size=3, **SAME),
        partial(floored_pool, kernel_size=3, **SAME),
        i8(2, 3, 5, 21),
    ),
    "blocked avg_pool": (
        partial(ops.avg_pool, size=3, **SAME, layout="NCHW16c"),
        blocked_pool,
        i32(1, 2, 5, 6, 16),
    ),
    "conv2d": (
        partial(ops.conv2d, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        in_torch(functional.conv2d, (2, 1), (1, 2), (1, 2), 2),
        f32(2, 4, 9, 19),
        f32(6, 2, 3, 2),
        f32(6),
    ),
    "integer conv2d": (
        partial(ops.conv2d, layout="NHWC", out_dtype="int32"),
        lambda x, w: channels_last(
            lambda x: in_torch(functional.conv2d)(
                x.astype("i4"), w.transpose(3, 2, 0, 1).astype("i4")
            )
        )(x),
        i8(2, 6, 7, 5),
        i8(3, 3, 5, 19),
    ),
    "dense": (ops.dense, in_torch(functional.linear), f32(2, 5, 33), f32(19, 33), f32(19)),
    "integer dense": (
        partial(ops.dense, out_dtype="int32"),
        lambda x, w: x.astype("int32") @ w.T,
        i8(5, 70),
        i8(19, 70),
    ),
    "matmul": (ops.matmul, np.matmul, f32(2, 1, 5, 9), f32(3, 9, 19)),
    "batch_matmul": (
        partial(ops.batch_matmul, transpose_a=True),
        lambda a, b: a.mT @ b.mT,
        i32(3, 9, 5),
        i8(3, 19, 9),
    ),
    "softmax": (ops.softmax, in_torch(torch.softmax, -1), f32(5, 70) * 99),
    "softmax of columns": (
        partial(ops.softmax, axis=0),
        in_torch(torch.softmax, 0),
        data("float16", 5, 19),
    ),
    "log_softmax": (ops.log_softmax, in_torch(torch.log_softmax, -1), f32(5, 70) * 99),
    "layer_norm": (
        partial(ops.layer_norm, axis=(1, 2)),
        in_torch(lambda x, gamma, beta: functional.layer_norm(x, (4, 19), gamma, beta)),
        f32(5, 4, 19) + 9,
        f32(4, 19),
        -f32(4, 19),
    ),
    "relu": (ops.relu, in_torch(torch.relu), i8(5, 19)),
    "gelu": (ops.gelu, in_torch(functional.gelu), f32(5, 19) * 3),
    "quantise": (
        lambda x: ops.quantise(x, 0.25, 100, "uint8"),
        lambda x: np.clip(np.rint(x * 4) + 100, 0, 255).astype("uint8"),
        np.arange(-300, 400, dtype="float32") / 8,
    ),
    "quantise by channel": (
        partial(ops.quantise, axis=0),
        lambda x, s, z: np.clip(np.rint(x / s[:, None]) + z[:, None], -128, 127).astype("int8"),
        f32(5, 19),
        SCALES,
        i32(5),
    ),
    "dequantise": (
        ops.dequantise,
        lambda x, s, z: (x.astype("float32") - z) * s,
        i8(19, 5),
        SCALES,
        i8(),
    ),
    "requantise": (
        partial(ops.requantise, zero_point=3),
        requantised,
        i32(40, 5, most=5000),
        *ops.fixed_point([0.5, 0.03, 0.007, 1e-12, 3]),
    ),
}


@pytest.mark.parametrize("declared", SHAPES)
@pytest.mark.parametrize("name", CASES)
def test_operator(name, declared):
    ours, theirs, *arrays = CASES[name]
    inputs, expected = placeholders(arrays, declared), np.asarray(theirs(*arrays))
    result = ours(*inputs)
    assert result.dtype == expected.dtype
    assert declared != "static" or result.shape == expected.shape
    te.kernel([*inputs, result])(*arrays, out := np.zeros(expected.shape, expected.dtype))
    tolerance = 100 * np.finfo(out.dtype).eps if out.dtype.kind == "f" else 0
    np.testing.assert_allclose(out, expected, min(tolerance, 2e-3), min(tolerance, 1e-4))


# What is wrong, an operator, and its arguments.
MISMATCHES = [
    ("axis 1 of `a` has size 3, but axis 0 of `b` has size 4", ops.add, f32(2, 3), f32(4)),
    ("axis 1 of `a` has size 3, but axis 1 of `b` has size 4", ops.dense, f32(2, 3), f32(5, 4)),
    ("axis 0 of `c` has size 2, but axis 0 of `b`", ops.dense, f32(2, 3), f32(5, 3), f32(2)),
    ("axis 1 of `a` has size 3, but axis 0 of `b`", ops.matmul, f32(2, 3), f32(4, 3)),
    ("axis 0 of `b` has size 2, but axis 1 of `a`", ops.layer_norm, f32(2, 3), f32(2)),
    ("axis 0 of `b` has size 2, but axis 1 of `a`", ops.quantise, f32(2, 3), f32(2)),
    ("axis 1 of `a` has size 3", lambda *parts: ops.concatenate(parts), f32(2, 3), f32(2, 4)),
    ("cannot reshape the 6 elements of `a` into 4", partial(ops.reshape, shape=(4, -1)), f32(2, 3)),
    ("has size 3, and cannot be broadcast to 4", partial(ops.broadcast_to, shape=4), f32(3)),
    ("too short for reflect padding by 3", partial(ops.pad, padding=3, mode="reflect"), f32(3)),
    ("a window of 3 does not fit axis 3 of `a`", partial(ops.max_pool, size=3), f32(2, 2, 4, 2)),
    ("`a` has 4 channels, but `b` takes 3", ops.conv2d, f32(2, 4, 5, 5), f32(2, 3, 2, 2)),
    ("3 filters of `b` do not", partial(ops.conv2d, groups=2), f32(2, 4, 5, 5), f32(3, 2, 2, 2)),
]


@pytest.mark.parametrize("case", MISMATCHES, ids=lambda case: case[0])
def test_shapes_that_do_not_match(case):
    message, operator, *arrays = case
    with pytest.raises(ValueError, match=message):
        operator(*placeholders(arrays, "static"))
    inputs = placeholders(arrays, "int32")
    result = operator(*inputs)
    with pytest.raises(ValueError, match=f"test_operators.py:.*{message}"):
        te.kernel([*inputs, result])(*arrays, np.zeros([1] * result.ndim, result.dtype))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ng.CompileError, "takes tensors, not a ndarray", lambda x: ops.dense(x, f32(2, 3))),
        (ng.CompileError, "floats are needed", lambda x: ops.softmax(x.astype("int8"))),
        (ng.CompileError, "zero point must be an integer", lambda x: ops.quantise(x, 1, 0.5)),
        (ValueError, "x: axis 2 is out of bounds", lambda x: ops.sum(x, 2)),
        (ValueError, "repeated axis", lambda x: ops.transpose(x, (0, 0))),
        (ValueError, "only one extent", lambda x: ops.reshape(x, (-1, -1))),
        (ValueError, "cannot pad by -1", lambda x: ops.pad(x, -1)),
        (ValueError, "needs one number, or 2, but has 3", lambda x: ops.pad(x, (1, 1, 1))),
        (ValueError, "`mode` is one of", lambda x: ops.pad(x, 1, "mirror")),
        (ValueError, "a letter for each of the 2 axes", lambda x: ops.avg_pool(x, 2)),
        (ValueError, "stride cannot be 0", lambda x: ops.max_pool(x, 2, 0, layout="HW")),
        (ValueError, "within 2\\^30", lambda _: ops.fixed_point(np.nan)),
    ],
)
def test_misuse(error, message, call):
    with pytest.raises(error, match=message):
        call(te.placeholder((4, 3), name="x"))


def test_one_kernel_serves_every_size_and_window():
    x = te.placeholder([te.var(name) for name in "nchw"], "int32")
    size, stride = te.var("size"), te.var("stride")
    kernel = te.kernel([x, size, stride, ops.avg_pool(x, size, stride)])
    for shape, window, step in ((1, 2, 9, 9), 3, 2), ((2, 1, 20, 33), 10, 1), ((0, 1, 2, 2), 2, 5):
        expected = floored_pool(i32(*shape), kernel_size=window, stride=step)
        kernel(i32(*shape), window, step, out := np.zeros_like(expected))
        assert (out == expected).all()
    with pytest.raises(ValueError, match="stride cannot be 0"):
        kernel(i32(*shape), 2, 0, out)


def test_an_index_outside_the_table():
    table, ids = te.placeholder((5, 2), name="table"), te.placeholder(1, "int64")
    kernel = te.kernel([table, ids, ops.take(table, ids, axis=0)])
    with pytest.raises(IndexError, match=r"index 4294967299 .* axis 0 of `table` with size 5"):
        kernel(f32(5, 2), np.array([2**32 + 3]), f32(1, 2))


def test_fixed_point_keeps_29_bits():
    scales = np.geomspace(1e-9, 2**30, 1000)
    multiplier, shift = ops.fixed_point(scales)
    assert multiplier.dtype == shift.dtype == np.int32
    np.testing.assert_allclose(multiplier / 2.0**shift, scales, rtol=2**-29)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_a_nan_spoils_its_whole_row_and_no_other(name):
    x = f32(5, 70)
    x[0, 0] = x[1, 40] = x[2] = np.nan
    x[3, :9] = -np.inf
    tensor = te.placeholder(x.shape, "float32")
    te.kernel([tensor, getattr(ops, name)(tensor)])(x, out := np.zeros_like(x))
    expected = getattr(torch, name)(torch.from_numpy(x), 1)
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-6)
    assert np.isnan(out[:3]).all() and not np.isnan(out[3:]).any()
