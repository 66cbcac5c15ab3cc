"""`Kernel.explain`: what the compiler proved and chose for one launch."""

import os
import shutil
import sys
from functools import cached_property
from typing import TextIO

from ..codegen.machine import to_assembly
from ..frontend import Definition, Translation
from ..ir.printer import show_program
from ..ir.signature import Kind
from ..lock import compiling
from ..pipeline import Compiled, Options
from .bits import index_bits, inner_bits
from .styles import Line, as_ansi, as_html, as_text
from .text import render


class Report:
    """Print it, or `show` it in colour. Its fields have the same facts for programs."""

    def __init__(
        self,
        compiled: Compiled,
        annotated: Translation,
        options: Options,
        definition: Definition,
        kinds: tuple[Kind, ...],
    ) -> None:
        self._definition, self._kinds = definition, kinds
        self._compiled, self._annotated, self._options = compiled, annotated, options
        final = compiled.stages["widths"]
        self.index_bits = index_bits(final)
        """The widest integer operation that feeds an address or a loop counter."""
        self.inner_bits = inner_bits(final)
        """The same, for what runs in the innermost loops."""
        self.declined = final.declined
        """Why this launch cannot have the user's schedule. Empty if it can, or if there is none."""
        self.code = compiled.code
        """The LLVM IR, before LLVM optimises it."""

    @cached_property
    def stages(self) -> dict[str, str]:
        """The IR after each pass."""
        with compiling():
            return {name: show_program(stage) for name, stage in self._compiled.stages.items()}

    @cached_property
    def steps(self) -> str:
        """The automatic schedule, as Python to paste and edit. Empty if it is not in use."""
        from ..scheduling.automatic import automatic_steps  # most programs never need it

        stages = self._compiled.stages
        if "steps" in stages or self._options.target.gpu:
            return ""
        with compiling():
            return automatic_steps(stages, self._definition, self._options, self._kinds)

    @cached_property
    def assembly(self) -> str:
        with compiling():
            return to_assembly(self.code, self._options.target)

    @cached_property
    def html(self) -> str:
        """An element for a light page or a dark one."""
        return as_html(self._lines)

    def show(self, file: TextIO | None = None) -> None:
        """Prints it, in colour if that is to a terminal."""
        print(self._for(file or sys.stdout), file=file)

    def __str__(self) -> str:
        return as_text(self._lines)

    def __repr__(self) -> str:
        """A prompt shows this, so it is in colour there."""
        return self._for(sys.stdout) if hasattr(sys, "ps1") else str(self)

    def _repr_html_(self) -> str:
        return self.html

    @cached_property
    def _lines(self) -> list[Line]:
        with compiling():
            return render(self._compiled, self._annotated, self._options, self.steps)

    def _for(self, file: TextIO) -> str:
        is_terminal = file.isatty() and os.getenv("TERM") != "dumb"
        if os.getenv("NO_COLOR") or not (is_terminal or os.getenv("FORCE_COLOR")):
            return str(self)
        return as_ansi(self._lines, shutil.get_terminal_size((sys.maxsize, 0)).columns)
