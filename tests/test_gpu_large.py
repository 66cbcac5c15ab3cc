"""Arrays past 2^31 and 2^32 elements on the GPUs that CI can drive, on real memory."""

from functools import partial

import numpy as np
import pytest
from core_kernels import add, embedding
from test_large import copy, count_true, poke

import narrowgauge as ng

pytestmark = pytest.mark.parametrize("target", ["opencl", "vulkan"])
_PIECE = 2**27  # elements that NumPy compares at once


@pytest.fixture
def kernel(target):
    return partial(ng.kernel, target=target)


def pattern(n):
    """Its period is odd, so an index that has wrapped finds another value."""
    return np.resize(np.resize(np.arange(-50, 51, dtype=np.int8), 101 << 14), n)


def pieces(*arrays):
    return ([x[at : at + _PIECE] for x in arrays] for at in range(0, len(arrays[0]), _PIECE))


@pytest.mark.parametrize("shape", [(2, 2**30 + 1), (65536, 65536), (65537, 65537)])
def test_the_last_element_of_a_huge_matrix(shape, kernel):
    x = np.zeros(shape, np.int8)
    assert kernel(poke)(x, shape[0] - 1, shape[1] - 1, 77) == x[-1, -1] == 77
    assert not x[0, :99].any()


@pytest.mark.slow
def test_add_past_2_to_the_31_between_small_calls(kernel):
    added, n = kernel(add), 2**31 + 8
    data, out = pattern(n + 5), np.zeros(n, np.int8)
    a, b = data[:n], data[5:]
    for length in (100, n, 100):
        out[:100] = 0
        added(a[:length], b[:length], out[:length])
        assert all((x + y == z).all() for x, y, z in pieces(a[:length], b[:length], out[:length]))
    a[-3:], b[-3:] = (0, 100, 101), 100
    with pytest.raises(OverflowError, match="200"):
        added(a, b, out)


def test_a_large_call_between_small_ones(kernel):
    copied, big = kernel(copy), np.zeros(2**32 + 1, np.int8)
    big[[0, 2, 4, 2**31, 2**32]] = 1, 2, 3, 4, 5
    for x in (big[:5:2], big[:: 2**31], big[:5:2]):
        copied(x, out := np.zeros(3, np.int8))
        assert out.tolist() == x.tolist()


@pytest.mark.slow
def test_a_new_array_is_cleared_past_2_to_the_32(kernel):
    @kernel
    def dirty_then_clean(n):
        total = 0
        for turn in range(2):
            flags = np.zeros(n, np.int8)
            for i in range(1, 1000):
                total += flags[n - i] + flags[i]
                flags[n - i] = flags[i] = turn + 1
        return total

    assert dirty_then_clean(2**32 + 500) == 0


@pytest.mark.slow
def test_counting_past_2_to_the_31(kernel):
    assert kernel(count_true)(np.ones(3 * 2**30, bool)) == 3_221_225_472


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_gather_at_the_ends_of_a_table(dtype, kernel):
    table, out = np.arange(12, dtype=np.float32).reshape(4, 3), np.zeros((1, 3), np.float32)
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 of `table`"):
        kernel(embedding)(table, np.array([4], dtype), out)
    kernel(embedding)(table, np.array([-1], dtype), out)
    assert out.tolist() == [[9, 10, 11]]


def test_a_wrapped_value_has_the_range_of_its_dtype(kernel):
    @kernel
    def wrapped(out):
        for i in range(len(out)):
            out[i] = max(ng.wrap(100 * i, np.int8), 0)

    wrapped(out := np.zeros(4, np.int32))
    assert out.tolist() == [0, 100, 0, 44]


def test_scatter_at_a_uint8_index(kernel):
    @kernel
    def scatter(at, out):
        for t in range(len(at)):
            out[at[t]] = 1

    scatter(np.uint8([200]), out := np.zeros(300, np.float32))
    assert np.flatnonzero(out).tolist() == [200]


@pytest.mark.slow
def test_bytes_pass_2_to_the_31_before_elements_do(kernel):
    n = 2**29 + 1000
    x, out = np.zeros(n, np.float32), np.full(n, -1, np.float32)
    x[-2000:] = np.arange(2000)
    kernel(copy)(x, out)
    assert all((a == b).all() for a, b in pieces(x, out))


def test_a_batch_axis_past_65535(kernel):
    @kernel
    def batches(x, out):
        for b in range(x.shape[0]):
            out[b] = b + x[b].sum()

    x = np.resize(np.arange(7, dtype=np.int8), (65_600, 40))  # a block for each row
    batches(x, out := np.zeros(65_600, np.int32))
    assert (out == np.arange(65_600) + x.sum(1)).all()


@pytest.mark.slow
@pytest.mark.parametrize("n", [2**30 + 1, 2**32 - 128])
def test_loops_that_stride_by_the_grid_end(n, kernel):
    @kernel
    def ends(x):
        total, last = 0, 0
        for i in range(len(x)):
            total += x[i] + 1
            last = max(last, i)
        return total, last

    @kernel
    def number(out):
        for i in range(len(out)):
            out[i] = i % 101 - 50

    number(x := np.zeros(n, np.int8))
    period = pattern(_PIECE + 101)
    for at, (piece,) in enumerate(pieces(x)):
        assert (piece == period[at * _PIECE % 101 :][: len(piece)]).all()
    assert ends(x) == (n + sum(range(-50, n % 101 - 50)), n - 1)
