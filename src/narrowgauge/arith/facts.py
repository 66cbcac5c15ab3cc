"""What is known at one position in a program, and what follows from it.

To bound a polynomial from below, take its innermost atom, replace it by whichever of that
atom's own bounds makes the whole smaller, and repeat. For `m*n - (i*n + j) - 1`:

    j <= n - 1   gives   m*n - i*n - n
    i <= m - 1   gives   0

What is left may still hold launch variables. It is then shown to be non-negative by going on in
the same way, or else it is wished for and joins the guard.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce

from ..ir.expr import FALSE, TRUE, Const, Expr, Op, Var, by_serial, is_index, is_launch, minimum
from ..ir.stmt import Check, Loop, Stmt
from ..ir.types import BOOL, integer
from .interval import ANYTHING, Interval, inside, meet, multiply, transfer
from .launch import Launch, can_guard
from .poly import Poly

_FUEL = 150  # eliminations per question; past that, constant intervals answer
_CANDIDATES = 2
_DEEP = 12  # a deeper chain of choices among data has too many cases to take apart
_SMALL = 1 << 12  # a constant bound this tight is not worth improving on


class Facts:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._rank: dict[Var, int] = {}  # higher is further in
        self._nonnegative: dict[Expr, tuple[Poly, ...]] = {}  # filed under their innermost atom
        self._known: dict[Expr, Interval] = {}
        self._truth: dict[Expr, bool] = {}
        self._intervals: dict[Expr, Interval] = {}
        self._floors: dict[tuple[Poly, bool], tuple[tuple[int, int, int], list[Poly]]] = {}
        self._fuel = [0]

    # Moving through a program

    def fork(self, launch: Launch | None = None) -> Facts:
        """A copy, for an inner scope."""
        other = Facts(launch or self.launch)
        other._rank, other._nonnegative = dict(self._rank), dict(self._nonnegative)
        other._known, other._truth = dict(self._known), dict(self._truth)
        other._intervals, other._fuel = dict(self._intervals), self._fuel
        other._floors = dict(self._floors) if other.launch is self.launch else {}
        return other

    def given(self, condition: Expr) -> Facts:
        inner = self.fork()
        inner.assume(condition)
        return inner

    def within(self, var: Var, start: Expr, stop: Expr | None) -> Facts:
        """The facts inside a loop over `var`."""
        inner = self.fork()
        if stop is not None:
            inner.assume(start < stop)
        inner._order(start)
        inner._rank[var] = max(inner._rank.values(), default=0) + 1
        inner.assume(start <= var)
        if stop is not None:
            inner.assume(var < stop)
        return inner

    def inside(self, loop: Loop) -> Facts:
        return self.within(loop.var, loop.start, loop.stop)

    def inside_all(self, loops: Iterable[Loop]) -> Facts:
        """The facts inside a nest of these loops, the outermost first."""
        return reduce(Facts.inside, loops, self)

    def step_over(self, stmt: Stmt) -> None:
        if isinstance(stmt, Check):
            self.assume(stmt.condition)

    def assume(self, condition: Expr) -> None:
        self._truth[condition], self._truth[~condition] = True, False
        match condition:
            case Op("and", parts) | Op("likely", parts):
                for part in parts:
                    self.assume(part)
            case Op("not", (Op("or", parts),)):
                for part in parts:
                    self.assume(~part)
            case Op("lt" | "le", (a, b)) if a.type.is_int:
                self._assume_order(condition)
            case Op("eq", (a, b)) if a.type.is_int:
                self._assume_order(a <= b)
                self._assume_order(b <= a)
            case Op("not", (Op("eq", (a, b)),)) if a.type.is_int:
                for low, high in ((a, b), (b, a)):
                    if self.interval(low)[1] <= self.interval(high)[0]:
                        self._assume_order(low < high)

    def _assume_order(self, test: Expr) -> None:
        if not isinstance(test, Op) or (p := Poly.margin(test)) is None:
            return
        (a, b), gap = test.args, int(test.name == "lt")
        first, second = self.interval(a), self.interval(b)
        self._refine(a, (-math.inf, second[1] - gap))
        self._refine(b, (first[0] + gap, math.inf))
        if p.constant is not None:
            return
        atom = self._innermost(p.atoms)
        k, rest = p.factor(atom)
        if k.constant is not None:
            if abs(k.constant) > 1:  # k*x + r >= 0 is the same as sign(k)*x + r // |k| >= 0
                rest = _floor_divided(rest, Poly.of(abs(k.constant)))
                p = Poly.of(atom) * (1 if k.constant > 0 else -1) + rest
            top = self._span(rest)[1]
            self._refine(atom, (-top, math.inf) if k.constant > 0 else (-math.inf, top))
        self._nonnegative[atom] = (p, *self._nonnegative.get(atom, ()))
        outer = self._order(atom)  # bounds on what lies further out stay as good as they were
        self._floors = {key: found for key, found in self._floors.items() if found[0] < outer}

    def _refine(self, e: Expr, interval: Interval) -> None:
        if not isinstance(e, Const) and not inside(self.interval(e), interval):
            self._known[e] = meet(self.interval(e), interval)
            self._intervals = {
                other: known
                for other, known in self._intervals.items()
                if other.depth < e.depth or not e.free <= other.free
            }

    def _innermost(self, atoms: Iterable[Expr]) -> Expr:
        # Variables are ranked when first met, which must not hang on the order of a set.
        return max(sorted(atoms, key=by_serial), key=self._order)

    def _order(self, atom: Expr) -> tuple[int, int, int]:
        """Sorts atoms from the outside in. An atom comes after those that it contains."""
        rank = 0 if atom.lanes == 1 else 1 << 30
        for var in sorted(atom.free, key=by_serial):
            if var.role != "launch":
                if var not in self._rank:
                    self._rank[var] = max(self._rank.values(), default=0) + 1
                rank = max(rank, self._rank[var])
        return rank, atom.depth, atom.serial

    # Questions

    def interval(self, e: Expr) -> Interval:
        """Constant bounds on an integer, found without algebra."""
        if isinstance(e, Const):
            return e.value, e.value
        found = self._intervals.get(e)
        if found is None:
            if isinstance(e, Op):
                found = transfer(e, [self.interval(arg) for arg in e.args if arg.type.is_int])
            else:
                assert isinstance(e, Var)
                low, high = e.bounds
                found = meet(
                    e.limits,
                    (
                        -math.inf if low is None else self.interval(low)[0],
                        math.inf if high is None else self.interval(high)[1],
                    ),
                )
            found = self._intervals[e] = meet(found, self._known.get(e, ANYTHING))
        guarded = self.launch.intervals.get(e)
        return meet(found, guarded) if guarded else found

    def range(self, e: Expr) -> Interval:
        """The best constant bounds on an integer."""
        p = Poly.of(e)
        self._refuel()
        return meet(self.interval(e), (self._least(p), -self._least(-p)))

    def nonnegative(self, *polys: Poly, wish: bool = False, any_cap: bool = False) -> bool:
        """Whether each polynomial is >= 0 here: always, or with `wish` under a stronger guard."""
        goals = []
        for p in polys:
            low, high = self._span(p)
            if high < 0:
                return False
            if low >= 0:
                continue
            self._refuel()
            floors = self._lower_bounds(p, symbolic=True)
            if not any(map(self.launch.implies, floors)) and self._least(p) < 0:
                if not wish:
                    return False
                goals.append([f for f in floors if self._span(f)[1] >= 0])
        return not goals or self.launch.wish(goals, any_cap)

    def fits(self, e: Expr, limits: Interval, wish: bool = False) -> bool:
        low, high = self.interval(e)
        sides = [Poly.of(e) - limits[0]] if low < limits[0] else []
        sides += [Poly.of(limits[1]) - e] if high > limits[1] else []
        return self.nonnegative(*sides, wish=wish)

    def fits_in(self, e: Expr, bits: int, wish: bool = False) -> bool:
        """Whether so many bits hold it, signed or unsigned."""
        return any(self.fits(e, integer(bits, signed).limits, wish) for signed in (True, False))

    def truth(self, condition: Expr) -> bool | None:
        """The value of a condition that a branch or a check has tested as it stands."""
        return self._truth.get(condition)

    def proves(self, condition: Expr, wish: bool = False, any_cap: bool = False) -> bool:
        if condition is TRUE or condition is FALSE or condition in self._truth:
            return self._truth.get(condition, condition is TRUE)
        match condition:
            case Op("lt" | "le" as order, (a, b)) if a.type.is_int:
                if self.interval(a)[1] + (order == "lt") <= self.interval(b)[0]:
                    return True
                margin = Poly.margin(condition)
                return margin is not None and self.nonnegative(margin, wish=wish, any_cap=any_cap)
            case Op("eq", (a, b)) if a.type.is_int:
                return self.nonnegative(Poly.of(a) - b, Poly.of(b) - a, wish=wish, any_cap=any_cap)
            case Op("not", (Op("eq", (a, b)),)) if a.type.is_int:
                return self.proves((b < a) | (a < b), wish, any_cap)
            case Op("and", parts) if condition.type == BOOL:
                return all(self.proves(part, wish, any_cap) for part in parts)
            case Op("or", parts) if condition.type == BOOL:
                return any(map(self.proves, parts)) or (
                    wish and any(self.proves(part, wish, any_cap) for part in parts)
                )
        return False

    def lowest(self, e: Expr | Poly) -> Poly | None:
        """A lower bound over launch variables: of those found, the tightest for this launch."""
        self._refuel()
        floors = self._lower_bounds(Poly.of(e), symbolic=True)
        if isinstance(e, Expr) and (low := self.interval(e)[0]) > -math.inf:
            floors = [*floors, Poly.of(low)]
        return max(floors, key=self.launch.at, default=None)

    def highest(self, e: Expr | Poly) -> Poly | None:
        bound = self.lowest(-e)
        return None if bound is None else -bound

    def guarded_bound(self, count: Expr) -> Poly | None:
        """An upper bound that a guard can compute, if no data decide the count."""
        bound = self.highest(count) if is_index(count) else None
        return bound if bound and can_guard(bound.expr) else None

    # Elimination

    def _span(self, p: Poly) -> Interval:
        low = high = 0
        for monomial, coefficient in p.terms.items():
            term = self.interval(monomial[0]) if monomial else (1, 1)
            for atom in monomial[1:]:
                term = multiply(term, self.interval(atom))
            low += coefficient * term[coefficient < 0]
            high += coefficient * term[coefficient > 0]
        return low, high

    def _least(self, p: Poly) -> float:
        """The best constant lower bound."""
        found = (
            f for bound in self._lower_bounds(p, True) for f in self._lower_bounds(bound, False)
        )
        return max((f.offset for f in found), default=-math.inf)

    def _refuel(self) -> None:
        self._fuel[0] = _FUEL

    def _lower_bounds(self, p: Poly, symbolic: bool) -> list[Poly]:
        """Lower bounds on `p`: a few over launch variables if `symbolic`, else one constant."""
        atoms = [a for a in p.atoms if not can_guard(a)] if symbolic else p.atoms
        if not atoms:
            return [p]
        offset = p.offset
        key = (p - offset if offset else p), symbolic
        if key not in self._floors:
            atom = self._innermost(atoms)
            found = self._search(key[0], atom, symbolic)
            if self._fuel[0] <= 0:
                return [bound + offset for bound in found]
            self._floors[key] = self._order(atom), found
        return (
            [bound + offset for bound in self._floors[key][1]] if offset else self._floors[key][1]
        )

    def _search(self, p: Poly, atom: Expr, symbolic: bool) -> list[Poly]:
        self._fuel[0] -= 1
        found = list(self._eliminate(p, atom, symbolic)) if self._fuel[0] > 0 else []
        if (low := self._span(p)[0]) > -math.inf:
            found.append(Poly.of(low))
        if len(found) < 2:
            return found
        best: dict[Poly, Poly] = {}  # of bounds that differ by a constant, keep the highest
        for bound in sorted(found, key=lambda bound: bound.offset):
            best[bound - bound.offset] = bound
        constant = [best.pop(Poly.of(0))] if Poly.of(0) in best else []
        tightest = sorted(best.values(), key=self.launch.at, reverse=True)[:_CANDIDATES]
        return sorted(constant + tightest, key=self.launch.at, reverse=True)

    def _sign(self, p: Poly) -> int:
        """1 if p >= 0, -1 if p <= 0, and 0 if neither is known."""
        low, high = self._span(p)
        if low >= 0 or high <= 0:
            return 1 if low >= 0 else -1
        for sign in (1, -1):
            if self._least(p * sign) >= 0:
                return sign
        if len(p.terms) == 1 and all(isinstance(a, Var) and can_guard(a) for a in p.atoms):
            sign = 1 if self.launch.at(p) >= 0 else -1
            if self.launch.wish([[p * sign]], any_cap=True):
                return sign
        return 0

    def _eliminate(self, p: Poly, atom: Expr, symbolic: bool) -> Iterator[Poly]:
        k, rest = p.factor(atom)
        sign = self._sign(k)

        def replaced(value: Poly | Expr, facts: Facts = self) -> list[Poly]:
            return facts._lower_bounds(k * value + rest, symbolic)

        for fact in self._nonnegative.get(atom, ()):
            slope, others = fact.factor(atom)
            if sign and slope.constant == sign:
                yield from replaced(others * -sign)
            elif slope == k:
                yield from self._lower_bounds(p - fact, symbolic)
        if sign:
            for bound in self._own_bounds(atom, sign):
                yield from replaced(bound)
        match atom:
            case Op("select") if sign and atom.depth > _DEEP and not is_index(atom):
                return
            case Op("min" | "max" as name, (a, b)) if sign != (1 if name == "max" else -1):
                yield from self._worse(replaced(a), replaced(b))
            case Op("select", (condition, a, b)) if condition.free & (_bare(a) | _bare(b)):
                yes, no = self.given(condition), self.given(~condition)
                yield from self._worse(replaced(a, yes), replaced(b, no))
            case Op("select", (_, a, b)) if not sign or abs(self.interval(atom)[sign < 0]) > _SMALL:
                yield from self._worse(replaced(a), replaced(b))
            case Op("floordiv", (x, d)) if sign and self.interval(d)[0] >= 1 and Poly.of(d).terms:
                # x - d + 1 <= d * (x // d) <= x bounds d * p, and p is whole, so round up.
                divisor = Poly.of(d)
                whole, part = k.divide(divisor)
                if not part.terms:
                    nearest = Poly.of(x) - (divisor - 1 if sign > 0 else 0)
                    yield from self._lower_bounds(whole * nearest + rest, symbolic)
                    return
                if not can_guard(d):
                    return
                scaled = k * (Poly.of(x) - (divisor - 1 if sign > 0 else 0)) + rest * divisor
                for bound in self._lower_bounds(scaled + divisor - 1, symbolic):
                    if symbolic or divisor.constant is not None:
                        yield _floor_divided(bound, divisor)
                    elif bound.offset >= 0:
                        yield Poly.of(0)
            case _ if not sign and math.inf not in map(abs, ends := self.interval(atom)):
                yield from self._worse(*(replaced(Poly.of(end)) for end in ends))

    def _own_bounds(self, atom: Expr, sign: int) -> Iterator[Poly | Expr]:
        """Bounds that an atom has by its nature: lower ones if sign > 0, else upper ones."""
        side = int(sign < 0)
        match atom:
            case Var() if (declared := atom.bounds[side]) is not None:
                yield declared
            case Op("min" | "max" as name, args) if sign == (1 if name == "max" else -1):
                yield from args
                return
            case Op("from_end", (_, extent)) if side:
                yield extent - 1
            case Op("mod", (x, d)) if side and self.interval(d)[0] >= 1:
                yield d - 1
                if self.interval(x)[0] >= 0:
                    yield x
            case Op("floordiv" | "shr", (x, d)) if side:
                if min(self.interval(x)[0], self.interval(d)[0]) >= 0:
                    yield x
            case Op("floordiv", (x, d)) if self.interval(atom)[0] < 0 < self.interval(d)[0]:
                if self._sign(Poly.of(x)) > 0:
                    yield Poly.of(0)
            case Op("and", args) if side:
                yield from (arg for arg in args if self._sign(Poly.of(arg)) > 0)
            case Op("and", args) if any(self._sign(Poly.of(arg)) > 0 for arg in args):
                yield Poly.of(0)
        end = self.interval(atom)[side]
        # A fact about the atom is at least as tight as the constant that was drawn from it.
        related = any(f.terms.get((atom,)) == sign for f in self._nonnegative.get(atom, ()))
        if abs(end) < math.inf and (not related or abs(end) <= _SMALL or is_launch(atom)):
            yield Poly.of(end)

    def _worse(self, first: list[Poly], second: list[Poly]) -> Iterator[Poly]:
        """A lower bound that holds in both of two cases."""
        if first and second:
            a, b = first[0], second[0]
            low, high = self._span(a - b)
            yield b if low >= 0 else a if high <= 0 else Poly.of(minimum(a.expr, b.expr))


def _bare(e: Expr) -> set[Expr]:
    return Poly.of(e).atoms


def _floor_divided(p: Poly, divisor: Poly) -> Poly:
    whole, rest = p.divide(divisor)
    if rest.atoms and all(c < 0 for monomial, c in rest.terms.items() if monomial):
        return whole - (divisor - rest - 1).expr // divisor.expr  # the same, and reads better
    return whole + rest.expr // divisor.expr if rest.terms else whole
