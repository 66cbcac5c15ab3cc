"""A kernel computes what its Python source says, with Python's integers, or it raises."""

import importlib
from types import ModuleType

from .errors import CompileError, ScheduleError, TargetError
from .explain import Report
from .intrinsics import prange, saturate, wrap
from .ir.signature import spec
from .kernel import Kernel, kernel
from .runtime.native import set_threads, threads
from .runtime.placed import DeviceArray, to_device
from .target import targets

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "DeviceArray",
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
    "to_device",
    "wrap",
]


def __getattr__(name: str) -> ModuleType:
    """`blas` and `te` are loaded on first use."""
    if name not in ("blas", "te"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
