"""The launch that a variant is compiled for, and the guard that admits others like it.

A pass that needs a fact about shapes, strides or scalars *wishes* for it. The wish is granted if
it holds for this launch, and then joins the guard. A wish that is refused is remembered too: a
later launch that could grant it deserves a better variant.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..ir.expr import TRUE, Const, Expr, Op, Var, all_of, evaluate, is_launch, nodes
from ..ir.types import INT64
from ..target import Target
from .interval import ANYTHING, Interval, inside, meet
from .poly import Poly

# The guard is evaluated in 64 bits. It fails if it overflows them, or divides by less than 1.
GUARD_OPERATIONS = {"add", "sub", "mul", "floordiv", "mod", "min", "max"}
GUARD_OPERATIONS |= {"lt", "le", "eq", "not", "and", "or", "select"}


class Launch:
    def __init__(self, target: Target, values: dict[Expr, Any], guarded: bool = True) -> None:
        self.target = target
        self.values = values
        self.guarded = guarded  # if not, every wish is refused and the variant serves any launch
        self.floors: dict[Poly, int] = {}  # the guard's inequalities: polynomial >= floor
        self.conditions: list[Expr] = []  # the rest of the guard
        self.refused: list[Expr] = []
        self.wording: dict[Expr, str] = {}  # for conditions that read badly as formulas
        self.intervals: dict[Expr, Interval] = {}  # what the guard says of single atoms

    def trial(self, guarded: bool = True) -> "Launch":
        """A copy, on which to try something out."""
        other = Launch(self.target, self.values, self.guarded and guarded)
        other.floors, other.intervals = dict(self.floors), dict(self.intervals)
        other.conditions, other.refused = list(self.conditions), list(self.refused)
        return other

    @property
    def guard(self) -> list[Expr]:
        margins = [left - floor for left, floor in self.floors.items()]
        needed = [
            p for p in margins if not any(q is not p and _is_plain_sum(p - q) for q in margins)
        ]
        return self.conditions + [_inequality(*_normal(p)) for p in needed]

    def value(self, e: Expr) -> Any:
        """The value of a launch expression in this launch."""
        if e not in self.values:
            self.values[e] = evaluate(e, self.values.__getitem__)
        return self.values[e]

    def at(self, p: Poly) -> int:
        return sum(c * math.prod(map(self.value, m)) for m, c in p.terms.items())

    def implies(self, p: Poly) -> bool:
        """Whether the guard already says that p >= 0."""
        left, floor = _normal(p)
        if not left.terms:
            return floor <= 0
        return self.floors.get(left, -math.inf) >= floor

    def require(self, condition: Expr, wording: str = "") -> bool:
        """Wishes for any condition."""
        if isinstance(condition, Const) or not self.guarded:
            return condition is TRUE
        granted, self.wording[condition] = self._holds(condition), wording
        record = self.conditions if granted else self.refused
        if condition not in record:
            record.append(condition)
        return granted

    def wish(self, goals: Sequence[Sequence[Poly]], any_cap: bool = False) -> bool:
        """Wishes that in each goal one polynomial is >= 0. All are granted or none.

        Unless `any_cap`, a wish that only tiny launches could meet is not made at all.
        """
        if not self.guarded:
            return False
        chosen = []
        for goal in goals:
            # The plainest condition is also the likeliest to hold for other launches.
            options = [_normal(p) for p in sorted(goal, key=_intricacy) if p.constant is None]
            options = [o for o in options if self._is_possible(*o, any_cap)]
            if not options:
                return False
            chosen.append(next((o for o in options if self._holds(_inequality(*o))), options[0]))
        whole = all_of(_inequality(*option) for option in chosen)
        if not self._holds(whole):
            return self.require(whole)
        for left, floor in chosen:
            self.floors[left] = max(floor, self.floors.get(left, floor))
            match list(left.terms.items()):
                case [((atom,), sign)]:
                    known = (floor, math.inf) if sign > 0 else (-math.inf, -floor)
                    self.intervals[atom] = meet(known, self.intervals.get(atom, ANYTHING))
        return True

    def _is_possible(self, left: Poly, floor: int, any_cap: bool) -> bool:
        if floor > INT64.limits[1] or not can_guard(_inequality(left, floor)):
            return False
        if any_cap or floor > 0 or any(c > 0 for c in left.terms.values()):
            return True
        return bool(evaluate(left.expr, lambda _: self.target.typical) >= floor)

    def _holds(self, condition: Expr) -> bool:
        """As the guard's code will find it."""
        steps = list(nodes(condition))
        divisions = (e for e in steps if isinstance(e, Op) and e.name in ("floordiv", "mod"))
        return (
            bool(self.value(condition))
            and all(inside((self.value(e),) * 2, INT64.limits) for e in steps)
            and all(self.value(e.args[1]) > 0 for e in divisions)
        )


@lru_cache(maxsize=1 << 12)
def can_guard(e: Expr) -> bool:
    return is_launch(e) and all(
        node.name in GUARD_OPERATIONS
        if isinstance(node, Op)
        else not isinstance(node, Const)
        or (not node.type.is_float and inside((node.value,) * 2, INT64.limits))
        for node in nodes(e)
    )


def _intricacy(p: Poly) -> int:
    return sum(atom.depth for atom in p.atoms)


def _is_plain_sum(p: Poly) -> bool:
    """Whether `p` adds up products of extents, and so is >= 0 for any launch."""
    is_extent = all(isinstance(atom, Var) and atom.limits[0] >= 0 for atom in p.atoms)
    return is_extent and all(coefficient > 0 for coefficient in p.terms.values())


def _normal(p: Poly) -> tuple[Poly, int]:
    """p >= 0 as left >= floor, with no common factor in `left`."""
    common = math.gcd(*(c for m, c in p.terms.items() if m)) or 1
    left = Poly({m: c // common for m, c in p.terms.items() if m})
    # Raising a floor only strengthens the condition, and lets the guard's arithmetic hold it.
    return left, max(-(p.offset // common), -INT64.limits[1])


def _inequality(left: Poly, floor: int) -> Expr:
    """left >= floor, with each term on the side where it is positive."""
    positive = Poly({m: c for m, c in left.terms.items() if c > 0})
    if not positive.terms or floor < -100:  # alone, a large constant cannot overflow a sum
        return (-left).expr <= -floor
    return (positive - left + floor).expr <= positive.expr
