"""The one lock, under which threads compile and load code. A `fork` waits for it."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import CompileError

LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

_RECURSION_LIMIT = 20_000  # passes recurse along chains of expressions


@contextmanager
def compiling() -> Iterator[None]:
    """One thread compiles at a time."""
    with LOCK, _losing_no_signal():
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        except RecursionError:
            raise CompileError(
                "the kernel is too large: one value depends on a chain of thousands of operations. "
                "Write the repeated steps as a loop"
            ) from None
        finally:
            sys.setrecursionlimit(limit)


@contextmanager
def _losing_no_signal() -> Iterator[None]:
    """Python drops what a signal's handler raises in a callback, and each dying node has one."""
    others, thread, dropped = sys.unraisablehook, threading.get_ident(), list[BaseException]()

    def hook(report: "sys.UnraisableHookArgs") -> None:
        cannot_fail = getattr(report.object, "__qualname__", "").startswith("WeakValueDictionary")
        is_signal = cannot_fail or report.exc_type is KeyboardInterrupt
        if is_signal and report.exc_value and threading.get_ident() == thread:
            dropped.append(report.exc_value)
        else:
            others(report)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = others
    if dropped:
        raise dropped[0]
