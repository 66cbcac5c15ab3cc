"""Makes an error read as a compiled kernel's does, and end in the user's frame."""

import linecache
import sys
import traceback
from types import FrameType, TracebackType

from ..ir.stmt import Fault, Site
from ..runtime.outcome import exception
from .rewrite import rewritten_from


def site_of(frame: FrameType | None = None, line: int | None = None) -> Site | None:
    """The line of a kernel that `frame` is running, or is working for."""
    for outer, at in traceback.walk_stack(frame or sys._getframe()):
        if name := rewritten_from(outer.f_code):
            file, at = outer.f_code.co_filename, line or at
            return Site(file, at, name, linecache.getline(file, at).strip())
    return None


def locate(error: Exception) -> None:
    """An error with a `site` is about that line, and not about the one that raised it."""
    steps: list[TracebackType] = []
    step = error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    theirs = [step for step in steps if not _is_ours(step.tb_frame)]
    site = vars(error).pop("site", None)
    if theirs and rewritten_from(theirs[-1].tb_frame.f_code):  # not if a debugger was told to quit
        for step, following in zip(theirs, [*theirs[1:], None], strict=True):
            step.tb_next = following
        error.__traceback__ = theirs[0]
        site = site or site_of(theirs[-1].tb_frame, theirs[-1].tb_lineno)
    if site and len(error.args) <= 1:
        message = str(error.args[0]) if error.args else type(error).__name__
        error.args = exception(Fault(0, Exception, (message,), site), b"").args


def _is_ours(frame: FrameType) -> bool:
    """Whether it does the work of one of the kernel's operations."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("narrowgauge", "numpy")
