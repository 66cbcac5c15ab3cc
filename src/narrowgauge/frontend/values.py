"""What a Python expression stands for while a kernel is translated.

A real number is an `Expr` and a tuple is a tuple. Modules, functions, dtypes, strings and None
stand for themselves. The other kinds are here.
"""

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..ir.expr import ONE, ZERO, Expr, Index
from ..ir.signature import COMPLEX
from ..ir.stmt import Buffer
from ..ir.types import Type

Value = Any


@dataclass(frozen=True)
class Complex:
    """Its parts are floats of one type."""

    real: Expr
    imag: Expr


def complex_dtype(part: Type) -> Type:
    """Only the front end knows such dtypes. Later stages see pairs of floats."""
    return Type("complex", 2 * part.bits)


def part_dtype(dtype: Type) -> Type:
    return Type("float", dtype.bits // 2) if dtype.kind == "complex" else dtype


class Axis(NamedTuple):
    along: int  # which number of the origin it moves
    step: Expr
    extent: Expr


@dataclass(frozen=True)
class View:
    """Part of an array: element k of an axis is at `origin + k * step` along the buffer's axis.

    After a `reshape`, the origin's last number counts through several of the buffer's axes, and
    `folds` has the extents of all but the first of those. If it is `paired`, the buffer has one
    more axis, for the real and imaginary parts.
    """

    buffer: Buffer
    origin: Index
    axes: tuple[Axis, ...]
    folds: Index = ()
    paired: bool = False

    @staticmethod
    def whole(buffer: Buffer, shape: Index, paired: bool = False) -> "View":
        axes = tuple(Axis(along, ONE, extent) for along, extent in enumerate(shape))
        return View(buffer, (ZERO,) * len(shape), axes, (), paired)

    @property
    def shape(self) -> Index:
        return tuple(axis.extent for axis in self.axes)

    @property
    def dtype(self) -> Type:
        return complex_dtype(self.buffer.dtype) if self.paired else self.buffer.dtype

    @property
    def numbers(self) -> list[Expr]:
        walk = (e for axis in self.axes for e in (axis.step, axis.extent))
        return [*self.origin, *walk, *self.folds]


@dataclass(frozen=True)
class Formula:
    """An array such as `a + b`, whose elements are computed where they are used.

    It never outlasts its statement: one that gets a name is first stored.
    """

    shape: Index
    item: Callable[[Index], Value]
    reads: tuple[View, ...]  # one with no axes may be read anywhere
    dtype: Type | None = None  # if the source says what it is


@dataclass(frozen=True)
class Choice:
    """One of several arrays, as after `old, new = new, old` in a loop."""

    which: Expr
    views: tuple[View, ...]


@dataclass(frozen=True)
class Maybe:
    """A variable that only some paths have assigned."""

    value: Value
    assigned: Expr


@dataclass(frozen=True)
class Sequence:
    """Something to loop over: `item(k)` for k in `range(start, stop)`."""

    start: Expr
    stop: Expr
    item: Callable[[Expr], Value]
    promised: bool = False
    is_range: bool = False  # and so it refers to no array

    def at(self, position: Expr) -> Value:
        return self.item(self.start + position)


class Record(tuple[Value, ...]):
    """A named tuple or a list. Each path that leads here may have given it another class."""

    fields: tuple[str, ...]
    classes: frozenset[type]

    @staticmethod
    def of(items: Iterable[Value], fields: tuple[str, ...], classes: Set[type]) -> Value:
        """What a tuple with these fields stands for."""
        record = Record(items)
        if fields == COMPLEX:
            if isinstance(first := record[0], View):
                return View.whole(first.buffer, first.shape[:-1], True)
            return Complex(*record)
        record.fields, record.classes = fields, frozenset(classes)
        return record if fields or classes != {tuple} else tuple(record)

    @staticmethod
    def naming(value: Value) -> tuple[tuple[str, ...], frozenset[type]]:
        """What `of` needs to make another tuple like this."""
        is_record = isinstance(value, Record)
        return (value.fields, value.classes) if is_record else ((), frozenset({tuple}))


def is_iterator(value: Value) -> bool:
    return isinstance(value, Sequence) and not value.is_range


def is_array(value: Value) -> bool:
    return isinstance(value, View | Formula)


def describe(value: Value) -> str:
    if isinstance(value, Expr):
        return f"a number ({value.type})"
    if isinstance(value, Complex):
        return "a complex number"
    if is_array(value):
        return f"a {len(value.shape)}-D array"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, Sequence):
        return "a range" if value.is_range else "an iterator"
    if isinstance(value, Choice):
        return "an array that is chosen at run time (assign it to a variable first)"
    return "None" if value is None else f"a {type(value).__name__}"
