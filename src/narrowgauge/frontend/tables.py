"""Lets the compiler rely on the contents of small global arrays of integers.

A table of offsets then makes subscripts as plain as if the numbers were written out. Each call
checks that the contents are the same. A table that has once changed is left to be read as data.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from ..ir.stmt import Array, Store
from ..ir.walk import accesses
from .builder import Builder
from .source import Watch
from .values import View

_MOST = 128  # elements
_changeable: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()


class _Snapshot:
    def __init__(self, array: np.ndarray) -> None:
        self.array, self.taken = array, (array.shape, array.tobytes())

    @property
    def is_current(self) -> bool:
        if (self.array.shape, self.array.tobytes()) == self.taken:
            return True
        _changeable[id(self.array)] = self.array
        return False


def with_contents(
    b: Builder, arrays: Sequence[Array], captured: Iterable[tuple[np.ndarray, View]]
) -> tuple[Array, ...]:
    """A kernel's arrays, where those tables that it only reads have their `contents`."""
    found = accesses(b.draft.stmts)
    only_read = {x.buffer for x in found} - {x.buffer for x in found if isinstance(x, Store)}
    contents = {}
    for table, view in captured:
        is_fixed = view.buffer in only_read and id(table) not in _changeable
        if is_fixed and view.dtype.is_int and table.size <= _MOST:
            b.watches.append(Watch(_Snapshot(table), "is_current", True))
            contents[view.buffer] = tuple((at, int(n)) for at, n in np.ndenumerate(table))
    return tuple(replace(array, contents=contents.get(array.buffer, ())) for array in arrays)
