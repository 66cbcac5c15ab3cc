"""Integers are Python's: exact, or an error that says where."""

import itertools

import numpy as np
import pytest
from reference import Reference, agrees, compare, define

import narrowgauge as ng

DTYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
EDGES = [0, 1, -1, 2, -7, 63, 64, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63), 2**64 - 1]
LOW, HIGH = -(2**63), 2**64 - 1


@pytest.mark.parametrize("symbol", ["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>", "<", "=="])
def test_operators_are_exact_within_64_bits_and_raise_beyond(symbol):
    function = define(f"def f(a, b):\n    return a[0] {symbol} b[0]\n")
    kernel = ng.kernel(function)
    for a, b in itertools.product(EDGES, EDGES):
        arrays = [np.array([v], np.uint64 if v >= 2**63 else np.int64) for v in (a, b)]
        try:
            expected = function([a], [min(b, 200) if symbol == "<<" else b])
        except (ZeroDivisionError, ValueError) as error:
            with pytest.raises(type(error)):
                kernel(*arrays)
            continue
        if LOW <= expected <= HIGH:
            assert kernel(*arrays) == expected, (a, b)
        else:
            with pytest.raises(OverflowError, match="needs more than 64 bits"):
                kernel(*arrays)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("divisor", ["d", "b[i]", "7", "-8"])
def test_division_floors_in_vectors(dtype, divisor):
    function = define(
        "def f(a, b, d, q, r):\n    for i in range(len(a)):\n"
        f"        q[i], r[i] = divmod(a[i], {divisor})\n"
    )
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    a = rng.integers(info.min // 2, info.max // 2, 150, dtype, endpoint=True)
    b = (a[::-1] >> rng.integers(0, info.bits, 150).astype(dtype)) | dtype(1)
    kernel, reference = ng.kernel(function), Reference(function)
    for d in (1, 3, -5, 641, 2**31 - 1, 2**40 + 3):
        assert not compare(kernel, reference, lambda d=d: (a, b, d, *np.zeros((2, 150), np.int64)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_stores_and_casts_check_the_dtype(dtype):
    @ng.kernel
    def store(out, value):
        out[0] = value

    cast = ng.kernel(lambda value: dtype(value))
    info, out = np.iinfo(dtype), np.zeros(1, dtype)
    for value in (info.min, info.max):
        store(out, value)
        assert out[0] == cast(value) == value
    for value in {info.min - 1, info.max + 1} - {LOW - 1, HIGH + 1}:
        with pytest.raises(
            OverflowError, match=f"{value} does not fit {info.dtype}, the dtype of `out`"
        ):
            store(out, value)
        with pytest.raises(OverflowError, match=f"{value} does not fit {info.dtype}"):
            cast(value)


def test_a_declared_variable_is_checked_at_each_assignment():
    @ng.kernel
    def total(x, start: np.int16):
        running: np.int8 = start
        for value in x:
            running += value
        return running

    assert total(np.array([100, 27, -100]), 0) == 27
    with pytest.raises(OverflowError, match="128 does not fit int8, the type of `running`"):
        total(np.array([100, 28, -100]), 0)
    with pytest.raises(OverflowError, match="the type of `start`"):
        total(np.array([1]), 2**15)


def test_masks_and_wrap_need_only_low_bits():
    def hashes(x, out, buckets):
        h = 0xCBF29CE484222325
        for i in range(len(x)):
            h = ((h ^ x[i]) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
            z = h * 0x9E3779B97F4A7C15 + (h << 40)
            z %= 2**64
            out[i] = ng.wrap(z * z - (z >> 7), np.int32) + ((z * h) & (buckets - 1))
        return h

    x = np.arange(50, dtype=np.uint8)
    out, expected = np.zeros((2, 50), np.int64)
    assert ng.kernel(hashes)(x, out, 1024) == Reference(hashes)(x, expected, 1024)
    assert out.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_wrap_and_saturate_match_plain_python(dtype):
    kernel = ng.kernel(lambda v: (ng.wrap(v, dtype), ng.saturate(v, dtype)))
    saturate = ng.kernel(lambda v: ng.saturate(v, dtype))
    for value in (*EDGES, 200, -129, 3.9, -3.9):
        assert kernel(value) == (ng.wrap(value, dtype), ng.saturate(value, dtype))
    for value in (np.nan, np.inf, -np.inf, 1e30, 255.5, np.float32(2**31), np.float16(-300)):
        assert saturate(value) == ng.saturate(value, dtype)
    assert (ng.wrap(200, np.int8), ng.saturate(-5, np.uint8)) == (-56, 0)


def test_sums_are_exact_however_large_the_data():
    @ng.kernel
    def total(x):
        result = 0
        for value in x:
            result += value
        return result

    small = np.arange(100_000)
    assert total(small) == 4_999_950_000
    assert total(np.full(100_000, 2**31 - 1, np.int32)) == 100_000 * (2**31 - 1)
    assert total(small * 2**31) == 4_999_950_000 * 2**31
    with pytest.raises(OverflowError):
        total(np.array([2**63 - 1] * 3 + [-(2**63)] * 3))


def test_an_error_names_file_line_array_axis_and_value():
    @ng.kernel
    def gather(table, ids, out):
        for t in range(len(ids)):
            out[t] = table[0, ids[t]]

    ids = np.zeros(300_000, np.int64)
    ids[[70_001, 70_002, 250_000]] = 12, -40, 13
    line = gather.python_function.__code__.co_firstlineno + 3
    message = f"{__file__}:{line}: in gather: index 12 is out of bounds for axis 1 of `table`"
    message += " with size 10"
    with pytest.raises(IndexError) as caught:
        gather(np.ones((2, 10)), ids, np.zeros(len(ids)))
    assert str(caught.value).splitlines() == [message, "    out[t] = table[0, ids[t]]"]


def test_the_first_error_in_sequence_is_the_one_raised():
    def update(x, d):
        for i in range(len(x)):
            x[i] += 100 // d[i]

    x, d = np.zeros(200_000, np.int8), np.ones(200_000, np.int8)
    x[150_003], d[150_005] = 100, 0
    assert isinstance(agrees(update, x, d), OverflowError)
    d[150_001] = 0
    assert isinstance(agrees(update, x, d), ZeroDivisionError)


def test_arguments_past_64_bits_are_refused():
    with pytest.raises(OverflowError, match="argument `v`"):
        ng.kernel(lambda v: v)(2**64)


def test_integers_compare_exactly_with_python_floats():
    kernel = ng.kernel(lambda i, x: (i < x, i <= x, i == x, x < i))
    for i in (2**53 + 1, 2**53, -(2**53) - 1, 2**64 - 1, 5):
        for x in (2.0**53, -(2.0**53), 2.0**64, 5.0, np.nan):
            assert kernel(i, x) == (i < x, i <= x, i == x, x < i)


def test_floats_become_integers_as_in_python():
    kernel = ng.kernel(lambda x: (int(x), round(x)))
    for x in (2.5, -2.5, 3.5, -0.9, 1e18, -(2.0**63), 1.8e19):
        assert kernel(x) == (int(x), round(x))
    for x, error in ((np.nan, ValueError), (np.inf, OverflowError), (2.0**64, OverflowError)):
        with pytest.raises(error):
            kernel(x)


def test_a_sum_keeps_its_range_when_its_loop_becomes_a_nest():
    def repeated(x, n, times):
        total = 1
        for i in range(n):
            total += x[i // times]
        return total

    x = np.full(40, 2**32 - 1, np.uint32)
    assert agrees(repeated, x, 120, 3) is None
    assert isinstance(agrees(repeated, x, 123, 3), IndexError)


@pytest.mark.parametrize("a", [-7, 1, 5, 2**33])
@pytest.mark.parametrize("b", [-3, 0, 1, 11])
def test_a_quotient_by_a_product_beside_its_digits(a, b):
    def digits(x, a, b, out):
        for i in range(len(x)):
            out[i, 0], out[i, 1] = x[i] // (a * b), x[i] // a % b

    def by_extents(x, table, out):
        a, b = table.shape
        for i in range(len(x)):
            out[i, 0], out[i, 1] = x[i] // (a * b), x[i] // a % b

    x, out = np.array([*range(-60, 60), -(2**62), 2**62]), np.zeros((122, 2), np.int64)
    assert bool(agrees(digits, x, a, b, out)) == (b == 0)
    assert bool(agrees(by_extents, x, np.zeros((abs(a) % 99, abs(b))), out)) == (b == 0)
