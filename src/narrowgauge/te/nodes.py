"""The expressions that users build. Each has a type, which is weak if no data went into it."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..frontend.library import HANDLERS, INFIX
from ..ir.dtypes import dtype_of
from ..ir.signature import scalar_kind
from ..ir.types import BOOL, INT, Type
from .dtypes import resolve
from .operand import Operand
from .origin import Origin, reject

_SHOWN_DEPTH = 6  # a graph that shares its parts may be far too large to print
_FOLDED = (np.add, np.subtract, np.multiply, np.floor_divide, np.mod, np.minimum, np.maximum)


@dataclass(frozen=True, eq=False, repr=False)
class Expr(Operand):
    """One number in a tensor expression."""

    type: Type
    operands: tuple[Expr, ...]

    def __post_init__(self) -> None:
        _ = self.free, self.reads, self.has_loop  # found from the leaves up, so nothing recurses

    @property
    def dtype(self) -> str:
        return str(self.type.storage)

    @functools.cached_property
    def free(self) -> frozenset[Variable]:
        return frozenset().union(*(operand.free for operand in self.operands))

    @functools.cached_property
    def reads(self) -> frozenset[Any]:
        """The tensors whose elements it uses."""
        return frozenset().union(*(operand.reads for operand in self.operands))

    @functools.cached_property
    def has_loop(self) -> bool:
        return isinstance(self, Fold) or any(operand.has_loop for operand in self.operands)

    @property
    def indices(self) -> list[Variable]:
        """The variables in it that count a loop."""
        return sorted((var for var in self.free if not isinstance(var, Var)), key=str)

    @staticmethod
    def apply(ufunc: np.ufunc, *operands: Any) -> Any:
        return elementwise(ufunc.__name__, functools.partial(call, ufunc), *operands)

    def converted(self, conversion: Callable[..., Any] | None, dtype: Type) -> Any:
        return Convert(dtype, (self,), conversion)

    def __repr__(self) -> str:
        return _show(self, _SHOWN_DEPTH)


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Expr):
    value: Any


@dataclass(frozen=True, eq=False, repr=False)
class Variable(Expr):
    """An index, or what a reduction has so far."""

    name: str

    @functools.cached_property
    def free(self) -> frozenset[Variable]:
        return frozenset([self])


@dataclass(frozen=True, eq=False, repr=False)
class Var(Variable):
    """A number that each call supplies. If it is an integer, `holds` is only its range."""

    holds: Type
    is_size: bool
    origin: Origin

    @property
    def dtype(self) -> str:
        return str(self.holds)


@dataclass(frozen=True, eq=False, repr=False)
class ReduceAxis(Variable):
    start: Expr
    stop: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Element(Expr):
    """The operands are the subscripts."""

    tensor: Any

    @functools.cached_property
    def reads(self) -> frozenset[Any]:
        return super().reads | {self.tensor}


@dataclass(frozen=True, eq=False, repr=False)
class Call(Expr):
    """A function that loops may call too, and the types in which it takes its operands."""

    function: Callable[..., Any]
    takes: tuple[Type, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Convert(Expr):
    conversion: Callable[..., Any] | None  # `wrap` or `saturate`, or a checked cast


@dataclass(frozen=True, eq=False, repr=False)
class Select(Expr):
    """A condition and two values, of which only one is evaluated."""


@dataclass(frozen=True, eq=False, repr=False)
class Fold(Expr):
    """A loop along `axis`. `carried` go from `inits` by way of `updates`, where `where` holds.

    It stands for all of their last values, from which `Pick` takes one.
    """

    axis: ReduceAxis
    carried: tuple[Variable, ...]
    updates: tuple[Expr, ...]
    where: Expr | None

    @property
    def inits(self) -> tuple[Expr, ...]:
        return self.operands[2:]  # after the ends of the axis

    @property
    def inside(self) -> tuple[Expr, ...]:
        return self.updates if self.where is None else (self.where, *self.updates)

    @functools.cached_property
    def free(self) -> frozenset[Variable]:
        inner = frozenset().union(*(part.free for part in self.inside))
        return super().free | (inner - {self.axis, *self.carried})

    @functools.cached_property
    def reads(self) -> frozenset[Any]:
        return super().reads.union(*(part.reads for part in self.inside))


@dataclass(frozen=True, eq=False, repr=False)
class Pick(Expr):
    slot: int
    text: str  # the reduction, as the user wrote it


@dataclass(frozen=True, eq=False, repr=False)
class First(Expr):
    """The second operand, where `axis` has the value of the first."""

    axis: ReduceAxis

    @functools.cached_property
    def free(self) -> frozenset[Variable]:
        start, term = self.operands
        return start.free | (term.free - {self.axis})


@dataclass(frozen=True, eq=False, repr=False)
class Checked(Expr):
    """The second operand, once the first has been found true. If not, it raises `ValueError`."""

    message: str


class Requirement(NamedTuple):
    """A condition on shapes. The message is made of text, tensors and extents."""

    condition: Expr
    message: tuple[Any, ...]


class Shaped(Operand):
    """A tensor, or a part of one."""

    apply = staticmethod(Expr.apply)

    @abstractmethod
    def spread(self, name: str, function: Callable[..., Expr], operands: Sequence[Any]) -> Any:
        """`function` of the elements of `operands`, of which this is one."""

    @abstractmethod
    def as_number(self) -> Expr: ...

    def converted(self, conversion: Callable[..., Any] | None, dtype: Type) -> Any:
        name = conversion.__name__ if conversion else "cast"
        return self.spread(name, lambda x: x.converted(conversion, dtype), [self])


def lift(value: Any) -> Expr:
    """A number as an expression. Python's are weak, and NumPy's have their dtypes."""
    if isinstance(value, Expr | Shaped):
        return value if isinstance(value, Expr) else value.as_number()
    if isinstance(value, np.ndarray) and not value.ndim:  # as NumPy's comparisons pass scalars
        value = value[()]
    if isinstance(value, int) and not isinstance(value, bool):
        return Constant(INT, (), int(value))
    if isinstance(value, np.integer):
        return Constant(dtype_of(value.dtype), (), int(value))
    if isinstance(value, np.complexfloating) or (type_ := scalar_kind(value)) is None:
        remedy = "; pass it as a placeholder" * isinstance(value, np.ndarray | list)
        reject(f"a number or an expression is needed here, not a {type(value).__name__}{remedy}")
    return Constant(type_, (), bool(value) if type_ == BOOL else float(value))


def elementwise(name: str, function: Callable[..., Expr], *operands: Any) -> Any:
    """`function` of some numbers, or a stage that applies it if there are tensors among them."""
    for operand in operands:
        if isinstance(operand, Shaped):
            return operand.spread(name, function, operands)
    return function(*map(lift, operands))


def call(function: Any, *operands: Expr, like: np.ufunc | None = None) -> Expr:
    """A ufunc, or another function that has the dtypes of the ufunc `like`."""
    if function not in HANDLERS or (like or function).nout != 1:
        reject(f"`np.{function.__name__}` is not supported; see docs/te.md for what is")
    *takes, result = resolve(like or function, [operand.type for operand in operands])
    values = [x.value for x in operands if isinstance(x, Constant) and x.type.is_int]
    # Folding keeps static extents static.
    if function in _FOLDED and result.is_int and len(values) == 2:
        if values[1] or function not in (np.floor_divide, np.mod):
            return Constant(result, (), function(*values, dtype=object))
    return Call(result, operands, function, tuple(takes))


def _show(e: Expr, depth: int, is_operand: bool = False) -> str:
    if e.operands and not depth:
        return "..."
    symbol = INFIX.get(e.function) if isinstance(e, Call) else None
    shown = [_show(operand, depth - 1, bool(symbol)) for operand in e.operands]
    match e:
        case Constant():
            return repr(e.value)
        case Variable():
            return e.name
        case Element():
            return f"{e.tensor.name}[{', '.join(shown) or '()'}]"
        case Call() if symbol:
            return f"({f' {symbol} '.join(shown)})" if is_operand else f" {symbol} ".join(shown)
        case Call():
            return f"{e.function.__name__}({', '.join(shown)})"
        case Convert():
            return f"{e.conversion.__name__ if e.conversion else 'cast'}({shown[0]}, {e.type})"
        case Select():
            return f"if_then_else({', '.join(shown)})"
        case Pick():
            return e.text
    return shown[-1]
