"""`ng.blas`: against NumPy under a tiny integer limit, and for real past 2^31."""

import contextlib
import ctypes
import dataclasses
import math
import mmap
import os
from collections import Counter

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from narrowgauge import blas
from narrowgauge.blas import openblas, products, vectors
from narrowgauge.blas.library import Matrix, Vector

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
real_library = openblas.library


def checking(library, calls):
    """A library that counts its calls, and fails on any that breaks what `Library` promises."""

    def lines(address, length, count, step):
        assert address % library.itemsize == 0
        assert step >= max(length, 1)
        assert step * library.itemsize * count <= library.limit
        assert max(length, count, step) <= library.limit

    def vector(n, address, increment):
        assert n > 0
        lines(address, 1, n, increment)

    def one(n, *rest):
        vector(n, *rest[-2:])

    def two(n, *rest):
        vector(n, *rest[-4:-2])
        vector(n, *rest[-2:])

    def gemv(turned, m, n, alpha, a, lda, x, incx, beta, y, incy):
        lines(a, m, n, lda)
        vector(m if turned else n, x, incx)
        vector(n if turned else m, y, incy)

    def gemm(a_turned, b_turned, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        assert m > 0 and n > 0 and k >= 0
        lines(a if k else 0, *((k, m) if a_turned else (m, k)), lda)
        lines(b if k else 0, *((n, k) if b_turned else (k, n)), ldb)
        lines(c, m, n, ldc)

    def checked(name, check):
        def call(*arguments):
            check(*arguments)
            calls[name] += 1
            return getattr(library, name)(*arguments)

        return call

    checks = dict.fromkeys(["nrm2", "asum", "amax", "iamax", "scal"], one)
    checks |= {"dot": two, "axpy": two, "gemv": gemv, "gemm": gemm, "copy": lambda *_: None}
    return dataclasses.replace(library, **{name: checked(name, checks[name]) for name in checks})


@pytest.fixture
def use(monkeypatch):
    """Puts a checking library, with some fields changed, under `ng.blas`. Gives its call counts."""

    def install(**changes):
        calls = Counter()
        monkeypatch.setattr(
            openblas,
            "library",
            lambda dtype: checking(dataclasses.replace(real_library(dtype), **changes), calls),
        )
        return calls

    return install


@pytest.fixture(params=[8, 63, 2**31 - 1], ids="limit={}".format)
def any_limit(request, use):
    use(limit=request.param)


def random_limits(rng):
    small = {name: int(rng.choice([1, 3, 8, 1000])) for name in ("block", "longest_sum")}
    return small | {"limit": int(rng.choice([8, 31, 127, 255, 1023, 2**31 - 1])), "longest_dot": 9}


class Placed:
    """Small whole numbers, whose sums are exact, in a random layout among NaNs."""

    def __init__(self, rng, dtype, *shape, written=False):
        size = np.dtype(dtype).itemsize
        strides, span = [0] * len(shape), size
        for axis in rng.permutation(len(shape)):
            step = span * rng.choice([1, 1, 1, 1, 2, 11]) + rng.choice([0] * 6 + [size, 1])
            span = step * max(shape[axis], 1)
            strides[axis] = step * rng.choice([1, 1, 1, 1, -1])
            if shape[axis] == 1 and rng.random() < 0.5:
                strides[axis] = rng.choice([0, 3, -(2**50)])
            elif not written and rng.random() < 0.1:
                strides[axis] = rng.choice([0, size]) if step % size == 0 else 0
        if any(stride % size for stride in strides):  # elements must not overlap in part
            strides = [0 if stride == size and not written else stride for stride in strides]
        self.memory = np.full(4 * span + 64, 255, np.uint8)
        self.place = shape, dtype, 2 * span // 8 * 8 + 16 + rng.choice([0] * 7 + [1]), strides
        self.array = self.view(self.memory)
        self.array[...] = rng.integers(-9, 10, shape)
        self.before = self.memory.copy()

    def view(self, memory):
        shape, dtype, offset, strides = self.place
        return np.ndarray(shape, dtype, memory, offset, strides)

    def holds(self, expected=None):
        """Whether the array is as expected, or as it was, and all around it is untouched."""
        if expected is not None:
            assert_array_equal(self.array, expected)
            self.view(self.before)[...] = self.array
        return np.array_equal(self.memory, self.before)


@both_dtypes
def test_vectors_in_random_layouts(use, dtype):
    for seed in range(600):
        rng = np.random.default_rng(seed)
        use(**random_limits(rng))
        n = rng.choice([0, 1, 2, 7, 16, 31, 32, 70])
        x, y = Placed(rng, dtype, n), Placed(rng, dtype, n, written=True)
        p, q = x.array.astype(float), y.array.astype(float)
        assert blas.dot(x.array, y.array) == blas.dot(y.array, x.array) == p @ q
        assert blas.asum(x.array) == abs(p).sum()
        assert blas.nrm2(x.array) == pytest.approx(
            math.hypot(*p), rel=np.finfo(dtype).resolution.item()
        )
        assert n == 0 or blas.iamax(x.array) == abs(p).argmax()
        assert y.holds()
        assert blas.axpy(3, x.array, y.array) is y.array
        assert y.holds(q + 3 * p)
        assert blas.scal(-0.5, y.array) is y.array
        assert y.holds((q + 3 * p) * -0.5) and x.holds()


@both_dtypes
@pytest.mark.parametrize("routine", [blas.gemv, blas.gemm])
def test_products_in_random_layouts(use, routine, dtype):
    for seed in range(700):
        rng = np.random.default_rng(seed)
        use(**random_limits(rng))
        m, k, *n = rng.choice([0, 1, 1, 2, 2, 3, 5, 8, 11], 2 if routine is blas.gemv else 3)
        a, b = Placed(rng, dtype, m, k), Placed(rng, dtype, k, *n)
        c = Placed(rng, dtype, m, *n, written=True)
        alpha, beta = rng.choice([0, 1, 1, -2, 0.5]), rng.choice([0, 1, -3])
        product = alpha * (a.array.astype(float) @ b.array.astype(float))
        expected = product + beta * c.array
        if beta == 0:
            c.array[...] = np.nan
        assert routine(a.array, b.array, c.array, alpha=alpha, beta=beta) is c.array
        assert c.holds(expected) and a.holds() and b.holds()
        if seed % 4 == 0:
            made = routine(a.array, b.array, alpha=alpha)
            assert_array_equal(made, product.astype(dtype), strict=True)


def test_the_checking_library_objects():
    library = checking(dataclasses.replace(real_library(np.dtype("f4")), limit=63), Counter())
    address = (x := np.ones(16, "f4")).ctypes.data
    assert library.asum(15, address, 1) == x[:15].sum()
    with pytest.raises(AssertionError):
        library.asum(8, address, 2)


def test_what_fits_is_one_call_with_no_copy(use):
    calls = use(limit=8 * 36)
    a, x = np.ones((6, 6)), np.ones(36)
    blas.dot(x, x), blas.axpy(2, x[::-1], x[::-1]), blas.nrm2(x[::-2]), blas.scal(2, x[::3])
    blas.gemv(a[:, :4].T, x[::6]), blas.gemm(a.T, a[:, 1:4], np.ones((6, 3), order="F"))
    assert calls == dict.fromkeys(["dot", "axpy", "nrm2", "scal", "gemv", "gemm"], 1)
    blas.asum(np.ones(37))
    assert calls["asum"] == 2


def test_splitting_needs_no_memory():
    """As on a device: the addresses lead nowhere, and only the library could follow them."""
    volumes = []
    device = dataclasses.replace(
        real_library(np.dtype("f8")),
        dot=lambda n, *_: n,
        gemm=lambda a, b, m, n, k, *_: volumes.append(m * n * k),
        scratch=lambda count: contextlib.nullcontext(2**62),
    )
    device, n = checking(device, Counter()), 70_001
    assert vectors.dot(device, Vector(0, 2**36 + 1, 8), Vector(0, 2**36 + 1, 24)) == 2**36 + 1
    a = Matrix(0, n, n, 8, 8 * n)
    products.multiply(device, 1.0, a, a.transposed(), 0.0, a._replace(address=2**50))
    assert sum(volumes) == n**3


@both_dtypes
def test_norms_near_the_limits_of_floats(any_limit, dtype):
    info = np.finfo(dtype)
    for value in (info.max / 11, info.tiny, info.smallest_subnormal * 2**20):
        assert blas.nrm2(np.full(100, value)) == pytest.approx(10 * float(value), 1e-6, 0)
    for others, norm in ([math.inf, -math.inf], math.inf), ([math.inf, math.nan], math.nan):
        assert_array_equal(blas.nrm2(np.array([1] * 20 + others, dtype)), norm)


def test_partial_sums_combine_exactly(use):
    use(limit=8)
    big, inf = 1.5e308, math.inf
    for terms, total in [
        ([big, big, big, -big, -big], big),
        ([1e30, 1, -1e30], 1),
        ([-big, -big], -inf),
        ([big, big, -inf], -inf),
        ([inf, 1, -inf], math.nan),
        ([big, big, math.nan], math.nan),
    ]:
        assert_array_equal(blas.dot(np.array(terms, float), np.ones(len(terms))), total)


@both_dtypes
@pytest.mark.parametrize("step", [1, 2, -1])
def test_iamax_takes_the_first_nan_or_the_first_of_ties(any_limit, dtype, step):
    rng = np.random.default_rng(0)
    for n in (1, 2, 3, 7, 8, 40, 131):
        for planted in ([0], [5, -5, 5], [np.inf, -np.inf], [np.nan], [np.inf, np.nan, np.nan]) * 4:
            x = np.zeros(2 * n, dtype)[::step][:n]
            x[rng.integers(0, n, len(planted))] = planted
            assert blas.iamax(x) == abs(x).argmax()


@both_dtypes
def test_iamax_tells_neighbouring_floats_apart(dtype):
    for low in (dtype(0), dtype(1), np.finfo(dtype).max / 2):
        x = np.full(300_007, low)
        for at in (300_006, 2**17, 2**16 - 1, 33):
            x[at] = -np.nextafter(low, dtype(np.inf))
            assert blas.iamax(x) == at


@both_dtypes
def test_factors_of_zero(any_limit, dtype):
    bad, c = np.full((3, 3), np.nan, dtype), np.ones((3, 3), dtype)
    assert (blas.gemm(bad, bad, c, alpha=0, beta=2) == 2).all()
    assert (blas.gemv(bad, bad[0], c[:, 0], alpha=0, beta=2) == 4).all()
    assert (blas.gemm(c[:, :0], c[:0], alpha=math.inf) == 0).all()
    assert (blas.axpy(0, bad[0], c[:, 1]) == 2).all()
    assert_array_equal(blas.scal(0, np.array([1, np.nan, np.inf], dtype)), [0, np.nan, np.nan])


def test_inputs_that_overlap_the_output_are_read_first(any_limit):
    for source in (np.s_[:-1], np.s_[1:], np.s_[:0:-1]):
        x = np.arange(40.0)
        expected = x[1:] + 2 * x[source]
        assert_array_equal(blas.axpy(2, x[source], x[1:]), expected)
    a = np.arange(36.0).reshape(6, 6) % 5
    expected = a @ a.T + 2 * a
    assert_array_equal(blas.gemm(a, a.T, a, beta=2), expected)
    expected = a @ a[0]
    assert_array_equal(blas.gemv(a, a[0], a[:, 2]), expected)


def test_an_output_may_interleave_but_not_overlap_itself():
    memory, a = np.zeros(20), np.arange(9.0).reshape(3, 3)
    assert_array_equal(blas.gemm(a, a, as_strided(memory, (3, 3), (24, 32))), a @ a)
    for strides in [(0, 8), (8, 0), (8, 8), (16, 8), (32, 4)]:
        with pytest.raises(ValueError, match="`c` is written, but its elements overlap"):
            blas.gemm(a, a, as_strided(memory, (3, 3), strides))


def test_tensors_buffers_and_scalars():
    a, c = torch.arange(6.0).reshape(2, 3), torch.ones(3, 3)
    assert blas.gemm(a.T, a, c, alpha=torch.tensor(2), beta=np.float32(3)) is c
    assert torch.equal(c, 2 * a.T @ a + 3)
    assert blas.dot(a[:, 1], torch.ones(1).expand(2)) == 5
    assert blas.asum(memoryview(np.array([1.0, -2.0]).tobytes()).cast("d")) == 3
    assert type(blas.nrm2(a[0])) is float and type(blas.iamax(a[0])) is int


X, A = np.ones(3), np.ones((2, 3))
REFUSALS = [
    (lambda: blas.dot(X, X[1:]), ValueError, "`x` has 3 elements but `y` has 2"),
    (lambda: blas.axpy(1, X[1:], X), ValueError, "`x` has 2 elements but `y` has 3"),
    (lambda: blas.dot(X, X.astype("f4")), TypeError, "`y` is float32 but .* float64"),
    (lambda: blas.gemv(A, X, np.ones(2, "f4")), TypeError, "`y` is float32"),
    (lambda: blas.nrm2(X.astype(int)), TypeError, "int64; ng.blas takes float32 or float64"),
    (lambda: blas.nrm2(X.astype(complex)), TypeError, "complex128; ng.blas takes"),
    (lambda: blas.nrm2(X.astype(">f8")), TypeError, ">f8; ng.blas takes"),
    (lambda: blas.nrm2([1.0]), TypeError, "`x`: a list is not an array"),
    (lambda: blas.nrm2(np.ma.array(X)), TypeError, "mask"),
    (lambda: blas.nrm2(torch.ones(2, requires_grad=True)), TypeError, "detach"),
    (lambda: blas.nrm2(A), ValueError, r"`x` must be a vector, but has shape \(2, 3\)"),
    (lambda: blas.gemm(A, X), ValueError, "`b` must be a matrix"),
    (lambda: blas.gemm(A, A), ValueError, "cannot multiply `b`"),
    (lambda: blas.gemv(A, X, X), ValueError, r"`y` has shape \(3,\), but the product has \(2,\)"),
    (lambda: blas.gemv(A, X, beta=1), ValueError, "no `y`"),
    (lambda: blas.iamax(X[:0]), ValueError, "empty"),
    (lambda: blas.scal(2, np.frombuffer(bytes(8))), ValueError, "`x` is read-only"),
    (lambda: blas.scal(2, torch.ones(1).expand(3)), ValueError, "elements overlap"),
    (lambda: blas.scal("2", X), TypeError, "`alpha` must be a real number, not str"),
    (lambda: blas.scal(np.complex64(1j), X), TypeError, "`alpha` must be a real number"),
    (lambda: blas.axpy(X, X, 2), TypeError, "`alpha` must be a real number, not ndarray"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_without_the_extra(python):
    said = python("""
        import sys
        sys.modules["scipy_openblas32"] = None
        import numpy as np
        from narrowgauge import TargetError, blas
        try:
            blas.nrm2(np.ones(3))
        except TargetError as error:
            print(error)
    """)
    assert "pip install '.[blas]'" in " ".join(said)


# With the real limit. Memory that is never written costs nothing.

N = 2**31 + 8


def repeating(value, n):
    """So many adjacent float32 elements, all equal, on 4 MiB that are mapped again and again.

    Those left over at the end have memory of their own.
    """
    period, place = 2**22, ctypes.CDLL(None).mmap
    place.restype = ctypes.c_void_p
    place.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    x = np.frombuffer(mmap.mmap(-1, (4 * n // period + 1) * period, mmap.MAP_PRIVATE), np.float32)
    whole = 4 * n // period * period
    x[whole // 4 :] = value
    with open(os.memfd_create("period"), "wb") as file:
        np.full(period // 4, value, np.float32).tofile(file)
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | 0x10  # MAP_FIXED
        for at in range(x.ctypes.data, x.ctypes.data + whole, period):
            assert place(at, period, access, flags, file.fileno(), 0) == at
    return x[:n]


def test_2_to_the_31_ones(use):
    use()
    x = repeating(1, 2**31)
    assert blas.nrm2(x) == pytest.approx(2**15.5, rel=1e-7)
    assert blas.asum(x) == blas.dot(x, x) == 2**31
    assert blas.asum(x[::2]) == 2**30
    assert blas.gemv(x[None], x) == [2**31]
    assert (blas.gemm(x.reshape(2, -1), x.reshape(-1, 2)) == 2**30).all()
    assert blas.asum(np.broadcast_to(np.float32(1), N)) == N


def test_long_float32_sums_of_like_terms():
    """The worst case, as every rounding goes the same way. One call is off by 1% to 40%."""
    n = 2**26
    x, ones = repeating(0.1, 2 * n), repeating(1, 2 * n)
    sums = [
        *(blas.asum(part) for part in (x[:n], x[::2])),
        *(blas.dot(part, ones[:n]) for part in (x[:n], x[::2])),
        *blas.gemv(x.reshape(2, n), ones[:n]),
        *blas.gemv(x.reshape(n, 2).T, ones[:n]),
        *blas.gemm(x.reshape(2, n), ones.reshape(n, 2)).flat,
    ]
    assert sums == pytest.approx([0.1 * n] * len(sums), rel=2e-3)


def test_reductions_past_2_to_the_31(use):
    use()
    x = np.zeros(N, np.float32)
    x[[5, -2, -1]] = 3, -12, 4
    assert blas.nrm2(x) == pytest.approx(13, rel=1e-7)
    assert (blas.asum(x), blas.dot(x, x), blas.iamax(x)) == (19, 169, N - 2)


def test_writing_past_2_to_the_31(use):
    use()
    x, y = np.zeros(N, np.float32), repeating(0, N)
    x[-8:] = ramp = np.arange(8)
    blas.scal(3, blas.axpy(2, x, y))
    blas.gemv(x[:, None], np.ones(1, np.float32), y, beta=1)
    assert_array_equal(y[-9:], [0, *(7 * ramp)])


def test_products_past_2_to_the_31(use):
    use()
    a, x = np.zeros((2**16 + 1, 2**15), np.float32), np.ones(2**16 + 1, np.float32)
    a[0, 0], a[-1, 0], a[-1, -1] = 2, 3, 4
    rows, columns = blas.gemv(a, x[: 2**15]), blas.gemv(a.T, x)
    assert (rows[0], rows[-1], columns[0], columns[-1]) == (2, 7, 5, 4)
    assert rows.sum() == columns.sum() == 9
    assert_array_equal(blas.gemm(a, np.ones((2**15, 2), np.float32)), np.stack([rows, rows], 1))


@pytest.mark.parametrize("stride", [2**20, 2**29, 2**30 + 1, 2**31 + 1])
def test_strides_that_reach_past_2_to_the_31(use, stride):
    use()
    n = 2**31 // stride + 2
    memory = mmap.mmap(-1, 4 * n * stride, mmap.MAP_PRIVATE)
    a = np.frombuffer(memory, np.float32).reshape(-1, stride)[:, :3]
    a[...] = dense = np.arange(a.size, dtype=np.float32).reshape(a.shape) % 7
    b = np.arange(9, dtype=np.float32).reshape(3, 3)
    assert_array_equal(blas.gemm(a.T, a), dense.T @ dense)
    assert_array_equal(blas.gemm(dense, b, a, beta=1), dense @ b + dense)
    assert_array_equal(blas.gemv(dense, b[1], a[:, 0]), x := dense @ b[1])
    assert_array_equal(blas.scal(2, a[:, 0]), 2 * x)
    assert_array_equal(blas.axpy(-1, x, a[:, 0]), x)
    assert (blas.dot(a[:, 0], dense[:, 1]), blas.iamax(a[:, 0])) == (x @ dense[:, 1], x.argmax())
