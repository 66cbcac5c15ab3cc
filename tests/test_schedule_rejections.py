"""An unlawful step raises where it is written, says why, and leaves the schedule as it was."""

import core_kernels as core
import numpy as np
import pytest
from test_schedule import blur, dot, serves, whole

import narrowgauge as ng


def skewed(x):
    for i in range(1, x.shape[0]):
        for j in range(x.shape[1] - 1):
            x[i, j] = x[i - 1, j + 1]


def running(x, out):
    total = 0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total += x[i, j]
            out[i, j] = total


def search(x, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] < 0:
                break
            out[i, j] = 1


def ragged(x, ends, out):
    for i in range(len(ends)):
        for j in range(ends[i]):
            out[i, j] = x[i, j]


def scatter(x, ids, out):
    for i in range(len(x)):
        out[ids[i]] = x[i]


def reverse(x):
    old = np.empty(len(x), x.dtype)
    for i in range(len(x)):
        old[i] = x[i]
    for i in range(len(x)):
        x[i] = old[len(x) - 1 - i]


def halving(x, out):
    for i in range(len(x)):
        n = x[i]
        while n > 1:
            n //= 2
            out[i] += 1


SAME = "two iterations may use the same element of `x`: line 14 writes `x[i, j]`, and later line 14"
UNLAWFUL = [
    (skewed, "x", lambda s, i, j: s.parallel(i), SAME + " reads `x[i - 1, j + 1]`"),
    (skewed, "x", lambda s, i, j: s.bind(i, "blockIdx.x"), SAME),
    (skewed, "x", lambda s, i, j: s.vectorize(i), SAME),
    (skewed, "x", lambda s, i, j: s.reorder(j, i), SAME),
    (skewed, "x", lambda s, i, j: s.cache_read("x", i), "line 14 may change `x`"),
    (running, "out", lambda s, i, j: s.parallel(j), "needs `total` from the one before"),
    (running, "out", lambda s, i, j: s.reorder(j, i), "`total`"),
    (running, "out", lambda s, i, j: s.rfactor(i), "needs `total` from the one before"),
    (search, "out", lambda s, i, j: s.fuse(i, j), "`j` may end early"),
    (search, "out", lambda s, i, j: s.vectorize(j), "may end early"),
    (ragged, "out", lambda s, i, j: s.reorder(j, i), "the data decide the range of `j`"),
    (ragged, "out", lambda s, i, j: s.vectorize(i), "the range of a loop inside it differs"),
    (scatter, "out", lambda s, i: s.parallel(i), "the same element of `out`"),
    (scatter, "out", lambda s, i: s.cache_write("out"), "the data decide which elements"),
    (halving, "out", lambda s, i, step: s.split(step, 2), "is a `while`"),
    (reverse, "x", lambda s, i: s.inline("old"), "computed from `x`, which may change"),
    (reverse, "x", lambda s, i: s.compute_at("old", i), "computed from `x`, which may change"),
    (blur, "out", lambda s, i, j: s.inline("out"), "`out` is not one array that only the kernel"),
    (blur, "rows", lambda s, i, j: s.compute_at("rows", i), "reads `rows` outside `i`"),
    (blur, "out", lambda s, i, j: s.reorder(j, s.loops("rows")[0]), "not all inside one another"),
    (blur, "out", lambda s, i, j: s.cache_read("x", i), "`x` is not read inside `i`"),
    (blur, "out", lambda s, i, j: s.cache_write("y"), "no array `y` is written"),
    (blur, "out", lambda s, i, j: s.fuse(j, i), "`i` is not the next loop inside `j`"),
    (blur, "out", lambda s, i, j: s.reorder(i, i), "given twice"),
    (blur, "out", lambda s, i, j: s.rfactor(j), "keeps no running total"),
    (blur, "out", lambda s, i, j: s.unroll(j), "not constant; give a factor"),
    (blur, "out", lambda s, i, j: s.unroll(j, 10**6), "would be unrolled to over"),
    (blur, "out", lambda s, i, j: s.split(i, 0), "a factor must be from 1"),
    (blur, "out", lambda s, i, j: s.split(i, [4, 4]), "lengths with one None"),
    (blur, "out", lambda s, i, j: s.vectorize(j, 12), "a power of two"),
    (blur, "out", lambda s, i, j: s.bind(i, "warp"), "is not one of blockIdx.x"),
    (blur, "out", lambda s, i, j: s.loops("y"), "this kernel's loops compute rows, out"),
]


@pytest.mark.parametrize(("function", "name", "step", "message"), UNLAWFUL)
def test_unlawful_steps(function, name, step, message):
    s = ng.kernel(function).schedule()
    before = str(s)
    with pytest.raises(ng.ScheduleError) as caught:
        step(s, *s.loops(name))
    assert message in str(caught.value)
    assert str(s) == before == str(s.build().schedule())


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (lambda s, i, j: s.split(i, 2), lambda s, i, j: s.parallel(i), "may have been split"),
        (lambda s, i, j: s.parallel(i), lambda s, i, j: s.split(i, 2), "`parallel` was applied"),
        (lambda s, i, j: s.vectorize(i), lambda s, i, j: s.parallel(j), "it is in vectors"),
        (lambda s, i, j: s.vectorize(j), lambda s, i, j: s.unroll(j, 2), "split it to have both"),
        (lambda s, i, j: s.bind(i, "blockIdx.x"), lambda s, i, j: s.bind(j, "blockIdx.x"), "both"),
    ],
)
def test_steps_that_clash(first, second, message):
    s = ng.kernel(core.transpose).schedule()
    loops = s.loops("out")
    first(s, *loops)
    with pytest.raises(ng.ScheduleError, match=message):
        second(s, *loops)


def test_a_reorder_cannot_spoil_an_earlier_step():
    def diagonal(x):
        for i in range(1, x.shape[0]):
            for j in range(1, x.shape[1]):
                x[i, j] = x[i - 1, j - 1]

    s = ng.kernel(diagonal).schedule()
    i, j = s.loops("x")
    s.parallel(j)
    with pytest.raises(ng.ScheduleError, match="iterations of `j` cannot run side by side"):
        s.reorder(j, i)


@pytest.mark.parametrize("step", ["reorder", "rfactor", "vectorize", "parallel"])
def test_strict_keeps_the_order_of_float_sums_only(step):
    def take(*example):
        s = ng.kernel(dot, strict=True).schedule(*example)
        outer, inner = s.split(*s.loops("total"), 4)
        getattr(s, step)(inner, *[outer] * (step == "reorder"))
        return s

    with pytest.raises(ng.ScheduleError, match="`strict` keeps the order"):
        take()
    x = whole(19, dtype="int16")
    serves(take(x, x), dot, x, x)
    assert "`strict`" in take(x, x).build().explain(whole(19), whole(19)).declined


def test_ranks_are_guessed_through_rows_and_helpers():
    def put(target, i, j, value):
        target[i][j] = value

    def gather(table, ids, scale, out, bias=None):
        for i, at in enumerate(ids):
            row = table[at]
            for j in range(len(row)):
                put(out, i, j, row[j] * scale + (0 if bias is None else bias))

    s = ng.kernel(gather).schedule()
    s.vectorize(s.loops("out")[1])
    args = whole(4, 5), np.array([3, 0]), 2.0, whole(2, 5)
    assert not s.build().explain(*args).declined
    s.build()(*args)
    np.testing.assert_array_equal(args[-1], args[0][[3, 0]] * 2)


def test_a_source_that_hides_its_arguments_needs_examples():
    def apply(f, x):
        for i in range(len(x)):
            x[i] = f(x[i])

    with pytest.raises(ng.ScheduleError, match="give `schedule` example arguments"):
        ng.kernel(apply).schedule()
    s = ng.kernel(apply).schedule(abs, ng.spec(9, "int8"))
    s.vectorize(*s.loops("x"))
    serves(s, apply, abs, whole(9))
    scope = {"apply": ng.kernel(apply), "args": (abs, whole(9))}
    exec(scope["apply"].explain(*scope["args"]).steps, scope)
    assert not scope["tuned"].explain(*scope["args"]).declined


def test_arguments_of_the_wrong_type():
    s = ng.kernel(blur).schedule()
    for step in (
        lambda: s.parallel("i"),
        lambda: s.inline(3),
        lambda: s.split(s.loops("out")[0], 2.5),
    ):
        with pytest.raises(TypeError):
            step()
