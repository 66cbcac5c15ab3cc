"""What is particular to OpenCL: C's arithmetic, the device's limits, its memory and its reports."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from cases import CASES
from core_kernels import add, embedding, softmax
from machines import varied
from reference import agrees, assert_same, define
from test_parity import same_as_the_cpu

import narrowgauge as ng
from narrowgauge.runtime.devices import DRIVERS, Where, opencl
from narrowgauge.target import find_target

OPENCL = find_target("opencl")
EAGER = varied(OPENCL, hot=0, resident=16)


def as_a_card(ordinal):
    """The same device, with copies of host arrays and with 32-bit offsets."""
    device = opencl.Gpu(ordinal)
    device.borrows, device.options = False, [*{*device.options} - {"-DPROCESSOR"}]
    return device


DRIVERS["opencl-card"] = as_a_card
CARD = replace(varied(EAGER, hot=0, driver="opencl-card"), name="opencl-card")


@pytest.fixture
def device():
    return Where(OPENCL).device


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def calls_of(monkeypatch, device, *methods):
    calls = []
    for name in methods:

        def spy(*args, name=name, method=getattr(device, name)):  # noqa: B008
            calls.append(name)
            return method(*args)

        monkeypatch.setattr(device, name, spy)
    return calls


# Arithmetic


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_integers_wrap_where_c_leaves_it_undefined(dtype, rng):
    def mix(x, out):
        for i in range(len(x)):
            v = x[i]
            out[i, 0] = ng.wrap(v * v, x.dtype)
            out[i, 1] = ng.wrap(v + 1, x.dtype) > v  # a compiler may take this for granted
            out[i, 2] = ng.wrap(-v, x.dtype) // 3
            out[i, 3] = ng.wrap(v << i % 65, x.dtype) >> i % 9

    limits = np.iinfo(dtype)
    x = np.append(rng.integers(limits.min, limits.max, 70, dtype), dtype([limits.min, limits.max]))
    assert not agrees(mix, x, np.zeros((72, 4), dtype), target=OPENCL, min_bits=16)


def test_strict_floats_round_as_numpy_does(rng):
    def each(a, b, c, out):
        for i in range(len(a)):
            out[0, i], out[1, i], out[2, i] = a[i] * b[i] + c[i], a[i] / b[i], np.sqrt(a[i])

    a, b, c = rng.random((3, 5000), np.float32)
    a[:99] *= 1e-40
    ng.kernel(each, target=OPENCL, strict=True)(a, b, c, out := np.zeros((3, 5000), np.float32))
    assert_same(out, np.array([a * b + c, a / b, np.sqrt(a)]))
    ng.kernel(each, target=OPENCL)(a, b, c, fused := np.zeros_like(out))
    assert_same(fused[1:], out[1:])
    assert (fused[0] != out[0]).any()


def test_a_product_that_the_host_computes_is_not_fused():
    def shift(x, a, b):
        for i in range(len(x)):
            x[i] += a * b

    assert not same_as_the_cpu(shift, OPENCL, np.arange(9.0), 0.5, 3.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_function_of_the_math_library(dtype):
    names = "acos asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 fabs gamma lgamma log"
    names += " log10 log1p log2 sin sinh sqrt tan tanh floor ceil trunc"
    terms = [f"math.{name}(v)" for name in names.split()] + ["math.acosh(v + 1)", "np.rint(v * 5)"]
    pairs = "atan2 copysign fmod hypot pow remainder".split()
    terms += [*(f"math.{name}(v, x[0])" for name in pairs), "v // x[0]", "v % -x[0]"]
    lines = "".join(f"  out[i, {at}] = {term}\n" for at, term in enumerate(terms))
    function = define(f"def each(x, out):\n for i in range(len(x)):\n  v = x[i]\n{lines}")
    x, out = dtype([0.3, 0.05, 0.5, 0.95]), np.zeros((4, len(terms)), dtype)
    assert not same_as_the_cpu(function, OPENCL, x, out, rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_and_the_ties_between(dtype):
    def copy(x, out):
        for i in range(len(x)):
            out[i] = x[i]

    kernel, every = ng.kernel(copy, target=OPENCL), np.arange(2**16, dtype=np.uint16).view(dtype)
    kernel(every, wide := np.zeros(2**16, np.float32))
    with np.errstate(all="ignore"):
        assert_same(wide, every.astype(np.float32))
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        kernel(x, out := np.zeros(len(x), dtype))
        assert_same(out.astype(np.float32), x.astype(dtype).astype(np.float32))


def test_constants_at_the_ends_of_their_types():
    def ends(ints, floats):
        for i in range(len(ints)):
            ints[i, 0], ints[i, 1] = min(ints[i, 0], -(2**63)), ints[i, 1] ^ -(2**31)
            floats[i, 0], floats[i, 1], floats[i, 2] = -np.inf, np.nan, 1e-45
            floats[i, 3], floats[i, 4] = 1 / -np.float32(floats[i, 3] * -0.0), 1e39

    assert not same_as_the_cpu(ends, OPENCL, np.ones((3, 2), int), np.ones((3, 5), np.float32))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, bool, np.uint64])
def test_what_a_lone_thread_returns(dtype):
    def after_a_gap(x):
        for i in range(1, len(x)):
            if not x[i - 1]:
                x[0] = x[i]
                return x[i], i
        return x[0], -1

    last = 2**64 - 1 if dtype is np.uint64 else 0.1
    for values in ([1, 1, 0, last, 1], [last, 1]):
        assert not same_as_the_cpu(after_a_gap, OPENCL, np.array(values, dtype))


def test_atomic_additions_carry_between_words(rng):
    def scatter(ids, x, out):
        for t in range(len(ids)):
            out[ids[t]] += x[t]

    for bins in (3, 900):
        ids, x = rng.integers(0, bins, 5000), rng.integers(-(2**31), 2**31, 5000, np.int32)
        args = ids, x, np.full(bins, -1)
        assert "add_to_global_long" in ng.kernel(scatter, target=OPENCL).explain(*args).code
        assert not same_as_the_cpu(scatter, OPENCL, *args)


# Memory


@pytest.mark.parametrize("name", ["add_views", "sobel", "softmax", "scatter_add", "to_gray"])
def test_a_device_with_memory_of_its_own(name):
    case = CASES[name]
    assert not same_as_the_cpu(case.function, CARD, *case.arguments("small"), rtol=1e-5)


def test_aligned_runs_are_vectors():
    kernel, data = ng.kernel(add, target=EAGER), np.arange(3 * 1024, dtype=np.float32)
    for first, is_aligned in ((0, True), (1, False)):
        a, b, out = data[-data.ctypes.data % 16 // 4 + first :][:3000].reshape(3, -1)[:, :999]
        assert kernel.explain(a, b, out).code.count("(global float4 *)") == 3 * is_aligned
        kernel(a, b, out)
        assert_same(out, a + b)


@pytest.mark.parametrize("target", [OPENCL, CARD], ids=["borrowed", "copied"])
def test_arguments_of_two_dtypes_overlap(target):
    def pun(floats, bits, out):
        for i in range(len(out)):
            bits[i] = 1
            floats[i] = 1.0
            out[i] = bits[i]

    floats, out = np.zeros(50, np.float32), np.zeros(50, np.int32)
    ng.kernel(pun, target=target)(floats, floats.view(np.int32), out)
    assert (out == 0x3F800000).all()


def test_host_arrays_are_used_in_place(device, monkeypatch):
    if not device.borrows:
        pytest.skip("the first device has memory of its own")
    calls, x = calls_of(monkeypatch, device, "new_memory", "write"), np.arange(99, dtype=np.float32)
    ng.kernel(add, target=OPENCL)(np.broadcast_to(x[1], 33), x[2::3], x[::3])
    assert not calls and x[:7].tolist() == [3, 1, 2, 6, 4, 5, 9]


def test_only_a_kernel_that_reports_waits_and_memory_is_freed(device, monkeypatch):
    def normalise(x):
        total = x.sum()
        for i in range(len(x)):
            x[i] /= total

    gc.collect()
    before = len(device._blocks)
    x, rows, out, ids = (
        ng.to_device(a, OPENCL)
        for a in (np.ones(9000, "f"), *np.ones((2, 9, 40), "f"), np.arange(9))
    )
    calls = calls_of(monkeypatch, device, "finish", "read")
    ng.kernel(softmax)(rows, rows)
    ng.kernel(normalise)(x)
    assert not calls
    ng.kernel(embedding)(rows, ids, out)
    assert calls == ["read"] and x.numpy()[-1] == np.float32(1 / 9000)
    del x, rows, out, ids
    assert len(device._blocks) == before


def test_more_numbers_than_a_kernel_takes_as_parameters():
    names = [f"n{k}" for k in range(130)]
    terms = " ^ ".join(f"(x[i] & {name})" for name in names)
    source = f"def many(x, {', '.join(names)}):\n for i in range(len(x)):\n  x[i] = {terms}\n"
    function, args = define(source), (np.arange(300), *range(1000, 1130 * 7, 53)[:130])
    assert "global uint *record" in ng.kernel(function, target=OPENCL).explain(*args).code
    assert not same_as_the_cpu(function, OPENCL, *args)


# Faults


def test_the_first_of_many_faults_in_many_blocks():
    def turned(x, y):
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                x[i, j] += y[j, i]  # threads do not go in the source's order

    x, y = np.full((700, 300), 100, np.int8), np.zeros((300, 700), np.int8)
    y[:, 402:], y[299, 401], y[298, 401] = 30, 31, 32
    assert "132" in str(same_as_the_cpu(turned, OPENCL, x, y))


def test_a_fault_between_barriers_in_a_loop():
    def rounds(x, ids, steps):
        for row in range(len(x)):
            for step in range(steps[row]):
                total = 0
                for j in range(x.shape[1]):
                    total += x[row, j] // ids[row, step, j]
                for j in range(x.shape[1]):
                    x[row, j] = (x[row, j] + total) % 1000

    x, ids, steps = np.arange(5 * 40).reshape(5, 40), np.full((5, 3, 40), 3), np.array([3, 0] * 3)
    assert "barrier" in ng.kernel(rounds, target=OPENCL).explain(x, ids, steps).code
    ids[1, 0, 7] = 0  # in a row that makes no step
    assert not same_as_the_cpu(rounds, OPENCL, x, ids, steps)
    ids[2, 1, 37] = 0
    assert isinstance(same_as_the_cpu(rounds, OPENCL, x, ids, steps), ZeroDivisionError)


def test_threads_part_after_a_barrier_that_they_might_have_skipped():
    """Some threads of a block fail, but not the first. PoCL could have them all follow that."""

    def rows(a, b, ids, out, done):
        for i in range(len(out)):
            counts = np.zeros(3, np.int64)
            for k in range(3):
                counts[k] += int(a[k, ids[i]] <= b[k])
            for j in range(1, a.shape[1] - 1):
                out[i, j] += a[i, j] * 0 + 1
            done[len(done) - 1 - i] = -1

    a, ids = np.ones((25, 25), np.int16), np.uint16([0] * 5 + [40] * 17)
    args = a, np.ones(22, np.uint8), ids, np.ones((22, 16)), np.ones(23, np.int32)
    with pytest.raises(IndexError, match=r"index 16 is .* axis 1 of `out` with size 16\n"):
        ng.kernel(rows, target=varied(OPENCL, blocks=2, local_bytes=8), strict=True)(*args)


def test_threads_get_their_own_errors():
    kernel, table = ng.kernel(embedding, target=OPENCL), np.arange(200, dtype="f").reshape(50, 4)

    def call(number):
        try:
            kernel(table, np.full(300, number), out := np.zeros((300, 4), np.float32))
        except IndexError as error:
            return f"index {number} is" in str(error) and number >= 50
        return (out == table[number]).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(call, [n * 37 % 100 for n in range(200)]))


def test_an_exception_in_a_launch_reaches_the_caller(device, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    kernel, table = ng.kernel(embedding, target=OPENCL), np.eye(3, dtype=np.float32)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device, "launch", interrupt)
        kernel(table, np.arange(3), table * 0)
    kernel(table, np.arange(3), out := table * 0)
    assert_same(out, table)


# Limits


def test_what_a_device_lacks_is_refused(device, monkeypatch):
    def scatter(ids, out):
        for t in range(len(ids)):
            out[ids[t]] += 0.5

    ids, x = np.arange(50) % 3, np.ones((9, 40), np.float32)
    monkeypatch.setitem(device.limits, "64-bit atomics", False)
    with pytest.raises(ng.TargetError, match="needs 64-bit atomics"):
        ng.kernel(scatter, target=OPENCL)(ids, np.zeros(99))
    monkeypatch.setitem(device.limits, "IEEE float32", False)
    with pytest.raises(ng.TargetError, match="cannot be `strict`"):
        ng.kernel(softmax, target=OPENCL, strict=True)(x, x)
    monkeypatch.setitem(device.limits, "float64", False)
    with pytest.raises(ng.TargetError, match=r"needs float64, which .* lacks; use float32"):
        ng.kernel(softmax, target=OPENCL)(x, x.astype(float))
    assert (x == 1).all()
    ng.kernel(softmax, target=OPENCL)(x, x)
    assert ng.kernel(lambda x, scale: (x[0, 0] * scale, x.sum()), target=OPENCL)(x, 2.0) == (
        pytest.approx((0.05, 9))
    )


def test_an_array_past_the_largest_buffer(device):
    def scratch(n):
        flags = np.zeros(n, np.int8)
        flags[n // 2] = 1
        return flags[n // 3]

    most = opencl.found()[0]["largest buffer"]
    apart = np.lib.stride_tricks.as_strided(np.zeros(1, np.int8), (2,), (most,))  # never touched
    with pytest.raises(ng.TargetError, match=f"the largest buffer of .* has {most:,}"):
        ng.kernel(lambda x: x[0], target=OPENCL)(apart)
    with pytest.raises(MemoryError):
        ng.kernel(scratch, target=OPENCL)(most + 1)
    with pytest.raises(ng.TargetError, match="there is no OpenCL device 99"):
        ng.to_device(np.zeros(1), OPENCL, 99)


@pytest.mark.parametrize(
    ("prelude", "remedy"),
    [("sys.modules['pyopencl'] = None", "pip install '.[opencl]'"), ("", "apt install pocl")],
)
def test_a_missing_extra_or_driver(prelude, remedy, python, tmp_path):
    script = f"""
        import sys
        import numpy as np
        import narrowgauge as ng
        {prelude}

        @ng.kernel(target="opencl")
        def clear(x):
            x[0] = 0

        assert "kernel0" in clear.explain(np.ones(1)).code
        try:
            clear(np.ones(1))
        except ng.TargetError as error:
            print(error)
    """
    (vendors := tmp_path / "no-drivers").mkdir()
    assert remedy in " ".join(python(script, OCL_ICD_VENDORS=str(vendors), OCL_ICD_FILENAMES=""))
