"""A kernel's arguments and results, and all that the later stages get from a front end."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import CompileError
from ..ir.dtypes import plain_array
from ..ir.expr import Expr, Var
from ..ir.results import MAX_VALUES, ArrayResult, ComplexResult, Result
from ..ir.signature import ArrayKind, Kind, Several, Static, geometry
from ..ir.stmt import Alloc, Array, Block, Buffer, Fault, Program, Return, Site, Stmt
from ..ir.types import INT64, UINT64, Type, integer
from ..ir.walk import map_statements
from ..target import MAX_THREADS
from .builder import Builder
from .limits import MAX_ARGUMENTS, check_shape
from .source import Watch
from .tables import with_contents
from .values import Complex, Record, Value, View, describe


class Translation(NamedTuple):
    program: Program
    names: list[str]  # of the flattened arguments
    kinds: list[ArrayKind | Type]
    captured: list[np.ndarray]  # global arrays: the last of the arguments
    faults: list[Fault]
    results: list[Result]  # one for each `return`
    watches: list[Watch]
    file: str
    lines: Sequence[int]  # of the file, for `explain` to list


@dataclass
class Interface:
    b: Builder
    names: list[str] = field(default_factory=list)
    kinds: list[ArrayKind | Type] = field(default_factory=list)
    inputs: list[Var] = field(default_factory=list)
    arrays: list[Array] = field(default_factory=list)
    positions: dict[Buffer, int] = field(default_factory=dict)
    captured: list[np.ndarray] = field(default_factory=list)
    views: dict[int, tuple[np.ndarray, View]] = field(default_factory=dict)  # of those, by `id`
    results: list[Result] = field(default_factory=list)
    returned: set[Buffer] = field(default_factory=set)

    def parameter(self, name: str, kind: Kind) -> Value:
        if isinstance(kind, Static):
            return kind.value
        if isinstance(kind, Several):
            items = [self.parameter(f"{name}[{at}]", item) for at, item in enumerate(kind.kinds)]
            return Record.of(items, kind.fields, {kind.own_class})
        if len(self.names) == MAX_ARGUMENTS:
            raise CompileError(
                f"`{name}` is past the limit of {MAX_ARGUMENTS} arrays and numbers that a kernel "
                "takes, in tuples or as globals; stack them into one array"
            )
        self.names.append(name)
        self.kinds.append(kind)
        low, high = integer(self.b.word).limits
        if isinstance(kind, Type):
            # Guards compute in signed words, so an integer beyond those counts as data.
            role = "launch" if kind == INT64 else "data"
            limits = UINT64.limits if kind == UINT64 else (low, high)
            self.inputs.append(Var(name, kind.value, role, limits))
            return self.inputs[-1]
        axes = range(kind.ndim)
        address = Var(f"{name}.address", role="launch", limits=(0, INT64.limits[1]))
        shape = tuple(Var(f"{name}.shape[{k}]", role="launch", limits=(0, high)) for k in axes)
        strides = tuple(Var(f"{name}.stride[{k}]", role="launch", limits=(low, high)) for k in axes)
        buffer = Buffer(name, kind.dtype, kind.unit, shape, strides)
        self.inputs += [address, *shape, *strides]
        self.arrays.append(Array(buffer, address, kind.layout == "contiguous"))
        self.positions[buffer], self.b.addresses[buffer] = len(self.names) - 1, address
        if kind.layout == "contiguous":
            self.b.contiguous.add(buffer)
        return View.whole(buffer, shape)

    def with_shape(self, whole: View, shape: tuple[Expr, ...]) -> View:
        """An argument, known from now on by extents that have been checked to equal its own."""
        old, new = whole.buffer, replace(whole.buffer, shape=shape)
        self.arrays = [replace(a, buffer=new) if a.buffer is old else a for a in self.arrays]
        self.positions[new], self.b.addresses[new] = self.positions[old], self.b.addresses[old]
        return View.whole(new, shape)

    def capture(self, array: np.ndarray) -> View:
        if id(array) not in self.views:
            try:
                self.captured.append(plain_array(array))
                kind, _ = geometry(self.captured[-1])
            except TypeError as error:
                self.b.reject(str(error))
            self.views[id(array)] = array, self.parameter(self.b.text, kind)
        return self.views[id(array)][1]

    def deliver(self, value: Value) -> None:
        numbers: list[Expr] = []

        def shape_of(part: Value) -> Any:
            if isinstance(part, Expr):
                numbers.append(self.b.exact(part))
                return part.type
            if isinstance(part, Complex):
                numbers.extend((part.real, part.imag))
                return ComplexResult(part.real.type)
            if isinstance(part, tuple):
                return [shape_of(item) for item in part]
            if isinstance(part, View):
                numbers.extend(part.numbers)
                self.returned.add(part.buffer)
                along = tuple(axis.along for axis in part.axes)
                return ArrayResult(self.positions.get(part.buffer), part.buffer.name, along)
            if part is not None:
                self.b.reject(f"cannot return {describe(part)}; return numbers, arrays or tuples")
            return None

        if value is not None:
            self.results.append(shape_of(value))
            if len(numbers) > MAX_VALUES:
                self.b.reject(f"a kernel returns at most {MAX_VALUES} numbers; return an array")
            self.b.emit(Return(len(self.results) - 1, tuple(numbers)))

    def finish(
        self, name: str, file: str, lines: Sequence[int], functional: bool = False
    ) -> Translation:
        def mark(stmt: Stmt) -> list[Stmt]:
            if isinstance(stmt, Alloc) and stmt.buffer in self.returned:
                return [replace(stmt, returned=True)]
            return [stmt]

        b = self.b
        check_shape(
            body := Block(tuple(b.draft.stmts)), Site(file, min(lines, default=0), name, "")
        )
        body = map_statements(body, mark)
        threads = Var("threads", role="launch", limits=(1, MAX_THREADS))
        arrays = with_contents(b, self.arrays, self.views.values())
        program = Program(name, (*self.inputs, threads), arrays, body, functional=functional)
        watches = list({(id(watch.holder), watch.key): watch for watch in b.watches}.values())
        return Translation(
            program,
            self.names,
            self.kinds,
            self.captured,
            b.faults,
            self.results,
            watches,
            file,
            lines,
        )
