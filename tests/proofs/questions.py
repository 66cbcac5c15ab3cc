"""Asks z3 whether some formulas can all be true. No limit here is on time, so answers repeat."""

import re
from fractions import Fraction

import z3

from .products import SIGNS, objections, splits, suggestions
from .terms import name, terms_of, times, written

_RESOURCES = 400_000  # z3's own count of its steps
_SYMBOL = re.compile(r"(?<=[bn_])\d+")
_ROUNDS, _MONOMIALS = 20, 70  # where adding lemmas is given up
_answers = {}

z3.set_param("lp.dio", False)  # that module can run on without counting


def _session():
    """A function that runs SMT-LIB commands."""
    context = z3.Context()

    def run(commands):
        return z3.Z3_eval_smtlib2_string(context.ref(), commands).strip()

    run(f"(set-option :rlimit {_RESOURCES})")
    return run


_linear = _session()


def ask(formulas, theory):
    """Gives "unsat" if they cannot, which is a proof. The last formula is the doubtful one.

    In the theories "Real" and "Int", numbers have that sort, and products are known by lemmas
    alone. In "exact", they are integers that z3 multiplies.
    """
    if any(formula is False for formula in formulas):
        return "unsat"
    question = _Question([formula for formula in formulas if formula is not True], theory)
    if (key := question.text()) not in _answers:
        _answers[key] = question.answer(key)
    return _answers[key]


class _Question:
    def __init__(self, formulas, theory):
        self.is_exact, self.sort = theory == "exact", "Real" if theory == "Real" else "Int"
        symbols = sorted(frozenset().union(*(formula.symbols for formula in formulas)))
        self.numbers = {str(symbol): str(at) for at, symbol in enumerate(symbols)}
        leaves = dict.fromkeys(leaf for formula in formulas for leaf in formula.leaves)
        self.margins = [leaf.parts[0].terms for leaf in leaves if leaf.kind == ">="]
        flags = dict.fromkeys(leaf.parts[0] for leaf in leaves if leaf.kind != ">=")
        self.lines = [f"(declare-const b{flag} Bool)" for flag in flags]
        self.monomials = {}
        for margin in self.margins:
            self.declare(margin)
        self.lines += (f"(assert {formula.text})" for formula in formulas)
        self.doubted = formulas[-1].leaves if formulas else ()

    def declare(self, monomials):
        for monomial in monomials:
            if monomial and monomial not in self.monomials:
                self.monomials[monomial] = name(monomial)
                self.lines.append(f"(declare-const {name(monomial)} {self.sort})")
                self.declare(factor for factor, _ in splits(monomial))
                if self.is_exact and monomial[1:]:
                    factors = " ".join(name([symbol]) for symbol in monomial)
                    self.lines.append(f"(assert (= {name(monomial)} (* {factors})))")

    def multiply(self, pairs):
        for x, y in pairs:
            self.declare([*y, *(product := times(x, y))])
            self.lines.append(f"(assert (signs {written(x)} {written(y)} {written(product)}))")

    def text(self):
        """The lines since the last call. Symbols are renumbered, as questions often recur."""
        text, self.lines = "\n".join(self.lines), []
        return _SYMBOL.sub(lambda match: self.numbers[match[0]], text)

    def answer(self, text):
        if self.sort == "Real" and not any(monomial[1:] for monomial in self.monomials):
            return _linear(f"(push) {text} (check-sat) (pop)")
        run = _session()  # here, what z3 was asked before could sway it
        if self.is_exact:
            return run(f"(push) {text} (check-sat)")
        for doubt in (leaf.parts[0] for leaf in self.doubted if leaf.kind == ">="):
            others = [margin for margin in self.margins if margin is not doubt.terms]
            self.multiply(suggestions(terms_of(-doubt), others))
        self.multiply([({x: 1}, {y: 1}) for m in self.monomials for x, y in splits(m) if x <= y])
        text = f"{SIGNS.replace('SORT', self.sort)} (push) {text} {self.text()}"
        for _ in range(_ROUNDS):
            if (answer := run(text + "(check-sat)")) != "sat" or not self.monomials:
                return answer
            self.lines.append(f"(get-value ({' '.join(self.monomials.values())}))")
            model = dict(zip(self.monomials, _numbers_in(run(self.text())), strict=True))
            if not (pairs := objections(model | {(): 1}, self.margins)):
                return answer
            self.multiply(pairs)
            if len(self.monomials) > _MONOMIALS:
                break
            text = self.text()
        return "unknown"


def _numbers_in(reply):
    for text in reply.split("(n")[1:]:
        top, *bottom = map(int, re.findall(r"(?<=\s)\d+", text))
        yield (Fraction(top, *bottom) if bottom else top) * (-1 if "-" in text else 1)
