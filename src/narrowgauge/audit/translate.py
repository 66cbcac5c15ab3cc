"""Walks a kernel's TTIR, through its branches, loops and calls, and notes every `Use`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from ..ir.expr import TRUE, Const, Expr, Index, Var, ceildiv, maximum, select
from ..ir.types import BOOL
from . import memory
from .graph import Base, Carried, Final, Graph, Repetition, Use
from .reductions import reduction
from .tensors import Tensor
from .ttir import Kind, Operation, Place, Region, entry
from .values import Spot, Value, anywhere, lane, pure, type_of

_HARMLESS = {"tt.assert", "tt.print", "llvm.intr.assume", "gpu.barrier", "ttg.barrier"}
# Their networks are too large to follow, and all that matters is that they move elements about.
_SORTS = tuple(f"triton.language.standard.{name}__" for name in ("sort", "topk", "bitonic_merge"))
_MOST_VIEWS = 32  # of one carried block; a loop that shuffles it could ask for ever more


@dataclass(frozen=True)
class _Scope:
    values: dict[str, Value]
    conditions: tuple[Expr, ...]
    caller: Place
    loop: Repetition | None = None
    counters: tuple[Var, ...] = ()
    silent: bool = False  # its uses are noted in another walk

    def given(self, *conditions: Expr) -> "_Scope":
        return replace(self, conditions=self.conditions + conditions)

    def silenced(self) -> "_Scope":
        return replace(self, silent=True)


def translate(
    functions: dict[str, Operation],
    arguments: Sequence[Tensor | int | None],
    grid: tuple[int, ...],
    library: str,
) -> Graph:
    """The graph of one launch. `library` is the folder of Triton's own source."""
    kernel = next(iter(functions.values()))
    assert kernel.place
    walker = _Walker(functions, grid, library)
    graph, spot = walker.graph, Spot(walker.graph, kernel.place)
    values = []
    for (_, kind), given in zip(entry(kernel.regions[0]).arguments, arguments, strict=True):
        e: Expr
        if isinstance(given, Tensor):
            graph.tensors.append(given)
            e = graph.define(Base(given))
        elif given is None or not kind.bits:
            e = spot.unknown(kind, [])
        elif kind.bits == 1:
            e = Const(bool(given), BOOL)
        else:
            e = spot.arithmetic("argument", kind.bits, Const(given))
        values.append(Value.uniform(kind, e))
    walker.region(kernel.regions[0], values, _Scope({}, (), kernel.place))
    while walker.pending:
        walker.pending.pop()()
    return graph


class _Walker:
    def __init__(self, functions: dict[str, Operation], grid: tuple[int, ...], library: str):
        self.functions, self.grid, self.library = functions, grid, library
        self.graph = Graph()
        self.program_ids = [lane(n, f"program_id({axis})") for axis, n in enumerate(grid)]
        self.lane = cache(lambda axis, extent: lane(extent, f"lane[{axis}]"))
        self.pending: list[Callable[[], None]] = []  # what must wait for the end of a loop's body

    def region(
        self, region: Region, args: list[Value], scope: _Scope, label: str = ""
    ) -> list[Value]:
        """Walks from one block to the region's end, and gives what is handed on there."""
        if not region:
            return []
        block = region[label] if label else entry(region)
        names = [name for name, _ in block.arguments]
        scope = replace(scope, values=scope.values | dict(zip(names, args, strict=True)))
        *body, last = block.operations
        for operation in body:
            results = self.operation(operation, scope)
            scope.values.update(zip(operation.results, results, strict=True))
        handed = [scope.values[name] for name in last.operands]
        if last.name == "cf.br":
            return self.region(region, handed, scope, last.successors[0])
        if last.name != "cf.cond_br":
            return handed
        cut = 1 + last.numbers("operandSegmentSizes")[1]
        yes = partial(self.region, region, handed[1:cut], label=last.successors[0])
        no = partial(self.region, region, handed[cut:], label=last.successors[1])
        return self.branch(handed[0], yes, no, scope, self.spot(last, scope))

    def spot(self, operation: Operation, scope: _Scope) -> Spot:
        place = operation.place
        if place is None or place.file.startswith(self.library):
            return Spot(self.graph, scope.caller, True, scope.counters)
        return Spot(self.graph, place, False, scope.counters)

    def lanes(self, shape: tuple[int, ...]) -> Index:
        return tuple(self.lane(axis, extent) for axis, extent in enumerate(shape))

    def note(self, scope: _Scope, *uses: Use) -> None:
        if not scope.silent:
            self.graph.uses += (
                replace(u, conditions=scope.conditions + u.conditions) for u in uses
            )

    def operation(self, operation: Operation, scope: _Scope) -> list[Value]:
        args = [scope.values[name] for name in operation.operands]
        spot = self.spot(operation, scope)
        self.graph.budget.spend()
        match operation.name:
            case "tt.get_program_id":
                number = self.program_ids[operation.numbers("axis")[0]]
                return [Value.uniform(operation.kinds[0], number)]
            case "tt.get_num_programs":
                count = Const(self.grid[operation.numbers("axis")[0]])
                return [Value.uniform(operation.kinds[0], count)]
            case "tt.call" if operation.symbol("callee").startswith(_SORTS):
                return [Value(operation.kinds[0], lambda _: anywhere(args[0], "data"))]
            case "tt.call":
                body = self.functions[operation.symbol("callee")].regions[0]
                return self.region(body, args, replace(scope, values={}, caller=spot.place))
            case "scf.if":
                yes, no = (partial(self.region, region, []) for region in operation.regions)
                return self.branch(args[0], yes, no, scope, spot)
            case "scf.for":
                return self.counted(operation, args, scope, spot)
            case "scf.while":
                return self.repeated(operation, args, scope, spot)
            case "tt.reduce" | "tt.scan":
                function = partial(self.region, operation.regions[0], scope=scope.silenced())
                results, uses = reduction(operation, args, function, spot)
                self.note(scope, *uses)
                return results
            case name if name in memory.OPERATIONS:
                results, uses = memory.access(operation, args, spot, self.lanes)
                self.note(scope, *uses)
                return results
            case "arith.select" | "arith.uitofp" if args[0].kind.bits == 1:
                if type_of(operation.kinds[0]).is_float:  # else it is followed where it leads
                    mask = args[0].at(self.lanes(args[0].kind.shape))
                    self.note(scope, Use("mask", mask, (), spot.place, indices_only=True))
            case name if _has_unknown_effect(operation, args):
                self.graph.unmodelled.append((name, spot.place))
        return [pure(operation, at, args, spot) for at in range(len(operation.kinds))]

    def branch(
        self,
        test: Value,
        yes: Callable[[_Scope], list[Value]],
        no: Callable[[_Scope], list[Value]],
        scope: _Scope,
        spot: Spot,
    ) -> list[Value]:
        def either(a: Value, b: Value) -> Value:
            return Value(a.kind, lambda index: select(condition, a.at(index), b.at(index)))

        condition = test.at(())
        self.note(scope, Use("mask", condition, (), spot.place, indices_only=True))
        return list(map(either, yes(scope.given(condition)), no(scope.given(~condition))))

    def enter(self, scope: _Scope, spot: Spot) -> tuple[Repetition, _Scope]:
        counter = Var(f"iteration of line {spot.place.line}", role="index", limits=(0, 1 << 63))
        self.graph.loops.append(loop := Repetition(counter, scope.loop, spot.place, TRUE))
        return loop, replace(scope, loop=loop, counters=(*scope.counters, counter))

    def carry(
        self, loop: Repetition, inits: list[Value], updates: list[Value], spot: Spot
    ) -> tuple[list[Value], list[Value]]:
        """The values inside a loop and after it. `updates` is filled once the body is walked."""
        views = [0] * len(inits)

        def carried(at: int, index: Index) -> Expr:
            views[at] += 1
            if views[at] > _MOST_VIEWS:
                return spot.unknown(inits[at].kind, [], "a block that a loop rearranges")
            var = Var("carried", type_of(inits[at].kind))
            loop.finals[var] = self.graph.define(Final(loop, var), var.type)

            def define() -> None:
                self.graph.definitions[var] = Carried(
                    loop, inits[at].at(index), updates[at].at(index)
                )

            self.pending.append(define)
            return var

        def final(value: Value, index: Index) -> Expr:
            return loop.finals.get(var := value.at(index), var)

        inside = [Value(init.kind, partial(carried, at)) for at, init in enumerate(inits)]
        return inside, [Value(value.kind, partial(final, value)) for value in inside]

    def counted(
        self, operation: Operation, args: list[Value], scope: _Scope, spot: Spot
    ) -> list[Value]:
        kind, updates = args[0].kind, list[Value]()
        start, stop, step = (spot.read(arg.at(()), kind.bits) for arg in args[:3])
        self.note(scope, *(Use("loop bound", e, (), spot.place) for e in (start, stop, step)))
        loop, inner = self.enter(scope, spot)
        position = start + loop.counter * step
        loop.condition, loop.trips = position < stop, maximum(ceildiv(stop - start, step), 0)
        inner = inner.given(loop.condition)
        loop.inside = inner.conditions
        # The machine steps before it tests, so the value after the last must fit too.
        following = spot.arithmetic("range", kind.bits, position + step, position, step)
        self.note(inner, Use("loop bound", spot.read(following, kind.bits), (), spot.place))
        carried, finals = self.carry(loop, args[3:], updates, spot)
        updates += self.region(
            operation.regions[0], [Value.uniform(kind, position), *carried], inner
        )
        return finals

    def repeated(
        self, operation: Operation, args: list[Value], scope: _Scope, spot: Spot
    ) -> list[Value]:
        """A `while`. Its test is made once before the loop, and then after each iteration."""
        test, body = operation.regions

        def tested(state: list[Value], where: _Scope) -> tuple[Expr, list[Value]]:
            condition, *handed = self.region(test, state, where)
            self.note(where, Use("loop bound", condition.at(()), (), spot.place))
            return condition.at(()), handed

        first, _ = tested(args, scope)
        loop, inner = self.enter(scope, spot)
        updates = list[Value]()
        flag = Kind((), "i1")
        (*carried, running), (*finals, _) = self.carry(
            loop, [*args, Value.uniform(flag, TRUE)], updates, spot
        )
        loop.condition, handed = tested(carried, inner.silenced())
        loop.running = running.at(())
        inner = inner.given(first, loop.running, loop.condition)
        loop.inside = inner.conditions
        updates += self.region(body, handed, inner)
        tested(updates, inner)
        updates.append(Value.uniform(flag, loop.running & loop.condition))
        return tested(finals, scope.silenced())[1]


def _has_unknown_effect(operation: Operation, args: list[Value]) -> bool:
    """Whether an operation that nothing else has claimed may touch memory."""
    if operation.name in _HARMLESS:
        return False
    kinds = [arg.kind for arg in args]
    if any(kind.is_pointer for kind in kinds) and operation.name != "tt.ptr_to_int":
        is_foreign = "inline_asm" in operation.name or "extern" in operation.name
        return is_foreign or not any(kind.is_pointer for kind in operation.kinds)
    return (
        not operation.results or bool(operation.regions) or operation.attribute("pure") == "false"
    )
