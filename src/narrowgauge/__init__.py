"""A kernel computes what its Python source says, with Python's integers, or it raises."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import CompileError, ScheduleError, TargetError
from .intrinsics import prange, saturate, wrap
from .ir.specs import dim, spec
from .kernel import Kernel, kernel, set_interpreted
from .runtime.devices.placed import DeviceArray, to_device
from .runtime.native import set_threads, threads
from .target import targets

if TYPE_CHECKING:
    from . import audit, blas, te
    from .explain import Report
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
    "audit",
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
# What most programs never need is loaded on first use.
_MODULES = ("audit", "blas", "te")
_HOMES = {"Report": "explain", "Schedule": "scheduling"}

if not TYPE_CHECKING:  # or a checker would take any misspelt name

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
