"""Arithmetic on whole arrays, other shapes and complex numbers do what NumPy does with them."""

import cmath
import collections
import math

import numpy as np
import pytest
import random_formulas
from reference import agrees, define

import narrowgauge as ng

rng = np.random.default_rng(0)
A, V = rng.random((4, 6)), rng.random(6)
Z = A + 1j * A[::-1] - 0.5


def as_numpy(body, *args, target="cpu"):
    """Runs some lines over `a`, `v` and `z`, as a kernel and in NumPy, and compares everything."""
    function = define("import cmath\ndef f(a, v, z):\n    " + body.replace("\n", "\n    "))
    ours, theirs = ([x.copy("K") for x in args or (A, V, Z)] for _ in range(2))
    results = ng.kernel(function, target=target)(*ours), function(*theirs)
    if isinstance(results[1], tuple):
        ours, theirs = [*ours, *results[0]], [*theirs, *results[1]]
    else:
        assert results == (None, None)
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, 1e-12, 1e-14, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "return -a * v + 1, a[:, :1] / v[None], a > v, np.clip(v, None, 0.5), v[:2] + (1, 2)",
        "return a.sum(axis=0), a.max(-1, keepdims=True), (a - v).argmin(axis=1), a.mean((0, 1))",
        "return a @ v, v[:4] @ a, a @ a.T, v @ v, np.outer(v, v), np.linalg.norm(a, axis=1)",
        "return np.sum(a.flat), np.max((v[0], 0.3)), np.mean(range(4))",
        "return a.var(), v.std(ddof=1), np.cumsum(a > 0.5), np.searchsorted(np.cumsum(v), a)",
        "return a[np.arange(2, -3, -2)], a[1, np.array([[5], [0]])], a.T.flatten()",
        "return np.array([a[0], v]), np.array([x * x for x in range(len(v))]), np.array(2.0)",
        "a.reshape(2, -1, 3)[1, ::2] = 0\na[1:].ravel()[5:9] += 1\nv[::-2].reshape(3, 1)[0] = 7",
        "a.reshape(2, 2, 6).transpose(1, 0, 2)[0] *= v\nreturn (a * 2).reshape(3, 8),",
        "a[1:] += a[:-1]\nv[:] = v[::-1] - v\na /= a[2]\na[:, :4] += a[:, :4].T",
        "a[:] = (1, 2, 3, 4, 5, 6)\na[:2] = (a[1] * v, a[0])\nv[v > v[0]] -= 1\na[a > 3] = v[1]",
        "z[1:] *= z[:-1].conj() + 2j\nz.real[0] = 3\na[:] = np.abs(z) + z.imag\nreturn z.sum(),",
        "w = np.zeros(6, np.complex128)\nfor row in z:\n    w = w * 1j + np.exp(row)\nz[0] = w",
    ],
)
def test_whole_arrays(body):
    as_numpy(body)


def test_whole_arrays_on_a_gpu():
    as_numpy("a[1:] += a[:-1] * v\nz[:] = z * a\nreturn a.sum(axis=1),", target="opencl")


def test_an_axis_of_one_element_is_broadcast_at_run_time():
    def add(x, y):
        return x + y

    kernel = ng.kernel(add)
    for x, y in ((A, A), (A[:1], A), (A, A[:1]), (A[:1], A[:, :1].copy()), (A[:0], A[:1])):
        assert np.array_equal(kernel(x, y), x + y)
    with pytest.raises(ValueError, match="sizes 4 and 2 cannot be broadcast"):
        kernel(A, A[:2])


def test_a_source_is_read_before_its_target_is_written():
    def scale(x, y):
        x += y * 2

    kernel, memory = ng.kernel(scale), np.arange(40.0)
    expected = np.concatenate([[0], memory[1:] + memory[:-1] * 2])
    kernel(memory[1:], memory[:-1])
    assert np.array_equal(memory, expected)
    kernel(np.lib.stride_tricks.as_strided(memory, (5,), (0,)), np.ones(5))
    assert memory[0] == 2


def test_a_later_operand_cannot_change_an_earlier_one():
    as_numpy("def spoil():\n    v[0] = 9\n    return 1\nreturn v * 2 + spoil(), (v + 1).dot(v)")


def test_integer_elements_are_exact():
    def difference(x, y):
        return x - y, (x * 2**40).sum()

    x, y = np.array([1, 200], np.uint8), np.array([3, 255], np.uint8)
    gaps, total = ng.kernel(difference)(x, y)
    assert (gaps.tolist(), gaps.dtype, total) == ([-2, -55], np.int64, 201 * 2**40)

    def hashed(x, out):
        out[:] = (x * 0x9E3779B97F4A7C15) & 0xFFFFFFFFFFFFFFFF

    assert agrees(hashed, x, np.zeros(2, np.uint64)) is None

    def add(x, y):
        x += y // (y - 2)

    assert isinstance(agrees(add, x, y - 1), ZeroDivisionError)
    with pytest.raises(OverflowError, match="256 does not fit uint8, the dtype of `x`"):
        ng.kernel(add)(y, y)


def test_floats_keep_their_type():
    def scaled(x, n):
        return x * 0.5 + n, n / 2

    first, second = ng.kernel(scaled)(np.ones(3, np.float32), np.arange(3))
    assert (first.dtype, second.dtype) == (np.float32, np.float64)


@pytest.mark.parametrize(
    ("line", "kind", "message"),
    [
        ("x.reshape(4, -1)", ValueError, "cannot reshape 6 elements"),
        ("x[:2] @ x", ValueError, "cannot join axes of 2 and 6"),
        ("x[np.array([0, 6])]", IndexError, "index 6 is out of bounds for axis 0 of `x`"),
        ("x[x[:2] > 0] = 1", IndexError, "a mask has 2 elements"),
        ("np.array([x, x[1:]])", ValueError, "rows have the sizes 6 and 5"),
        ("for k in range(3): x = x[k:] * 2\n    return x", ValueError, "cannot change its size"),
    ],
)
def test_errors(line, kind, message):
    with pytest.raises(kind, match=message):
        ng.kernel(define(f"def f(x):\n    {line}\n"))(V)


def test_arrays_outlive_their_branches_and_loops():
    as_numpy(
        "old, new, first = v, v * 2, v\n"
        "for row in a:\n    old, new = new, old + row\n"
        "    if row[0] > 0.5:\n        first = row * 3\n"
        "first[0] = -1\nreturn old, new, first"
    )


def test_one_new_array_under_two_names_is_refused():
    source = "def f(x):\n    y = x\n    for _ in x:\n        y = x = x + 1\n    return x, y\n"
    with pytest.raises(ng.CompileError, match="give each its own"):
        ng.kernel(define(source))(V)


def test_a_slice_of_swapped_arrays_is_refused():
    source = "def f(x, y):\n    for _ in range(9):\n        x, y = y[1:], x\n    return x\n"
    with pytest.raises(ng.CompileError, match="too many different arrays"):
        ng.kernel(define(source))(V, V)


@pytest.mark.parametrize("seed", [0, 2, 5, 9])
def test_random_kernels(seed):
    assert random_formulas.check(seed)


def test_complex_numbers():
    def functions(z, w, n):
        operators = z + w, 2 - z, z * w, z * z, z / w, 3 / z, z / 2, -z, z**3, z**-2, z**n, z**w
        named = cmath.exp(z), cmath.log(z), cmath.sqrt(z), cmath.sin(z), cmath.cos(z), abs(z)
        parts = *cmath.polar(z), z.conjugate(), complex(z, w), z == w, z != 1, cmath.isnan(z)
        return *operators, *named, *parts, z if n else 1

    kernel = ng.kernel(functions)
    for z, w, n in ((1 + 2j, 0.5 - 3j, 5), (-4 - 1e-9j, 2 + 0j, -3), (-2 + 0j, -2 + 0j, 0)):
        assert kernel(z, w, n) == pytest.approx(functions(z, w, n), 1e-14, 0)
    assert all(type(z) is complex for z in kernel(1j, 1j, 1)[:12])
    assert type(kernel(np.complex64(1j), 2j, 1)[2]) is np.complex64


def test_complex_arrays_of_other_classes(tmp_path):
    total = ng.kernel(lambda z: z.sum())
    mapped = np.memmap(tmp_path / "z", np.complex64, "w+", shape=(3, 4))
    mapped[:] = 1 + 2j
    assert total(mapped[:, ::2]) == 6 + 12j
    with pytest.raises(TypeError, match="a mask would be ignored"):
        total(np.ma.masked_array(Z))


def test_plain_named_tuples_join_as_any_tuples_do():
    assert ng.kernel(lambda p: p + p)(collections.namedtuple("Point", "x y")(1, 2)) == (1, 2, 1, 2)


def test_complex_numbers_at_the_extremes():
    kernel = ng.kernel(lambda z, w: (z / w, cmath.sqrt(z), abs(z)))
    for z in (3e300 + 4e300j, 3e-300 - 4e-300j, 0j, complex(-1, -0.0)):
        w = z + 2 * z.conjugate() or 1j
        assert kernel(z, w) == pytest.approx((z / w, cmath.sqrt(z), abs(z)), 1e-15, 0)
    assert kernel(complex(1, math.inf), 1j)[1:] == (complex(math.inf, math.inf), math.inf)
