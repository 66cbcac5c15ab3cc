"""Large kernels: those within the limits compile in proportion, and others are refused."""

import cProfile
import gc
import pstats
import sys
import weakref
from contextlib import nullcontext
from dataclasses import replace

import growth
import numpy as np
import pytest
from growth import from_lines

import narrowgauge as ng
from narrowgauge import pipeline
from narrowgauge.target import find_target

ONCE_QUADRATIC = growth.integer_branches, growth.cases, growth.counters, growth.stages


def calls(way, size, expecting=None):
    """How many functions are called to compile a kernel: a measure that no load disturbs."""
    with cProfile.Profile(builtins=False) as profile, expecting or nullcontext():
        kernel, *args = way(size)
        kernel.explain(*args)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    "way",
    [
        pytest.param(way, marks=[pytest.mark.slow] * (way not in ONCE_QUADRATIC))
        for way in growth.WAYS
    ],
)
def test_ten_times_the_size_takes_about_ten_times_the_work(way, monkeypatch):
    monkeypatch.setattr(pipeline, "observers", [])
    calls(way, 1)  # for what is imported on first use
    usual, large = (calls(way, growth.WAYS[way] * times) for times in (1, 10))
    assert large < (30 if way is growth.nesting else 20) * usual  # its subscripts grow too


def doubling(n):
    """Helpers that each call the last one twice."""
    helpers = (f"def f{k + 1}(v): return f{k}(v) + f{k}(v + 1)" for k in range(n))
    return from_lines(["def f0(v): return v * 0.5", *helpers, f"return f{n}(x[0])"])


def nested_helpers(n):
    """Python itself allows only 20 loops in one function."""
    loop = "def f{1}(v):", "    for i in range(v): f{0}(i)"
    helpers = (line.format(k, k + 1) for k in range(n) for line in loop)
    lines = ["def f0(v): out[0] = v", *helpers, "for i in range(len(x)):"]
    return from_lines([*lines, f"    for j in range(i): f{n}(j)"])


def chain(n):
    return from_lines(["v = x[0]", *["v = v * v + 1"] * (n // 2), "return v"])


def rank(n):
    return ng.kernel(lambda x: x.sum()), np.ones((1,) * n)


@pytest.mark.parametrize(
    ("way", "size", "error", "message"),
    [
        (doubling, 30, ng.CompileError, "over 60,000 operations, counting a helper's at each call"),
        (growth.stores, 8000, ng.CompileError, "over 60,000 operations.*as a loop"),
        (growth.stages, 2000, ng.CompileError, "over 60,000 operations"),
        (growth.cases, 400, ng.CompileError, "more than 300 branches.*look the cases up"),
        (growth.early_exits, 400, ng.CompileError, "more than 300 branches"),
        (nested_helpers, 39, ng.CompileError, r"grown.py:\d+: the kernel nests more than 40 loops"),
        (chain, 2600, ng.CompileError, "a chain of over 2,500 operations; write it as a loop"),
        (growth.arguments, 256, ng.CompileError, "`out` is past the limit of 256 arrays"),
        (rank, 33, TypeError, "33 axes; the limit is 32"),
    ],
)
def test_what_is_past_a_limit_is_refused_at_once(way, size, error, message):
    assert calls(way, size, expecting=pytest.raises(error, match=message)) < 4_000_000


def test_what_is_at_a_limit_runs():
    kernel, x, out = chain(2500)
    assert kernel(x, out) == np.inf
    kernel, x, out = growth.arguments(255)
    kernel(x, out)
    assert (out == 255).all()


@pytest.mark.parametrize(
    ("rank", "variants"), [(14, 0), pytest.param(32, 24, marks=pytest.mark.slow)]
)
def test_arrays_with_many_axes(rank, variants):
    @ng.kernel(target=replace(find_target("cpu"), variants=variants))
    def summary(x):
        return x.sum(), x.size, (x + 1).ravel()[-1]

    assert summary(np.arange(12).reshape(2, *[1] * (rank - 3), 2, 3)) == (66, 12, 12)


def test_reductions_over_many_axes():
    def summary(x):
        return x.sum(), x.min(), x.max(), x.mean(), (x > 3000).any(), (x > 0).all()

    x = np.random.default_rng(0).permutation(3072).reshape(3, *[2] * 10)
    kernel = ng.kernel(summary)
    for view in (x, x.T[::-1]):
        assert kernel(view) == summary(view)
    with pytest.raises(ValueError, match="empty sequence"):
        kernel(x[..., :0])


@pytest.mark.slow
def test_the_deepest_nests_run():
    kernel, x, out = growth.cases(295)
    kernel(x, out)
    assert (out == 2).all()
    kernel, _, out = nested_helpers(38)
    kernel(x[:41], out)
    assert out[0] == 1


def test_a_kernel_keeps_only_so_many_signatures(monkeypatch):
    monkeypatch.setattr(sys.modules["narrowgauge.kernel"], "_SIGNATURES", 2)
    apply, functions = ng.kernel(lambda f, v: f(v)), [lambda v, k=k: v + k for k in range(4)]
    assert [apply(f, 10) for f in functions + functions[:1]] == [10, 11, 12, 13, 10]
    dropped = weakref.ref(functions.pop(1))
    gc.collect()
    assert dropped() is None
