"""`Kernel.explain`: what the compiler proved and chose for one launch."""

from functools import cached_property

from ..codegen.machine import to_assembly
from ..frontend import Definition, Translation
from ..ir.printer import show_program
from ..ir.signature import Kind
from ..pipeline import Compiled, Options, compiling
from .bits import index_bits, inner_bits
from .text import render


class Report:
    """Print it. Its fields have the same facts for programs."""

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

    def __str__(self) -> str:
        with compiling():
            return render(self._compiled, self._annotated, self._options, self.steps)

    __repr__ = __str__
