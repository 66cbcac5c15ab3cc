"""Arrays past 2^31 and 2^32 elements, on real memory, and the traps that narrow indices set."""

from functools import partial

import numpy as np
import pytest
from core_kernels import add, embedding, transpose
from numpy.lib.stride_tricks import as_strided

import narrowgauge as ng

on_gpus_too = pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(partial(ng.kernel, target=name), id=name)
        for name in ("cpu", "opencl", "vulkan")
    ],
)


@ng.kernel
def poke(x, i, j, value):
    x[i, j] = value
    return x[i, j]


@ng.kernel
def copy(x, out):
    for i in range(len(out)):
        out[i] = x[i]


@ng.kernel
def gather(flat, rows, strides, out):
    for t in range(len(out)):
        out[t] = flat[rows[t] * strides[0] + t]


@ng.kernel
def count_true(x):
    count = 0
    for i in range(len(x)):
        if x[i]:
            count += 1
    return count


@pytest.mark.parametrize("shape", [(2, 2**30 + 1), (65536, 65536), (65537, 65537)])
def test_the_last_element_of_a_huge_matrix(shape):
    x = np.zeros(shape, np.int8)
    assert poke(x, shape[0] - 1, shape[1] - 1, 77) == 77
    assert x[-1, -1] == 77
    assert poke(x, -1, -2, 5) == x[-1, -2] == 5


def test_add_past_2_to_the_31_between_small_calls():
    kernel, n = ng.kernel(add), 2**31 + 8
    a = np.resize(np.arange(-50, 51, dtype=np.int8), n)
    b, out = np.zeros(n, np.int8), np.empty(n, np.int8)
    b[-9:] = 7
    for length in (100, n, 100):
        out[:100] = 0
        kernel(a[:length], b[:length], out[:length])
        assert (out[:100] == a[:100]).all()
    assert all(
        (out[at : n - 9][: 2**27] == a[at : n - 9][: 2**27]).all() for at in range(0, n, 2**27)
    )
    assert (out[-9:] == a[-9:] + 7).all()
    b[-1] = 127 - a[-1] + 1 if a[-1] > 0 else -128 - a[-1] - 1
    with pytest.raises(OverflowError):
        kernel(a, b, out)


@on_gpus_too
def test_a_product_of_loaded_int32s(kernel):
    flat, rows = np.zeros(2**32 + 100, np.int8), np.array([0, 40_000, 65_536] * 11, np.int32)
    expected = np.arange(1, 34, dtype=np.int8)
    flat[rows.astype(np.int64) * 65_536 + np.arange(33)] = expected
    kernel(gather)(flat, rows, np.int32([65_536]), out := np.zeros(33, np.int8))
    assert (out == expected).all()


@pytest.mark.parametrize("direction", [1, -1])
@on_gpus_too
def test_a_small_view_with_large_strides(direction, kernel):
    view = np.zeros(2**32, np.int8)[:: 2**21][::direction]
    view[[0, 1, 1023, 1024, 1025, 2047]] = 1, 2, 3, 4, 5, 6
    kernel(copy)(view, out := np.zeros(2048, np.int8))
    assert (out == view).all() and out.sum() == 21


def test_counting_past_2_to_the_31():
    assert count_true(np.ones(3 * 2**30, bool)) == 3_221_225_472
    assert count_true(np.broadcast_to(True, 2**33 + 5)) == 2**33 + 5


def test_gather_at_the_ends_of_a_table():
    kernel, table, out = ng.kernel(embedding), np.arange(12.0).reshape(4, 3), np.zeros((1, 3))
    for dtype in (np.int32, np.int64):
        with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 of `table`"):
            kernel(table, np.array([4], dtype), out)
        kernel(table, np.array([-1], dtype), out)
        assert out.tolist() == [[9, 10, 11]]


def test_a_wrapped_value_has_the_range_of_its_dtype():
    @ng.kernel
    def wrapped(out):
        for i in range(len(out)):
            out[i] = max(ng.wrap(100 * i, np.int8), 0)

    wrapped(out := np.zeros(4, np.int32))
    assert out.tolist() == [0, 100, 0, 44]


def test_scatter_at_a_uint8_index():
    @ng.kernel
    def scatter(at, out):
        for t in range(len(at)):
            out[at[t]] = 1

    scatter(np.uint8([200]), out := np.zeros(300))
    assert np.flatnonzero(out).tolist() == [200]


def test_bytes_pass_2_to_the_31_before_elements_do():
    n = 2**29 + 1000
    x, out = np.zeros(n, np.float32), np.empty(n, np.float32)
    x[-2000:] = np.arange(2000)
    copy(x, out)
    assert np.array_equal(x, out)


def test_transposing_rows_that_lie_far_apart():
    x = np.zeros((70, 2**26), np.int8)[:, :40]
    x[:] = np.random.default_rng(0).integers(-99, 99, x.shape)
    ng.kernel(transpose)(x, out := np.zeros((40, 70), np.int8))
    assert (out == x.T).all()


def test_a_loaded_index_is_checked_before_it_is_truncated():
    @ng.kernel
    def take(x, ids, out):
        for t in range(len(ids)):
            out[t] = x[ids[t]]

    for bad in (2**32 + 3, -(2**32) + 3):
        ids = np.array([3] * 40 + [bad])
        with pytest.raises(IndexError, match=f"index {bad} is"):
            take(np.zeros(10, np.float32), ids, np.zeros(41, np.float32))


def test_size_1_and_empty_axes():
    @ng.kernel
    def total(x):
        result = 0
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                for k in range(x.shape[2]):
                    result += x[i, j, k]
        return result, x.shape[0] * x.shape[1]

    data = np.arange(6, dtype=np.int32)
    assert total(as_strided(data, (2, 1, 3), (12, 2**60 + 1, 4))) == (15, 2)
    assert total(np.zeros((2**20, 2**20, 0), np.int32)) == (0, 2**40)


@pytest.mark.parametrize("n", [2**31 - 8, 2**31 - 1, 2**31, 2**32 - 1, 2**32 + 1])
def test_tails_and_exits_near_a_boundary(n):
    @ng.kernel
    def last_values(n, step):
        up = down = count = 0
        for i in range(0, n, step):
            up = max(up, i)
            count += 1
        for i in range(n - 1, n - 1000, -step):
            down += i
        return up, count, down

    for step in (96, 2**30 + 1):
        upward = range(0, n, step)
        assert last_values(n, step) == (upward[-1], len(upward), sum(range(n - 1, n - 1000, -step)))


def test_masked_lanes_do_not_divide_or_load():
    @ng.kernel
    def careful(x, d, out):
        for i in range(len(out)):
            out[i] = x[i * 2**28] // d[i] if i < 2 and d[i] != 0 else -1

    x, out = np.full(2**28 + 1, 9, np.int8), np.zeros(100, np.int8)
    careful(x, np.int8([0, 2]), out)
    assert out.tolist() == [-1, 4] + [-1] * 98


def test_flat_indices_past_2_to_the_32():
    @ng.kernel
    def digits(first, width, out):
        for t in range(len(out)):
            out[t, 0], out[t, 1] = divmod(first + t, width)

    out = np.zeros((50, 2), np.int64)
    for first in (0, 2**31 - 50, 2**31 - 20, 2**32 - 20, 2**63 - 60, -30):
        for width in (1, 3, 1000, 2**31 - 1, 2**31, -1):
            digits(first, width, out)
            assert out.tolist() == [list(divmod(first + t, width)) for t in range(50)]
