"""Small arrays, tables, early exits and sparse rows get the code that they deserve."""

import re

import gallery
import numpy as np
import pytest
from machines import CPU, EAGER, EMULATED_EAGER
from reference import agrees

import narrowgauge as ng
from narrowgauge.ir.expr import Op, nodes
from narrowgauge.ir.stmt import Alloc, Check, Load, Loop
from narrowgauge.ir.walk import expressions, find

rng = np.random.default_rng(0)
STEPS = np.array([1, 0, -2])


def stages(kernel, *args):
    """The programs that a variant went through, by the stage's name."""
    found = {}
    ng.pipeline.observers.append(found.__setitem__)
    try:
        kernel.explain(*args)
    finally:
        ng.pipeline.observers.pop()
    return {name: program.body.stmts for name, program in found.items()}


def of_the_gallery(name):
    home, arguments, _ = gallery.CASES[name]
    return stages(getattr(gallery.program(home), name), *arguments(48))


def operations(*roots):
    return [e.tag or e.name for e in nodes(*roots) if isinstance(e, Op)]


@pytest.mark.parametrize("name", ["advance", "step", "render"])
def test_small_arrays_vanish_and_their_loops_run_in_vectors(name):
    found = of_the_gallery(name)
    assert not find(found["prove"], Alloc)
    assert find(found["plan"], Loop)[name != "advance"].lanes > 1
    assert name == "render" or not find(find(found["prove"], Loop), Check)


def test_they_vanish_under_a_schedule_too():
    step = gallery.program("fluid").step
    s = step.schedule()
    s.parallel(s.loops("new")[0])
    ours, theirs = gallery.stream(7), gallery.stream(7)
    assert not find(stages(s.build(), *ours)["steps"], Alloc)
    s.build()(*ours), step.python_function(*theirs)
    np.testing.assert_allclose(ours[-1], theirs[-1], 1e-12)


@pytest.mark.parametrize("target", [EAGER, EMULATED_EAGER], ids=["cpu", "gpu"])
def test_subscripts_that_are_not_constant(target):
    def tally(x, out):
        for i in range(len(x)):
            few, many = np.zeros(3, np.int8), np.zeros(9, np.int8)
            for value in x[i]:
                few[value] += 50
                many[value * 3] += 1
            out[i] = few[x[i, 0]] + many[-3] + few[STEPS[i % 3]]

    x, out = np.array([[0, 1, -1], [2, 2, 0], [1, 0, 0]] * 7), np.zeros(21, np.int64)
    assert agrees(tally, x, out, target=target) is None
    assert isinstance(agrees(tally, x * 3, out, target=target), IndexError)
    assert isinstance(agrees(tally, x * 0, out, target=target), OverflowError)


def test_a_table_is_compiled_in_until_it_changes():
    table = np.array([2, 0, 1])

    @ng.kernel
    def permuted(x, out):
        for k in range(3):
            out[k] = x[table[k]]

    x, out = np.array([10, 11, 12]), np.zeros(3, np.int64)
    loaded = [{x.buffer.name for x in find(stages(permuted, x, out)["prove"], Load)}]
    for first in (2, 1, -3):
        table[0] = first
        permuted(x, out)
        assert out.tolist() == x[table].tolist()
    loaded.append({x.buffer.name for x in find(stages(permuted, x, out)["prove"], Load)})
    assert loaded == [{"x"}, {"x", "table"}]


def test_a_table_that_an_argument_overwrites():
    table = np.array([1, 2, 3])

    def shifted(out):
        for k in range(2):
            out[k + 1] = table[k]

    ng.kernel(shifted)(table)
    assert table.tolist() == [1, 1, 1]


def test_what_a_loop_returns_is_computed_after_it():
    *_, inner = find(of_the_gallery("mandelbrot")["prove"], Loop)
    assert not {"log2", "hypot"} & {*operations(*expressions([inner]))}

    def first_above(x, level, out):
        for i in range(len(x)):
            found = -1.0
            for value in x[i]:
                found = np.sqrt(value) / level
                if value > level:
                    break
            out[i] = found

    for x in (rng.random((21, 5)), np.zeros((21, 0))):
        assert agrees(first_above, x, 0.7, np.zeros(21), rtol=1e-15, target=EAGER) is None


def test_a_load_that_ends_an_outer_loop():
    def until_large(x, out):
        for value in x:
            for j in range(len(out)):
                out[j] = value
            if value > 5:
                break

    assert agrees(until_large, np.arange(9), np.zeros(20, np.int64)) is None


def test_branches_share_what_was_computed_before_them():
    @ng.kernel(target=EAGER)
    def spread(x, picks, out):
        for i in range(len(x)):
            value = 1 / x[i, 0]
            for k in range(5):
                if picks[i, k]:
                    out[i, k] = value + x[0, k]

    code = spread.explain(np.ones((64, 5)), np.ones((64, 5), bool), np.ones((64, 5))).code
    assert 0 < len(re.findall(r"fdiv [\w ]*<\d+ x double>", code)) <= 2  # in the loop and its tail


def test_a_sparse_row_is_tested_once():
    fast = next(
        x for x in find(of_the_gallery("fill_entries")["widths"], Loop) if x.var.name == "q"
    )
    assert len(find([fast], Check)) == 2 and fast.carried[0].type.bits == 32

    def append(ends, x, out):
        at = ends[2]
        for k in range(ends[0], ends[1]):
            if x[k] > out[at]:
                out[at] = x[k]
                at += 1
        return at

    ends = [(0, 6, 0), (-2, 3, 0), (1, 4, -2), (2, 7, 0), (0, 6, 5), (0, 6, 8), (4, 1, 99)]
    errors = [agrees(append, np.array(e), np.arange(6), np.zeros(8, np.int8)) for e in ends]
    assert [error is not None for error in errors] == [False] * 3 + [True] * 3 + [False]


@pytest.mark.parametrize("target", [EAGER, EMULATED_EAGER], ids=["cpu", "gpu"])
def test_a_scatter_into_several_tables(target, two_threads):
    def deposit(cells, v, momentum, counts):
        for p in range(len(cells)):
            momentum[cells[p]] += v[p]
            counts[cells[p]] += 1

    args = rng.integers(0, 5, 300), rng.random((300, 2)), np.zeros((5, 2))
    assert "`momentum` and `counts`" in str(
        ng.kernel(deposit, target=target).explain(*args, np.zeros(5, np.int16))
    )
    assert agrees(deposit, *args, np.zeros(5, np.int16), rtol=1e-12, target=target) is None
    full = np.full(5, 2**15 - 9, np.int16)
    assert isinstance(agrees(deposit, *args, full, target=target), OverflowError)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_functions_that_only_vectors_compute_themselves(dtype):
    def each(x, y, out):
        for i in range(len(x)):
            a, b = x[i], y[i]
            out[:4, i] = np.hypot(a, b), np.arctan2(a, b), np.log2(a), np.log10(a)
            out[4:8, i] = np.log1p(a), np.exp2(a), np.expm1(a), np.arcsin(a)
            out[8:, i] = np.arccos(a), np.arctan(a), np.sinh(a), np.cosh(a)

    odd = np.array([0, -0.0, 1, -1, 8, 1000, np.inf, -np.inf, np.nan])
    anything = rng.integers(0, 256, 8000, np.uint8).view(dtype)
    x = np.concatenate([odd, rng.uniform(-1, 1, 1000), rng.uniform(-99, 99, 1000)]).astype(dtype)
    x = np.concatenate([x, anything])
    ours, exact = np.zeros((12, len(x)), dtype), np.zeros((12, len(x)), np.longdouble)
    kernel = ng.kernel(each, target=CPU)
    kernel(x, y := rng.permutation(x), ours)
    assert "@hypot" not in kernel.explain(x, y, ours).code or not CPU.masks
    with np.errstate(all="ignore"):
        each(x.astype(np.longdouble), y.astype(np.longdouble), exact)
        is_odd = ~np.isfinite(rounded := exact.astype(dtype))
        np.testing.assert_array_equal(ours[is_odd], rounded[is_odd])
        assert (abs(ours - exact) / np.spacing(abs(rounded)))[~is_odd].max() <= 2.5


def test_calls_with_tuples_skip_the_dispatch(monkeypatch):
    @ng.kernel
    def total(pair, z, bias):
        return pair[0].sum() * pair[1] + z.imag + (0 if bias is None else bias)

    x = np.arange(3)
    assert total((x, 2), 1j, None) == 7 and total((x, 2), 1j, 5) == 12
    assert total((x, 2, 0), 1j, None) == 7 and total((x, 0.5), 3, None) == 1.5
    monkeypatch.setattr(total, "_bind", None)
    assert total((x, 3), 2j, None) == 11 and total((x, 1), 1j, 1) == 5
