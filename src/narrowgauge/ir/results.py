"""How the numbers of a `Return` make up a Python value."""

from typing import NamedTuple

from .types import Type

MAX_VALUES = 128  # of a `Return`, or of a `Check`


class ArrayResult(NamedTuple):
    """A view. Its numbers are its origin, then a step and an extent for each of its axes."""

    argument: int | None  # which one it is a view of, unless the kernel allocated it
    name: str
    along: tuple[int, ...]


class ComplexResult(NamedTuple):
    part: Type


Result = Type | ComplexResult | ArrayResult | list["Result"] | None
