"""A kernel computes what its Python source says, with Python's integers, or it raises."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import CompileError, ScheduleError, TargetError
from .explain import Report
from .intrinsics import prange, saturate, wrap
from .ir.signature import dim, spec
from .kernel import Kernel, kernel, set_interpreted
from .runtime.devices.placed import DeviceArray, to_device
from .runtime.native import set_threads, threads
from .target import targets

if TYPE_CHECKING:
    from . import blas, te
    from .scheduling import Schedule

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "DeviceArray",
    "Kernel",
    "Report",
    "Schedule",
    "ScheduleError",
    "TargetError",
    "blas",
    "dim",
    "kernel",
    "prange",
    "saturate",
    "set_interpreted",
    "set_threads",
    "spec",
    "targets",
    "te",
    "threads",
    "to_device",
    "wrap",
]


def __getattr__(name: str) -> Any:
    """Loads on first use the parts that most programs never need."""
    if name == "Schedule":
        return importlib.import_module(f"{__name__}.scheduling").Schedule
    if name not in ("blas", "te"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
