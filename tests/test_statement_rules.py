"""The rules for statements: z3 compares each kernel before and after, for loops of a few trips."""

from dataclasses import replace

import pytest
from proofs.bounded import prove_alike
from proofs.variants import TARGETS, variants

import narrowgauge as ng
from narrowgauge.arith import loops
from narrowgauge.arith.facts import Facts
from narrowgauge.ir.expr import Const
from narrowgauge.ir.stmt import Block, Loop
from narrowgauge.ir.walk import find


def sums(x, k, out):
    total = 3
    for i in range(len(x)):
        total += x[i]
    out[0] = total


def counts(x, k, out):
    up = down = 0
    for i in range(1, len(x)):
        if x[i] > 0:
            up += 2
        if x[i] < k:
            down -= 1
    out[0], out[1] = up, down


def nested_counts(x, k, out):
    count = 1
    for i in range(len(x)):
        for _ in range(i):
            count += 1
        count += 3
    out[0] = count


def branches_that_load(x, k, out):
    total = 0
    for i in range(len(x)):
        if i < k:
            total += x[i]
        else:
            total -= 200
    out[0] = total


def chooses(x, k, out):
    value = x[0] if k > 0 else 1000
    out[0] = value * 100


def runs_at_most_once(x, k, out):
    for i in range(k, k + min(len(x), 1)):
        out[0] = i


def feeds_another(x, k, out):
    a, b = 0, 1
    for i in range(len(x)):
        a, b = b + 1, x[i]
    out[0] = a


def extremes(x, k, out):
    top, low, at = -5, 5, -1
    for i in range(len(x)):
        if x[i] > top:
            top, at = x[i], i
        low = min(low - 1, x[i])
    out[0], out[1], out[2] = top, low, at


def searches(x, k, out):
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        if x[middle] < k:
            low = middle + 1
        else:
            high = middle
    out[0] = low


def climbs(x, k, out):
    count = 0
    while x[count] > 0:
        count += 1
    out[0] = count


def leaves_early(x, k, out):
    last = -1
    for i in range(k, len(x)):
        if x[i] == 0:
            break
        last = i
    out[0] = last


def reads_what_it_stored(x, k, out):
    out[k], out[k + 1] = x[0], x[1]
    out[x[2]] = 7
    out[0] = out[k] + out[k + 1]


def stores_twice(x, k, out):
    out[k] = 1
    out[k] = 2
    seen = out[x[0]]
    out[k] = 3
    out[1] = seen


def stores_in_between(x, k, out):
    before = out[0]
    for i in range(len(x)):
        out[i] = out[0] + 1
    middle = out[0]
    if k > 0:
        out[0] = 5
    out[1] = before + middle + out[0]


def has_fixed_loops(x, k, out):
    total, same = 0, k
    for i in range(1, 3):
        total = 2 * total + x[i]
    for _ in range(len(x), len(x)):
        total = 0
    for i in range(len(x)):
        out[i], same = same, k
    out[0] = total


def raises(x, k, out):
    if x[0] > k:
        raise ValueError("too large")
    if x[1] >= 0:
        out[0] = x[x[1]] // x[0]
    else:
        raise IndexError("negative")


KERNELS = [sums, counts, nested_counts, branches_that_load, feeds_another, extremes, searches]
KERNELS += [climbs, leaves_early, reads_what_it_stored, stores_twice, stores_in_between]
KERNELS += [has_fixed_loops, raises, chooses, runs_at_most_once]


def exact_variant(function):
    kernel = ng.kernel(function, target=TARGETS["avx512"])
    return [*variants(kernel, ng.spec(50, "int8"), 2, ng.spec(50, "int16"))][-1]


@pytest.mark.parametrize("function", KERNELS)
def test_simplifying_keeps_the_meaning_and_ranges_hold(function):
    variant = exact_variant(function)
    prove_alike(variant.stages["source"], variant.stages["prove"], variant.launch)


def digits(x, k, out):
    code = 0
    for i in range(k, len(x)):
        code = 3 * code + i
    return code


def digits_up_to_a_zero(x, k, out):
    code = 0
    for i in range(k, len(x)):
        code = 3 * code + i
        if x[i] == 0:
            break
    return code


STEPS = {
    "split": lambda loop: loops.split(loop, Const(2)),
    "inner half": lambda loop: loops.halved(loop, 2),
    "outer half": lambda loop: loops.halved(loop, 2, is_outer=True),
}


@pytest.mark.parametrize(
    ("step", "function"), [*((step, digits) for step in STEPS), ("split", digits_up_to_a_zero)]
)
def test_a_step_keeps_the_iterations_and_their_order(step, function):
    variant = exact_variant(function)
    source = variant.stages["source"]
    stmts = (STEPS[step](stmt) if isinstance(stmt, Loop) else stmt for stmt in source.body.stmts)
    prove_alike(source, replace(source, body=Block(tuple(stmts))), variant.launch)


def grid(x, k, out):
    for i in range(1, len(x)):
        for j in range(k, 2):
            out[0] = 3 * out[0] + 2 * i + j


def test_joining_two_loops_keeps_the_iterations_and_their_order():
    variant = exact_variant(grid)
    source, facts = variant.stages["source"], Facts(variant.launch)
    outer, inner = find(source.body.stmts, Loop)
    both = loops.counter("both")
    joined = loops.joined(outer, inner, both, (both // inner.trips, both % inner.trips), facts)
    prove_alike(source, replace(source, body=Block((joined,))), variant.launch, trips=(2, 4))
