"""The steps of a user's schedule. Each is a function from IR to IR that tests its own legality."""

from collections.abc import Callable, Sequence

from ...errors import ScheduleError
from ...ir.stmt import Block
from ..labels import Step, distinct
from .limits import confirm_room, confirm_short_sums
from .loops import fuse, reorder, split
from .marks import bind, confirm_marks, parallel, unroll, vectorize
from .partial import rfactor
from .setting import Setting
from .stages import cache_read, cache_write, compute_at, inline

__all__ = ["Setting", "confirm_room", "confirm_short_sums", "replay"]

_STEPS: list[Callable[..., Block]] = [
    split, fuse, reorder, bind, parallel, vectorize, unroll,
    inline, compute_at, cache_read, cache_write, rfactor,
]  # fmt: skip


def replay(block: Block, steps: Sequence[Step], setting: Setting) -> Block:
    by_name = {step.__name__: step for step in _STEPS}
    for name, args in steps:
        try:
            block = distinct(by_name[name](block, setting, *args))
        except ScheduleError as error:
            raise ScheduleError(f"{name}: {error}") from None
    confirm_marks(block, setting)
    return block
