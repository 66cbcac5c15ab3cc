"""Writes the automatic schedule as steps that a user can paste and edit.

Each step is tried on a `Schedule` before it is written, so the text is sure to run.
"""

import keyword
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..errors import ScheduleError
from ..frontend import Definition
from ..ir.signature import Kind
from ..ir.stmt import Alloc, Loop, Program, Store
from ..ir.walk import find
from ..pipeline import Options
from ..schedule.analysis.conflicts import uses
from ..schedule.labels import fused_from, labelled
from ..schedule.steps.nests import labels, routes
from . import LoopHandle, Schedule


def automatic_steps(
    stages: Mapping[str, Program], definition: Definition, options: Options, kinds: tuple[Kind, ...]
) -> str:
    options = replace(options, steps=())
    s = Schedule(definition, options, kinds, lambda *_: None)
    kernel = _identifier(stages["source"].name)
    example = "*args"
    with suppress(ScheduleError):
        if Schedule(definition, options, None, lambda *_: None)._nests() == s._nests():
            example = ""
    script = _Script(s, kernel, stages["plan"].inlined)
    for step in _steps(stages, s):
        script.step(*step)
    head = f"s = {kernel}.schedule({example})" + "  # those that were explained" * bool(example)
    return "\n".join([head, *script.calls, *script.lines, "tuned = s.build()"])


def _steps(stages: Mapping[str, Program], s: Schedule[None]) -> Iterator[tuple[Any, ...]]:
    def loop(label: str) -> LoopHandle:
        return LoopHandle(label, "")

    planned = stages["plan"].body.stmts
    loops = find(planned, Loop)
    # A stage whose loop has left a remark on another's has been fused into that.
    source = labelled(stages["source"].body).stmts
    scratch = {alloc.buffer for alloc in find(source, Alloc)}
    for use in reversed([*uses(source)]):
        if isinstance(store := use.access, Store) and store.buffer in scratch:
            sites = {each.site for each in use.loops}
            homes = (x for x in loops if x.site not in sites and sites & dict(x.remarks).keys())
            yield from (("compute_at", store.buffer.name, loop(x.label)) for x in [*homes][:1])
    for route in (route for top in planned for route in routes(top)):
        if not find(route[-1:], Loop)[1:]:
            order = list(dict.fromkeys(x for label in labels(route) for x in fused_from(label)))
            for nest in s._nests():
                now = [label for label in nest if label in order]
                moved = [at for at, label in enumerate(now) if label != order[at]]
                if moved and len(now) == len(order):
                    yield "reorder", *map(loop, order[moved[0] : moved[-1] + 1])
                    break
    for label in dict.fromkeys(each.label for each in loops):
        if len(parts := fused_from(label)) > 1:
            yield "fuse", *map(loop, parts)
    chunked = (x for x in find(stages["threads"].body.stmts, Loop) if x.threads)
    shared = (find(x.body.stmts, Loop)[0].label for x in chunked)
    yield from dict.fromkeys(("parallel", loop(label)) for label in shared)
    yield from dict.fromkeys(("unroll", loop(x.label), x.jam) for x in loops if x.jam > 1)
    yield from dict.fromkeys(("vectorize", loop(x.label), x.lanes) for x in loops if x.lanes > 1)


class _Script:
    """Lines of Python. The calls of `loops` come first, and name only nests that steps use."""

    def __init__(self, s: Schedule[None], kernel: str, inlined: Iterable[str]) -> None:
        self.s, self.taken = s, {"s", "tuned", "args", kernel}
        self.variables: dict[LoopHandle, str] = {}
        self.calls: list[str] = []
        self.lines: list[str] = []
        for name in inlined:
            self.step("inline", name)
        self.calls, self.lines = self.lines, []
        self.nests = {name: s.loops(name) for name in s.computed()}

    def declare(self, loop: LoopHandle) -> bool:
        if loop not in self.variables:
            for name in [name for name, loops in self.nests.items() if loop in loops][:1]:
                targets = ", ".join(map(self.variable, self.nests[name]))
                targets = targets if len(self.nests[name]) > 1 else f"({targets},)"
                self.calls.append(f"{targets} = s.loops({_literal(name)})")
        return loop in self.variables

    def variable(self, loop: LoopHandle) -> str:
        if loop not in self.variables:
            name = _identifier(loop.name.removesuffix(".fused"))
            numbered = (name + f"_{n + 1}" * bool(n) for n in range(len(self.taken) + 1))
            self.variables[loop] = next(each for each in numbered if each not in self.taken)
            self.taken.add(self.variables[loop])
        return self.variables[loop]

    def step(self, name: str, *args: Any) -> None:
        with suppress(ScheduleError):
            if all(self.declare(arg) for arg in args if isinstance(arg, LoopHandle)):
                made = getattr(self.s, name)(*args)
                texts = (self.variables.get(arg) or _literal(arg) for arg in args)
                call = f"s.{name}({', '.join(texts)})"
                self.lines.append(f"{self.variable(made)} = {call}" if made else call)


def _literal(value: object) -> str:
    """As `repr`, but with the usual double quotes if the text allows."""
    return f'"{value}"' if isinstance(value, str) and value.isidentifier() else repr(value)


def _identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name)
    return name if name.isidentifier() and not keyword.iskeyword(name) else "loop"
