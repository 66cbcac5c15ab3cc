"""One launch of a Triton kernel, as expressions of our IR.

A block of values is one expression over lane variables, and a pointer is a `Base` plus bytes.
Sums, products and bit operations are right in their low bits whether or not they wrap. So they
stay exact here, and a machine's width shows only in a `Reading`: where a comparison, a division, a
widening or an address looks at the whole of an integer. The kernel computes what it would with
Python's integers if every reading that matters fits its type.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..ir.expr import Expr, Op, Var, by_serial
from ..ir.types import INT, Type
from .budget import Budget
from .tensors import Tensor
from .ttir import Place


@dataclass(frozen=True)
class Origin:
    """The source of an operation that can wrap."""

    place: Place
    operator: str  # "add", "sub", "mul", "shl", "narrow", "call", "range" or "argument"
    bits: int
    chained: int = 0  # how many of its kind start at the same column, and come before it
    carried: bool = False  # it is repeated by a loop


@dataclass(frozen=True)
class Arithmetic:
    value: Expr
    origin: Origin | None = None
    operands: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Reading:
    """`value` modulo 2^bits, as `dtype`. One that `ends_hash` is where a hash may be put to use."""

    value: Expr
    dtype: Type
    ends_hash: bool
    place: Place


@dataclass(frozen=True)
class Base:
    tensor: Tensor


@dataclass(frozen=True)
class Element:
    """An integer from memory. It may differ for each value of the `counters` around it."""

    pointer: Expr
    bits: int
    counters: tuple[Var, ...]
    addressed: bool = True  # if not, `pointer` says only which tensor it is from


@dataclass(frozen=True)
class Folded:
    """`element`, combined over `lane` from `first` to `last`."""

    element: Expr
    lane: Var
    first: Expr
    last: Expr
    combine: str  # "add", "min" or "max"


@dataclass(frozen=True)
class Unknown:
    """A float or something made from one, or the result of an operation that is `unmodelled`."""

    inputs: tuple[Expr, ...]
    place: Place
    counters: tuple[Var, ...] = ()
    unmodelled: str = ""


@dataclass(eq=False)
class Repetition:
    """A loop. Its iterations are those from `counter` = 0 on, while `condition` holds."""

    counter: Var
    outer: Repetition | None
    place: Place
    condition: Expr
    trips: Expr | None = None
    running: Expr | None = (
        None  # of a `while`: whether the condition held in all earlier iterations
    )
    inside: tuple[Expr, ...] = ()  # all that holds in its body
    finals: dict[Expr, Var] = field(default_factory=dict)  # for each variable that it carries


@dataclass(frozen=True)
class Carried:
    loop: Repetition
    init: Expr
    update: Expr


@dataclass(frozen=True)
class Final:
    """What a carried variable is after its loop."""

    loop: Repetition
    var: Var


Definition = Arithmetic | Reading | Base | Element | Folded | Unknown | Carried | Final


@dataclass(frozen=True, eq=False)
class Use:
    """A value that must not have wrapped, wherever `conditions` hold."""

    purpose: str  # "address", "descriptor", "mask", "loop bound" or "stored index"
    value: Expr
    conditions: tuple[Expr, ...]
    place: Place
    indices_only: bool = False  # arithmetic on nothing but data is the kernel's own business


@dataclass(eq=False)
class Graph:
    """Variables with no definition are free: program ids, lanes and counters."""

    definitions: dict[Expr, Definition] = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)
    loops: list[Repetition] = field(default_factory=list)  # in source order
    stores: list[Expr] = field(default_factory=list)  # their pointers
    unmodelled: list[tuple[str, Place]] = field(default_factory=list)  # those with effects
    tensors: list[Tensor] = field(default_factory=list)
    budget: Budget = field(default_factory=lambda: Budget(200_000))  # for building it

    def define(self, definition: Definition, type: Type = INT, **fields: Any) -> Var:
        self.budget.spend(10)
        self.definitions[var := Var("value", type, **fields)] = definition
        return var

    def operands(self, e: Expr) -> Sequence[Expr]:
        """The values that `e` is made of."""
        if isinstance(e, Op):
            return e.args[1:] if e.name == "select" else e.args
        match self.definitions.get(e):
            case Arithmetic(value) | Reading(value) | Folded(value):
                return [value]
            case Unknown(inputs):
                return inputs
            case Carried(_, init, update):
                return [init, update]
            case Final(_, var):
                return [var]
        return []

    def causes(self, e: Expr) -> Sequence[Expr]:
        """Those, and the conditions that choose among them."""
        return e.args if isinstance(e, Op) else self.operands(e)

    def inputs(self, e: Expr) -> Sequence[Expr]:
        """All that `e` depends on."""
        match self.definitions.get(e):
            case Element(pointer, _, counters):
                return [pointer, *counters]
            case Unknown(inputs, _, counters):
                return [*inputs, *counters]
            case Folded(element, _, first, last):
                return [element, first, last]
            case Carried(loop, init, update):
                return [init, update, loop.counter]
            case Final(loop, var):
                return [var, loop.condition]
        return self.causes(e)

    def pointed_at(self, pointer: Expr) -> list[Tensor]:
        """The tensors that a pointer may lead into; none if it was made from an integer."""

        def parts(e: Expr) -> Sequence[Expr]:
            return [] if isinstance(self.definitions.get(e), Reading) else self.operands(e)

        found = map(self.definitions.get, reached([pointer], parts))
        return [base.tensor for base in found if isinstance(base, Base)]


def reached(roots: Iterable[Expr], edges: Callable[[Expr], Iterable[Expr]]) -> list[Expr]:
    """The roots and all that `edges` lead to, oldest first."""
    seen = set(pending := list(roots))
    while pending:
        for e in edges(pending.pop()):
            if e not in seen:
                seen.add(e)
                pending.append(e)
    return sorted(seen, key=by_serial)
