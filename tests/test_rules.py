"""The compiler's own rules, run as they are, with z3 to judge their answers. See docs/proofs.md."""

import itertools
import math
import random

import pytest
import z3
from proofs import paths
from proofs.exact import Exact
from proofs.machine import DIGITS
from proofs.paths import each_path, term
from proofs.solver import Solver
from proofs.terms import bit_and, bit_axiom, equal, every, negation, quotient, unknown, within

from narrowgauge.arith import interval
from narrowgauge.arith.facts import Facts
from narrowgauge.arith.launch import Launch
from narrowgauge.arith.poly import Poly, slope
from narrowgauge.arith.rewrite import rewrite
from narrowgauge.ir.expr import (
    FALSE,
    MEANING,
    TRUE,
    Const,
    Op,
    Var,
    evaluate,
    iota,
    maximum,
    minimum,
    nodes,
    op,
    rewriter,
    select,
)
from narrowgauge.ir.types import BOOL, INT, INT64, integer
from narrowgauge.target import find_target

m, n, w = (Var(name, role="launch", limits=(0, 2**63 - 1)) for name in "mnw")
k = Var("k", role="launch", limits=INT64.limits)
i, j = (Var(name, role="index") for name in "ij")
x, y = (Var(name, limits=integer(32).limits) for name in "xy")
v = Var("v", bounds=(-m, m * n))
p, q = (Var(name, BOOL) for name in "pq")
LAUNCH = {m: 50, n: 70, w: 30, k: 3}
CPU, INT8 = find_target("cpu"), integer(8)


def is_defined(e, exact):
    """What a check has seen to, wherever an operation's value is used."""
    match e:
        case Op("floordiv" | "mod", (_, d)):
            return negation(equal(exact(d), 0))
        case Op("shl" | "shr", (_, places)):
            return within(exact(places), 0, 64)
        case Op("from_end", (at, extent)):
            return within(exact(at), -exact(extent), exact(extent) - 1)
    return True


def confirm(claims, given=(), about=()):
    """Has z3 prove each claim for all values of the variables."""
    solver, exact = Solver(), Exact()
    for var in (m, n, w, k, i, j, x, y, v, p, q):
        exact.bind(var, unknown(var.type == BOOL))
        solver.assume(var.type == BOOL or exact.in_range(var, exact(var)))
    solver.assume(*map(exact, given), *(is_defined(e, exact) for e in nodes(*about, *given)))
    for claim in claims:
        solver.require(exact(claim), "was claimed", claim)


def same(a, b):
    """Built by hand, so that no rule has a say in it."""
    if a.type == BOOL:
        return Op("not", (Op("xor", (a, b), BOOL),), BOOL)
    return Op("eq", (a, b), BOOL)


def at_most(a, b):
    return Op("le", tuple(Const(e) if isinstance(e, int) else e for e in (a, b)), BOOL)


# Constant intervals: the ends are unknowns too, so each rule is proved for all intervals.


def some_interval(path, ends):
    """An interval, and a value in it. Where an end is None, it is any integer."""
    low, high = (path.integer() if end is None else end for end in ends)
    path.assume(within(value := unknown(), term(low), term(high)))
    return (low, high), value


OPEN = list(itertools.product((None, -math.inf), (None, math.inf)))
PLACES = [(0, 0), (0, 3), (5, 5), (1, 64), (63, 70), (-4, 2), (-math.inf, math.inf)]
a, b = Var("a"), Var("b")
OPERATIONS = [
    *(Op(name, (a, b), INT) for name in MEANING if name in {"add", "sub", "mul", "min", "max"}),
    *(Op(name, (a, b), INT) for name in ("floordiv", "mod", "shl", "shr", "from_end")),
    *(Op(name, (a, b), INT) for name in ("and", "or", "xor")),
    a * a,
    maximum(a, -a),
    maximum(a, ~a),
    select(p, a, b),
    op("wrap", a, tag=INT8),
    op("wrap", a, tag=integer(32, signed=False)),
    op("cast", p, type=INT),
    iota(16),
]


@pytest.fixture
def no_needless_paths(monkeypatch):
    monkeypatch.setattr(interval, "min", paths.least, raising=False)
    monkeypatch.setattr(interval, "max", paths.most, raising=False)


@pytest.mark.usefixtures("no_needless_paths")
@pytest.mark.parametrize("e", OPERATIONS, ids=lambda e: e.name)
def test_an_operation_stays_in_its_interval(e, monkeypatch):
    monkeypatch.setattr(interval, "_tame", lambda *ends: ends)  # proved below
    is_bitwise = e.name in ("and", "or", "xor")
    operands = [arg for arg in e.args if arg.type.is_int]
    choices = [PLACES if e.name in ("shl", "shr") and arg is b else OPEN for arg in operands]

    def run(path, ends):
        exact, intervals = Exact(), []
        for var in (a, b, p):
            exact.bind(var, unknown(var.type == BOOL))
        for operand, each in zip(operands, ends, strict=True):
            known, value = some_interval(path, each)
            path.assume(equal(exact(operand), value))
            intervals.append(known)
            if is_bitwise:  # there is a path for each number of bits
                path.assume(
                    *(
                        within(term(end), -(2**9), 2**9)
                        for end in known
                        if not isinstance(end, float)
                    )
                )
        low, high = map(term, interval.transfer(e, intervals))
        if is_bitwise:
            path.assume(bit_axiom(exact(a), exact(b), bit_and(exact(a), exact(b)), range(11)))
        path.assume(is_defined(e, exact))
        path.require(within(exact(e), low, high), "is in its interval", e)

    for ends in itertools.product(*choices):
        each_path(lambda path, ends=ends: run(path, ends))


@pytest.mark.usefixtures("no_needless_paths")
@pytest.mark.parametrize("ends", [*itertools.product(OPEN, OPEN)], ids=str)
def test_intervals_as_sets(ends):
    def run(path):
        (first, one), (second, other) = (some_interval(path, each) for each in ends)

        def has(found, value):
            return within(value, *map(term, found))

        both = interval.hull(first, second)
        path.require(every(has(both, one), has(both, other)), "the hull has both")
        path.require(has(interval._tame(*first), one), "taming only widens")
        size = term(interval.magnitude(first))
        path.require(has((-size, size), one), "the magnitude is a bound")
        path.require(not interval.inside(first, second) or has(second, one), "it is inside")
        path.assume(equal(one, other))
        path.require(has(interval.meet(first, second), one), "the meet has what both have")

    assert each_path(run) > 0


# Symbolic ranges. Each line has facts, and a theorem that needs one rule to follow from them.

ROWS = (i >= 0, i < m)
NEST = (*ROWS, j >= 0, j < n)
THEOREMS = [
    (NEST, i * n + j <= m * n - 1),
    ((*NEST, k <= 0), i * k + j >= m * k - k),
    (NEST, i * k <= maximum(m * k - k, 0)),
    ((i >= -3, i <= 5), i * y * w <= 5 * 2**31 * w),
    ((x >= -3, x <= 5, i >= -2, i <= 4), x * i <= 20),
    ((), v <= m * n),
    ((), v + m >= 0),
    ((3 * i <= m + 1,), i <= (m + 1) // 3),
    ((3 * i + 1 >= m,), 3 * i >= m - 1),
    ((4 * i + n < 40,), i <= 9),
    ((2 * i >= n + 5,), i >= 3),
    ((i * n <= m,), i * n + 1 <= m + 1),
    ((y <= 9, x < y), x <= 8),
    ((y >= 4, y < x), x >= 5),
    ((i.eq(m),), i - m >= 0),
    ((i.eq(m),), i - m <= 0),
    ((x >= 0, ~x.eq(0)), x >= 1),
    ((x <= 7, ~x.eq(7)), x <= 6),
    ((x >= 0, x <= 9, ~x.eq(5)), x <= 9),
    (((i >= 2) & (i < n),), i + 1 <= n),
    ((~((i < 2) | (i >= n)),), i >= 2),
    ((op("likely", i < n),), i + 1 <= n),
    (ROWS, minimum(i + 1, n) <= m),
    (ROWS, minimum(i + 1, n + 1) >= 1),
    (ROWS, maximum(i - 1, n) >= n),
    (NEST, maximum(i, j) <= maximum(m, n) - 1),
    (NEST, minimum(i - m, j - n) >= -m - n + 1),
    (ROWS, select(i + 1 < m, i + 1, 0) <= m - 1),
    (NEST, select(x < 0, i, j) <= m + n - 2),
    ((*NEST, m <= n), select(x < 0, i - m, j - n) >= -n),
    ((n >= 1,), op("from_end", x, n) <= n - 1),
    ((n >= 1,), x % n <= n - 1),
    ((*ROWS, n >= 1), i % n <= m - 1),
    ((k <= -1,), x % k <= 0),
    ((*ROWS, y >= 1), i // y <= m - 1),
    ((*ROWS, y >= 0, y <= 64), op("shr", i, y) <= m - 1),
    ((i >= j, j >= -9, i <= 9, j <= 9, y >= 1), (i - j) // y >= 0),
    ((*NEST, n >= 1), (i * n + j) // n <= m - 1),
    (ROWS, i // 4 * 4 >= i - 3),
    (ROWS, i // 4 * 4 <= m - 1),
    ((i >= 0, i < 4 * m), i // 4 <= m - 1),
    ((i >= 4 * m - 3,), i // 4 >= m - 1),
    ((i >= m + 1,), 3 * (i // 4) >= 3 * ((m + 1) // 4) - 2),
    ((i <= 9, n >= 1), i // n * n <= 9),
    ((i >= 0, i < (m + 15) // 16), i * 16 <= m - 1),
    ((m >= 1, n >= 1, m <= n), (n + m - 1) // m >= 1),
    (ROWS, (i & x) <= m - 1),
    ((i >= j, j >= -9, i <= 9, j <= 9), ((i - j) & x) >= 0),
    (ROWS, i * 16 + iota(16) <= m * 16 - 1),
    (ROWS, i * i <= m * m - 2 * m + 1),
]


def weakened(given):
    """All of the facts, and then all but each one."""
    return [given, *(given[:at] + given[at + 1 :] for at in range(len(given)))]


def facts_of(given, guarded=True):
    facts = Facts(Launch(CPU, dict(LAUNCH), guarded))
    for condition in given:
        facts.assume(condition)
    return facts


@pytest.mark.parametrize("at", range(len(THEOREMS)))
def test_whatever_follows_from_facts_is_true(at):
    all_given, theorem = THEOREMS[at]
    assert facts_of(all_given).proves(theorem, wish=True, any_cap=True)
    low, high = theorem.args
    for given, guarded in itertools.product(weakened(all_given), (False, True)):
        facts, claims = facts_of(given, guarded), []
        for e in (low, high, high - low):
            least, most = facts.range(e)
            lowest, highest = facts.lowest(e), facts.highest(e)
            claims += [at_most(end, e) for end in (least, lowest and lowest.expr) if _is_end(end)]
            claims += [at_most(e, end) for end in (most, highest and highest.expr) if _is_end(end)]
        asked = [theorem, low < high, low.eq(high), ~low.eq(high), ~theorem]
        asked += [theorem & (low < high), (low < high) | (high < low - 1)]
        claims += [e for e in asked if facts.proves(e)]
        confirm(claims, [*given, *facts.launch.guard], [theorem])
        for e in asked if guarded else ():
            if (facts := facts_of(given)).proves(e, wish=True, any_cap=True):
                confirm([e], [*given, *facts.launch.guard], [theorem])


def _is_end(end):
    return end is not None and not isinstance(end, float)


@pytest.mark.parametrize("limits", [(0, 3499), (0, 3498), (1, 9999), (-5, 2**31 - 1)])
def test_what_fits_under_a_guard(limits):
    facts = Facts(Launch(CPU, dict(LAUNCH))).within(i, Const(0), m).within(j, Const(0), n)
    fits = facts.fits(e := i * n + j, limits, wish=True)
    assert fits == (limits[0] <= 0 and limits[1] >= 50 * 70 - 1)
    confirm([at_most(limits[0], e), at_most(e, limits[1])] * fits, [*NEST, *facts.launch.guard])


# Rewrites. Each line has facts, an expression, and what they must turn it into.

REWRITES = [
    ((), (i + m) * (i - m) + m * m, i * i),
    ((), x + 3 - x, Const(3)),
    (ROWS, minimum(i + 1, m), i + 1),
    (ROWS, maximum(i + 1, m), m),
    (ROWS, i // m, Const(0)),
    (ROWS, i % m, i),
    ((x >= 0, x < 8), x % 8, x),
    (NEST, (i * n + j) // n, i),
    (NEST, (i * n + j) % n, j),
    ((n >= 1,), (i * n + j) // n, i + j // n),
    ((), (8 * i + j + 9) % 8, (j + 1) % 8),
    ((j >= 0, j < 4), (4 * i + j) // 8, i // 2),
    ((j >= 0, j < 4), (4 * i + j) % 8, i % 2 * 4 + j),
    ((j >= 0, j < n, w >= 1), (i * n + j) // (n * w), i // w),
    ((j >= 0, j < n, k >= 1), (i * n + j) % (n * k), n * (i % k) + j),
    ((), i * (n + 1) // (n + 1), i),
    ((), i * w // (n + w + 1), Poly.of(i * w).expr // (Poly.of(n + w + 1).expr)),
    ((x >= 0,), op("from_end", x, n), x),
    ((x < 0,), op("from_end", x, n), x + n),
    ((i >= k,), op("from_end", i, n), i),
    ((x >= -128, x <= 127), op("wrap", x, tag=INT8), x),
    ((x >= 0, x <= 255), x & 255, x),
    ((x >= 0, x <= 254), x & 254, x & 254),
    ((), select(x < y, x, y), minimum(y, x)),
    ((), select(x <= y, y, x), maximum(x, y)),
    (ROWS, i < m + 1, TRUE),
    (ROWS, i.eq(m), FALSE),
    ((), op("likely", k > 0), TRUE),
    ((p | q,), p | q, TRUE),
    ((~(p & q),), p & q, FALSE),
]


def loosened(given):
    """Each fact made weaker by one, which a rule that is off by one would still take."""
    for at, fact in enumerate(given):
        if fact.name in ("lt", "le"):
            yield (
                *given[:at],
                op(fact.name, fact.args[0], fact.args[1] + 1, type=BOOL),
                *given[at + 1 :],
            )


@pytest.mark.parametrize("at", range(len(REWRITES)))
def test_a_rewrite_keeps_the_value(at):
    all_given, e, expected = REWRITES[at]
    for given in (*weakened(all_given), *loosened(all_given)):
        facts = facts_of(given)
        simple = rewriter(lambda node, facts=facts: rewrite(node, facts), {})(e)
        confirm([same(simple, e)], [*given, *facts.launch.guard], [e])
        if given is all_given:
            assert simple is expected or Poly.of(simple) == Poly.of(expected)


def test_folding_keeps_the_value():
    numbers = [x, y, *map(Const, (-1, 0, 1, 2, 64))]
    truths = [p, q, ~p, x < y, x <= y, TRUE, FALSE]
    shapes = [(name, (numbers, numbers)) for name in MEANING if name not in NOT_BINARY]
    shapes += [(name, (truths, truths)) for name in ("and", "or", "xor")]
    shapes += [("not", (truths,)), ("select", (truths,) * 3), ("select", (truths, [x, y], [x, y]))]
    folds = 0
    for name, choices in shapes:
        for args in itertools.product(*choices):
            type = BOOL if name in ("lt", "le", "eq") else args[-1].type
            if (folded := op(name, *args, type=type)) is not (plain := Op(name, args, type)):
                confirm([same(folded, plain)], about=[plain])
                folds += 1
    assert folds > 500


NOT_BINARY = ("not", "likely", "select", "bit_count")


def polynomial(rng, atoms, count=3):
    def term():
        return math.prod(rng.choices(atoms, k=rng.randint(0, 2)), start=Const(rng.randint(-9, 9)))

    return sum((term() for _ in range(count)), Const(0))


def test_polynomials_keep_the_value():
    rng = random.Random(0)
    for _ in range(150):
        e, f = (polynomial(rng, [i, j, n, x // 3, i // 3], rng.randint(1, 4)) for _ in "ef")
        first, second = Poly.of(e), Poly.of(f)
        claims = [same(first.expr, e), same(Poly.of(e * f - e + -f).expr, e * f - e - f)]
        claims.append(same((-first + 2).expr, 2 - e))
        for test in (Op(name, (e, f), BOOL) for name in ("lt", "le")):
            claims.append(same(Poly.margin(test).expr >= 0, test))
        factor, rest = first.factor(i)
        claims.append(same(factor.expr * i + rest.expr, e))
        claims.append(same(sum(part.expr for part in first.partition(lambda atom: atom is j)), e))
        if second.terms:
            whole, left = first.divide(second)
            claims.append(same(whole.expr * f + left.expr, e))
        if (step := slope(e, i)) is not None:
            claims.append(same(rewriter(lambda node: node, {i: i + 1})(e) - e, step.expr))
        confirm(claims)


# Guards


@pytest.mark.parametrize("seed", range(4))
def test_a_guard_implies_every_wish_that_was_granted(seed):
    rng, granted = random.Random(seed), 0
    for _ in range(25):
        launch, claims = Launch(CPU, dict(LAUNCH)), []
        shapes = [polynomial(rng, [m, n, k], rng.randint(1, 2)) for _ in range(2)]
        shapes += [shapes[0] + m * n, shapes[0] + k, -shapes[1] * 2, m, -n]
        for e in rng.choices(shapes, k=6):
            wish = Poly.of(e) - launch.value(e) + rng.choice([-1, 0, 0, 1, 2, 7, 200, 2**31, 2**70])
            claims += [wish.expr >= 0] * launch.implies(wish)
            if launch.wish([[wish]], any_cap=True):
                claims.append(wish.expr >= 0)
                granted += 1
            assert (
                wish.constant is not None
                or launch.implies(wish) == (launch.at(wish) >= 0)
                or launch.at(wish) > 2**62
            )
        for atom, ends in launch.intervals.items():
            claims += [
                at_most(*pair)
                for pair in ((ends[0], atom), (atom, ends[1]))
                if all(map(_is_end, pair))
            ]
        confirm(claims, launch.guard)
        assert all(evaluate(condition, LAUNCH.get) for condition in launch.guard)
        assert not any(evaluate(condition, LAUNCH.get) for condition in launch.refused)
    assert granted > 50


# What the other proofs take as known


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_multiplying_and_shifting_divides(bits):
    """For all x and d below 2^(bits - 1), with `reciprocal` and `log2_ceil` as the IR has them."""
    for places in range(bits):
        solver, x, d, top = Solver(), unknown(), unknown(), 2 ** (bits - 1)
        solver.assume(within(x, 0, top - 1), within(d, 2**places // 2 + 1, 2**places))
        multiplier = quotient(top << places, d) + 1
        solver.require(within(multiplier, 0, 2 * top - 1), "the multiplier fits")
        found = quotient(quotient((x + x) * multiplier, 2 * top), 2**places)
        solver.require(within(x - found * d, 0, d - 1), "it is the quotient")


@pytest.mark.parametrize("digits", DIGITS.values())
def test_a_float_quotient_has_the_same_floor(digits):
    """Rounding is off by one part in 2^digits at most, and passes no whole number this small."""
    x, d, floor, ratio, rounded = z3.Reals("x d floor ratio rounded")
    solver = z3.SolverFor("QF_NRA")
    solver.set(rlimit=10**7)
    solver.add(z3.Abs(x) <= 2 ** (digits - 1), d >= 1, ratio * d == x)  # or both are negated
    solver.add(floor * d <= x, x <= floor * d + d - 1)
    solver.add(z3.Abs(rounded - ratio) * 2**digits <= z3.Abs(ratio), rounded >= floor + 1)
    assert solver.check() == z3.unsat


def test_the_checker_agrees_with_python():
    """Its axioms allow what Python computes, and if they fix a result they fix no other."""
    values = [*range(-5, 6), -129, -128, 127, 128, 255, 256]
    for first, second in itertools.product(values, repeat=2):
        assert bit_axiom(first, second, first & second, range(10))
    names = ["floordiv", "mod", "min", "max", "shl", "shr", "from_end", "lt", "le", "eq", "xor"]
    for name, first, second in itertools.product(names, (-7, 0, 6), (-3, 2, 6)):
        second = abs(second) if name in ("shl", "shr") else second
        e = Op(name, (x, y), BOOL if name in ("lt", "le", "eq") else INT)
        solver, exact = Solver(), Exact()
        for var, value in ((x, first), (y, second)):
            exact.bind(var, unknown())
            solver.assume(equal(exact(var), value))
        is_right = equal(exact(e), MEANING[name](first, second))
        assert not solver.holds(negation(is_right), [(0, "all", "exact")])
        assert name == "xor" or solver.holds(is_right)
