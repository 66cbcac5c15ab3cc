"""Lists, iterators and named tuples are all tuples or loops inside, yet keep Python's meaning."""

import numpy as np
import pytest
from reference import define

import narrowgauge as ng

HEAD = """
import dataclasses, enum, typing
class Odd(typing.NamedTuple):
    a: int
    b: int
    def __bool__(self): return self.a != 0
    def __len__(self): return 7
    def __getitem__(self, at): return self.a + 100
    def __iter__(self): yield 5
    def __contains__(self, item): return True
    def __iadd__(self, other): return Odd(self.a + other, self.b)
    def __gt__(self, other): return True
    def __eq__(self, other): return True
class Even(typing.NamedTuple):
    a: int
    b: int
    def __gt__(self, other): return False
class Flag(enum.IntFlag):
    A = 1
    B = 2
@dataclasses.dataclass
class Unhashable:
    def __call__(self): pass
UNHASHABLE, SPAN, ODD = Unhashable(), range(7, 0, -3), Odd(3, 4)
def bump(x):
    x[0] += 1
    return x[0]
def less(a, *, b=0, callee=0): return a - b - callee
def f(x, n):
"""


def made(body):
    return define(HEAD + "".join(f"    {line}\n" for line in body.split("|")))


def plain(value):
    return list(map(plain, value)) if isinstance(value, tuple | np.ndarray) else value


@pytest.mark.parametrize(
    "body",
    [
        "return (1, n) == [1, n], [1, n] == [1, n], [n][:] == [n], [1] + [n] == (1, n)",
        "return [n] * 2 == [n, n], [k for k in range(2)] == (0, 1)",
        "m = x.reshape(2, 2); return x[[0, n]], m[[1, 0], [0, 1]], m[[0, 1]]",
        "return x.reshape(2, 2)[tuple([0, n - 1])]",
        "k = n; t = math.prod(v + k for v in x)|if n: k = x|return t",
        "return [lambda: k for k in range(3)][0]()",
        "pairs = zip(x, x[1:]); return sum(a * b for a, b in pairs)",
        "m = 1|t = 0|for v in (x[k] * m for k in range(4)): m = v; t += v|return t",
        "return min(bump(x) for k in range(3)), max([bump(x) for k in range(n)])",
        "return sum(b for a, b in zip(range(2), (bump(x) for k in range(3))))",
        "return sum(SPAN), len(SPAN), n & Flag.B, less(n, b=5, callee=1)",
        "v = Odd(n, 1); v += 5; return v.a, v.__len__(), (9, 9) < v, 3 == v, ODD.b",
        "np.real(x)[0] = 9; x.conj()[1] = 8",
        "z = np.zeros(2, complex); np.real(z)[0] = 3; np.imag(z)[1] = 4; return z[0], z[1]",
        "z = x * (1 + 2j); return np.real(z), np.imag(z), np.imag(x)",
    ],
)
def test_as_in_python(body):
    function, ours, theirs = made(body), np.arange(1, 5), np.arange(1, 5)
    assert plain(ng.kernel(function)(ours, 2)) == plain(function(theirs, 2))
    assert plain(ours) == plain(theirs)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return x is x[:]", "`is` compares with None"),
        ("return (n, 1) is (n, 1)", "`is` compares with None"),
        ("return range(n) == range(n)", "a number is needed"),
        ("a = b = [1]; a += [2]; return b", "a list cannot be changed"),
        ("x.reshape(2, 2)[[0, 1]] = 0", "use a loop"),
        ("at = [0] if n else (1,); return x[at]", "make both tuples"),
        ("g = (v for v in x); return sum(g) + sum(g)", "`g` may be used up"),
        ("g = (x.flat,); return sum(g[0]) + sum(g[0])", "`g` may be used up"),
        ("g = reversed(x)|for k in range(2): n += sum(g)", "`g` may be used up"),
        ("g = x.flat; return sum(sum(g) for k in range(2))", "`g` may be used up"),
        ("return sum([x[0] for k in range(n)], bump(x))", "compute those first"),
        ("for _ in zip((bump(x) for k in range(3)), range(2)): pass", "must come last"),
        ("return 1 if ODD else 2", "own `__bool__`"),
        ("return len(ODD)", "own `__len__`"),
        ("return ODD[0]", "own `__getitem__`"),
        ("return 9 in ODD", "own `__contains__`"),
        ("return (ODD,) == (1,)", "own `__eq__`"),
        ("a, b = ODD", "own `__iter__`"),
        ("for v in ODD: pass", "own `__iter__`"),
        ("return less(*ODD)", "own `__iter__`"),
        ("x[:2] = ODD", "own `__iter__`"),
        ("return (ODD if n else Even(1, 2)) > 0", "another class on another path"),
        ("UNHASHABLE()", "cannot be called in a kernel"),
    ],
)
def test_or_else_refused(body, cause):
    with pytest.raises(ng.CompileError, match=cause):
        ng.kernel(made(body))(np.arange(1, 5), 2)


def test_an_argument_keeps_its_class():
    function = made("return x.b, x > n")
    kernel, classes = ng.kernel(function), function.__globals__
    for _ in range(2):
        assert kernel(classes["Odd"](1, 2), 0) == (2, True)
        assert kernel(classes["Even"](1, 3), 0) == (3, False)


def test_the_parts_of_a_complex_argument_can_be_returned():
    real, imag = ng.kernel(lambda z: (np.real(z), np.imag(z)))(np.array([1 + 2j, 3 + 4j]))
    assert (real.tolist(), imag.tolist()) == ([1, 3], [2, 4])
