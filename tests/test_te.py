"""Tensor expressions: shapes, dtypes, reductions, overlap and reports."""

import itertools
import math
import operator
import re
import types

import ml_dtypes
import numpy as np
import pytest
import torch
from machines import EAGER, EMULATED, TINY

import narrowgauge as ng
from narrowgauge import dispatch, pipeline, te
from narrowgauge.ir.stmt import Check, Loop
from narrowgauge.ir.walk import find

m, n = te.var("m"), te.var("n", "int32")


def run(output, shape, **arguments):
    """Makes a kernel of tensors and the arrays for them, and gives what it computes."""
    tensors, arrays = zip(*arguments.values(), strict=True) if arguments else ((), ())
    te.kernel([*tensors, output])(*arrays, out := np.zeros(shape, output.dtype))
    return out


def mapped(function, *arrays):
    """`function` of the elements of some vectors."""
    tensors = [te.placeholder(n, array.dtype) for array in arrays]
    output = te.compute(n, lambda i: function(*(tensor[i] for tensor in tensors)))
    te.kernel([*tensors, output])(*arrays, out := np.zeros(len(arrays[0]), output.dtype))
    return out


def by_rows(function, x):
    """`function(row, k, i)` for each row of a matrix, where `k` runs along the row."""
    a, k = te.placeholder((m, n), x.dtype), te.reduce_axis((0, n))
    return run(te.compute(m, lambda i: function(a[i], k, i)), len(x), a=(a, x))


def matmul():
    p = te.var("p")
    a, b = te.placeholder((m, p), name="A"), te.placeholder((p, n), name="B")
    k = te.reduce_axis((0, p), name="k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    return te.kernel([a, b, c])


def ones(*shape):
    return np.ones(shape, np.float32)


# Arguments and shapes


def test_one_kernel_serves_all_sizes_and_layouts():
    kernel, rng = matmul(), np.random.default_rng(0)
    for rows, inner, columns in (3, 4, 5), (70, 33, 90), (0, 2, 2), (2, 0, 3), (3, 4, 5):
        a = rng.integers(9, size=(rows, inner)).astype("f4")
        b = rng.integers(9, size=(columns, inner)).astype("f4").T
        kernel(a, C=(c := ones(rows, columns)), B=b)
        assert (c == a @ b).all()
    kernel(*(tensors := [torch.ones(2, 3), torch.ones(3, 2), torch.ones(2, 2)]))
    assert tensors[2].tolist() == [[3, 3], [3, 3]]


def test_calls_go_straight_to_native_code():
    kernel = matmul()
    kernel(ones(2, 3), ones(3, 4), ones(2, 4))
    assert isinstance(kernel.__call__, types.BuiltinFunctionType)


@pytest.mark.parametrize(
    ("error", "message", "b"),
    [
        (ValueError, r"axis 0 of `B` has size 5, but `p` is 3 \(from axis 1 of `A`\)", ones(5, 4)),
        (ValueError, r"axis 1 of `C` has size 4, but `n` is 9 \(from axis 1 of `B`\)", ones(3, 9)),
        (ValueError, r"`B` has 1 axes, but the tensor is `B: float32\[p, n\]`", ones(3)),
        (TypeError, r"`B` is float64, but the tensor is `B: float32\[p, n\]`", np.ones((3, 4))),
        (TypeError, "`B` must be an array", 2.0),
    ],
)
def test_a_wrong_argument(error, message, b):
    kernel, c = matmul(), ones(2, 4)
    kernel(ones(2, 3), ones(3, 4), c)
    with pytest.raises(error, match=message):
        kernel(ones(2, 3) * 2, b, c)
    assert (c == 3).all()


def test_a_read_only_output_and_a_missing_one():
    with pytest.raises(ValueError, match="`C` is read-only"):
        matmul()(ones(2, 3), ones(3, 4), np.broadcast_to(ones(4), (2, 4)))
    with pytest.raises(TypeError, match="missing a required argument: 'C'"):
        matmul()(ones(2, 3), ones(3, 4))


def test_a_static_shape_is_checked():
    a = te.placeholder((4, 2**20), "int8", "A")
    with pytest.raises(ValueError, match="axis 1 of `A` has size 3, but was declared with 1048576"):
        te.kernel([a, a + 1])(np.zeros((4, 3), "int8"), np.zeros((4, 3), "int8"))


def test_extents_that_are_expressions():
    h = te.var("h")
    a = te.placeholder((n * 2 + 1, h), "int32", "A")
    b = te.compute((n * 3, (h - 3) // 2 + 1), lambda i, j: a[i % n, 2 * j + 2] + n, "B")
    kernel, x = te.kernel([a, b]), np.arange(40, dtype="int32").reshape(5, 8)
    kernel(x, out := np.zeros((6, 3), "int32"))
    assert (out == np.tile(x[:2, 2::2], (3, 1)) + 2).all()
    said = "`B` has size 4, but `((h - 3) // 2) + 1` is 3, where `h` is 8 (from axis 1 of `A`)"
    with pytest.raises(ValueError, match=re.escape(said)):
        kernel(x, np.zeros((6, 4), "int32"))
    with pytest.raises(ValueError, match=r"axis 0 of `A` has size 4, but .* is 3, where `n` is 1"):
        kernel(x[:4], out)


def test_an_extent_that_is_chosen_or_negative():
    a = te.placeholder(m, "int8")
    shorter = te.compute(te.if_then_else(m > 4, 4, m - 2), lambda i: a[i] + 1, "shorter")
    k = te.reduce_axis((0, shorter.shape[0]))
    total = te.compute((), lambda: te.sum(shorter[k], k))
    assert run(total, (), a=(a, np.ones(9, "int8"))) == 8
    assert run(shorter, 1, a=(a, np.ones(3, "int8"))) == [2]
    with pytest.raises(ValueError, match=r"in shorter: .* negative extent -1"):
        run(total, (), a=(a, np.ones(1, "int8")))


def test_numbers_as_arguments():
    gain, shift, flip = te.var("gain", "float32"), te.size_var("shift"), te.var("flip", "bool")
    a = te.placeholder(n, "float16", "A")
    b = te.compute(n, lambda i: a[(i + shift) % n] * te.if_then_else(flip, -gain, gain))
    kernel, x, out = te.kernel([n, gain, shift, flip, a, b]), np.arange(4, dtype="f2"), ones(4)
    kernel(4, 0.1, 1, True, x, out)
    assert (out == np.roll(x, -1) * -np.float32(0.1)).all()
    with pytest.raises(ValueError, match=r"`A` has size 4, but `n` is 5 \(from the argument `n`"):
        kernel(5, 2, 1, False, x, out)
    with pytest.raises(ValueError, match=r"`shift` is a size, but .* makes it -1"):
        kernel(4, 2, -1, False, x, out)
    with pytest.raises(TypeError, match="`shift` must be one int64 number"):
        kernel(4, 2, 0.5, False, x, out)


def test_names_become_distinct_identifiers():
    names = ["x", "x", "x_1", "lambda", '1"; ret\n']
    inputs = [te.placeholder(2, "int32", name) for name in names]
    kernel = te.kernel([*inputs, sum(x * 10**at for at, x in enumerate(inputs))], name="a b")
    given = zip(["x", "x_2", "x_1", "_lambda", "_1___ret_"], range(1, 6), strict=True)
    kernel(**{name: np.full(2, v, "int32") for name, v in given}, add=(out := np.zeros(2, "int32")))
    assert list(out) == [54321] * 2
    assert repr(kernel) == "<kernel a_b on cpu>"


# Sizes past 32 bits


def test_an_int32_variable_refuses_what_it_cannot_hold():
    def counter(extent):
        a, k = te.placeholder(extent, "int8", "A"), te.reduce_axis((0, extent))
        return te.kernel([a, te.compute((), lambda: te.sum(a[k] == 0, axis=k))])

    zeros, out = np.zeros(2**32 + 8, np.int8), np.zeros((), np.int64)
    narrow = counter(n)
    for size in (8, 2**31 - 1):
        narrow(zeros[:size], out)
        assert out == size
    for size in (2**31, 2**32 + 8):
        with pytest.raises(OverflowError, match=f"{size} does not fit int32, the type of `n`"):
            narrow(zeros[:size], out)
    counter(m)(zeros, out)
    assert out == 2**32 + 8


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_declared_type_is_a_range(dtype, monkeypatch):
    stages = {}
    monkeypatch.setattr(pipeline, "observers", [stages.__setitem__])
    monkeypatch.setattr(dispatch, "MAX_VARIANTS", 0)  # no guard, so only the declaration can help
    a = te.placeholder(te.var("size", dtype), "int32")
    products = te.compute(a.shape, lambda i: a[i].astype("int64") * i)
    assert list(run(products, 3, a=(a, np.full(3, 7, "int32")))) == [0, 7, 14]
    assert bool(find(find(stages["widths"].body.stmts, Loop), Check)) == (dtype == "int64")


def test_an_intermediate_larger_than_any_argument():
    a, b = te.placeholder(n, "int8"), te.placeholder(te.var("p", "int32"), "int8")
    k = te.reduce_axis((0, 2))
    outer = te.compute((n, *b.shape), lambda i, j: te.sum(a[i] + k * b[j], k), "outer")
    r = te.reduce_axis((0, b.shape[0]))
    ends = te.compute(n, lambda i: te.sum(outer[n - 1 - i, r].astype("int32"), r))
    x, y = (np.arange(size) % 23 for size in (2**16 + 1, 2**15 + 1))
    kernel, arguments = te.kernel([a, b, ends]), (x.astype("int8"), y.astype("int8"))
    kernel(*arguments, out := np.zeros(len(x), "int32"))
    assert (out == 2 * x[::-1] * len(y) + y.sum()).all()
    assert "outer = empty" in kernel.explain(*arguments, out).stages["widths"]


def test_an_intermediate_that_no_memory_holds():
    k = te.reduce_axis((0, m))
    cube = te.compute((m, m, m), lambda i, j, h: te.sum(k % (i + j + h + 1), k), "cube")
    with pytest.raises(MemoryError, match="cannot allocate `cube`"):
        run(te.compute(2, lambda i: te.sum(cube[k, i, k // 2], k)), 2, m=(m, 2**21))


def pool_by_hand(x):
    """Its divisor is a stage of its own, made of nothing but index values."""
    _, height, width = x.shape
    dh, dw = te.reduce_axis((-1, 2)), te.reduce_axis((-1, 2))

    def inside(h, w):
        return te.all(h + dh >= 0, h + dh < height, w + dw >= 0, w + dw < width)

    taps = te.compute((height, width), lambda h, w: te.sum(inside(h, w), [dh, dw]))
    return te.compute(
        x.shape, lambda c, h, w: te.sum(x[c, h + dh, w + dw], [dh, dw], inside(h, w)) // taps[h, w]
    )


def pool_from_the_library(x):
    return te.ops.avg_pool(x, 3, 1, 1, count_include_pad=False, layout="CHW")


@pytest.mark.parametrize("pool", [pool_from_the_library])
@pytest.mark.parametrize(
    "extents",
    [
        [te.var(name, "int32") for name in "chw"],
        [te.var(name, "int64") for name in "chw"],
        [te.const(280, "int64"), te.var("h", "int32"), te.var("w", "int64")],
        [te.const(size, "int64") for size in (280, 35, 35)],
    ],
    ids=["int32", "int64", "mixed", "static"],
)
def test_an_int32_average_pool_stays_32_bit(extents, pool):
    x = te.placeholder(extents, "int32")
    data = np.random.default_rng(0).integers(-(10**6), 10**6, (280, 35, 35), np.int32)
    means = torch.nn.functional.avg_pool2d(torch.tensor(data, dtype=float), 3, 1, 1, False, False)
    kernel = te.kernel([x, output := pool(x)])
    kernel(data, out := np.zeros_like(data))
    assert output.dtype == "int32"
    assert (out == means.floor().numpy()).all()
    report = kernel.explain(data, out)
    assert report.index_bits == 32
    assert not re.search(r"<\d+ x i64>", report.code)
    assert pool is pool_by_hand or re.search(r"div <\d+ x i32>", report.code)


# Dtypes

DTYPES = "bool int8 uint8 int16 int32 uint32 int64 uint64 float16 float32 float64".split()


@pytest.mark.parametrize("apply", [operator.mul, operator.truediv, operator.lt, np.maximum])
def test_data_promote_as_in_numpy(apply):
    samples = [np.ones(1, dtype) for dtype in DTYPES]
    for a, b in itertools.product(samples[1:], [*samples, 1, 1.0, np.float32(1), np.int16(1)]):
        x, y = (te.placeholder(1, v.dtype)[0] if np.ndim(v) else v for v in (a, b))
        assert apply(x, y).dtype == apply(a, b).dtype
        assert apply(y, x).dtype == apply(b, a).dtype


@pytest.mark.parametrize("dtype", [*DTYPES[1:], "bfloat16"])
def test_index_values_never_change_a_dtype(dtype):
    a, k = te.placeholder((m, te.const(4, "int64")), dtype), te.reduce_axis((0, n))
    steps = te.compute(m, lambda i: te.argmax(a[i, k], k) + te.sum(k < i, k))
    b = te.compute(m, lambda i: a[i, 0] * (i + m - n * a.shape[1]) // steps[i] + (i > 0))
    assert (steps.dtype, b.dtype) == ("int64", dtype)


def test_operands_are_converted_before_they_meet():
    big, third = np.array([2**24 + 1], "int32"), np.array([1 / 3], "float32")
    assert mapped(operator.mul, big, third) == big * third
    halves = [np.array([257], "float16"), np.array([3], ml_dtypes.bfloat16)]
    assert mapped(operator.mul, *halves).tolist() == [771.0]
    assert mapped(lambda x: x * 0.1, halves[1]) == halves[1] * ml_dtypes.bfloat16(0.1)


def test_integers_are_exact_until_they_are_stored_or_cast():
    x = np.array([100, -128, 7], "int8")
    assert list(mapped(lambda v: v * 1000 // 1000, x)) == list(x)
    assert list(mapped(lambda v: ng.wrap(v * 3, "int8"), x)) == [44, -128, 21]
    assert list(mapped(lambda v: ng.saturate(v * 3.0, np.uint8), x)) == [255, 0, 21]
    hashed = mapped(lambda v: ng.wrap(v * 2**62 * 3 + 1, "uint64"), x)
    assert list(hashed) == [(int(v) * 2**62 * 3 + 1) % 2**64 for v in x]
    for function, message in [
        (lambda v: v + v, "200 does not fit int8, the dtype of `compute`"),
        (lambda v: v.astype("uint8") // 2, "-128 does not fit uint8"),
        (lambda v: v * 2**62 // 2**62, r"`placeholder\[i\] \* \d+` needs more than 64 bits"),
    ]:
        with pytest.raises(OverflowError, match=message):
            mapped(function, x)
    with pytest.raises(OverflowError):
        te.const(300, "int8")


def test_division_and_remainders():
    a, b = (
        np.array(v, "int16")
        for v in zip(*itertools.product((7, -7, 6, 0), (2, -2, -3)), strict=True)
    )
    for ours, theirs in [
        (te.floordiv, operator.floordiv),
        (te.floormod, operator.mod),
        (te.truncdiv, lambda a, b: np.trunc(a / b)),
        (te.truncmod, np.fmod),
        (lambda a, b: te.div(te.div(a, b), 2.0), lambda a, b: np.trunc(a / b) / 2),
        (te.ceildiv, lambda a, b: np.ceil(a / b)),
        (lambda a, _: te.ceildiv(a, 4), lambda a, _: np.ceil(a / 4)),
        (operator.truediv, operator.truediv),
    ]:
        assert (mapped(ours, a, b) == theirs(a, b)).all()
    with pytest.raises(ZeroDivisionError):
        mapped(operator.truediv, b, a)


NUMPY_NAMES = {"nearbyint": "rint", **{f"a{f}": f"arc{f}" for f in "sin cos tan tan2".split()}}
NUMPY_NAMES |= {f"a{f}": f"arc{f}" for f in ("sinh", "cosh", "tanh")}
OTHERS = {
    "erf": np.vectorize(math.erf, ["f4"]),
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def test_mathematics():
    names = """abs sign exp exp2 expm1 sqrt rsqrt log log2 log10 log1p sin cos tan sinh cosh tanh
        asin acos atan asinh acosh atanh erf sigmoid floor ceil trunc round nearbyint isnan isinf
        isfinite atan2 fmod hypot copysign power logaddexp""".split()
    x = np.array([-2.5, -0.5, 0, 0.3, 1.5, 9, np.inf, np.nan], "float32")
    a = te.placeholder(n)
    theirs = [OTHERS.get(name) or getattr(np, NUMPY_NAMES.get(name, name)) for name in names]
    extra = [[1.5] * (getattr(function, "nin", 1) - 1) for function in theirs]
    stages = [getattr(te, name)(a, *rest) for name, rest in zip(names, extra, strict=True)]
    te.kernel([a, *stages])(x, *(outs := [np.zeros(8, stage.dtype) for stage in stages]))
    for name, function, rest, out in zip(names, theirs, extra, outs, strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(out, function(x, *rest), 1e-6, err_msg=name, strict=True)


def test_numpy_functions_and_bits():
    x = np.array([3, 200, 0], "uint8")
    assert (mapped(lambda v: np.float32(2) * np.sqrt(v), x) == 2 * np.sqrt(x)).all()
    assert list(mapped(lambda v: te.popcount(v) + te.round(v >> 1 & 3 ^ 1), x)) == [2, 4, 1]
    assert list(mapped(lambda v: te.any(v < 1, ~(v <= 3)), x)) == [False, True, True]
    assert list(mapped(lambda v: te.max(te.min(v, 100), 1, 2), x)) == [3, 100, 2]


# Subscripts and conditions


def test_a_condition_guards_what_it_chooses():
    a, x = te.placeholder(n, "int32"), np.array([4, 0, 2], "int32")
    b = te.compute(
        n + 1, lambda i: te.if_then_else(te.all(i < n, a(i) != 0), 8 // a[i] + a[i - 1], -1)
    )
    assert list(run(b, 4, a=(a, x))) == [4, -1, 4, -1]


def test_an_error_points_at_its_stage():
    a = te.placeholder(n, name="A")
    b = te.compute(n, lambda i: a[i + 1], name="B")
    with pytest.raises(IndexError) as caught:
        run(te.compute(n, lambda i: b[i] * 2), 3, a=(a, ones(3)))
    where, line = str(caught.value).splitlines()
    assert where.startswith(
        f"{__file__}:{test_an_error_points_at_its_stage.__code__.co_firstlineno + 2}:"
    )
    assert where.endswith("in B: index 3 is out of bounds for axis 0 of `A` with size 3")
    assert line.strip() == 'b = te.compute(n, lambda i: a[i + 1], name="B")'


# Reductions

NAN, INF = np.nan, np.inf
AWKWARD = np.array([[1, 3, 3, 0], [2, NAN, 5, NAN], [-INF] * 4, [INF] * 4, [NAN, 0, 1, 2]], "f4")


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
@pytest.mark.parametrize("x", [np.repeat(AWKWARD, 50, axis=1), np.eye(5, 200, 1, "int8")])
def test_extremes_are_numpys(name, x):
    ours, theirs = getattr(te, name), getattr(np, name)
    np.testing.assert_array_equal(by_rows(lambda row, k, _: ours(row[k], k), x), theirs(x, 1))
    masked = by_rows(lambda row, k, _: ours(row[k], axis=k, where=k >= 3), x)
    np.testing.assert_array_equal(masked, theirs(x[:, 3:], 1) + 3 * name.startswith("arg"))
    for empty, where in (x[:, :0], lambda _: None), (x, lambda k: k < 0):
        with pytest.raises(ValueError, match=f"`{name}` has no terms"):
            by_rows(lambda row, k, _, where=where: ours(row[k], k, where=where(k)), empty)


def test_an_extreme_of_integers_beyond_their_dtype():
    x = np.array([[100, 120]], "int8")
    for where in (None, True):
        least = by_rows(
            lambda row, k, _, w=where: te.min(row[k] * 9, k, where=w).astype("int16"), x
        )
        assert least == [900]


def test_reductions_take_a_start_and_a_mask():
    x = np.arange(1, 13, dtype="int32").reshape(3, 4)
    assert list(by_rows(lambda row, k, i: te.sum(row[k], k, k < i, init=row[3]), x)) == [4, 13, 31]
    assert list(by_rows(lambda row, k, i: te.max(row[k], k, where=k < i, init=-1), x)) == [
        -1,
        5,
        10,
    ]
    assert list(by_rows(lambda row, k, _: te.prod(row[k], k), x)) == list(x.prod(1))
    assert list(by_rows(lambda row, k, _: te.sum(row[k], k), x[:, :0])) == [0] * 3


def test_a_long_sum_is_blocked():
    x = np.broadcast_to(np.float32(1), (1, 2**26))
    assert by_rows(lambda row, k, _: te.sum(row[k], k), x) == [2**26]


def test_a_reducer_of_several_values():
    def later_or_greater(best, term):
        return [te.if_then_else(term[1] >= best[1], *pair) for pair in zip(term, best, strict=True)]

    last_best = te.comm_reducer(later_or_greater, lambda _, dtype: (-1, te.min_value(dtype)))
    a, k = te.placeholder((m, n), "int16"), te.reduce_axis((0, n))
    at, best = te.compute(m, lambda i: last_best((k, a[i, k]), axis=k))
    outs = np.zeros(2, "int64"), np.zeros(2, "int16")
    te.kernel([a, at, best])(np.array([[5, 1, 5], [-9, -7, -8]], "int16"), *outs)
    assert [list(out) for out in outs] == [[2, 1], [5, -7]]


def test_an_axis_whose_ends_are_data():
    starts, values = te.placeholder(m + 1, "int32"), te.placeholder(n, "int8")

    def row_sum(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[k], k)

    given = {"a": (starts, np.array([0, 2, 2, 5], "i4")), "b": (values, np.arange(5, dtype="i1"))}
    assert list(run(te.compute(m, row_sum), 3, **given)) == [1, 0, 9]


def test_a_nested_reduction_is_computed_once_where_it_does_not_change():
    a, k = te.placeholder((m, n), "float64"), te.reduce_axis((0, n))

    def softmax(i, j):
        top = te.max(a[i, k], k)
        return te.exp(a[i, j] - top) / te.sum(te.exp(a[i, k] - top), k)

    x, kernel = (
        np.random.default_rng(0).random((3, 50)),
        te.kernel([a, te.compute((m, n), softmax)]),
    )
    kernel(x, out := np.zeros_like(x))
    np.testing.assert_allclose(out, torch.softmax(torch.from_numpy(x), 1))
    loops = re.findall(r"^( *)for (\w)", kernel.explain(x, out).stages["source"], re.MULTILINE)
    assert [(len(indent) // 4, name) for indent, name in loops] == [
        (1, "i"),
        (2, "k"),
        (2, "k"),
        (2, "j"),
    ]


def test_a_graph_that_shares_its_parts():
    def doubled(x):
        for _ in range(200):
            x = x + x
        return x

    assert mapped(doubled, np.ones(1)) == [2.0**200]


# Overlap


@pytest.mark.parametrize("target", [EAGER, TINY, EMULATED], ids=lambda target: target.name)
def test_arguments_are_read_as_they_were_at_the_call(target, two_threads):
    a = te.placeholder((n, n), "int16")
    doubled, flipped = a * 2, te.compute((n, n), lambda i, j: a[j, i])
    mixed = te.compute((n, n), lambda i, j: doubled[j, i] + a[i, j])
    meanings = {doubled: lambda x: x * 2, flipped: lambda x: x.T, mixed: lambda x: 2 * x.T + x}
    places = [lambda x: x[:9], lambda x: x[1:10], lambda x: x[8::-1], lambda x: x[11:].T]
    for outputs in [flipped], [doubled], [mixed, doubled]:
        kernel = te.kernel([a, *outputs], target=target)
        for chosen in itertools.permutations(places[: 5 - len(outputs)], len(outputs)):
            ours = np.arange(180, dtype="int16").reshape(20, 9)
            theirs, before = ours.copy(), ours[:9].copy()
            kernel(ours[:9], *(place(ours) for place in chosen))
            for place, output in zip(chosen, outputs, strict=True):
                place(theirs)[...] = meanings[output](before)
            assert (ours == theirs).all()


def test_an_output_that_overlaps_itself_is_read_back_whole():
    a, k = te.placeholder(n, "int32"), te.reduce_axis((0, n))
    b = a + 1
    kernel, cell = te.kernel([a, b, te.compute((), lambda: te.sum(b[k], k))]), np.zeros(1, "int32")
    total, repeated = np.zeros((), "int32"), np.lib.stride_tricks.as_strided(cell, (4,), (0,))
    kernel(np.arange(4, dtype="int32"), repeated, total)
    assert (total, cell) == (10, 4)


def test_an_element_wise_stage_runs_in_place_with_no_copy():
    a, x = te.placeholder(n), ones(100)
    assert "empty" not in te.kernel([a, a * 2]).explain(x, x).stages["widths"]
    assert "empty" in te.kernel([a, a * 2]).explain(x[1:], x[:-1]).stages["widths"]


# Reports


def test_a_report_lists_the_users_lines():
    report = str(matmul().explain(*[ng.spec((512, 512), "float32")] * 3))
    assert "│ c = te.compute((m, n), lambda i, j:" in report
    for said in ("checks left in loops: none", "on threads", "in vectors", "share what they load"):
        assert said in report


def test_a_graph_needs_no_source_file():
    scope = {"te": te}
    exec("a = te.placeholder(3); kernel = te.kernel([a, a + 1])", scope)
    scope["kernel"](ones(3), out := ones(3))
    assert list(out) == [2] * 3
