"""The widths that TVM's own tests expect: ours are wide enough, and never wider."""

import itertools

import numpy as np
import pytest
from machines import EAGER
from reference import agrees

import narrowgauge as ng
from narrowgauge import te

DECLARED = {"int32": ["int32"], "int64": ["int64"], "mixed": ["int32", "int64"]}


@pytest.fixture(params=itertools.product(DECLARED, ["static", "symbolic"]), ids="-".join)
def extents(request):
    """Makes extents of some sizes, with the declared types in turn. int32 holds what it can."""
    dtypes, form = request.param

    def make(*sizes):
        for at, (size, dtype) in enumerate(zip(sizes, itertools.cycle(DECLARED[dtypes]))):
            dtype = dtype if size < 2**31 else "int64"
            yield te.const(size, dtype) if form == "static" else te.var(f"n{at}", dtype)

    return make


def increment(shape, dtype="float32"):
    x = te.placeholder(tuple(shape), dtype, "x")
    return [x, te.compute(x.shape, lambda *at: x[at] + 1, "out")]


def explained(tensors, shapes, min_bits, steps=lambda s: None):
    s = te.kernel(tensors, min_bits=min_bits).schedule()
    steps(s)
    report = s.build().explain(*map(ng.spec, shapes, (x.dtype for x in tensors)))
    assert not report.declined
    return report


@pytest.mark.parametrize(
    ("shape", "min_bits", "bits"),
    [((2, 2), 32, 32), ((2, 2), 16, 16), ((2**10, 2**10), 16, 32), ((2**16, 2**16), 32, 64)],
)
def test_two_loops(extents, shape, min_bits, bits):
    def fused(s):
        s.reorder(*s.split(s.fuse(*s.loops("out")), 2)[::-1])

    tensors = increment(extents(*shape))
    for steps in (lambda s: None, fused):
        # Offsets that end at 2^32 - 1 may stay in unsigned 32 bits. Unrolled loops have none.
        width = explained(tensors, [shape] * 2, min_bits, steps).index_bits
        assert width == bits or (width, shape) in ((32, (2**16, 2**16)), (0, (2, 2)))


@pytest.mark.parametrize("dtypes", DECLARED.values(), ids=DECLARED)
def test_run_time_extents_are_narrow_under_a_guard(dtypes):
    tensors = increment(te.var(name, dtype) for name, dtype in zip("mn", dtypes * 2, strict=False))
    small, large = (explained(tensors, [(n, n)] * 2, 32) for n in (2**10, 2**17))
    assert (small.index_bits, large.index_bits) == (32, 64)


@pytest.mark.parametrize(
    ("blocks", "min_bits", "bits"), [(2, 32, 32), (2, 16, 16), (2**14, 16, 32), (2**30, 32, 64)]
)
def test_blocks_of_threads(extents, blocks, min_bits, bits):
    def bound(s):
        block, thread = s.loops("out")
        s.bind(block, "blockIdx.x")
        s.bind(thread, "threadIdx.x")

    report = explained(increment(extents(blocks, 32)), [(blocks, 32)] * 2, min_bits, bound)
    assert report.index_bits in (bits, *[0] * (blocks == 2))  # two may be unrolled


@pytest.mark.parametrize(
    ("count", "min_bits", "bits"),
    [(2**10, 16, 16), (2**16, 16, 32), (2**10, 32, 32), (2**32, 32, 64)],
)
def test_elements_of_two_lanes(extents, count, min_bits, bits):
    def in_pairs(s):
        s.vectorize(s.loops("out")[1])

    report = explained(increment([*extents(count), 2]), [(count, 2)] * 2, min_bits, in_pairs)
    assert report.index_bits == bits


@pytest.mark.parametrize(("columns", "bits"), [(2**15, 32), (2**15 + 1, 32), (2**16 + 1, 64)])
def test_every_second_element(extents, columns, bits):
    """TVM needs 64 bits for the second of these, whose offsets pass 2^31 but not 2^32."""
    m, n = extents(2**15, columns)
    x = te.placeholder((2 * m * n,), "float32", "x")
    out = te.compute((m, n), lambda i, j: x[2 * (i * n + j)] + 1, "out")
    report = explained([out, x], [(2**15, columns), 2**16 * columns], 32)
    assert report.index_bits == bits


def test_guarded_loads_and_stores(extents):
    m, n = extents(2, 65)
    x = te.placeholder((128,), "float32", "x")
    out = te.compute((m, n), lambda i, j: te.if_then_else(i * n + j < 128, x[i * n + j], 0), "out")
    report = explained([x, out], [128, (2, 65)], 32)
    assert report.index_bits == (0 if isinstance(out.shape[0], int) else 32)  # unrolled, if static
    assert not report.index_bits or "int64" not in loops_of(report)


def loops_of(report):
    """The statements inside the innermost loops, with their widths."""
    lines = report.stages["widths"].splitlines()
    indents = [len(line) - len(line.lstrip()) for line in lines]
    found = []
    for at, line in enumerate(lines):
        body = [*itertools.takewhile(lambda k: indents[k] > indents[at], range(at + 1, len(lines)))]  # noqa: B023
        if line.lstrip().startswith("for ") and not any("for " in lines[k] for k in body):
            found += (lines[k] for k in body if not lines[k].lstrip().startswith("check"))
    assert found
    return "\n".join(found)


def test_one_axis_split_in_two(extents):
    def split(s):
        s.reorder(*s.split(*s.loops("out"), 8)[::-1])

    assert explained(increment(extents(128)), [128] * 2, 32, split).index_bits == 32


def test_an_average_pool_divides_in_32_bits(extents):
    rows, columns, channels = extents(280, 35, 32)
    x = te.placeholder((rows, columns, channels), "int32", "x")

    def mean(i, j, c):
        taps = (te.min(i + 1, x.shape[0] - 1) - te.max(i - 1, 0) + 1) * 3
        return x[i, j, c] // taps

    def steps(s):
        i, j, c = s.loops("out")
        s.parallel(s.fuse(i, j))
        s.vectorize(c)

    out = te.compute(x.shape, mean, "out")
    report = explained([x, out], [(280, 35, 32)] * 2, 32, steps)
    assert out.dtype == "int32" and report.index_bits == 32
    assert "int64x" not in loops_of(report) and "div.int64" not in loops_of(report)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_recurrence_has_narrow_subscripts_and_wide_data(dtype):
    def fibonacci(x, n: dtype):
        for i in range(2, n):
            x[i] = x[i - 1] + x[i - 2]

    s = ng.kernel(fibonacci).schedule()
    s.unroll(s.split(*s.loops("x"), 4)[1])
    kernel, x = s.build(), np.full(15, 2**40)
    report = kernel.explain(x, 15)
    assert report.index_bits == 32 and "x_: int64" in report.stages["widths"]
    kernel(x, 15)
    assert x[-1] == 610 * 2**40


def test_a_gather_whose_offsets_a_guard_narrows_below_32_bits():
    def resample(a, out):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] = a[i, int(j * 0.7)]

    a, out = np.arange(196, dtype=np.int32).reshape(14, 14), np.zeros((11, 11), np.int32)
    assert agrees(resample, a, out, target=EAGER, min_bits=16) is None
