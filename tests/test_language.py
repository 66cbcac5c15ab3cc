"""Each construct of the language does what CPython does with it."""

import collections
import enum
import math

import numpy as np
import pytest
from reference import agrees, define

import narrowgauge as ng

X = np.array([5, -3, 0, 12, 7, -8, 1, 9, 4, -1, 6], np.int32)
M = np.arange(35, dtype=np.int16).reshape(5, 7) - 11


@pytest.mark.parametrize(
    "ends", [(0, 9, 1), (2, 11, 3), (10, -1, -1), (9, 0, -4), (5, 5, 1), (7, 2, 2)]
)
def test_range_with_any_step(ends):
    def visit(x, start, stop, step):
        total = 0
        for i in range(start, stop, step):
            total = total * 3 + x[i]
        return total, len(range(start, stop, step))

    assert agrees(visit, X, *ends) is None
    assert isinstance(agrees(visit, X, 0, 5, 0), ValueError)


def test_a_comparison_with_a_constant_past_the_word():
    def tests(n):
        return n < 2**64, n >= 2**64, n == 2**64, -(2**70) <= n, -(2**70) > n

    assert ng.kernel(tests)(2**64 - 1) == tests(2**64 - 1)


def test_things_to_loop_over():
    def loops(x, m, out):
        total = 0
        for value in x:
            total += value
        for at, value in enumerate(x, 3):
            total += at * value
        for row, value in zip(m, reversed(x), strict=False):
            for item in row:
                total += item * value
        for di, dj in ((0, 1), (1, 0), (2, 2)):
            total += m[di, dj]
        for i, j in np.ndindex(m.shape):
            out[i, j] = m[i, j] + i - j
        for i in ng.prange(1, len(x)):
            total += x[i]
        for item in m.T.flat:
            total = (total * 5 + item) % 1009
        return total

    assert agrees(loops, X, M, M.copy()) is None


def test_break_continue_and_else():
    def search(m, wanted):
        found, skipped = -1, 0
        for i in range(m.shape[0]):
            for j in range(m.shape[1]):
                if m[i, j] % 3 == 0:
                    skipped += 1
                    continue
                if m[i, j] == wanted:
                    found = i * 100 + j
                    break
            else:
                skipped += 1000
                continue
            break
        return found, skipped, i

    for wanted in (-11, 4, 22, 3, 99):
        assert agrees(search, M, wanted) is None


def test_while_and_early_return():
    def collatz(n, limit):
        steps = 0
        while True:
            if n == 1:
                return steps
            if steps > limit:
                return None
            n = 3 * n + 1 if n & 1 else n // 2
            steps += 1

    for arguments in ((27, 500), (27, 5), (1, 0), (2**61 + 1, 900)):
        agrees(collatz, *arguments)
    assert ng.kernel(collatz)(27, 500) == 111


def test_binary_search():
    def bisect(x, keys, out):
        for k in range(len(keys)):
            low, high = 0, len(x)
            while low < high:
                middle = (low + high) // 2
                if x[middle] < keys[k]:
                    low = middle + 1
                else:
                    high = middle
            out[k] = low

    assert agrees(bisect, np.sort(X), np.arange(-20, 20), np.zeros(40, np.int8)) is None


def test_conditions_short_circuit():
    def guarded(x, i, d):
        a = 0 <= i < len(x) and x[i] > 0
        b = d == 0 or 10 // d > 2
        return a, b, (i and d) or 7, not i, i in (1, 3, 99), x.shape == (11,)

    for i in (-1, 0, 3, 99):
        for d in (0, 2, 9):
            assert agrees(guarded, X, i, d) is None


def test_tuples_and_attributes():
    def describe(m, pair):
        rows, columns = m.shape
        (a, b), c = pair, m.ndim
        a, b = b, a
        first, second = m[1, :2]
        return (
            rows,
            columns,
            m.size,
            len(m),
            a,
            b,
            c,
            first,
            second,
            (*pair, 4)[-2:],
            pair[m[2, 0] % 2],
        )

    assert agrees(describe, M, (3, 4)) is None


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clip_as_in_python(step):
    def window(x, start, stop, step):
        total = 0
        for value in x[start:stop:step]:
            total = total * 7 + value
        return total, len(x[start:]), len(x[:stop:step]), x[start:stop:step]

    kernel = ng.kernel(window)
    for start in (-20, -3, 0, 4, 11, 30):
        for stop in (-20, -2, 0, 6, 30):
            view = X[start:stop:step]
            total = sum(int(v) * 7**k for k, v in enumerate(view[::-1]))
            *numbers, returned = kernel(X, start, stop, step)
            assert numbers == [total, len(X[start:]), len(X[:stop:step])]
            assert returned.tolist() == view.tolist()


def test_views_write_through():
    def edit(m, x):
        row = m[2]
        row[-1] = 99
        m[:, 0] = 1
        m[0][1:4] = x[:3]
        m[1, 1:] = m[1, :-1]
        m.T[3, ::2] = (7, 8, 9)
        m[3:, ...] = x[:7]
        m[4, 2:].fill(5)
        return m[1:, 2]

    assert agrees(edit, M, X) is None


def test_scratch_and_returned_arrays():
    def prefix(x):
        sums, flags = np.zeros(len(x) + 1, np.int64), np.empty_like(x, dtype=np.bool_)
        for i, value in enumerate(x):
            window = np.full(3, value, dtype=x.dtype)
            sums[i + 1] = sums[i] + window.sum()
            flags[i] = value > 0
        if len(x) < 2:
            return np.ones((2, 2)), flags
        return sums[1:], flags

    assert agrees(prefix, X) is None
    assert agrees(prefix, X[:1]) is None


def test_returned_array_is_an_ordinary_one():
    @ng.kernel
    def squares(n):
        out = np.empty(n, np.int32)
        for i in range(n):
            out[i] = i * i
        return out

    first, second = squares(5), squares(3)
    assert first.tolist() == [0, 1, 4, 9, 16] and second.tolist() == [0, 1, 4]
    assert first.flags.owndata
    with pytest.raises(ValueError, match="negative extent -1"):
        squares(-1)
    with pytest.raises(MemoryError, match="cannot allocate"):
        squares(2**46)


def test_failed_scratch_allocation():
    @ng.kernel
    def hungry(n):
        scratch = np.zeros((n, n), np.int8)
        scratch[n - 1, n - 1] = 3
        return scratch[-1, -1] + scratch[0, n // 2]

    assert hungry(10) == 3
    for n in (2**30, 2**40):
        with pytest.raises(MemoryError):
            hungry(n)


def test_swapping_arrays():
    def diffuse(old, new, steps):
        for _ in range(steps):
            for i in range(1, len(old) - 1):
                new[i] = old[i - 1] + old[i + 1] - old[i]
            old, new = new, old
        return old[3]

    for steps in range(4):
        assert agrees(diffuse, X, np.zeros_like(X), steps) is None


def clamp(value, low=0, *, high=9):
    if value < low:
        return low
    return min(value, high)


@ng.kernel
def first_negative(x):
    for i in range(len(x)):
        if x[i] < 0:
            return i
    return -1


def test_helpers():
    @ng.kernel
    def use(x, out):
        offset = 100

        def shifted(value):
            return value + offset

        for i in range(len(x)):
            out[i] = shifted(clamp(x[i], high=6)) + (lambda v: 2 * v)(i)
        return first_negative(x[2:]), sum(v * v for v in x), max(x), min(3, x[0], 4)

    out = np.zeros_like(X)
    assert use(X, out) == (3, int((X * X).sum()), 12, 3)
    assert out.tolist() == (np.clip(X, 0, 6) + 100 + 2 * np.arange(11)).tolist()


def test_keyword_default_and_static_arguments():
    Box = collections.namedtuple("Box", "low high")

    @ng.kernel
    def total(x, scale=2, *, box=None, mode="plain", apply=abs):
        result = 0
        for value in x:
            if box is None or box.low <= value <= box.high:
                result += apply(value) * scale
        return -result if mode == "negated" else result

    assert total(X) == total(x=X, scale=2) == 112
    assert total(X, 1, box=Box(0, 5), mode="negated") == -10
    assert total(X, apply=clamp) == 2 * int(np.clip(X, 0, 9).sum())
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        total()


class Mode(enum.IntEnum):
    DOUBLE = 2


SCALE, WEIGHTS, TABLE = 3, (1, 2, 1), np.arange(10) ** 2


def test_constants_follow_their_variables(monkeypatch):
    shift = 10

    @ng.kernel
    def lookup(i):
        return TABLE[i] * SCALE + WEIGHTS[i % 3] + shift + Mode.DOUBLE

    assert lookup(4) == 48 + 2 + 10 + 2
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert lookup(4) == 80 + 2 + 10 + 2
    shift = 0
    assert lookup(4) == 80 + 2 + 2
    monkeypatch.setitem(globals(), "TABLE", table := np.zeros(10, np.int8))
    table[4] = 1
    assert lookup(4) == 5 + 2 + 2


@pytest.mark.parametrize(
    "name, value",
    [("act", math.cos), ("dtype", np.float64), ("library", math), ("abs", math.floor)],
)
def test_a_name_may_be_given_another_function_or_module(name, value):
    function = define(
        "act, dtype, library = math.sin, np.float32, np\n"
        "def f(x):\n"
        "    return act(x), dtype(0.1), library.floor(x), abs(x)\n"
    )
    kernel = ng.kernel(function)
    before = [kernel(-1.5) for _ in range(2)][-1]
    function.__globals__[name] = value
    assert repr(before) != repr(kernel(-1.5)) == repr(ng.kernel(function)(-1.5))


def test_a_helper_may_be_given_other_defaults():
    def scaled(x, by=2):
        return x * by

    kernel = ng.kernel(lambda x: scaled(x))
    assert kernel(5) == 10
    scaled.__defaults__ = (3,)
    assert kernel(5) == 15


def test_unassigned_variables():
    def last_positive(x):
        for value in x:
            if value > 0:
                found = value
        return found

    assert agrees(last_positive, X) is None
    assert isinstance(agrees(last_positive, X[1:3]), UnboundLocalError)


def test_assert_and_raise():
    @ng.kernel
    def positive(x):
        if len(x) == 0:
            raise RuntimeError("nothing {to} do")
        for i in range(len(x)):
            assert x[i] > 0, f"element {i} is {x[i]}"

    positive(X[:1])
    with pytest.raises(AssertionError, match="element 1 is -3"):
        positive(X)
    with pytest.raises(RuntimeError, match=r"nothing \{to\} do"):
        positive(X[:0])


def test_a_raised_index_error_is_not_a_bounds_check():
    @ng.kernel
    def lookup(x, i):
        if not 0 <= i < len(x):
            raise IndexError(f"{i} of {len(x)}")
        return x[i]

    with pytest.raises(IndexError, match=f"-1 of {len(X)}"):
        lookup(X, -1)


@pytest.mark.parametrize("items", [[3, 9, 9, -1, -1], [2, math.nan, 7, math.nan], [-0.0, 0.0], []])
def test_positions_of_extremes(items):
    def positions(x):
        return np.argmax(x), x.argmin(), x[::-1].argmax()

    assert (agrees(positions, np.array(items, float)) is None) == bool(items)
    assert ng.kernel(lambda m: m.T.argmax())(M) == M.T.argmax()


def test_an_empty_tuple_has_no_iterations():
    def total(numbers):
        s = 1
        for number in numbers:
            s += number
        return s, sum(numbers)

    assert ng.kernel(total)(()) == (1, 0)


@pytest.mark.parametrize("split", [-1, 0, 1, 63, 64, 65, 128, 199, 200, 2**40])
def test_branches_on_the_position_in_a_row_of_bytes(split):
    def halves(x, split, out):
        for j in range(len(out)):
            out[j] = x[j] if j < split else x[0]
        for j in range(len(out)):
            if split <= j + 3:
                out[j] ^= 1

    assert agrees(halves, np.arange(200, dtype=np.uint8), split, np.zeros(200, np.uint8)) is None


def test_escape_times():
    def escape(x, out):
        for i in range(len(x)):
            z, n = 0.0, 0
            while n < 60 and z * z < 4:
                z, n = z * z + x[i], n + 1
            out[i] = n

    x = np.linspace(-2.1, 0.6, 1003)
    ours, theirs = np.zeros((2, len(x)), np.int32)
    ng.kernel(escape, strict=True)(x, ours)
    escape(x, theirs)
    assert (ours == theirs).all() and len(set(ours)) > 9


def test_integer_functions():
    def functions(a, b):
        return (
            (abs(a), divmod(a, b), a**3, 2 ** abs(b), a ** abs(b), pow(a, 77, 2**63 + 9)),
            (a << 3, a >> abs(b), ~a, a & b, a | b, a ^ b, round(a, -1), round(a / 4)),
            (math.gcd(a, b), math.lcm(a, b), math.isqrt(abs(a)), math.comb(abs(a), abs(b))),
            (a.bit_length(), a.bit_count(), math.factorial(abs(b)), math.floor(a / b), int(a / b)),
        )

    for a in (0, 1, 25, -15, 46, -1000):
        for b in (1, -1, 3, -6):
            assert agrees(functions, a, b) is None


def test_lambda_kernels_on_one_line():
    double, square = ng.kernel(lambda v: v + v), ng.kernel(lambda v: v * v)
    assert (double(7), square(7)) == (14, 49)


def test_notebook():
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell()
    cells = [
        "import narrowgauge as ng\n%precision 3\ndef helper(v):\n    return v + 1",
        "@ng.kernel\ndef f(v):\n    return helper(v) * 2\nfirst = f(1)",
        "def helper(v):\n    return v + 10",
        "second = f(1)",
    ]
    for cell in cells:
        shell.run_cell(cell, store_history=True).raise_error()
    assert (shell.user_ns["first"], shell.user_ns["second"]) == (4, 22)
