"""What each step of a schedule does, and that results and errors stay those of the source."""

import re

import core_kernels as core
import numpy as np
import pytest
import random_schedules
from cases import CASES
from machines import CPU, EAGER, PLAIN, TINY
from reference import Reference, compare

import narrowgauge as ng
from narrowgauge import pipeline, te
from narrowgauge.ir.stmt import Loop
from narrowgauge.ir.walk import find

TARGETS = pytest.mark.parametrize("target", [CPU, PLAIN, TINY], ids=lambda target: target.name)


def whole(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def serves(s, function, *args, word=64):
    """Asserts that a launch gets the schedule, and does what Python does. Gives its report."""
    kernel = s.build()
    report = kernel.explain(*args)
    assert not report.declined and "Schedule: yours" in str(report)
    copies = lambda: [x.copy() if isinstance(x, np.ndarray) else x for x in args]  # noqa: E731
    assert not compare(kernel, Reference(function, word), copies)
    return report


def heads(s):
    return re.findall(r"for (\S+) in", str(s))


def blur(x, out):
    rows = np.empty((x.shape[0], out.shape[1]), x.dtype)
    for i in range(x.shape[0]):
        for j in range(out.shape[1]):
            rows[i, j] = x[i, j] + x[i, j + 1] + x[i, j + 2]
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = rows[i, j] + rows[i + 1, j] + rows[i + 2, j]


def dot(x, y):
    total = 0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


def tiled(s, name):
    i, j, k = s.loops(name)
    (io, ii), (jo, ji), (ko, ki) = s.split(i, 3), s.split(j, 16), s.split(k, 2)
    s.reorder(io, jo, ko, ki, ii, ji)
    s.parallel(tile := s.fuse(io, jo))
    s.unroll(ii)
    s.unroll(ki)
    s.vectorize(ji)
    return tile


@TARGETS
@pytest.mark.parametrize("shape", [(7, 5, 37), (6, 4, 16), (2, 0, 3), (0, 3, 3)])
def test_a_tiled_matmul(target, shape, two_threads):
    s = ng.kernel(core.matmul, target=target).schedule()
    s.cache_read("b", tiled(s, "total"))
    m, k, n = shape
    serves(s, core.matmul, whole(m, k), whole(k, n), whole(m, n), word=target.word)


def test_a_tile_stays_in_registers_and_its_loops_lose_their_divisions():
    s = ng.kernel(core.matmul).schedule()
    tiled(s, "total")
    report = s.build().explain(*[ng.spec((500, 500), "float32")] * 3)
    assert "made a nest" in str(report) and "in vectors of 16" in str(report)
    assert "checks left in loops: none" in str(report) and report.inner_bits == 32
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1\n", report.assembly, re.MULTILINE)
    sums = [body for _, body in loops if len(re.findall(r"fmadd|mulps", body)) >= 6]
    assert any(not re.search(r"mm\d+, -?\d*\(", body) for body in sums)  # no vector is stored


def test_a_schedule_prints_as_loops():
    s = ng.kernel(core.transpose).schedule()
    outer, inner = s.split(s.fuse(*s.loops("out")), 256)
    s.bind(outer, "blockIdx.x")
    s.vectorize(inner, 8)
    text = str(s).replace("i.j.fused", "f").replace("out.shape[0]", "m")
    assert text.replace("out.shape[1]", "n").splitlines()[1:] == [
        "    for f.outer in range((m * n + 255) // 256):  # blockIdx.x",
        "        for f.inner in range(256):  # vectorize 8",
        "            i = (f.inner + f.outer * 256) // n",
        "            j = (f.inner + f.outer * 256) % n",
        "            if f.inner + f.outer * 256 < m * n:",
        "                out[i, j] = x[j, i]",
    ]


def test_steps_give_their_loops():
    s = ng.kernel(core.matmul).schedule()
    i, j = s.loops("out")
    assert s.loops("total")[:2] == (i, j) and s.computed() == ["out", "total"]
    a, b, c = s.split(i, [4, None, 8])
    fused = s.fuse(c, j)
    assert s.loops("out") == (a, b, fused)
    assert re.findall(r"range\((\d+)\)", str(s)) == ["4"]
    serves(s, core.matmul, whole(70, 3), whole(3, 5), whole(70, 5))


def test_building_changes_neither_the_kernel_nor_what_was_built():
    kernel, x = ng.kernel(core.transpose), whole(9, 9)
    s = kernel.schedule()
    s.reorder(*s.loops("out")[::-1])
    first = s.build()
    s.split(s.loops("out")[0], 4)
    assert "steps" not in kernel.explain(x, x.copy()).stages
    assert heads(first.schedule()) == ["j", "i"]
    assert heads(s.build().on(PLAIN).schedule()) == ["j.outer", "j.inner", "i"]


def test_each_schedule_has_its_own_place_in_the_cache(monkeypatch):
    compiled, x = [], whole(5, 5)
    monkeypatch.setattr(pipeline, "observers", [lambda name, _: compiled.append(name)])
    for factor in (2, 3, 2):
        s = ng.kernel(blur).schedule()
        s.split(s.loops("out")[0], factor)
        s.build()(x, whole(3, 3))
    assert compiled.count("steps") == 2


# Overflow that a schedule itself could make


def fill(out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 1


def count(m: np.int32, n: np.int32):
    total, last = 0, 0
    for i in range(m):
        for j in range(n):
            total += 1
            last = max(last, i + j)
    return total, last


def test_fusing_two_loops_of_49152(two_threads):
    s = ng.kernel(count).schedule()
    s.fuse(*s.loops("total"))
    assert not s.build().explain(49152, 49152).declined
    assert s.build()(49152, 49152) == (2_415_919_104, 2 * 49151)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_fusing_past_2_to_the_31_writes_every_element(dtype, two_threads):
    m, n = te.var("m", "int32"), te.var("n", dtype)
    s = te.kernel([te.compute((m, n), lambda i, j: te.const(1, "int8"), "out")]).schedule()
    block, thread = s.split(s.fuse(*s.loops("out")), 256)
    s.bind(block, "blockIdx.x")
    s.bind(thread, "threadIdx.x")
    out = np.zeros((49152, 49152), np.int8)
    assert not s.build().explain(out).declined
    s.build()(out)
    assert np.count_nonzero(out) == 2_415_919_104


@pytest.mark.parametrize("factor", [256, 96])
@pytest.mark.parametrize("then", ["nothing", "reorder", "unroll", "vectorize"])
def test_splitting_just_under_2_to_the_31(factor, then, two_threads):
    n, s = 2**31 - 8, ng.kernel(count).schedule()
    outer, inner = s.split(s.loops("total")[1], factor)
    if then == "reorder":
        s.reorder(inner, outer)
    elif then != "nothing":
        getattr(s, then)(inner, 8)
    assert not s.build().explain(1, n).declined
    assert s.build()(1, n) == (n, n - 1)


def test_a_split_just_under_2_to_the_31_writes_every_element(two_threads):
    n = te.var("n", "int32")
    s = te.kernel([te.compute((n,), lambda i: te.const(1, "int8"), "out")]).schedule()
    outer, inner = s.split(*s.loops("out"), 256)
    s.parallel(outer)
    s.vectorize(inner)
    out = np.zeros(2**31, np.int8)
    s.build()(out[:-8])
    assert np.count_nonzero(out) == 2**31 - 8 and not out[-8:].any()


@pytest.mark.parametrize("shape", [(1, 120), (11, 11), (12, 11), (16, 16), (127, 3), (190, 170)])
@pytest.mark.parametrize("factor", [3, 96, 256])
def test_schedules_cross_the_limits_of_narrow_types(shape, factor):
    s = ng.kernel(fill, target=TINY).schedule()
    s.reorder(*s.split(s.fuse(*s.loops("out")), factor)[::-1])
    serves(s, fill, np.zeros(shape, np.int8), word=16)


def test_a_bound_schedule_is_an_ordinary_fast_nest_on_the_cpu(two_threads):
    s = ng.kernel(core.avg_pool).schedule()
    block, thread, lane = s.split(s.fuse(*s.loops("out")), [None, 128, 4])
    s.bind(block, "blockIdx.x")
    s.bind(thread, "threadIdx.x")
    s.vectorize(lane)
    report = serves(s, core.avg_pool, x := whole(3, 20, 50, dtype="int32"), x.copy())
    assert "on threads" in str(report) and "gather" not in report.code
    assert f"in vectors of {CPU.vector_bytes // 4}" in str(report)


# Stages


@TARGETS
def test_compute_at_keeps_only_the_rows_of_a_tile(target, two_threads):
    s = ng.kernel(blur, target=target).schedule()
    outer, _ = s.split(s.loops("out")[0], 4)
    s.compute_at("rows", outer)
    s.parallel(outer)
    assert "rows = empty([6, out.shape[1]], float32)" in str(s)
    serves(s, blur, whole(13, 23), whole(11, 21), word=target.word)


def test_a_stage_can_move_inside_a_copy_of_its_own_loop():
    def mirror(x, out):
        for i in range(x.shape[0]):
            row = np.empty(x.shape[1], x.dtype)
            for j in range(x.shape[1]):
                row[j] = x[i, j]
            for k in range(x.shape[1]):
                out[i, k] = row[-1 - k]

    s = ng.kernel(mirror).schedule()
    i, k = s.loops("out")
    s.reorder(k, i)
    s.compute_at("row", i)
    s.reorder(*s.split(k, 2)[::-1], i)
    serves(s, mirror, whole(4, 5), whole(4, 5))


def test_inline_removes_the_array():
    s = ng.kernel(blur).schedule()
    s.inline("rows")
    assert "rows" not in str(s)
    assert "empty" not in serves(s, blur, whole(13, 23), whole(11, 21)).stages["plan"]


@pytest.mark.parametrize("step", ["inline", "compute_at"])
def test_an_element_that_nothing_reads_still_raises(step):
    s = ng.kernel(blur).schedule()
    getattr(s, step)("rows", *s.loops("out")[:1] * (step == "compute_at"))
    x, out = np.ones((9, 5), np.int8), np.zeros((2, 3), np.int8)
    x[8] = 100
    with pytest.raises(OverflowError, match="300 does not fit int8"):
        s.build()(x, out)


def test_cache_write_and_compute_at_as_in_tvm():
    m, n = te.var("m", "int32"), te.var("n")
    a, k = te.placeholder((m, n), "int8", "a"), te.reduce_axis((0, n), "k")
    c = te.compute((m, m), lambda i, j: te.sum(a[i, k].astype("int32") * a[j, k], axis=k), "c")
    s = te.kernel([a, c]).schedule()
    local = s.cache_write(c)
    i, j = s.loops(c)
    (io, ii), (jo, ji) = s.split(i, 4), s.split(j, 8)
    s.reorder(io, jo, ii, ji)
    s.compute_at(local, jo)
    s.compute_at(s.cache_read(a), s.loops(local)[-1])
    assert "c.cache = empty([4, 8], int32)" in str(s)
    x, out = whole(19, 7, dtype="int8"), np.zeros((19, 19), np.int32)
    assert not s.build().explain(x, out).declined
    s.build()(x, out)
    np.testing.assert_array_equal(out, x.astype(int) @ x.T)


def test_cache_write_leaves_alone_what_the_source_does_not_write():
    def some(x, out):
        for i in range(1, len(x)):
            for j in range(0, x.shape[1], 2):
                if x[i, j] > 0:
                    out[i, j] = x[i, j]

    s = ng.kernel(some).schedule()
    s.cache_write("out", s.loops("out")[0])
    serves(s, some, whole(9, 11), np.full((9, 11), 7, np.float32))


@TARGETS
@pytest.mark.parametrize("half", [0, 1])
def test_rfactor(target, half, two_threads):
    s = ng.kernel(dot, target=target).schedule()
    loop = s.split(*s.loops("total"), 8)[half]
    assert loop in s.loops(s.rfactor(loop))
    s.vectorize(loop) if half else s.parallel(loop)
    for n in (0, 5, 61):
        serves(s, dot, whole(n), whole(n), word=target.word)


@pytest.mark.parametrize("step", ["vectorize", "rfactor"])
def test_the_inner_half_of_a_tiled_sum_is_still_a_reduction(step):
    s = ng.kernel(core.matmul).schedule()
    _, j, k = s.loops("total")
    outer, inner = s.split(k, 8)
    s.reorder(outer, j)
    getattr(s, step)(inner)
    serves(s, core.matmul, whole(3, 21), whole(21, 5), whole(3, 5))


def test_rfactor_keeps_the_first_of_equal_maxima():
    s = ng.kernel(core.row_argmax).schedule()
    outer, _ = s.split(s.loops("at")[-1], 4)
    s.rfactor(outer)
    serves(s, core.row_argmax, whole(6, 31), np.zeros(6, np.int64))


def stages_of(element):
    """A kernel of `out = element(x, exp(x), x + 1)`, and the arrays that it allocates."""
    n = te.var("n")
    x = te.placeholder((n, n), "float32", "x")
    dear = te.compute(x.shape, lambda i, j: te.exp(x[i, j]), "dear")
    cheap = te.compute(x.shape, lambda i, j: x[i, j] + 1, "cheap")
    k = te.reduce_axis((0, n), "k")
    product = te.compute(x.shape, lambda i, j: te.sum(x[i, k] * x[k, j], axis=k), "product")
    out = te.compute(x.shape, lambda i, j: element(dear, cheap, product, i, j, k), "out")
    report = te.kernel([x, out]).explain(*[ng.spec((2**16, 2**16), "float32")] * 2)
    return re.findall(r"(\w+) = empty", report.stages["plan"]), str(report)


def test_cheap_producers_are_inlined_unasked_and_dear_ones_are_not():
    assert stages_of(lambda d, c, p, i, j, k: d[j, i] + c[i, j] * c[j, i])[0] == []
    assert stages_of(lambda d, c, p, i, j, k: te.sum(d[i, k] * d[k, j], axis=k))[0] == ["dear"]
    arrays, text = stages_of(lambda d, c, p, i, j, k: te.max(p[i, j] + c[i, j], 0))
    assert arrays == [] and "share what they load" in text


# The promise


def test_the_first_error_is_the_source_s():
    s = ng.kernel(core.embedding).schedule()
    t, d = s.loops("out")
    s.reorder(*s.split(t, 2)[::-1])
    s.vectorize(d)
    table, ids, out = whole(5, 4), np.array([0, 7, 9, 1]), whole(4, 4)
    assert not s.build().explain(table, ids, out).declined
    with pytest.raises(IndexError, match="index 7 "):
        s.build()(table, ids, out)


def test_a_launch_that_cannot_start_over_keeps_its_order():
    def add_to(x, out):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] += x[i, j]

    s = ng.kernel(add_to).schedule()
    s.reorder(*s.loops("out")[::-1])
    x, out = np.array([[0, 101], [102, 0]], np.int8), np.full((2, 2), 100, np.int8)
    assert "may raise OverflowError" in s.build().explain(x, out).declined
    with pytest.raises(OverflowError, match="201"):
        s.build()(x, out)
    serves(s, add_to, whole(3, 4), whole(3, 4))


def test_overlap_falls_back_for_that_launch_only():
    s = ng.kernel(core.transpose).schedule()
    s.reorder(*s.loops("out")[::-1])
    kernel, x = s.build(), whole(6, 6)
    assert not compare(kernel, Reference(core.transpose), lambda: [x.copy()] * 2)
    assert "cannot have your schedule" in str(kernel.explain(x, x))
    assert "two iterations may use the same element of `x`" in kernel.explain(x, x).declined
    serves(s, core.transpose, x, x.copy())


def test_a_long_float_sum_keeps_its_digits():
    s = ng.kernel(core.column_sum).schedule()
    s.reorder(*s.loops("total")[::-1])
    serves(s, core.column_sum, whole(50, 3), whole(3))
    ones, out = np.broadcast_to(np.float32(1), (2**25, 2)), whole(2)
    assert "lose digits" in s.build().explain(ones, out).declined
    s.build()(ones, out)
    assert out.tolist() == [2**25] * 2
    s = ng.kernel(core.column_sum).schedule()
    j, i = s.loops("total")
    for half in s.split(i, 2**13):  # neither is long alone
        s.reorder(half, j)
    assert "lose digits" in s.build().explain(ones, out).declined


def test_a_huge_factor_takes_no_memory_or_time():
    s = ng.kernel(core.column_sum).schedule()
    j, i = s.loops("total")
    _, inner = s.split(j, 2**50)
    serves(s, core.column_sum, whole(5, 3), whole(3))
    s.reorder(i, inner)
    assert "bytes" in s.build().explain(whole(5, 3), whole(3)).declined
    assert not compare(s.build(), Reference(core.column_sum), lambda: [whole(5, 3), whole(3)])


def test_a_recurrence_can_be_tiled():
    def paths(x):
        for i in range(1, x.shape[0]):
            for j in range(1, x.shape[1]):
                x[i, j] = max(x[i - 1, j], x[i, j - 1]) - x[i, j]

    s = ng.kernel(paths).schedule()
    (io, ii), (jo, ji) = (s.split(loop, 4) for loop in s.loops("x"))
    s.reorder(jo, io, ji, ii)
    serves(s, paths, whole(11, 14))


def test_a_test_of_the_running_value_moves_with_its_loop():
    def capped(x, out):
        for j in range(x.shape[1]):
            total = 0
            for i in range(x.shape[0]):
                if total < 3:
                    total += x[i, j]
            out[j] = total

    s = ng.kernel(capped).schedule()
    s.reorder(*s.loops("total")[::-1])
    serves(s, capped, whole(9, 20), whole(20))


def test_a_promise_serves_a_schedule():
    def permute(x, order, out):
        for i in ng.prange(len(x)):
            out[order[i]] = x[i]

    s = ng.kernel(permute).schedule()
    s.parallel(s.split(*s.loops("out"), 4)[0])
    serves(s, permute, whole(9), np.arange(9)[::-1].copy(), whole(9))


def test_a_promise_does_not_cover_a_variable():
    def last(x):
        found = 0
        for i in ng.prange(x.shape[0]):
            for j in ng.prange(x.shape[1]):
                if x[i, j] > 0:
                    found = x[i, j]
        return found

    s = ng.kernel(last).schedule()
    with pytest.raises(ng.ScheduleError, match="needs `found`"):
        s.reorder(*s.loops("found")[::-1])


def test_a_tensor_stands_for_its_own_stage_among_others_of_its_name():
    x = te.placeholder((te.var("n"),), "float32", "x")
    first = te.compute(x.shape, lambda i: x[i] + 1)
    second = te.compute(x.shape, lambda j: first[j] * 2)
    s = te.kernel([x, first, second]).schedule()
    assert [s.loops(stage)[0].name for stage in (first, second)] == ["i", "j"]


def test_the_loops_have_their_axes_for_a_gpu():
    s = ng.kernel(core.add).schedule()
    for loop, axis in zip(s.split(*s.loops("out"), 64), ("blockIdx.x", "threadIdx.x"), strict=True):
        s.bind(loop, axis)
    stages = {}
    pipeline.observers.append(stages.__setitem__)
    try:
        s.build().explain(*[ng.spec(999, "int8")] * 3)
    finally:
        pipeline.observers.pop()
    assert [x.axis for x in find(stages["steps"].body.stmts, Loop)] == ["blockIdx.x", "threadIdx.x"]


# The automatic schedule, as steps


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "small" in case.sizes])
def test_the_automatic_steps_can_be_pasted(name, two_threads):
    case = CASES[name]
    kernel, args = ng.kernel(case.function, target=EAGER), case.arguments("small")
    report = kernel.explain(*args)
    scope = {case.function.__name__: kernel}
    exec(report.steps, scope)
    assert all(line in str(report) for line in report.steps.splitlines())
    again = scope["tuned"].explain(*args)
    assert not again.declined
    assert {*re.findall(r"in vectors of \d+", str(report))} == {
        *re.findall(r"in vectors of \d+", str(again))
    }
    assert not compare(
        scope["tuned"], Reference(case.function), lambda: case.arguments("small"), 1e-4
    )


def test_the_automatic_steps_of_a_graph():
    x = te.placeholder((te.var("m"), te.var("n")), "float32", "x")
    kernel, data = te.kernel([x, te.ops.softmax(x * 2)], name="graph"), whole(9, 33)
    steps = kernel.explain(data, data.copy()).steps
    assert all(f"s.{step}(" in steps for step in ("inline", "compute_at", "parallel", "vectorize"))
    exec(steps, scope := {"graph": kernel})
    out = data.copy()
    assert not scope["tuned"].explain(data, out).declined
    scope["tuned"](data, out)
    expected = np.exp(2 * data)
    np.testing.assert_allclose(out, expected / expected.sum(1, keepdims=True), rtol=1e-5)


def test_random_schedules(two_threads):
    errors = [error for seed in range(45) for error in random_schedules.check(seed)]
    assert 0.3 < errors.count(None) / len(errors) < 0.95
    assert {*random_schedules.taken} == {*random_schedules.STEPS}
