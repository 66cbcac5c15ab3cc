"""The `Schedule`: a list of steps, which each variant of a kernel replays on its own IR."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from ..arith.simplify import simplify
from ..errors import ScheduleError
from ..frontend import Definition
from ..ir.signature import Kind
from ..ir.stmt import Loop, Store
from ..ir.walk import accesses, find
from ..lock import compiling
from ..pipeline import Options
from ..schedule.labels import Step, stem
from ..schedule.steps import Setting, replay
from ..schedule.steps.nests import labels, routes
from ..schedule.steps.setting import the_loop
from .draft import WORD, draft
from .kinds import guess_kinds
from .listing import listing

K = TypeVar("K")
AXES = tuple(f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz")
_MOST_LANES = 256
_LARGEST_FACTOR = 1 << 62


@dataclass(frozen=True)
class LoopHandle:
    """Stands for a loop in a schedule's steps."""

    label: str
    name: str = field(compare=False)

    def __repr__(self) -> str:
        return f"<loop {self.name}>"


class Schedule(Generic[K]):
    """Rearranges a kernel's loops. No step changes its results or its errors.

    A step that would raises `ScheduleError`, and leaves the schedule as it was. Print a schedule
    to see its loops.
    """

    def __init__(
        self,
        definition: Definition,
        options: Options,
        kinds: Sequence[Kind] | None,
        make: Callable[[Definition, Options], K],
    ) -> None:
        self._definition, self._options, self._make = definition, options, make
        parameters = definition.signature.parameters
        with compiling():
            named = (
                guess_kinds(definition, WORD)
                if kinds is None
                else dict(zip(parameters, kinds, strict=True))
            )
            self._program, facts = draft(definition, named)
            self._setting = Setting.of(self._program, facts, options.strict)
            self._body = replay(self._program.body, options.steps, self._setting)

    def __str__(self) -> str:
        with compiling():
            program = replace(self._program, body=simplify(self._body, self._setting.facts))
            return listing(program, list(self._definition.signature.parameters))

    __repr__ = __str__

    def build(self) -> K:
        """A kernel with the steps so far. The one that this schedule came from does not change."""
        return self._make(self._definition, self._options)

    def loops(self, name: str) -> tuple[LoopHandle, ...]:
        """The loops around the stores to an array, outermost first.

        For the name of a variable, those around its updates. A tensor's include its reduce axes.
        """

        found = [x for x in find(self._body.stmts, Loop) if stem(self._name(name)) in _computed(x)]
        if not found:
            choices = ", ".join(self.computed()) or "nothing"
            raise ScheduleError(f"no loop computes `{name}`; this kernel's loops compute {choices}")
        return tuple(map(self._handle, _outermost_first(found)))

    def computed(self) -> list[str]:
        """The names that `loops` takes: those of arrays, and then those of variables."""
        arrays = {store.buffer.name for store in find(self._body.stmts, Store)}
        names = (name for loop in find(self._body.stmts, Loop) for name in _computed(loop))
        return sorted(dict.fromkeys(names), key=lambda name: name not in arrays)

    def split(self, loop: LoopHandle, factor: int | Sequence[int | None]) -> tuple[LoopHandle, ...]:
        """Makes an outer loop, and an inner one of `factor` iterations. They need not divide.

        A list gives each new loop's length, with None for the one that takes the rest.
        """
        sizes = list(factor) if isinstance(factor, Sequence) else [None, factor]
        if sum(size is None for size in sizes) != 1 or len(sizes) < 2:
            raise ScheduleError(f"split: {factor!r} is not a factor, or lengths with one None")
        label, rest = _label(loop), sizes.index(None)
        steps, outer, inner = [], [], list[str]()
        for size in sizes[:rest]:
            steps.append(Step("split", (label, _count(size, "split"), True)))
            outer.append(f"{label}.outer")
            label += ".inner"
        for size in sizes[:rest:-1]:
            steps.append(Step("split", (label, _count(size, "split"), False)))
            inner.insert(0, f"{label}.inner")
            label += ".outer"
        self._take(*steps)
        return tuple(map(self._handle, (*outer, label, *inner)))

    def fuse(self, *loops: LoopHandle) -> LoopHandle:
        """Makes one loop of several, each directly inside the one before."""
        if not loops:
            raise ScheduleError("fuse: it needs some loops")
        (label, *others), steps = map(_label, loops), []
        for other in others:
            steps.append(Step("fuse", (label, other)))
            label = f"({label} {other})"
        self._take(*steps)
        return self._handle(label)

    def reorder(self, *loops: LoopHandle) -> None:
        """Puts loops of one nest in this order, outermost first. Its other loops stay in place."""
        if len({*map(_label, loops)}) < len(loops):
            raise ScheduleError("reorder: a loop is given twice")
        self._take(Step("reorder", tuple(map(_label, loops))))

    def bind(self, loop: LoopHandle, axis: str) -> None:
        """Runs a loop along an axis of a GPU's blocks or threads, such as "blockIdx.x"."""
        if axis not in AXES:
            raise ScheduleError(f"bind: {axis!r} is not one of {', '.join(AXES)}")
        self._take(Step("bind", (_label(loop), axis)))

    def parallel(self, loop: LoopHandle) -> None:
        """Shares a loop's iterations among the CPU's threads."""
        self._take(Step("parallel", (_label(loop),)))

    def vectorize(self, loop: LoopHandle, lanes: int | None = None) -> None:
        """Runs a loop of any length in vectors. The loops inside it run all lanes in step."""
        if lanes is not None:
            lanes = _count(lanes, "vectorize")
            if lanes.bit_count() != 1 or not 2 <= lanes <= _MOST_LANES:
                raise ScheduleError(
                    f"vectorize: lanes must be a power of two from 2 to {_MOST_LANES}"
                )
        self._take(Step("vectorize", (_label(loop), lanes)))

    def unroll(self, loop: LoopHandle, factor: int | None = None) -> None:
        """Writes out each iteration of a loop of constant length, or `factor` at a time of any.

        With a factor, independent iterations also share the loops inside them.
        """
        self._take(
            Step("unroll", (_label(loop), None if factor is None else _count(factor, "unroll")))
        )

    def inline(self, name: str) -> None:
        """Computes each element of an intermediate array where it is read."""
        self._take(Step("inline", (self._name(name),)))

    def compute_at(self, name: str, loop: LoopHandle) -> None:
        """Makes each iteration of a loop compute what it reads of an intermediate array."""
        self._take(Step("compute_at", (self._name(name), _label(loop))))

    def cache_read(self, name: str, loop: LoopHandle | None = None) -> str:
        """Reads an array from a copy: of what an iteration of `loop` needs, or else of it all.

        Gives the name of the copy.
        """
        cache = self._unused(f"{self._name(name)}.cache")
        self._take(
            Step("cache_read", (self._name(name), cache, None if loop is None else _label(loop)))
        )
        return cache

    def cache_write(self, name: str, loop: LoopHandle | None = None) -> str:
        """Writes to a buffer, which goes to the array after each iteration of `loop`, or once.

        Gives the name of the buffer.
        """
        cache = self._unused(f"{self._name(name)}.cache")
        self._take(
            Step("cache_write", (self._name(name), cache, None if loop is None else _label(loop)))
        )
        return cache

    def rfactor(self, loop: LoopHandle) -> str:
        """Keeps a partial result for each iteration of a reduction's loop, and then combines them.

        Gives the name of the array of partial results.
        """
        carried = the_loop(self._body, _label(loop)).carried
        name = self._unused(f"{next((stem(var.name) for var in carried), loop.name)}.parts")
        self._take(Step("rfactor", (_label(loop), name)))
        return name

    def _nests(self) -> list[list[str]]:
        """The labels on the way to each loop."""
        return [labels(route) for top in self._body.stmts for route in routes(top)]

    def _take(self, *steps: Step) -> None:
        with compiling():
            self._body = replay(self._body, steps, self._setting)
        self._options = replace(self._options, steps=self._options.steps + steps)

    def _name(self, array: Any) -> str:
        """A tensor stands for the name that it has in its kernel."""
        names = getattr(self._definition, "names", {})
        if not isinstance(array, str) and array not in names:
            raise TypeError(
                f"expected the name of an array, or a tensor of this kernel, not {array!r}"
            )
        return names.get(array, array)

    def _handle(self, label: str) -> LoopHandle:
        return LoopHandle(label, the_loop(self._body, label).var.name)

    def _unused(self, name: str) -> str:
        taken = {arg for step in self._options.steps for arg in step.args}
        taken |= {access.buffer.name for access in accesses(self._body.stmts)}
        return next(
            x for n in range(len(taken) + 1) if (x := name + str(n + 1) * bool(n)) not in taken
        )


def _computed(loop: Loop) -> list[str]:
    """The arrays and variables that a loop changes. One with no label only runs checks."""
    names = [store.buffer.name for store in find([loop], Store)]
    names += (var.name for inner in find([loop], Loop) for var in inner.carried)
    return [stem(name) for name in names if loop.label and not name.startswith("$")]


def _outermost_first(loops: list[Loop]) -> list[str]:
    """Labels in the source's order, except that each follows those around any copy of its loop."""
    inside = {loop.label: set[str]() for loop in loops}
    labels = list(inside)
    for loop in loops:
        inside[loop.label].update(inner.label for inner in find(loop.body.stmts, Loop))
    order: list[str] = []
    while labels:
        first = next((x for x in labels if not any(x in inside[y] for y in labels)), labels[0])
        order.append(labels.pop(labels.index(first)))
    return order


def _label(loop: Any) -> str:
    if not isinstance(loop, LoopHandle):
        raise TypeError(f"expected a loop from `loops`, `split` or `fuse`, not {loop!r}")
    return loop.label


def _count(value: Any, step: str) -> int:
    if not 1 <= (count := operator.index(value)) <= _LARGEST_FACTOR:
        raise ScheduleError(f"{step}: a factor must be from 1 to 2^62, not {count}")
    return count
