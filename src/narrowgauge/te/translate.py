"""Translates stages into loops, leaving the meaning of each operation to the front end."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..frontend import arrays, join, library
from ..frontend.builder import Builder
from ..frontend.join import State
from ..frontend.numbers import convert, integer, truth
from ..frontend.values import Value, View
from ..ir import expr as ir
from ..ir.stmt import Block, Loop, Note
from .nodes import (
    Call,
    Checked,
    Constant,
    Convert,
    Element,
    Expr,
    First,
    Fold,
    Pick,
    Select,
    Variable,
)
from .origin import Origin
from .tensors import Tensor, is_one


class Scope:
    """One block of the IR, and the expressions whose values are at hand in it."""

    def __init__(self, b: Builder, views: dict[Tensor, View], values: dict[Expr, Value]) -> None:
        self.b, self.views, self.values = b, views, values

    def inner(self, bindings: Mapping[Any, ir.Expr]) -> "Scope":
        # An axis may be reduced again inside a reduction over it.
        kept = {e: value for e, value in self.values.items() if e.free.isdisjoint(bindings)}
        return Scope(self.b, self.views, kept | dict(bindings))

    @contextmanager
    def about(self, subject: object, origin: Origin | None = None) -> Iterator[None]:
        places = self.b.places
        (outer,) = places
        assert isinstance(outer, Origin)
        places[0] = (origin or outer)._replace(subject=subject)
        yield
        places[0] = outer

    def value(self, e: Expr) -> Value:
        if e not in self.values:
            with self.about(e):
                self.values[e] = self._translate(e)
        return self.values[e]

    def value_as(self, e: Expr, model: Expr) -> ir.Expr:
        return convert(self.b, self.value(e), model.type.value)

    def _translate(self, e: Expr) -> Value:
        b = self.b
        match e, e.operands:
            case Constant(), _:
                number = ir.Const(e.value, e.type.value)
                return b.may_overflow(number) if e.type.is_int else number
            case Element(), subscripts:
                view = self.views[e.tensor]
                key = tuple(map(self.value, subscripts))
                return convert(b, arrays.subscript(b, view, key, view.buffer.name), e.type.value)
            case Call(), _:
                return self._call(e)
            case Convert(), (x,):
                if e.conversion:
                    return library.HANDLERS[e.conversion](b, self.value(x), str(e.type))
                return convert(b, self.value(x), e.type)
            case Select(), (condition, *arms):
                then, orelse = (partial(self._arm, arm, e) for arm in arms)
                return join.choose(b, truth(b, self.value(condition)), then, orelse)
            case Fold(), _:
                return self._fold(e)
            case Pick(), (fold,):
                return self.value(fold)[e.slot]
            case First(), (start, term):
                return self.inner({e.axis: integer(b, self.value(start))}).value(term)
            case Checked(), (condition, result):
                b.check(self.value(condition), ValueError, e.message)
                return self.value(result)
        raise AssertionError(f"`{e}` is not bound")

    def _arm(self, arm: Expr, select: Expr) -> ir.Expr:
        return self.inner({}).value_as(arm, select)

    def _call(self, e: Call) -> ir.Expr:
        b, operands = self.b, [self.value(operand) for operand in e.operands]
        # Integers are exact in an operator even if its result is a float, as that of `/` is.
        if e.function not in library.INFIX or any(x.type.is_float for x in operands):
            pairs = zip(operands, e.takes, strict=True)
            operands = [convert(b, x, t) if t.kind in ("float", "bfloat") else x for x, t in pairs]
        result = library.HANDLERS[e.function](b, *operands)
        if result.type.is_float and not e.type.is_float:
            b.reject(f"`{e}` of integers is not an integer; convert with `.astype` first")
        return convert(b, result, e.type.value)

    def _fold(self, e: Fold) -> tuple[ir.Expr, ...]:
        b = self.b
        # A schedule finds a stage's reduce loops by what they carry.
        names = [b.site.function + f".{at}" * bool(at) for at in range(len(e.carried))]

        def state_of(scope: Scope, values: Sequence[Expr]) -> State:
            return dict(zip(names, map(scope.value_as, values, e.carried), strict=True))

        def iteration(scope: Scope, state: State) -> State:
            scope = scope.inner({var: state[n] for var, n in zip(e.carried, names, strict=True)})
            if e.where is None:
                return state_of(scope, e.updates)
            taken = truth(b, scope.value(e.where))
            return join.branch(
                b, taken, lambda: state_of(scope.inner({}), e.updates), lambda: state
            )

        start, stop = (integer(b, self.value(end)) for end in e.operands[:2])
        entry = state_of(self, e.inits)
        always = e.updates if e.where is None else [e.where]
        scope = self.ahead(always, {e.axis, *e.carried}, start < stop)
        return tuple(map(scope.loop(e.axis, start, stop, entry, iteration).__getitem__, names))

    def loop(
        self,
        index: Variable,
        start: ir.Expr,
        stop: ir.Expr,
        entry: State,
        body: Callable[["Scope", State], State],
    ) -> State:
        b, counter = self.b, ir.Var(index.name, role="index")
        # A stage's loops share a line, and `explain` tells loops apart by their sites.
        site = b.site._replace(function=f"{b.site.function}.{index.name}")

        def iteration(state: State) -> tuple[State, ir.Expr]:
            if b.notes:
                b.emit(Note(index.name, counter, b.site))
            return body(self.inner({index: counter}), state), ir.FALSE

        header = Loop(counter, start, stop, Block(), site)
        return join.loop(b, header, list(entry), entry, iteration)

    def ahead(self, roots: Iterable[Expr], changing: set[Variable], runs: ir.Expr) -> "Scope":
        """A scope for loops, with the reductions that are the same in each iteration at hand.

        Those are evaluated only if `runs`, as they may raise, and so are of no use after the loops.
        """
        scope = self.inner({})
        for e in _invariant_reductions(roots, changing):
            if e not in scope.values:
                scope.values[e] = scope._only_if(ir.op("likely", runs), e)
        return scope

    def _only_if(self, condition: ir.Expr, e: Expr) -> Value:
        def nothing() -> Value:
            if isinstance(e, Fold):
                return tuple(ir.zero(var.type.value) for var in e.carried)
            return ir.zero(e.type.value)

        return join.choose(self.b, condition, lambda: self.inner({}).value(e), nothing)

    def stage(self, tensor: Tensor) -> None:
        view, body = self.views[tensor], tensor.body
        assert body is not None

        def nest(depth: int, scope: Scope, _: State) -> State:
            if depth == tensor.ndim:
                index = tuple(map(scope.value, tensor.axes))
                element = View(view.buffer, index, ())
                arrays.assign(self.b, element, scope.value(body), view.buffer.name)
                return {}
            if not all(map(is_one, tensor.shape[depth:])):
                runs = ir.all_of(extent > 0 for extent in view.shape[depth:])
                scope = scope.ahead([body], {*tensor.axes[depth:]}, runs)
            rest = partial(nest, depth + 1)
            return scope.loop(tensor.axes[depth], ir.ZERO, view.shape[depth], {}, rest)

        with self.about(body, tensor.origin.within(view.buffer.name)):
            nest(0, self.inner({}), {})


def _invariant_reductions(roots: Iterable[Expr], changing: set[Variable]) -> Iterator[Expr]:
    """The reductions that the roots are sure to evaluate, and that use none of `changing`."""
    seen: set[Expr] = set()

    def visit(e: Expr, unbound: set[Variable]) -> Iterator[Expr]:
        if not e.has_loop or e in seen:
            return
        seen.add(e)
        if isinstance(e, Fold | Checked) and e.free.isdisjoint(unbound):
            yield e
            return
        for operand in e.operands[: 1 if isinstance(e, Select) else None]:
            yield from visit(operand, unbound | {e.axis} if isinstance(e, First) else unbound)

    for root in roots:
        yield from visit(root, changing)
