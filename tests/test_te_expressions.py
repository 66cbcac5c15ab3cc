"""What tensor expressions mean: dtypes, conditions and reductions."""

import itertools
import math
import operator
import re

import ml_dtypes
import numpy as np
import pytest
import torch
from test_te import m, n, ones, run

import narrowgauge as ng
from narrowgauge import te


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
    loops = re.findall(r"^( *)for (\w)", kernel.explain(x, out).stages["prove"], re.MULTILINE)
    assert [(len(indent) // 4, name) for indent, name in loops] == [
        (1, "i"),
        (2, "k"),
        (2, "k"),
        (2, "j"),
    ]


def test_a_reduction_ahead_of_an_empty_loop_is_not_evaluated():
    a, k, r = te.placeholder((m, n), "int32"), te.reduce_axis((0, n)), te.reduce_axis((0, 2))
    empty = np.zeros((9, 0), "int32")
    for function in (
        lambda i, j: a[i, n - 1] - te.sum(r < i, r),
        lambda i, j: a[i, j] - te.max(a[i, k], k),
        lambda i, j: te.sum(r % n, r),
    ):
        assert run(te.compute((m, n), function), (9, 0), a=(a, empty)).size == 0
    last = by_rows(lambda row, k, _: te.sum(k * te.sum(row[r - 1], r), k), empty)
    assert list(last) == [0] * 9


def test_a_reduction_is_right_both_inside_a_loop_and_after_it():
    r = te.reduce_axis((0, 3))

    def twice(row, k, i):
        shared = te.sum(r + i, r)
        return te.sum(row[k] * shared, k) + shared

    assert list(by_rows(twice, np.ones((2, 0), "int32"))) == [3, 6]
    assert list(by_rows(twice, np.ones((2, 4), "int32"))) == [15, 30]


def test_a_graph_that_shares_its_parts():
    def doubled(x):
        for _ in range(200):
            x = x + x
        return x

    assert mapped(doubled, np.ones(1)) == [2.0**200]
