"""Makes up the launches that variants are compiled for, as no real one is at hand.

A variant's guard keeps each wish that its launch happens to grant. So a launch must pass the
kernel's checks, or these stay in its loops: a filter's input must be longer than its output. And
it must only just pass them, or the guard asks for more room than real calls have.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from ..arith.facts import Facts
from ..arith.launch import Launch
from ..arith.simplify import simplify
from ..ir.expr import Expr, Var, by_serial, conjuncts, evaluate
from ..ir.stmt import Array, Loop, row_major
from ..ir.walk import find
from ..schedule.prepare.layout import settle_layout
from ..target import Target
from .parameters import Call, nearest
from .samples import sampled_checks

Values = dict[Expr, Any]  # of a program's inputs

_SMALL = 17  # an extent that no table of bytes has, and that nothing divides
_ORDINARY = 1 << 24  # elements in the largest array of an ordinary launch, at most
_LARGE = 1 << 33  # and of a large one, at least
_APART = 1 << 50  # bytes between arrays
_ROUNDS = 4


class Examples:
    def __init__(self, call: Call, target: Target) -> None:
        self.call, self.arrays = call, call.program.arrays
        buffers = [array.buffer for array in self.arrays]
        self.extents = {var for b in buffers for e in b.shape or () for var in e.free}
        self.strides = {  # those that are free, and what they would be in a row-major array
            var: dense
            for b in buffers
            for var, dense in zip(b.strides, row_major(b.shape or ()), strict=True)
            if isinstance(var, Var) and var not in self.extents
        }
        self.candidates = [self._alike(1 << bits, is_typical=True) for bits in range(10, 3, -1)]
        launch = Launch(target, dict(self.candidates[0]))
        body = simplify(call.program.body, Facts(launch.trial(guarded=False)))
        settle_layout(call.program, launch)  # a fixed stride limits the extents within it
        self.conditions = [
            *sampled_checks(body),
            *(c for w in launch.refused for c in conjuncts(w)),
        ]
        counted = (loop.trips for loop in find(body.stmts, Loop) if loop.stop is not None)
        # The extents that no loop runs over, and that need only be enough.
        self.followers = self.extents.difference(*(trips.free for trips in counted))

    def typical(self) -> Values:
        fitting = (values for values in self.candidates if self._most(values) <= _ORDINARY)
        return self._tight(next(fitting, self.candidates[-1]))

    def small(self) -> Values:
        return self._unaligned(self._tight(self._alike(_SMALL)))

    def large(self) -> Values:
        launches = [self._alike(1 << bits) for bits in range(4, _LARGE.bit_length())]
        fitting = (values for values in launches if self._most(values) >= _LARGE)
        return self._unaligned(self._tight(next(fitting, launches[-1])))

    def roomy(self, values: Values) -> Values:
        """With arrays a little larger than they need be, and with gaps between their rows."""
        for var in sorted(self.followers, key=by_serial):
            values = self._if_passing(values, var, values[var] + 1)
        return self._unaligned(self._with_strides(values, rows=16, elements=1))

    def spread(self, values: Values) -> Values:
        """With gaps between elements too."""
        return self._with_strides(values, rows=16, elements=8)

    def _unaligned(self, values: Values) -> Values:
        return values | {a.address: values[a.address] + a.buffer.dtype.size for a in self.arrays}

    def _most(self, values: Values) -> int:
        return max((math.prod(shape(array, values)) for array in self.arrays), default=0)

    def _alike(self, extent: int, is_typical: bool = False) -> Values:
        values: Values = dict.fromkeys(self.call.program.inputs, 1)
        values |= {array.address: at * _APART for at, array in enumerate(self.arrays, 1)}
        for var, dim in self.call.dims.items():
            is_given = dim.typical is not None and (is_typical or var not in self.extents)
            wanted = dim.typical if is_given else extent if var in self.extents else _SMALL
            values[var] = nearest(var, wanted or 0)
        return self._with_strides(values)

    def _with_strides(self, values: Values, rows: int = 1, elements: int = 1) -> Values:
        """Free strides become multiples of the row-major ones, unless they have typical values."""
        values = dict(values)
        for var, dense in self.strides.items():
            stride, typical = evaluate(dense, values.__getitem__), self.call.dims[var].typical
            is_given = typical is not None and rows == 1
            wanted = typical if is_given else stride * (rows if stride > 1 else elements)
            values[var] = nearest(var, wanted or 0)
        return values

    def _if_passing(self, values: Values, var: Var, value: int) -> Values:
        moved = values | {var: nearest(var, value)}
        passes = (
            _holds(c, moved) or not _holds(c, values) for c in self.conditions if var in c.free
        )
        return moved if all(passes) else values

    def _tight(self, start: Values) -> Values:
        """Lets the followers grow from nothing, and moves other sizes only if it must."""
        free = [var for var, dim in self.call.dims.items() if dim.typical != start[var]]
        followers = [var for var in free if var in self.followers]
        others = [var for var in free if var not in followers]
        values = start | {var: nearest(var, 1) for var in followers}
        for condition in self.conditions * _ROUNDS:
            if not _holds(condition, values):
                values = next(_mended(condition, values, [*followers, *others]), values)
        for var in followers:
            if values[var] == 1:  # only data subscript it, and not every int32 is to be in bounds
                values = self._if_passing(values, var, min(start[var], _ORDINARY))
        return self._with_strides(values)


def shape(array: Array, values: Values) -> list[int]:
    return [evaluate(extent, values.__getitem__) for extent in array.buffer.shape or ()]


def _holds(condition: Expr, values: Values) -> bool:
    return evaluate(condition, values.__getitem__)


def _mended(condition: Expr, values: Values, movable: Sequence[Var]) -> Iterator[Values]:
    """The least moves of one variable that make a condition true: those up, then those down."""
    for direction, limit in ((1, _LARGE << 4), (-1, 1)):
        for var in (var for var in movable if var in condition.free):
            way = range(values[var], nearest(var, limit) + direction, direction)

            def holds(value: int, var: Var = var) -> bool:
                return _holds(condition, values | {var: value})

            if way and holds(way[-1]):
                yield values | {var: way[bisect_left(way, True, key=holds)]}
