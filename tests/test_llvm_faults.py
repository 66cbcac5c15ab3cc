"""Kernels that LLVM 22 would compile wrongly for x86, if the code generator let it."""

import numpy as np
import pytest
from machines import AVX2, CPU, EAGER
from reference import Reference, agrees, compare, define, fenced

import narrowgauge as ng

rng = np.random.default_rng(0)


def swapped(x, y, out):
    for i in range(len(out)):
        v = y[i]
        if v > 0:
            v, x[i] = x[i], v
        out[i] = v


def taken(x, y, out):
    for i in range(len(out)):
        v = out[i]
        if y[i] > 0:
            v = x[i]
            x[i] = 0
        out[i] = v


@pytest.mark.parametrize("dtype", ["int8", "int32", "float32", "float64"])
@pytest.mark.parametrize("function", [swapped, taken])
def test_a_load_in_a_branch_stays_before_the_store_to_its_place(function, dtype):
    assert not agrees(function, *rng.integers(-9, 9, (3, 1100)).astype(dtype))


@pytest.mark.parametrize("target", [CPU, EAGER], ids=["cpu", "eager"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
@pytest.mark.parametrize(("length", "lanes"), [(5, 2), (5, 4), (9, 8), (17, 16), (25, 16)])
def test_a_narrowing_store_of_one_last_lane_writes_no_further(length, lanes, dtype, target):
    source = f"""
def narrowed(x, out):
    for i in range({length}):
        out[i] = ng.wrap(x[i] >> 30, np.{dtype})
"""
    s = ng.kernel(define(source), target=target).schedule()
    s.vectorize(*s.loops("out"), lanes)
    x, out = rng.integers(-(2**62), 2**62, length), np.full(40, 7, dtype)
    s.build()(x, out[:length])
    assert out.tolist() == [*(x >> 30).astype(dtype), *[7] * (40 - length)]


def test_a_register_that_is_wholly_masked_off_is_not_read():
    def thirds(a, c, d, n):
        for i in range(n):
            v = c[3 * i]
            if c[3 * i + 1] >= d[3 * i]:
                c[3 * i] = max(min(0, c[3 * i + 1]), v)
                if a[3 * i + 1] >= v:
                    a[3 * i + 2] = v

    data = rng.integers(-9, 9, (3, 3 * 1025), np.int32)
    kernel = ng.kernel(thirds, target=AVX2)
    assert not compare(kernel, Reference(thirds), lambda: [*(fenced(x, True) for x in data), 1025])
