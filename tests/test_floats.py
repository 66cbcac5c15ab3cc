"""Floats follow NumPy 2."""

import math
import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from machines import CPU, PLAIN
from reference import agrees, define

import narrowgauge as ng

SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-40, 1e-310, 1e30, -1e30, 1e300]


def mapped(expression, x, *more, **options):
    names = ", ".join("xyz"[: 1 + len(more)])
    source = f"def f({names}, out):\n    for i in range(len(x)):\n        out[i] = {expression}\n"
    out = np.empty_like(x)
    ng.kernel(define(source), **options)(x, *more, out)
    return out


def assert_identical(ours, theirs):
    """Equal, with NaNs in the same places and zeros of the same sign."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    np.testing.assert_array_equal(ours, theirs)
    assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()


def test_literals_and_integers_never_widen():
    kernel = ng.kernel(lambda x, d, k, s: (x[0] * 0.1 + k, x[0] * s, x[0] + d[0], s * 2, k / 2))
    results = kernel(np.float32([3]), np.float64([1]), 2**40, 0.1)
    assert [type(value) for value in results] == [np.float32, np.float32, np.float64, float, float]
    assert results[1] == np.float32(3) * 0.1


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_round_after_each_operation(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    y = np.random.default_rng(0).permutation(x)
    with np.errstate(all="ignore"):
        assert_identical(mapped("x[i] * y[i] + x[i] / y[i]", x, y), x * y + x / y)
        assert_identical(mapped("x[i] if x[i] < y[i] else -y[i]", x, y), np.where(x < y, x, -y))
    assert ng.kernel(lambda v: v + 1)(dtype(2)) == dtype(3)


def test_float64_rounds_once_to_float16():
    ties = np.arange(1, 2000).astype(np.float16).astype(float) + 0.5
    x = np.concatenate([ties + 1e-9, ties - 1e-9, ties, SPECIAL, [65519.99, 65520.0, 3e-8]])
    with np.errstate(over="ignore"):
        assert_identical(mapped("np.float16(x[i])", x), x.astype(np.float16))


ULPS = {"exp": 1.5, "log": 1.5, "sin": 2.0, "cos": 2.0, "tanh": 2.5, "erf": 2.0}


@pytest.mark.parametrize("target", [CPU, PLAIN], ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ULPS)
def test_elementary_functions_are_within_the_documented_ulps(name, dtype, target):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    everywhere = rng.integers(0, 2**info.bits, 50_000, f"u{info.bits // 8}").view(dtype)
    near = [rng.uniform(-reach, reach, 50_000) for reach in (1, 5, 110, 760, 1e5)]
    with np.errstate(all="ignore"):
        x = np.concatenate([everywhere, *near, np.arange(1000) * (np.pi / 2), SPECIAL]).astype(
            dtype
        )
        precise = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
        exact = precise(x.astype(float if name == "erf" else np.longdouble))
        rounded, ours = exact.astype(dtype), mapped(f"math.{name}(x[i])", x, target=target)
    is_odd = ~np.isfinite(rounded) | (x == 0)
    assert_identical(ours[is_odd], rounded[is_odd])
    errors = np.abs(ours[~is_odd] - exact[~is_odd]) / np.spacing(np.abs(rounded[~is_odd]))
    assert errors.max() <= ULPS[name]


@pytest.mark.parametrize(
    "expression",
    [
        *(f"np.{name}(x)" for name in "sqrt cbrt exp2 expm1 log2 log10 log1p tan arcsin".split()),
        *(f"np.{name}(x)" for name in "arccos arctan sinh cosh arcsinh arctanh abs sign".split()),
        *(f"np.{name}(x)" for name in "floor ceil trunc rint square degrees isnan signbit".split()),
        *(f"np.{name}(x, y)" for name in "arctan2 hypot copysign fmod power logaddexp".split()),
        *(f"np.{name}(x, y)" for name in "minimum maximum fmin fmax nextafter".split()),
        *("x // y", "x % y", "x / y", "x ** 2", "x ** -1", "np.clip(x, -1, 2)", "np.ldexp(x, 5)"),
        *("np.round(x, 2)", "np.where(x > y, x, 0)"),
    ],
)
def test_numpy_functions(expression):
    values = np.array([*SPECIAL[:7], 0.3, -0.7, 2.5, -7.25, 100.0], np.float32)
    x, y = np.repeat(values, len(values)), np.tile(values, len(values))
    with np.errstate(all="ignore"):
        expected = eval(expression)
    element = expression.replace("(x", "(x[i]").replace("x ", "x[i] ").replace(" y", " y[i]")
    np.testing.assert_allclose(mapped(element.replace(", x,", ", x[i],"), x, y), expected, 1e-6)


def test_math_functions():
    def functions(x):
        return (
            (math.log(x, 3), math.hypot(x, 2, 3), math.erfc(x), math.gamma(x), math.lgamma(x)),
            (math.atan2(x, -1), math.pow(x, 1.5), x**0.5, math.modf(x), math.remainder(x, 2)),
            (math.isclose(x, 2.75), math.ceil(x), math.isfinite(x), math.pi, float("-inf")),
        )

    assert agrees(functions, 2.75, rtol=1e-14) is None


def test_min_and_max_treat_nan_as_python_does():
    def extremes(x):
        top = low = x[0]
        at = 0
        for i in range(len(x)):
            top = max(top, x[i])
        for i in range(len(x)):
            if x[i] <= low:
                low, at = x[i], i
        return top, low, at, x.max()

    x = np.random.default_rng(0).integers(0, 50, 100_000).astype(np.float32)
    for nans in ([], [5, 70_000], [0]):
        x[nans] = np.nan
        assert agrees(extremes, x) is None


def total(x):
    result = np.float32(0)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            result += x[i, j]
    return result


def in_memory(x, out):
    for i in range(x.shape[0]):
        out[0] += x[i, 0]


def until_negative(x):
    result, i = 0.0, 0
    while i < len(x) and x[i, 0] >= 0:
        result += x[i, 0]
        i += 1
    return result


def test_long_sums_keep_growing():
    one = np.float32(1)
    assert ng.kernel(total)(np.broadcast_to(one, (2**15, 2**16))) == 2**31
    column = np.broadcast_to(np.float32(0.1), (2**26, 1))
    expected, out = 2**26 * float(column[0, 0]), np.zeros(1, np.float32)
    ng.kernel(in_memory)(column, out)
    for result in (ng.kernel(total)(column), ng.kernel(until_negative)(column), out[0]):
        assert result == pytest.approx(expected, rel=2e-6)


def test_sums_of_infinities_and_zeros():
    kernel, x = ng.kernel(total), np.ones((3, 50_000), np.float32)
    x[1, 7] = np.inf
    assert kernel(x) == np.inf
    x[2, 9] = -np.inf
    assert np.isnan(kernel(x))


def test_strict_keeps_the_order_and_does_not_fuse():
    x = np.random.default_rng(0).random((300, 700), np.float32)
    assert ng.kernel(total, strict=True)(x) == np.cumsum(x.ravel())[-1]
    a, b, c = x[:3]
    assert_identical(mapped("x[i] * y[i] + z[i]", a, b, c, strict=True), a * b + c)


def test_a_float_cannot_stand_in_for_a_large_integer():
    @ng.kernel
    def largest(x):
        best = -math.inf
        for value in x:
            if value > best:
                best = value
        return best

    assert largest(np.array([3, 2**53])) == 2**53
    with pytest.raises(OverflowError, match="`best` is a float on another path"):
        largest(np.array([3, 2**53 + 1]))


def test_native_16_bit_arithmetic_does_not_fuse():
    def multiply_add(x, out):
        for i in range(len(x)):
            out[i] = x[i] * x[i] + out[i]

    with_halves = replace(CPU, cpu="sapphirerapids", features="")
    for target, multiply in ((with_halves, "vmulph"), ("cuda", "mul.rn.f16")):
        report = ng.kernel(multiply_add, target=target).explain(*[ng.spec(999, "float16")] * 2)
        assert multiply in report.assembly and not re.search(
            r"fmadd\d+[ps]h|fma\.", report.assembly
        )
