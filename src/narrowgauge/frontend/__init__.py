"""The front end: from a Python function and the kinds of its arguments to the IR."""

import inspect
from functools import partial
from types import FunctionType
from typing import Protocol

from ..ir.signature import Kind
from .builder import Builder
from .interface import Interface, Translation
from .source import Source, Watch, remember
from .statements import Function, inline

__all__ = ["Definition", "PythonLoops", "Translation", "Watch"]


class Definition(Protocol):
    """What a kernel is made from."""

    name: str
    signature: inspect.Signature
    declared: dict[str, Kind] | None  # the arguments' kinds, if they are known before any call

    def translate(self, kinds: dict[str, Kind], word: int, notes: bool) -> Translation:
        """The IR for arguments of these kinds. With `notes`, it is for `explain` alone."""


class PythonLoops:
    def __init__(self, function: FunctionType) -> None:
        remember(function)
        self.function, self.name = function, function.__qualname__
        self.signature = inspect.signature(function, follow_wrapped=False)
        self.declared: dict[str, Kind] | None = None

    def translate(self, kinds: dict[str, Kind], word: int, notes: bool) -> Translation:
        source, b = Source(self.function), Builder(word, notes)
        interface = Interface(b)
        b.inline, b.capture = partial(inline, b), interface.capture
        arguments = {name: interface.parameter(name, kind) for name, kind in kinds.items()}
        Function(b, source, source.tree, deliver=interface.deliver).run(arguments)
        lines = range(source.tree.lineno, (source.tree.end_lineno or 0) + 1)
        return interface.finish(self.function.__name__, source.file, lines)
