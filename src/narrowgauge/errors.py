"""The errors that narrowgauge adds to Python's own."""

import importlib
from types import ModuleType


class CompileError(Exception):
    """Source outside the kernel language. The message has the file, line, a caret and a remedy."""


class ScheduleError(Exception):
    """A schedule step that would change what the kernel computes, or that does not apply."""


class TargetError(Exception):
    """Something that the chosen target cannot do. Raised before anything runs."""


class InternalError(Exception):
    """A broken invariant of the compiler: our fault, never the user's."""


def needs(module: str, extra: str) -> ModuleType:
    """A module that comes with one of the project's extras."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise TargetError(
            f"`{module}` is not installed; in narrowgauge's folder, run: pip install '.[{extra}]'"
        ) from None
