"""What a Python expression stands for while a kernel is translated.

A number is an `Expr` and a tuple is a tuple. Modules, functions, dtypes, strings and None stand
for themselves. The other kinds are here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..ir.expr import ONE, ZERO, Expr
from ..ir.stmt import Buffer

Value = Any


class Axis(NamedTuple):
    along: int  # the buffer's axis
    step: Expr
    extent: Expr


@dataclass(frozen=True)
class View:
    """Part of an array: element k of an axis is at `origin + k * step` along the buffer's axis."""

    buffer: Buffer
    origin: tuple[Expr, ...]
    axes: tuple[Axis, ...]

    @staticmethod
    def whole(buffer: Buffer, shape: tuple[Expr, ...]) -> "View":
        axes = tuple(Axis(along, ONE, extent) for along, extent in enumerate(shape))
        return View(buffer, (ZERO,) * len(shape), axes)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def numbers(self) -> list[Expr]:
        return [*self.origin, *(e for axis in self.axes for e in (axis.step, axis.extent))]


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

    def at(self, position: Expr) -> Value:
        return self.item(self.start + position)


class Record(tuple[Value, ...]):
    """A named tuple."""

    fields: tuple[str, ...]

    @staticmethod
    def of(items: list[Value], fields: tuple[str, ...]) -> tuple[Value, ...]:
        if not fields:
            return tuple(items)
        record = Record(items)
        record.fields = fields
        return record


def describe(value: Value) -> str:
    if isinstance(value, Expr):
        return f"a number ({value.type})"
    if isinstance(value, View):
        return f"a {len(value.axes)}-D array"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, Choice):
        return "an array that is chosen at run time (assign it to a variable first)"
    return "None" if value is None else f"a {type(value).__name__}"
