"""Lemmas on products, with which a solver for linear arithmetic can do without multiplication.

Each monomial is just a name to that solver. Where its model gives one a wrong value, lemmas are
added that rule the model out. All are instances of `SIGNS`.
"""

import itertools
from collections import Counter, defaultdict

from .terms import times

_GOALS = 40

# What is true of integers with p == x * y.
SIGNS = """(define-fun signs ((x SORT) (y SORT) (p SORT)) Bool (and
    (or (<= x (- 1)) (>= x 1) (and (>= x 0) (<= x 0) (>= p 0) (<= p 0)))
    (or (<= y (- 1)) (>= y 1) (and (>= y 0) (<= y 0) (>= p 0) (<= p 0)))
    (=> (and (>= x 1) (>= y 1)) (>= p (- (+ x y) 1)))
    (=> (and (>= x 1) (<= y (- 1))) (<= p (+ (- y x) 1)))
    (=> (and (<= x (- 1)) (>= y 1)) (<= p (+ (- x y) 1)))
    (=> (and (<= x (- 1)) (<= y (- 1))) (>= p (- (- 1) x y)))))"""


def has_signs(x, y, p):
    """`SIGNS`, for numbers."""
    if abs(x) < 1 or abs(y) < 1:
        return p == 0 and all(abs(side) >= 1 or side == 0 for side in (x, y))
    return (p if (x > 0) == (y > 0) else -p) >= abs(x) + abs(y) - 1


def splits(monomial):
    """Each way to write it as a product of two."""
    places = range(len(monomial))
    return dict.fromkeys(
        (tuple(monomial[k] for k in chosen), tuple(monomial[k] for k in places if k not in chosen))
        for size in places[1:]
        for chosen in itertools.combinations(places, size)
    )


def suggestions(goal, margins):
    """Factors whose product may help to show that `goal` >= 0, which spares many models.

    If goal == k * x + r and a margin is x + s, then goal - k * (x + s) lacks x, and is the next.
    """
    bounds = defaultdict(list)
    for margin in margins:
        newest, slope = _leading(margin)
        if len(slope) == 1:
            bounds[newest].append((margin, *slope, *slope.values()))
        match [monomial for monomial in margin if monomial]:
            case [(older,), (_,)] if not older.is_input:  # as in `start < stop`
                bounds[older].append((margin, (), margin[older,]))
    goals = [goal]
    for goal in itertools.islice(goals, _GOALS):
        if not any(monomial[1:] for monomial in goal):
            continue
        newest, k = _leading(goal)
        for margin, factor, slope in bounds[newest]:
            multiple = {rest: c for m, c in k.items() for f, rest in _parts(m) if f == factor}
            if len(multiple) == len(k) and any(c * slope > 0 for c in k.values()):
                if any(multiple):
                    yield margin, multiple
                left = Counter({m: c * abs(slope) for m, c in goal.items()})
                (left.subtract if slope > 0 else left.update)(times(margin, multiple))
                if (left := {m: c for m, c in left.items() if c}) not in goals:
                    goals.append(left)


def _leading(p):
    """Its newest symbol, and what that is multiplied by."""
    newest = max(symbol for monomial in p for symbol in monomial)
    return newest, {monomial[:-1]: c for monomial, c in p.items() if newest in monomial}


def _parts(monomial):
    return [((), monomial), *splits(monomial), (monomial, ())]


def objections(model, margins):
    """Factors whose product the model has wrong. `margins` are what it has compared with 0."""

    def at(p):
        return sum(c * model[monomial] for monomial, c in p.items())

    def is_broken(x, y):
        whole = times(x, y)
        return whole.keys() <= model.keys() and not has_signs(at(x), at(y), at(whole))

    sharing, wrong = defaultdict(list), []
    for monomial in model:
        for x, y in splits(monomial):
            sharing[y].append(x)
            if model[monomial] != model[x] * model[y]:
                wrong.append((x, y))
    plain = [({x: 1}, {y: 1}) for x, y in wrong if x <= y]
    rivals = [({x: 1, z: -1}, {y: 1}) for x, y in wrong for z in sharing[y] if z != x]
    multiples = [(p, {y: 1}) for x, y in wrong for p in margins if x in p]
    sums = (
        ({x: 1, z: -1, u: -1}, {y: 1})
        for y in dict.fromkeys(y for _, y in wrong)
        for x, z, u in itertools.permutations(sharing[y][:5], 3)
        if z < u
    )
    return (
        [pair for pair in plain if is_broken(*pair)]
        or [pair for pair in rivals + multiples if is_broken(*pair)]
        or [pair for pair in sums if is_broken(*pair)]
        or [(p, y) for p, y in multiples if at(p) == 0 and times(p, y).keys() - model]
    )
