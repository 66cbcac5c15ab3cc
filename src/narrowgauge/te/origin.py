"""Where in the user's program a tensor expression was written."""

import inspect
import linecache
import os
import sys
from typing import NamedTuple, NoReturn

import numpy as np

from .. import intrinsics
from ..frontend.source import point_at, rejection
from ..ir.stmt import Site

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (intrinsics.__file__, np.__file__))


class Origin(NamedTuple):
    """A `Place`: a call that the user made, and the part of its work that is meant."""

    site: Site
    pointer: str
    subject: object = ""

    @property
    def text(self) -> str:
        return str(self.subject)

    def within(self, name: str) -> "Origin":
        return self._replace(site=self.site._replace(function=name))

    def reject(self, message: str) -> NoReturn:
        raise rejection(message, [self])


def caller() -> Origin:
    """The user's innermost call. An operator's stages all have the line that called it."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    file, number = frame.f_code.co_filename, frame.f_lineno
    line = linecache.getline(file, number, frame.f_globals)
    site = Site(file, number, frame.f_code.co_name, line.strip())
    return Origin(site, point_at(site, line, inspect.getframeinfo(frame, 0).positions))


def reject(message: str) -> NoReturn:
    caller().reject(message)
