"""Every target that can execute here computes what the CPU does."""

import math
import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import random_kernels
import random_schedules
from cases import CASES
from machines import CROSS, GPUS
from reference import agrees, assert_same

import narrowgauge as ng

TARGETS = GPUS | CROSS


def on(targets):
    """Each emitter and driver once, with every mapping at hand; the rest with `-m slow`."""
    quick = re.compile("emulated|.*eager|cuda.*|" + "|".join(CROSS.values()))
    marked = [
        pytest.param(target, id=title, marks=() if quick.fullmatch(title) else pytest.mark.slow)
        for target, title in targets.items()
    ]
    return pytest.mark.parametrize("target", marked)


on_all, on_each = pytest.mark.parametrize("target", TARGETS, ids=TARGETS.get), on(TARGETS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def same_as_the_cpu(function, target, *args, rtol=0.0):
    """Results, arrays and errors are equal, messages too. Gives the error."""
    outcomes = []
    for where in ("cpu", target):
        given = [arg.copy("K") if isinstance(arg, np.ndarray) else arg for arg in args]
        try:
            outcomes.append((ng.kernel(function, target=where)(*given), *given))
        except (ArithmeticError, IndexError, ValueError) as error:
            outcomes.append(error)
    if any(isinstance(outcome, Exception) for outcome in outcomes):
        assert repr(outcomes[1]) == repr(outcomes[0])
        return outcomes[0]
    assert_same(outcomes[1], outcomes[0], rtol)
    return None


@on_each
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "small" in case.sizes])
def test_benchmark_kernels(name, target):
    case = CASES[name]
    for size in ("small", "cache") if target.name == "cuda" else ("small",):
        assert not same_as_the_cpu(case.function, target, *case.arguments(size), rtol=1e-4)


@on_each
@pytest.mark.parametrize(
    "generator", [random_kernels, random_schedules], ids=["plain", "scheduled"]
)
def test_random_kernels(generator, target):
    first = 10 * [*TARGETS].index(target)
    errors = [
        e for seed in range(first, first + 4) for e in generator.check(seed, targets=[target])
    ]
    assert None in errors


@on_each
def test_a_product_that_updates_in_place(target, rng):
    def update(a, b, out):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                for k in range(a.shape[1]):
                    out[i, j] += a[i, k] * b[k, j]

    a, b, out = (rng.random(shape, np.float32) for shape in ((70, 37), (37, 90), (70, 90)))
    assert not same_as_the_cpu(update, target, a, b, out, rtol=1e-5)


@on_all
def test_the_first_error_in_the_source_is_the_one_raised(target, rng):
    def in_place(x, y):
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                x[i, j] += y[i, j]

    def two_checks(x, ids, out):
        for i in range(len(ids)):
            out[i] = 1000 // x[ids[i]]

    def rows(x, ids, out):
        for i in range(ids.shape[0]):
            total = 0
            for j in range(ids.shape[1]):
                total += x[ids[i, j]]
            for j in range(ids.shape[1]):
                out[i, j] = total // x[j]

    def whole(x, ids):
        total = 0
        for i in range(len(ids)):
            total += x[ids[i]]
        return total

    y = rng.integers(100, 127, (40, 300), np.int8) * (rng.random((40, 300)) < 0.01)
    assert isinstance(same_as_the_cpu(in_place, target, np.full_like(y, 99), y), OverflowError)
    x, ids = np.arange(-250, 50), rng.integers(0, 200, (20, 300))
    wrong = np.where(rng.random(ids.shape) < 0.003, rng.integers(300, 9999, ids.shape), ids)
    kinds = set()
    for first in range(0, 6000, 1500):
        flat = np.roll(wrong.ravel(), first)
        flat[300] = 250
        kinds.add(type(same_as_the_cpu(two_checks, target, x, flat, np.zeros(6000, int))))
        assert isinstance(same_as_the_cpu(whole, target, x, flat), IndexError)
    assert kinds == {IndexError, ZeroDivisionError}
    assert isinstance(same_as_the_cpu(rows, target, x + 999, wrong, ids * 0), IndexError)
    wrong[0] = 0
    assert isinstance(same_as_the_cpu(rows, target, x, wrong, ids * 0), ZeroDivisionError)
    assert not same_as_the_cpu(rows, target, x + 999, ids, ids * 0)


@on_each
def test_sequential_work(target, rng):
    def scan(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    def relax(u, steps):
        spare, change, step = np.zeros(len(u)), 1.0, 0
        while change > 1e-2 and step < steps:
            for i in range(1, len(u) - 1):
                spare[i] = (u[i - 1] + u[i + 1]) / 2
            change = 0.0
            for i in range(1, len(u) - 1):
                change = max(change, abs(spare[i] - u[i]))
                u[i] = (u[i] + spare[i]) / 2
            step += 1
        return step, change

    def first_above(x, limit):
        for i in range(len(x)):
            if x[i] > limit:
                return i, x[i]
        return -1, 0

    assert not same_as_the_cpu(scan, target, rng.integers(0, 9, 500))
    for length in (300, 9000):
        assert not same_as_the_cpu(relax, target, rng.random(length), 5, rtol=1e-12)
    for limit in (400, 999):
        assert not same_as_the_cpu(first_above, target, np.arange(500), limit)


@on_each
def test_arrays_that_iterations_allocate(target, rng):
    def moments(x, out):
        for i in range(x.shape[0]):
            few, row = np.zeros(3, np.int64), np.zeros(x.shape[1], np.int64)
            for j in range(x.shape[1]):
                few[x[i, j] % 3] += 1
                row[x[i, j] % x.shape[1]] += j
            out[i] = few[1] * row[2] + row[-1]

    def ragged(lengths, out):
        for i in range(len(lengths)):
            row = np.ones(lengths[i], np.int32)
            out[i] = row.sum()

    assert not same_as_the_cpu(moments, target, rng.integers(0, 99, (300, 11)), np.zeros(300, int))
    assert not same_as_the_cpu(ragged, target, np.arange(6), np.zeros(6, int))


@on_each
def test_totals(target, rng):
    def totals(x):
        total, top, at, anywhere = 0, x[0, 0], 0, False
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                total += x[i, j]
                anywhere |= x[i, j] == 7
        for i in range(x.shape[0]):
            if x[i, 0] > top:
                top, at = x[i, 0], i
        return total, top, at, anywhere

    for shape in ((1, 1), (3000, 7), (3, 5000)):
        assert not same_as_the_cpu(totals, target, rng.integers(-(2**31), 2**31, shape, np.int32))
    assert not same_as_the_cpu(totals, target, rng.integers(0, 9, (9000, 2), np.uint8))


@on_each
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.float32, np.float64])
def test_scattered_additions(dtype, target, rng):
    def count(ids, weights, out):
        for t in range(len(ids)):
            out[ids[t]] += weights[t]

    for bins, length in ((5, 60), (9, 2000), (5000, 60)):
        ids, weights = rng.integers(0, bins, length), rng.integers(0, 2, length).astype(bool)
        error = same_as_the_cpu(count, target, ids, weights, np.full(bins, 30, dtype))
        assert bool(error) == (dtype is np.int8 and length == 2000)


@on_each
def test_tiny_floats_survive_scattered_additions(target):
    def scatter(ids, x, out):
        for t in range(len(ids)):
            out[ids[t]] += x[t]

    tiny = np.full(40, 1e-45, np.float32)
    assert not same_as_the_cpu(scatter, target, np.arange(40) % 7, tiny, np.zeros(9000, np.float32))


@on_each
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_math(dtype, target, rng):
    def functions(x, out):
        for i in range(len(x)):
            v = x[i]
            out[i, 0], out[i, 1], out[i, 2] = math.exp(v), math.log1p(v), math.atan2(v, x[0])
            out[i, 3], out[i, 4], out[i, 5] = math.sin(v), v ** x[1], math.sqrt(v) / x[2]

    x, rtol = (rng.random(70) + 0.5).astype(dtype), 4 * float(ml_dtypes.finfo(dtype).eps)
    assert not same_as_the_cpu(functions, target, x, np.zeros((70, 6), dtype), rtol=rtol)


@on(CROSS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_keep_nan_and_huge_angles_are_reduced(dtype, target):
    def functions(x, out):
        for i in range(len(x)):
            v = x[i]
            out[i, 0], out[i, 1], out[i, 2] = max(v, 1), min(v, x[0]), max(x[0], v)
            out[i, 3], out[i, 4] = math.exp(v), math.sin(v)

    x = np.array([2, np.nan, *1.3 * 2.0 ** np.arange(126)], dtype)
    assert not same_as_the_cpu(functions, target, x, np.zeros((128, 5), dtype), rtol=1e-6)


@on(CROSS)
@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_rotations_by_any_amount(dtype, target, rng):
    last = 8 * np.dtype(dtype).itemsize - 1

    def rotate(x, n, out):
        for i in range(len(x)):
            out[0, i] = ng.wrap(x[i] << (n[i] & last) | x[i] >> (-n[i] & last), dtype)
            out[1, i] = ng.wrap(x[i] >> (n[i] & last) | x[i] << (-n[i] & last), dtype)

    x, n = rng.integers(0, 2 << last, 200, dtype), np.arange(200, dtype=dtype)
    for length in (1, 200):
        args = x[-length:] | dtype(1 << last), n[::-1][-length:].copy()
        assert not same_as_the_cpu(rotate, target, *args, np.zeros((2, length), dtype))


@on_each
def test_integers_past_the_word(target, rng):
    def mix(x, d, out):
        for i in range(len(x)):
            out[i] = (x[i] * x[i] + i) % 2**64 // d - x[i] // d

    x = rng.integers(0, 2**31, 50, np.uint64)
    assert not agrees(mix, x, 7, np.zeros(50, np.uint64), target=target)
    assert same_as_the_cpu(mix, target, x << np.uint64(30), -7, np.zeros(50, np.uint64))


@on_each
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_the_magnitude_of_the_lowest_integer_overflows(dtype, target):
    def magnitudes(x):
        for i in range(1, len(x)):
            x[i - 1] = abs(x[i]) | x[i - 1] & 8

    x = np.array([3, -4, np.iinfo(dtype).min, 5], dtype)
    assert isinstance(same_as_the_cpu(magnitudes, target, x), OverflowError)
    assert not same_as_the_cpu(magnitudes, target, x + 1)


@on_each
def test_host_arrays_keep_their_layouts_and_overlaps(target):
    def shift(x, out):
        for i in range(len(out)):
            out[i] = x[i] + 1

    def outcome(where):
        data = np.arange(200, dtype=np.int32)
        records = np.zeros(30, "u1, i8, f4")
        for x, out in (
            (data[:-1], data[1:]),
            (data[::-2], data[::2]),
            (np.broadcast_to(data[5], 30), records["f1"]),
            (records["f1"], records["f2"]),
            (data[:0], data[:0]),
        ):
            ng.kernel(shift, target=where)(x, out)
        return data, records

    assert_same(outcome(target), outcome("cpu"))
    with pytest.raises(ValueError, match="`out` is read-only"):
        ng.kernel(shift, target=target)(np.ones(3), np.broadcast_to(1.0, 3))


TABLE = np.arange(10) ** 2


@on_each
def test_results_and_global_arrays(target):
    def squares(x):
        out = np.zeros((2, len(x)), np.int64)
        for i in range(len(x)):
            out[1, i] = TABLE[x[i]]
        return out, out[1, ::-1], x, x[1:]

    kernel, x = ng.kernel(squares, target=target), np.array([3, 1, 4])
    out, row, same, view = kernel(x)
    assert (out.tolist(), row.tolist()) == ([[0, 0, 0], [9, 1, 16]], [16, 1, 9])
    assert same is x and np.shares_memory(view, x) and view.tolist() == [1, 4]
    if not target.gpu:
        return
    out, row, same, view = kernel(there := ng.to_device(x, target))
    assert same is there and all(isinstance(each, ng.DeviceArray) for each in (out, row, view))
    assert (row.numpy().tolist(), view.numpy().tolist()) == ([16, 1, 9], [1, 4])


@on_each
@pytest.mark.parametrize("name", ["softmax", "matmul", "histogram", "count_positive"])
def test_the_variant_with_no_guard(name, target):
    case, unguarded = CASES[name], replace(target, variants=0)
    assert not same_as_the_cpu(case.function, unguarded, *case.arguments("small"), rtol=1e-4)
