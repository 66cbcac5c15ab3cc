"""A kernel computes what its Python source says, with Python's integers, or it raises."""

from .errors import CompileError, ScheduleError, TargetError
from .explain import Report
from .intrinsics import prange, saturate, wrap
from .ir.signature import spec
from .kernel import Kernel, kernel
from .runtime.native import set_threads, threads
from .target import targets

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "Kernel",
    "Report",
    "ScheduleError",
    "TargetError",
    "kernel",
    "prange",
    "saturate",
    "set_threads",
    "spec",
    "targets",
    "threads",
    "wrap",
]
