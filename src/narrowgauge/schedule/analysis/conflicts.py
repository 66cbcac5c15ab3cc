"""Finds two iterations of a nest that may use the same element, where one of them writes it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from ...arith.facts import Facts
from ...arith.poly import Poly, slope
from ...ir.expr import Expr, Op, Var, is_index, substituter
from ...ir.printer import show
from ...ir.stmt import Alloc, Buffer, If, Load, Loop, Stmt, Store
from ...ir.walk import bound_in, find
from ..labels import is_cell, stem

_LONGEST_SUBSCRIPT = 40  # characters, in a message
Path = tuple[Loop | Expr, ...]  # the loops around a statement, and the conditions, outermost first


class Use(NamedTuple):
    access: Load | Store
    path: Path

    @property
    def loops(self) -> list[Loop]:
        return [part for part in self.path if isinstance(part, Loop)]

    def __str__(self) -> str:
        access = self.access
        texts = (
            text if len(text) <= _LONGEST_SUBSCRIPT else "…" for text in map(show, access.index)
        )
        element = f"{access.buffer.name}[{', '.join(texts)}]"
        verb = "writes" if isinstance(access, Store) else "reads"
        return f"line {access.site.line} {verb} `{element}`"


def uses(stmts: Sequence[Stmt], path: Path = ()) -> Iterator[Use]:
    for stmt in stmts:
        if isinstance(stmt, Load | Store):
            yield Use(stmt, path)
        elif isinstance(stmt, Loop):
            yield from uses(stmt.body.stmts, (*path, stmt))
        elif isinstance(stmt, If):
            yield from uses(stmt.then.stmts, (*path, stmt.condition))
            yield from uses(stmt.orelse.stmts, (*path, ~stmt.condition))


def along(path: Path, facts: Facts, rename: Callable[[Expr], Expr] = lambda e: e) -> Facts:
    """The facts about positions at the end of a path."""
    for part in path:
        if isinstance(part, Loop):
            var = rename(part.var)
            assert isinstance(var, Var)
            facts = facts.within(var, rename(part.start), part.stop and rename(part.stop))
        elif is_index(part):
            facts = facts.given(rename(part))
    return facts


def conflict(
    loops: Sequence[Loop],
    signs: Mapping[Var, int],
    facts: Facts,
    first: Sequence[Stmt],
    second: Sequence[Stmt],
    exempt: Collection[Buffer] = (),
) -> str | None:
    """A dependence between `first`, in one iteration of `loops`, and `second`, in another.

    `signs` say of some counters whether the other iteration's is less (-1), equal or greater.
    `facts` are those outside the loops.
    """
    exempt = {*exempt, *(alloc.buffer for alloc in find([*first, *second], Alloc))}

    def distinct(stmts: Sequence[Stmt]) -> list[Use]:
        found = (use for use in uses(stmts) if use.access.buffer not in exempt)
        return list({(type(a), a.buffer, a.index, p): Use(a, p) for a, p in found}.values())

    pair = _Iterations(loops, signs, facts, bound_in([*first, *second]))
    leader = next(loop for loop in loops if signs.get(loop.var) != 0)
    others = distinct(second)
    for ours in distinct(first):
        for theirs in others:
            a, b = ours.access, theirs.access
            if a.buffer.region is not b.buffer.region or Store not in (type(a), type(b)):
                continue
            if a.buffer is not b.buffer:
                return f"`{a.buffer.name}` and `{b.buffer.name}` may overlap in memory"
            if a.buffer.tangled:
                return f"`{a.buffer.name}` may overlap itself in memory"
            # The promise leaves aside what carries over, so an update in place is still examined.
            is_update = type(a) is not type(b) and a.index == b.index
            is_promised = leader.promised and not (is_cell(a.buffer) or is_update)
            if not is_promised and not pair.never_meet(ours, theirs):
                if is_cell(a.buffer):
                    return f"each iteration needs `{stem(a.buffer.name)}` from the one before"
                how = f"{ours}, and later {theirs}" if a is not b else str(ours)
                return f"two iterations may use the same element of `{a.buffer.name}`: {how}"
    return None


class _Iterations:
    """Two iterations of some loops. The second has a twin of each variable that may differ."""

    def __init__(
        self, loops: Sequence[Loop], signs: Mapping[Var, int], facts: Facts, inner: set[Var]
    ) -> None:
        self.loops, self.signs, self.facts = tuple(loops), signs, facts
        self.unequal = {var for var, sign in signs.items() if sign}
        self.moving = inner | {var for loop in loops for var in loop.carried}
        self.moving |= {loop.var for loop in loops if signs.get(loop.var) != 0}
        self.at = cache(lambda path: along((*loops, *path), facts))

    @cached_property
    def twins(self) -> dict[Var, Var]:
        return {var: var.fresh() for var in self.moving}

    @cached_property
    def twin(self) -> Callable[[Expr], Expr]:
        return substituter(dict(self.twins.items()))

    def never_meet(self, ours: Use, theirs: Use) -> bool:
        pairs = list(zip(ours.access.index, theirs.access.index, strict=True))
        shared = [a for a, b in pairs if a is b and a.free & self.moving]
        for e in shared:  # the usual case, which needs no facts
            var, *others = e.free & self.moving
            if not others and var in self.unequal and (k := slope(e, var)) and k.constant:
                return True
        if any(e.free & self.unequal for e in shared):
            if self.unequal & self.recovered(shared, {ours.path: 0, theirs.path: 0}):
                return True
        return self.differ(ours, theirs)

    def recovered(self, subscripts: list[Expr], paths: Collection[Path]) -> set[Expr]:
        """The atoms that can be worked out from the values of some subscripts.

        This undoes splits, as `k*a + b` with 0 <= b < k gives a and b, and undoes fusions, as
        `x // d` and `x % d` give x.
        """
        found: set[Expr] = set()

        def is_open(atom: Expr) -> bool:
            return atom not in found and not atom.free & self.moving <= found

        def parts(p: Poly) -> list[Poly] | None:
            match list(p.terms):
                case [(Op("floordiv" | "mod" as name, (x, d)) as atom,)]:
                    found.add(atom)
                    other = x % d if name == "floordiv" else x // d
                    return [] if is_open(other) or is_open(d) else [Poly.of(x)]
                case [(atom,)]:
                    found.add(atom)
                    return []
            for monomial, coefficient in p.terms.items():
                k = Poly({tuple(atom for atom in monomial if not is_open(atom)): abs(coefficient)})
                a, b = p.divide(k)
                if k.constant != 1 and any(
                    all(self.at(path).nonnegative(low, k - low - 1, wish=True) for path in paths)
                    for low in ((b, -b) if b.terms else (b,))
                ):
                    return [a, b]
            return None

        pending, stuck = [Poly.of(e) for e in subscripts], list[Poly]()
        while pending:
            if (p := pending.pop().partition(is_open)[0]).terms:
                if (new := parts(p)) is None:
                    stuck.append(p)
                else:
                    pending, stuck = [*stuck, *pending, *new], []
        return found

    def differ(self, ours: Use, theirs: Use) -> bool:
        """Proves that some subscript is greater in one iteration than in the other."""
        twins, twin = self.twins, self.twin
        pairs = zip(ours.access.index, theirs.access.index, strict=True)
        gaps = [gap for a, b in pairs if (gap := Poly.of(twin(b)) - a).terms]
        if not gaps or any(map(_is_never_zero, gaps)):
            return bool(gaps)
        facts = self.at(())
        for loop in (loop for loop in self.loops if loop.var in twins):
            sign = self.signs.get(loop.var, 0)
            start, stop = (
                loop.var + 1 if sign > 0 else loop.start,
                loop.var if sign < 0 else loop.stop,
            )
            facts = facts.within(twins[loop.var], start, stop)
        facts = along(theirs.path, along(ours.path, facts), twin)
        return any(
            facts.nonnegative(side - 1, wish=wish)
            for wish in (False, True)
            for gap in gaps
            for side in (gap, -gap)
        )


def _is_never_zero(p: Poly) -> bool:
    """The gcd test: 2*i - 2*j + 1 is odd."""
    common = math.gcd(*(c for monomial, c in p.terms.items() if monomial))
    return bool(p.offset % common if common else p.offset)
