"""`breakpoint()` in a kernel."""

import os
import pdb
import sys
from collections.abc import Callable

_LIBRARIES = frozenset([*sys.stdlib_module_names, "ml_dtypes", "narrowgauge", "numpy"])


def is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


class _Debugger(pdb.Pdb):
    """Its `step` goes into the user's helpers, and not into the interpreter."""

    def is_skipped_module(self, module_name: str) -> bool:
        return is_library(module_name)


def stopper() -> Callable[[], None]:
    """Python's own, if somebody has chosen what that does, as an IDE or pytest would."""
    is_hooked = sys.breakpointhook is not sys.__breakpointhook__ or os.getenv("PYTHONBREAKPOINT")
    if is_hooked or pdb.set_trace.__module__ != pdb.__name__:
        return breakpoint
    return lambda: _Debugger(skip=["*"]).set_trace(sys._getframe(1))
