"""Guards, crossed exhaustively on a target whose integers have 8 and 16 bits."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from core_kernels import add, avg_pool, flat_upsample, transpose
from machines import CPU, EAGER, TINY
from reference import Reference, agrees, compare, fenced

import narrowgauge as ng
from narrowgauge import dispatch
from narrowgauge.arith.facts import Facts
from narrowgauge.arith.loops import fresh
from narrowgauge.ir.stmt import Block, Loop
from narrowgauge.ir.walk import bind, find
from narrowgauge.schedule.common.parts import in_parts

NEAR_EDGES = [0, 1, 2, 3, *range(126, 131), *range(254, 259)]


def sweep(function, launches):
    """Compares one kernel, with all its variants, on many launches. Gives their errors."""
    kernel, reference = ng.kernel(function, target=TINY), Reference(function, TINY.word)
    return [compare(kernel, reference, make) for make in launches]


def numbers(*shape, dtype=np.int16):
    return fenced((np.arange(np.prod(shape)) % 101).astype(dtype).reshape(shape), at_end=True)


def test_every_length():
    launches = (lambda n=n: (numbers(n), numbers(n), numbers(n)) for n in range(600))
    assert not any(sweep(add, launches))


def test_every_small_matrix():
    shapes = itertools.product(range(24), repeat=2)
    assert not any(sweep(transpose, (lambda s=s: (numbers(*s), numbers(*s[::-1])) for s in shapes)))


def test_every_stride():
    def launch(n, step):
        return lambda: (numbers(n * abs(step))[::step], numbers(n), numbers(n))

    steps = [step for step in range(-40, 41) if step]
    assert not any(sweep(add, (launch(n, step) for n in (2, 4, 9, 17) for step in steps)))


def test_every_flat_split():
    def launch(c, h, w):
        return lambda: (numbers(c, h, w), 2 * h, 2 * w, numbers(4 * c * h * w - c % 2))

    assert not any(
        sweep(flat_upsample, itertools.starmap(launch, itertools.product(range(1, 8), repeat=3)))
    )


def test_pooling_at_the_edges():
    launches = (
        lambda s=(1, h, w): (numbers(*s), numbers(*s)) for h in (1, 2, 3) for w in NEAR_EDGES
    )
    assert not any(sweep(avg_pool, launches))


def test_every_divisor():
    def digits(first, d, out):
        for t in range(len(out)):
            out[t] = (first + t) // d * 3 + (first + t) % d

    def launch(first, d):
        return lambda: (first, d, numbers(128))

    errors = sweep(
        digits, (launch(first, d) for first in (0, 1, 128, -64) for d in range(-130, 260))
    )
    assert [type(error) for error in errors if error] == [ZeroDivisionError] * 4


def test_loop_exits():
    def last(start, stop, step):
        found = count = 0
        for i in range(start, stop, step):
            found, count = i, count + 1
        return found, count

    ends = [-32768, -129, -128, 0, 127, 128, 255, 256, 32767]
    launches = itertools.product(ends, ends, (1, 96, 127, 32767, -1, -128, -32768))
    assert not any(sweep(last, (lambda args=args: args for args in launches)))


def test_carried_integers_overflow_exactly_where_python_passes_the_word():
    @ng.kernel(target=TINY)
    def total(n, step):
        result = 0
        for _ in range(n):
            result += step
        return result

    for n, step in itertools.product(NEAR_EDGES, (1, -1, 127, 255, 256, 257, -128, -254, -256)):
        if -(2**15) <= n * step < 2**16:
            assert total(n, step) == n * step
        else:
            with pytest.raises(OverflowError, match="more than 16 bits"):
                total(n, step)


def test_all_three_widths_are_used():
    kernel = ng.kernel(transpose, target=TINY)
    widths = [kernel.explain(*[ng.spec((n, n), "int8")] * 2).index_bits for n in (3, 100, 300)]
    assert widths[1:] == [16, 32] and widths[0] <= 16


def test_an_array_past_the_address_space_is_refused():
    with pytest.raises(ng.TargetError, match="address space"):
        ng.kernel(add, target=TINY)(*[np.zeros(2**15, np.int8)] * 3)


@pytest.fixture
def compiles(monkeypatch):
    """Whether each variant compiled so far has a guard."""
    seen, original = [], dispatch.compile_variant
    monkeypatch.setattr(
        dispatch, "compile_variant", lambda *args: seen.append(args[-1]) or original(*args)
    )
    return seen


def test_one_compile_serves_all_shapes_of_a_layout(compiles):
    @ng.kernel
    def scale(x, factor, out):
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                out[i, j] = x[i, j] * factor + i

    for shape in ((3, 4), (1, 1), (50, 70), (0, 5), (2, 1000), (700, 900)):
        x = np.ones(shape, np.float32)
        scale(x, 2.0, out := np.empty_like(x))
        assert (out == 2 + np.arange(shape[0])[:, None]).all()
    assert len(compiles) == 1


def test_past_the_limit_of_variants_one_with_no_guard_serves(compiles):
    @ng.kernel(target=replace(CPU, variants=2))
    def double(x, out):
        for i in range(len(x)):
            out[i] = 2 * x[i]

    for step in (1, 2, 3, -1, -2, 4, 9):
        x = np.arange(90.0)[::step]
        double(x, out := np.zeros(2 * len(x))[::2])
        assert (out == 2 * x).all()
    assert compiles == [True, True, True, False]


def test_the_position_of_an_extreme_is_followed_through_copies():
    """If it were every iteration's number, a part that finds nothing would win a tie."""

    def last_best(x):
        best, at = 0.0, -1
        for i in range(0, x.shape[0], 2):
            for j in range(x.shape[1]):
                if x[i, j] >= best:
                    best, at = x[i, j], j
        return at

    compiled = ng.kernel(last_best).explain(np.zeros((50, 50)))._compiled
    outer, _ = find(compiled.stages["prove"].body.stmts, Loop)
    copies = fresh(outer.results)
    body = Block((*outer.body.stmts, *bind(copies, outer.body.results)), copies)
    parted, _ = in_parts(replace(outer, body=body), Facts(compiled.launch))
    (inner,) = find(parted.body.stmts, Loop)
    assert parted.body.results[-1] is inner.results[-1]


def test_lanes_that_end_early_in_a_loop_too_long_for_narrow_offsets():
    def first_equal(a, out):
        for i in range(len(out)):
            for j in range(a.shape[0]):
                if a[j, i] == 3:
                    out[i] = j
                    break

    a = np.arange(40 * 33, dtype=np.int16).reshape(40, 33) % 7
    assert agrees(first_equal, a, np.zeros(33, np.int16), target=TINY) is None


def test_a_blocked_sum_whose_lanes_end_early():
    def until_negative(x, out):
        for j in range(x.shape[1]):
            total = x.dtype.type(0)
            for i in range(x.shape[0]):
                if x[i, j] < 0:
                    break
                total += x[i, j]
            out[j] = total

    x = np.ones((700, 33), np.float32)
    x[np.arange(30) * 23, np.arange(30)] = -1
    assert agrees(until_negative, x, np.zeros(33, np.float32), target=EAGER) is None
