"""What a lawful schedule must not cost at a launch's sizes: memory, or the digits of a sum."""

from ...arith.facts import Facts
from ...errors import ScheduleError
from ...ir.expr import ONE, product
from ...ir.printer import number
from ...ir.stmt import Alloc, Block, Store
from ...ir.walk import find
from ..analysis.conflicts import along, uses
from ..labels import is_asked, is_cell, stem
from .loops import folds
from .setting import most

_MOST_BYTES = 1 << 32  # in an array that a step adds
_LONGEST_SUM = 1 << 14  # terms that may be added to a float one by one, without blocks


def confirm_room(block: Block, facts: Facts) -> None:
    for alloc in find(block.stmts, Alloc):
        fits = product(alloc.shape) * alloc.buffer.dtype.size <= _MOST_BYTES
        if alloc.fault.number < 0 and not facts.proves(fits, wish=True, any_cap=True):
            raise ScheduleError(
                f"`{alloc.buffer.name}` would take over {number(_MOST_BYTES)} bytes"
            )


def confirm_short_sums(block: Block, facts: Facts) -> None:
    """A sum that has been moved outside another loop stays in memory, and is not blocked."""
    for use in uses(block.stmts):
        (store, path), buffer, loops = use, use.access.buffer, use.loops
        is_moved = is_cell(buffer) or is_asked(loops, "reorder")
        if not (isinstance(store, Store) and buffer.dtype.is_float and loops and is_moved):
            continue
        fold = folds(loops[-1].body.stmts, loops[-1], strict=False).get(buffer)
        while loops and not any(loops[-1].var in e.free for e in store.index):
            loops.pop()  # in these, the sum is in a register
        own = (x for x in loops if all(a.buffer is not buffer for a in find([x], Alloc)))
        counts = [most(x.trips, along(path[: path.index(x)], facts)) for x in own if x.counted]
        updates = product(count or ONE for count in counts)
        is_short = updates <= product(buffer.shape or ()) * _LONGEST_SUM
        if fold and fold.operation == "add" and not facts.launch.require(is_short):
            raise ScheduleError(
                f"`{stem(buffer.name)}` would add up more than {_LONGEST_SUM} terms one by one, "
                "and lose digits"
            )
