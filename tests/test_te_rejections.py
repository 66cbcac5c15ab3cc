"""Misuse of tensor expressions is refused where it is written, with the remedy."""

import math

import numpy as np
import pytest

import narrowgauge as ng
from narrowgauge import te

n, loose = te.var("n"), te.var("loose")
a, ids = te.placeholder((n, n), name="A"), te.placeholder(n, "int32", "ids")
k, r = te.reduce_axis((0, n), "k"), te.reduce_axis((0, n), "r")


def stage(function):
    return te.kernel([a, ids, te.compute(n, function, "B")])


REJECTIONS = [
    ("`i > 0` is neither true nor.*te.if_then_else", lambda: stage(lambda i: 1 if i > 0 else 0)),
    ("neither true nor false.*te.all", lambda: stage(lambda i: 0 < i < 3)),
    ("neither true nor false.*te.max", lambda: stage(lambda i: max(ids[i], 0))),
    ("`ids.i.` is not a Python number.*te.exp", lambda: stage(lambda i: math.exp(ids[i]))),
    ("`i` is not a Python number.*placeholder", lambda: stage(lambda i: [1, 2][i])),
    ("`n` is not a Python number.*reduce_axis", lambda: range(n)),
    ("`n` is not a Python number", lambda: round(n)),
    ("use `te.ops.matmul`", lambda: a @ a),
    ("a name must be a string", lambda: te.kernel([a, a + 1], name=3)),
    ("`B` uses `loose`, which no argument's shape", lambda: stage(lambda i: i + loose)),
    ("uses `n`, which no", lambda: te.kernel([te.compute(n * n, lambda i: i)])),
    ("`k` is used outside a reduction", lambda: stage(lambda i: a[i, k])),
    ("`r` is used outside a reduction", lambda: stage(lambda i: te.sum(a[r, k], k))),
    ("`i` is an index of another stage", lambda: stage(lambda i: te.compute(n, lambda j: i)[0])),
    ("`A` has 2 axes, but 1 subscripts", lambda: stage(lambda i: a[i] + 1)),
    ("`A` has 2 axes, but 3 subscripts", lambda: stage(lambda i: a[i, i, i])),
    ("`A` has 2 axes, but 0 subscripts", lambda: stage(lambda i: a * ids[i])),
    ("subscript must be an integer, but `i / 2` is float64", lambda: stage(lambda i: ids[i / 2])),
    ("write a slice with", lambda: ids[1:]),
    ("cannot loop over `ids`", lambda: sum(ids)),
    ("`ids` cannot be changed", lambda: ids.__setitem__(0, 1)),
    (r"has 1 axes, but the function takes \(i, j\)", lambda: stage(lambda i, j: 0)),
    ("a function of its indices", lambda: stage(ids[0])),
    ("not a NoneType", lambda: stage(lambda i: None)),
    ("not a ndarray; pass it as a placeholder", lambda: a + np.ones(3)),
    ("not a complex", lambda: a * 1j),
    ("not defined for float32 and int", lambda: a[0, 0] << 1),
    ("`np.modf` is not supported", lambda: np.modf(a[0, 0])),
    ("reduce with `te.sum`", lambda: np.sum(a)),
    ("`exp` takes 1 operands, not 2", lambda: te.exp(1, 2)),
    ("of integers is not an integer", lambda: stage(lambda i: ids[i] ** -1)),
    ("dtype complex64 is not supported", lambda: te.placeholder(n, "complex64")),
    ("a name must be a string", lambda: te.var(3)),
    ("a size needs an integer dtype", lambda: te.size_var("s", "float32")),
    ("`n` is not a constant", lambda: te.const(n, "int32")),
    ("an extent must be an integer", lambda: te.placeholder(n / 2)),
    ("the extent `ids.0.` is not known at launch", lambda: te.placeholder(ids[0])),
    ("at most 32 axes", lambda: te.placeholder([1] * 33)),
    ("given by its two ends", lambda: te.reduce_axis(n)),
    ("`1` is not a `te.reduce_axis`.*te.ops", lambda: te.max(ids[0], axis=1)),
    ("`1` is not a `te.reduce_axis`.*te.ops", lambda: te.sum(a, axis=1)),
    ("listed twice", lambda: te.sum(ids[k], [k, k])),
    ("`argmax` takes one axis", lambda: te.argmax(a[r, k], [r, k])),
    ("write `axis=k` to reduce, or `te.maximum`", lambda: te.max(0, k)),
    ("either several operands, or one and an `axis`", lambda: te.min(ids[k])),
    ("the placeholder `ids` is read", lambda: te.kernel([a, a + ids])),
    ("nothing to compute", lambda: te.kernel([a])),
    ("`A` is listed twice", lambda: te.kernel([a, a, a + 1])),
    ("a list of its inputs and outputs", lambda: te.kernel(a + 1)),
    ("a tensor or a `te.var`, not `k`", lambda: te.kernel([k, a, a + 1])),
]  # fmt: skip


@pytest.mark.parametrize(("message", "misuse"), REJECTIONS, ids=[case[0] for case in REJECTIONS])
def test_rejection(message, misuse):
    with pytest.raises(ng.CompileError, match=f"^{__file__}:\\d+: .*{message}"):
        misuse()


def test_the_carets_are_under_the_misuse():
    with pytest.raises(ng.CompileError) as caught:
        te.compute(n, lambda i: 2 * math.sqrt(a[i, i]) + 1)
    line, carets = str(caught.value).splitlines()[-2:]
    assert line[carets.index("^") : len(carets)] == "math.sqrt(a[i, i])"
