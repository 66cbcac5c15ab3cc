"""The range analysis and the rewrite rules, against every point of small loop nests."""

import itertools
import random

import numpy as np
import pytest
from machines import TINY

import narrowgauge as ng
from narrowgauge.arith.facts import Facts
from narrowgauge.arith.launch import Launch
from narrowgauge.arith.poly import Poly
from narrowgauge.arith.rewrite import rewrite
from narrowgauge.ir.expr import ZERO, Const, Var, evaluate, op, rewriter, select

m, n = (Var(name, role="launch", limits=(0, 2**15 - 1)) for name in "mn")
k = Var("k", role="launch", limits=(-(2**15), 2**15 - 1))
i, j = (Var(name, role="index") for name in "ij")


def nest(launch):
    return Facts(launch).within(i, ZERO, m).within(j, ZERO, n)


def expression(rng, depth):
    if depth == 0:
        return rng.choice([i, i, j, j, m, n, k, Const(rng.randint(-3, 8))])
    a, b, c = (expression(rng, rng.randrange(depth)) for _ in range(3))
    divisor = rng.choice([n, n * m, n + 1, Const(2), Const(6), Const(-3)])
    name = rng.choice(["add", "add", "sub", "mul", "mul", "min", "max", "and", "or", "xor"])
    return rng.choice([op(name, a, b)] * 4 + [a // divisor, a % divisor, select(a < b, a, c)])


@pytest.mark.parametrize("seed", range(8))
def test_bounds_and_rewrites_hold_wherever_the_guard_does(seed):
    rng, points = random.Random(seed), 0
    for _ in range(60):
        launch = Launch(TINY, {m: rng.randint(1, 4), n: rng.randint(1, 4), k: rng.randint(-3, 3)})
        condition, e = expression(rng, 1) <= expression(rng, 2), expression(rng, 3)
        facts = nest(launch).given(condition)
        simple = rewriter(lambda node, facts=facts: rewrite(node, facts), {})(e)
        (least, most), low, high = facts.range(e), facts.lowest(e), facts.highest(e)
        limit = rng.randint(-5, 20)
        is_below = facts.proves(e <= limit, wish=True, any_cap=True)
        for point in itertools.product(range(1, 5), range(1, 5), (-3, 0, 2), range(4), range(4)):
            at = dict(zip((m, n, k, i, j), point, strict=True)).__getitem__
            if all(evaluate(c, at) for c in (i < m, j < n, condition, *launch.guard)):
                value, points = evaluate(e, at), points + 1
                assert least <= value <= most and evaluate(simple, at) == value
                assert evaluate(low.expr, at) <= value <= evaluate(high.expr, at)
                assert value <= limit or not is_below
    assert points > 1000


def test_what_constant_intervals_cannot_show():
    facts = nest(Launch(TINY, {m: 3, n: 4}, guarded=False))
    assert facts.proves(i * n + j < m * n) and not facts.proves(i * n + j < m * n - 1)
    assert facts.proves((i * n + j) // n < m) and facts.proves((j + 7) % n < n)
    assert rewrite((i * n + j) // n, facts) is i and rewrite((i * n + j) % n, facts) is j


def test_a_wish_joins_the_guard_only_if_this_launch_grants_it():
    for rows, granted in ((8, True), (9, False)):
        launch = Launch(TINY, {m: rows, n: 16})
        assert nest(launch).fits(i * n + j, (0, 127), wish=True) == granted
        assert launch.implies(Poly.of(128) - m * n) == granted
        assert bool(launch.refused) != granted


def test_no_algebra_follows_the_widths():
    """Ordering many carried values once rebuilt a sized shift as a division, which has no code."""

    def smooth(x):
        a = b = c = d = 0
        for i in range(len(x)):
            a, b = ((a + x[i]) & 255) >> 1, ((b + x[i]) & 255) >> 2
            c, d = ((c + x[i]) & 255) >> 3, ((d - x[i]) & 255) >> 4
        return a, b, c, d

    x = np.arange(100, dtype=np.uint8)
    assert ng.kernel(smooth)(x) == smooth(x.tolist())
