"""Source outside the language is refused with its place and a remedy."""

import numpy as np
import pytest
from reference import define

import narrowgauge as ng


@pytest.mark.parametrize(
    ("line", "carets", "remedy"),
    [
        ("y = [v for v in x]", "[v for v in x]", "fill an array"),
        ("y = math.sqrt(x)", "math.sqrt(x)", "use NumPy's function"),
        ("y = 1 if x > 0 else 2", "x > 0", "use `.any()`"),
        ("y = x[x > 0]", "x[x > 0]", "use `np.where`"),
        ("x[x > 0] = x", "x[x > 0]", "only a number can be assigned under a mask"),
        ("x[np.arange(2)] = 1", "x[np.arange(2)]", "use a loop"),
        ("y = x[None].T.ravel()", "x[None].T.ravel()", "use `.flatten()`"),
        ("y = np.eye(2).T.reshape(4)", "np.eye(2).T.reshape(4)", "reshape its `.copy()`"),
        ("return x.reshape(1, 3)", "return x.reshape(1, 3)", "return its `.copy()`"),
        ("y = x.sum(axis=1)", "x.sum(axis=1)", "a constant from -1 to 0"),
        ("y = np.sqrt(x, out=x)", "np.sqrt(x, out=x)", "this call is not supported"),
        ("y = (1, 2) * 0.5", "(1, 2) * 0.5", "use `np.array(...)`"),
        ("np.arange(3)[:] /= 2", "np.arange(3)[:] /= 2", "refuses to put floats"),
        ("y = np.random.rand()", "np.random.rand()", "pass in an array of random numbers"),
        ("y = x[0.5]", "x[0.5]", "use `int(...)`"),
        ("y = x[0, 0]", "x[0, 0]", "has 1 axes, but 2 subscripts"),
        ("y = x[x[0] > 0]", "x[x[0] > 0]", "as a mask"),
        ("y = 1 + missing", "missing", "is not defined"),
        ("print(x)", "print(x)", "cannot be called in a kernel"),
        ("y = np.sort(x)", "np.sort(x)", "write it as a helper"),
        ("y = x.tolist()", "x.tolist", "`.tolist` of a 1-D array"),
        ("y = abs(1, 2)", "abs(1, 2)", "too many positional arguments"),
        ("y = 'é' and x[0] << 1", "x[0] << 1", "not defined for floats"),
        ("y = x if x[0] else 1", "x if x[0] else 1", "use two names"),
        ("y = 1j < 2", "1j < 2", "use `.real`, `.imag`, `abs` or `cmath`"),
        ("x[0] = 1j", "x[0]", "a real number is needed"),
        ("return x * 1j", "return x * 1j", "write it to an argument"),
        ("a, b = x.shape", "a, b", "cannot unpack a tuple of 1 into 2"),
        ("import os", "import os", "at the top of the file"),
        ("y = np.zeros(3, object)", "np.zeros(3, object)", "not supported"),
        ("y = y + 1", "y", "read before it is assigned"),
    ],
)
def test_the_caret_points_at_the_cause(line, carets, remedy):
    with pytest.raises(ng.CompileError) as caught:
        ng.kernel(define(f"def f(x):\n    {line}\n"))(np.zeros(3))
    first, *_, shown, under = str(caught.value).splitlines()
    assert ":2: " in first and remedy in first
    assert shown.strip() == line
    assert shown[under.index("^") : len(under)] == carets


def test_an_error_in_a_helper_shows_the_call_too():
    source = "def helper(v):\n    return v.nothing\ndef f(x):\n    return helper(x)\n"
    with pytest.raises(ng.CompileError, match=r"(?s)line 4, in f.*line 2, in helper"):
        ng.kernel(define(source))(1)


def test_recursion():
    with pytest.raises(ng.CompileError, match="recursion is not supported"):
        ng.kernel(define("def f(n):\n    return n * f(n - 1) if n else 1\n"))(5)


def test_too_many_results():
    with pytest.raises(ng.CompileError, match="128"):
        ng.kernel(lambda v: (v,) * 129)(1)


def test_an_endless_chain_of_operations():
    steps = "    h = (h ^ h >> 3) * 77 & 0xFFFF\n" * 4000
    with pytest.raises(ng.CompileError, match="write it as a loop"):
        ng.kernel(define(f"def f(h):\n{steps}    return h\n"))(5)


def test_a_function_with_no_source():
    with pytest.raises(ng.CompileError, match="define it in a file or a notebook"):
        ng.kernel(eval("lambda v: v"))(1)


def test_options():
    with pytest.raises(ng.TargetError, match="there is no target 'tpu'"):
        ng.kernel(lambda: 0).on("tpu")
    with pytest.raises(ValueError, match="min_bits must be one of"):
        ng.kernel(lambda: 0, min_bits=24)
    assert ng.kernel(lambda: 7).on("cpu")() == 7 and ng.targets()[:2] == ["cpu", "cuda"]


def test_names_stay_text():
    source = "def größe(ptr, ret, 名前):\r\n\tdefine = ptr[ret] + 名前\r\n\treturn define\r\n"
    assert ng.kernel(define(source))(np.arange(3), 2, 5) == 7
