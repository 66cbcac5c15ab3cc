"""Polynomials: the one normal form of integer expressions.

An atom is any integer expression that is not a sum or a product: a variable, a quotient, a
minimum, a bit operation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache

from ..ir.expr import ZERO, Const, Expr, Op, by_serial, product

Monomial = tuple[Expr, ...]  # atoms in creation order; a power repeats its atom

_MAX_TERMS = 48  # a product that would expand further stays an atom
_MAX_DEGREE = 12


class Poly:
    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None

    @staticmethod
    def of(value: Poly | Expr | int) -> Poly:
        if isinstance(value, Poly):
            return value
        return _expand(value) if isinstance(value, Expr) else Poly({(): value} if value else {})

    @staticmethod
    def margin(test: Expr) -> Poly | None:
        """The polynomial that is >= 0 just when `test` holds, if that orders two integers."""
        match test:
            case Op("lt" | "le" as order, (a, b)) if a.type.is_int:
                return Poly.of(b) - a - int(order == "lt")
        return None

    @staticmethod
    def _sum(terms: Iterable[tuple[Monomial, int]], start: dict[Monomial, int]) -> Poly:
        for monomial, coefficient in terms:
            if total := start.get(monomial, 0) + coefficient:
                start[monomial] = total
            else:
                del start[monomial]
        return Poly(start)

    def __add__(self, other: Poly | Expr | int) -> Poly:
        if isinstance(other, int):
            return self._sum([((), other)], dict(self.terms)) if other else self
        return self._sum(Poly.of(other).terms.items(), dict(self.terms))

    def __sub__(self, other: Poly | Expr | int) -> Poly:
        if isinstance(other, int):
            return self + -other
        return self._sum(((m, -c) for m, c in Poly.of(other).terms.items()), dict(self.terms))

    def __neg__(self) -> Poly:
        return Poly({m: -c for m, c in self.terms.items()})

    def __mul__(self, other: Poly | Expr | int) -> Poly:
        theirs = Poly.of(other).terms.items()
        pairs = (
            (tuple(sorted(m + n, key=by_serial)) if m and n else m or n, c * d)
            for m, c in self.terms.items()
            for n, d in theirs
        )
        return self._sum(pairs, {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """The value, if there are no atoms."""
        return self.offset if len(self.terms) == (() in self.terms) else None

    @property
    def atoms(self) -> set[Expr]:
        return {atom for monomial in self.terms for atom in monomial}

    def factor(self, atom: Expr) -> tuple[Poly, Poly]:
        """(k, r) such that self == k * atom + r, where r lacks the atom."""
        k, r = {}, {}
        for monomial, coefficient in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                k[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                r[monomial] = coefficient
        return Poly(k), Poly(r)

    def partition(self, test: Callable[[Expr], object]) -> tuple[Poly, Poly]:
        """The terms with an atom that passes `test`, and the others."""
        chosen = Poly({m: c for m, c in self.terms.items() if any(map(test, m))})
        return chosen, self - chosen

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """(q, r) such that self == q * divisor + r, with the plain multiples moved into q."""
        lead = max(divisor.terms, key=lambda m: (len(m), [atom.serial for atom in m]))
        quotient = {}
        for monomial, coefficient in self.terms.items():
            rest = list(monomial)
            for atom in lead:
                if atom in rest:
                    rest.remove(atom)
            whole, left = divmod(coefficient, divisor.terms[lead])
            if len(rest) + len(lead) == len(monomial) and whole and (not left or not monomial):
                quotient[tuple(rest)] = whole
        return Poly(quotient), self - Poly(quotient) * divisor

    @property
    def expr(self) -> Expr:
        """The canonical expression: scalars before vectors, additions before subtractions."""

        def order(term: tuple[Monomial, int]) -> tuple[object, ...]:
            monomial, coefficient = term
            is_vector = any(atom.lanes > 1 for atom in monomial)
            return is_vector, coefficient < 0, not monomial, [atom.serial for atom in monomial]

        total: Expr = ZERO
        for monomial, coefficient in sorted(self.terms.items(), key=order):
            term = product(sorted(monomial, key=lambda atom: atom.lanes)) * abs(coefficient)
            total = total + term if coefficient > 0 else total - term
        return total


@lru_cache(maxsize=1 << 14)
def _expand(e: Expr) -> Poly:
    match e:
        case Const(value):
            return Poly.of(value)
        case Op("add" | "sub" as name, (a, b)):
            total = _expand(a) + _expand(b) if name == "add" else _expand(a) - _expand(b)
            if len(total.terms) <= 2 * _MAX_TERMS:
                return total
        case Op("mul", (a, b)):
            p, q = _expand(a), _expand(b)
            degree = sum(max(map(len, factor.terms), default=0) for factor in (p, q))
            if len(p.terms) * len(q.terms) <= _MAX_TERMS and degree <= _MAX_DEGREE:
                return p * q
    return Poly({(e,): 1})


def slope(e: Expr, var: Expr) -> Poly | None:
    """The k for which e == k * var + r with k and r free of `var`, if there is one."""
    k, r = Poly.of(e).factor(var)
    return None if any(var in atom.free for atom in k.atoms | r.atoms) else k
