"""The errors that narrowgauge adds to Python's own."""


class CompileError(Exception):
    """Source outside the kernel language. The message has the file, line, a caret and a remedy."""


class ScheduleError(Exception):
    """A schedule step that would change what the kernel computes, or that does not apply."""


class TargetError(Exception):
    """Something that the chosen target cannot do. Raised before anything runs."""


class InternalError(Exception):
    """A broken invariant of the compiler: our fault, never the user's."""
