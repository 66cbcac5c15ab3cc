"""The facts in scope at a place in a proof, and which of them to try on a claim."""

from contextlib import contextmanager

from narrowgauge.ir.printer import show

from .questions import ask
from .terms import is_constant, negation, start_afresh, symbols

# How many layers of details to open, which facts to take, and in what theory. See `_relevant`.
QUICK = [(0, "own", "Real"), (1, "own", "Real"), (0, "near", "Int")]
THOROUGH = [
    *QUICK,
    (0, "near", "Real"),
    (0, "own", "exact"),
    (2, "own", "Real"),
    (99, "own", "exact"),
    (1, "near", "Real"),
    (99, "near", "Real"),
    (99, "near", "exact"),
    (99, "all", "Real"),
    (99, "all", "Int"),
    (99, "all", "exact"),
]


class UnprovedError(AssertionError):
    """A claim is false, or z3 could not tell. Neither is a pass."""


class Solver:
    def __init__(self):
        start_afresh()
        self.facts, self.known = [], set()
        self.claims = 0  # how many have been required

    @contextmanager
    def scope(self, *facts):
        outer = self.facts, self.known
        self.facts, self.known = list(self.facts), set(self.known)
        self.assume(*facts)
        try:
            yield
        finally:
            self.facts, self.known = outer

    def assume(self, *facts):
        for part in (part for fact in facts for part in _conjuncts(fact)):
            if part not in self.facts:
                self.facts.append(part)
                self.known.add(part)

    def holds(self, claim, attempts=THOROUGH):
        return all(self._answer(part, attempts) == "unsat" for part in _conjuncts(claim))

    def require(self, claim, what, e=None):
        """`what` is the claim in words, which may be about an expression."""
        self.claims += 1
        for part in _conjuncts(claim):
            if (answer := self._answer(part, THOROUGH)) != "unsat":
                verdict = "may be false" if answer == "sat" else answer
                raise UnprovedError(f"{verdict}: {show(e) if e else 'that'} {what}")

    def _answer(self, claim, attempts):
        if claim in self.known:
            return "unsat"
        for depth, reach, theory in attempts:
            answer = ask([*self._relevant(claim, depth, reach), negation(claim)], theory)
            if answer == "unsat":
                self.known.add(claim)
                break
        return answer

    def _relevant(self, claim, depth, reach):
        """Some of what is known. Leaving a fact out can lose a proof, but never make one.

        A fact is the "own" of its newest symbol, or if it is about inputs alone, of them all
        together. It is "near" to any one of those, to the variable behind its newest symbol, and
        to a variable of the claim that it compares with another.
        """
        found, seen, left = [], {}, self.facts
        asked = {symbol for symbol in symbols(claim) if not symbol.is_input}

        def take(formulas):
            for symbol in (s for formula in formulas for s in sorted(symbols(formula))):
                if symbol not in seen:
                    seen[symbol] = None
                    found.append(symbol.axiom)
                    take([symbol.axiom])

        def bears(fact):
            if reach == "all" or fact is False:
                return True
            if fact.newest is not None:
                is_near = fact.root in seen or (
                    len(fact.symbols) == 2 and min(fact.symbols) in asked
                )
                return fact.newest in seen or (reach == "near" and is_near)
            is_own = seen.keys() >= fact.symbols
            return is_own or (reach == "near" and not fact.symbols.isdisjoint(seen))

        chosen, opened = [claim], 0
        for layer in range(depth + 1):
            if layer:
                chosen, opened = [symbol.detail for symbol in list(seen)[opened:]], len(seen)
                found += chosen
            while chosen:
                take(chosen)
                found += (chosen := dict.fromkeys(filter(bears, left)))
                left = [fact for fact in left if fact not in chosen]
        return found


def _conjuncts(formula):
    if is_constant(formula):
        return [] if formula else [False]
    if formula.kind == "and":
        return [leaf for part in formula.parts for leaf in _conjuncts(part)]
    return [formula]
