"""The steps of a user's schedule. Each is a function from IR to IR that tests its own legality."""

from collections.abc import Callable, Sequence

from ...arith.facts import Facts
from ...errors import ScheduleError
from ...ir.expr import product
from ...ir.printer import number
from ...ir.stmt import Alloc, Block
from ...ir.walk import find
from ..labels import Step
from .loops import fuse, reorder, split
from .marks import bind, confirm_marks, parallel, unroll, vectorize
from .partial import rfactor
from .setting import Setting
from .stages import cache_read, cache_write, compute_at, inline

__all__ = ["Setting", "confirm_room", "replay"]

_STEPS: list[Callable[..., Block]] = [
    split, fuse, reorder, bind, parallel, vectorize, unroll,
    inline, compute_at, cache_read, cache_write, rfactor,
]  # fmt: skip
_MOST_BYTES = 1 << 32  # in an array that a step adds


def replay(block: Block, steps: Sequence[Step], setting: Setting) -> Block:
    by_name = {step.__name__: step for step in _STEPS}
    for name, args in steps:
        try:
            block = by_name[name](block, setting, *args)
        except ScheduleError as error:
            raise ScheduleError(f"{name}: {error}") from None
    confirm_marks(block, setting)
    return block


def confirm_room(block: Block, facts: Facts) -> None:
    """A schedule must not run out of memory where the source would not."""
    for alloc in find(block.stmts, Alloc):
        size = product(alloc.shape) * alloc.buffer.dtype.size
        if alloc.fault.number < 0 and not facts.proves(
            size <= _MOST_BYTES, wish=True, any_cap=True
        ):
            raise ScheduleError(
                f"`{alloc.buffer.name}` would take over {number(_MOST_BYTES)} bytes"
            )
