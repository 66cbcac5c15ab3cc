"""Merges the values that reach one point along several paths.

A *form* is what values must share to merge: a number's type, a tuple's length, a view's buffer.
What differs between them is a flat list of numbers, which an `If` or a `Loop` hands on.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..ir.expr import TRUE, ZERO, Const, Expr, Var, between, select, zero
from ..ir.stmt import Alloc, Block, Buffer, If, Loop
from ..ir.types import BOOL, INT, Type
from ..ir.walk import bound_in, find
from .builder import Builder, Draft
from .numbers import common_type, convert, parts
from .values import Axis, Choice, Complex, Maybe, Record, Value, View, describe

State = dict[str, Value]
_MAX_PARTS = 8  # of one array, in a choice; a loop that slices it anew would add them for ever
ABSENT = object()  # the value, and the form, of a name that a path has not assigned


@dataclass(frozen=True)
class _Views:
    """Views of one buffer along the same axes, if `movable`; otherwise just the ones listed."""

    views: tuple[View, ...]
    movable: bool = False


@dataclass(frozen=True)
class _Optional:
    form: Any


@dataclass(frozen=True)
class _Items:
    forms: tuple[Any, ...]
    naming: tuple[tuple[str, ...], frozenset[type]]


@dataclass(frozen=True)
class _Parts:
    """Of a complex number."""

    type: Type


def _form(value: Value) -> Any:
    match value:
        case Expr():
            return value.type
        case Complex():
            return _Parts(value.real.type)
        case tuple():
            return _Items(tuple(map(_form, value)), Record.naming(value))
        case View():
            return _Views((value,))
        case Choice():
            return _Views(value.views)
        case Maybe():
            return _Optional(_form(value.value))
    return value


def _unify(b: Builder, name: str, form: Any, value: Value) -> Any:
    """A form that covers `form` and `value`."""
    if value is ABSENT or isinstance(value, Maybe) or isinstance(form, _Optional) or form is ABSENT:
        form = form.form if isinstance(form, _Optional) else form
        value = value.value if isinstance(value, Maybe) else value
        if form is ABSENT:
            return ABSENT if value is ABSENT else _Optional(_form(value))
        return _Optional(form if value is ABSENT else _unify(b, name, form, value))
    match form, value:
        case Type(), Expr():
            return form if form == value.type else common_type(form, value.type)
        case (((Type() as type) | _Parts(type)), Expr() | Complex()):
            other = (value.real if isinstance(value, Complex) else value).type
            return _Parts(parts(b, zero(type), zero(other))[0].type)
        case _Items(forms, (fields, classes)), tuple() if len(forms) == len(value):
            forms = tuple(_unify(b, name, f, v) for f, v in zip(forms, value, strict=True))
            names, theirs = Record.naming(value)
            return _Items(forms, (fields if names == fields else (), classes | theirs))
        case _Views((view,), movable), View() if _skeleton(view) == _skeleton(value):
            return _Views((view,), movable or view != value)
        case _Views(views, False), View() | Choice():
            views = tuple(dict.fromkeys(views + _form(value).views))
            if max(Counter(view.buffer for view in views).values()) > _MAX_PARTS:
                b.reject(f"`{name}` may be too many different arrays; copy into one, with `[:] =`")
            return _Views(views)
    if form is value or (isinstance(form, str) and form == value):
        return form
    what = "the result" if name.startswith("$") else f"`{name}`"
    b.reject(
        f"{what} is {describe(value)} on one path and something else on another; use two names"
    )


def _skeleton(view: View) -> tuple[Buffer, list[int], int]:
    return view.buffer, [axis.along for axis in view.axes], len(view.folds)


def _types(form: Any) -> list[Type]:
    match form:
        case Type():
            return [form]
        case _Parts(type):
            return [type, type]
        case _Items(forms):
            return [type for inner in forms for type in _types(inner)]
        case _Views(views, movable):
            return [INT] * (len(views[0].numbers) if movable else len(views) > 1)
        case _Optional(inner):
            return [BOOL, *_types(inner)]
    return []


def _flatten(b: Builder, name: str, form: Any, value: Value) -> list[Expr]:
    match form:
        case Type():
            if form.is_float and value.type.is_int and not isinstance(value, Const):
                # Python would keep the integer. A float stands in for it only where it can.
                exact = between(-(1 << 53), b.exact(value), 1 << 53)
                message = "is a float on another path, and so cannot hold the integer "
                b.check(exact, OverflowError, f"`{name.lstrip('$')}` ", message, value)
            return [b.exact(convert(b, value, form))]
        case _Parts(type):
            return [convert(b, part, type) for part in parts(b, value)]
        case _Items(forms):
            return [e for f, v in zip(forms, value, strict=True) for e in _flatten(b, name, f, v)]
        case _Views(_, True):
            return list(value.numbers)
        case _Views(views) if len(views) > 1:
            if isinstance(value, View):
                return [Const(views.index(value))]
            which: Expr = ZERO
            for at, view in enumerate(value.views):
                which = select(value.which.eq(at), Const(views.index(view)), which)
            return [which]
        case _Optional(inner):
            if value is ABSENT:
                return list(map(zero, _types(form)))
            if isinstance(value, Maybe):
                return [value.assigned, *_flatten(b, name, inner, value.value)]
            return [TRUE, *_flatten(b, name, inner, value)]
    return []


def _rebuild(form: Any, numbers: Iterator[Expr]) -> Value:
    match form:
        case Type():
            return next(numbers)
        case _Parts():
            return Complex(next(numbers), next(numbers))
        case _Items(forms, naming):
            return Record.of([_rebuild(inner, numbers) for inner in forms], *naming)
        case _Views((view,), True):
            origin = tuple(next(numbers) for _ in view.origin)
            axes = tuple(Axis(axis.along, next(numbers), next(numbers)) for axis in view.axes)
            folds = tuple(next(numbers) for _ in view.folds)
            return replace(view, origin=origin, axes=axes, folds=folds)
        case _Views(views):
            return Choice(next(numbers), views) if len(views) > 1 else views[0]
        case _Optional(inner):
            assigned = next(numbers)
            return Maybe(_rebuild(inner, numbers), assigned)
    return form


def _let_out(b: Builder, name: str, form: Any, inner: set[Var | Buffer]) -> Any:
    """`form`, made to mention nothing that exists only inside the block that is left."""
    match form:
        case _Items(forms, naming):
            return _Items(tuple(_let_out(b, name, part, inner) for part in forms), naming)
        case _Optional(part):
            return _Optional(_let_out(b, name, part, inner))
        case _Views(views) if any(view.buffer in inner for view in views):
            b.reject(
                f"`{name.lstrip('$')}` is allocated inside a branch or a loop and used outside it; "
                "allocate it before, and fill it here"
            )
        case _Views(views) if any(e.free & inner for view in views for e in view.numbers):
            if len(views) > 1:
                b.reject(f"`{name}` is a row or slice of different arrays; choose the array first")
            return _Views(views, movable=True)
    return form


def _local_to(*drafts: Draft) -> set[Var | Buffer]:
    stmts = [stmt for draft in drafts for stmt in draft.stmts]
    return {*bound_in(stmts), *(alloc.buffer for alloc in find(stmts, Alloc))}


class _Forms:
    """The forms of some named values."""

    def __init__(self, b: Builder, forms: dict[str, Any]) -> None:
        self.b, self.forms = b, forms

    def covering(self, state: State, inner: set[Var | Buffer]) -> "_Forms":
        b, forms = self.b, self.forms
        merged = {name: _unify(b, name, forms[name], state.get(name, ABSENT)) for name in forms}
        return _Forms(b, {name: _let_out(b, name, form, inner) for name, form in merged.items()})

    def flatten(self, state: State) -> tuple[Expr, ...]:
        each = (_flatten(self.b, n, form, state.get(n, ABSENT)) for n, form in self.forms.items())
        return tuple(e for numbers in each for e in numbers)

    def variables(self) -> tuple[Var, ...]:
        pairs = ((name, type) for name, form in self.forms.items() for type in _types(form))
        return tuple(self.b.variable(name.lstrip("$"), type) for name, type in pairs)

    def rebuild(self, numbers: tuple[Expr, ...]) -> State:
        stream = iter(numbers)
        return {n: _rebuild(form, stream) for n, form in self.forms.items() if form is not ABSENT}


def branch(
    b: Builder, condition: Expr, then: Callable[[], State], orelse: Callable[[], State]
) -> State:
    """Emits an `If`, and merges the states in which its two paths end."""
    if isinstance(condition, Const):
        return then() if condition.value else orelse()
    with b.writing() as first:
        left = then()
    with b.writing() as second:
        right = orelse()
    same = {name: value for name, value in left.items() if right.get(name, ABSENT) is value}
    differing = sorted((left.keys() | right.keys()) - same.keys())
    forms = _Forms(b, {name: _form(left.get(name, ABSENT)) for name in differing})
    forms = forms.covering(right, _local_to(first, second))
    with b.writing(first):
        firsts = forms.flatten(left)
    with b.writing(second):
        seconds = forms.flatten(right)
    results = forms.variables()
    yes, no = Block(tuple(first.stmts), firsts), Block(tuple(second.stmts), seconds)
    b.emit(If(condition, yes, no, results))
    agreed = (
        x if x is y and not x.free else r for x, y, r in zip(firsts, seconds, results, strict=True)
    )
    return same | forms.rebuild(tuple(agreed))


def choose(
    b: Builder, condition: Expr, then: Callable[[], Value], orelse: Callable[[], Value]
) -> Value:
    """`then() if condition else orelse()`."""
    return branch(b, condition, lambda: {"$value": then()}, lambda: {"$value": orelse()})["$value"]


def among(b: Builder, choice: Choice, use: Callable[[View], Value], first: int = 0) -> Value:
    """`use` of whichever array is chosen."""
    this = partial(use, choice.views[first])
    if first == len(choice.views) - 1:
        return this()
    return choose(b, choice.which.eq(first), this, partial(among, b, choice, use, first + 1))


def loop(
    b: Builder,
    header: Loop,
    names: list[str],
    entry: State,
    body: Callable[[State], tuple[State, Expr]],
) -> State:
    """Emits `header` with a body, and gives the values of `names` after it.

    `body` takes their values at the start of an iteration, and gives those at its end and whether
    the loop stops there. It runs again until the forms settle, as when 0 grows into a float sum.
    """
    forms = _Forms(b, {name: _form(entry.get(name, ABSENT)) for name in names})
    while True:
        carried = forms.variables()
        with b.writing() as draft:
            end, until = body(forms.rebuild(carried))
        wider = forms.covering(end, _local_to(draft) | {header.var, *carried})
        if wider.forms == forms.forms:
            break
        forms = wider
    with b.writing(draft):
        updates = forms.flatten(end)
    inits, results = forms.flatten(entry), forms.variables()
    block = Block(tuple(draft.stmts), updates)
    b.emit(replace(header, body=block, carried=carried, inits=inits, results=results, until=until))
    return forms.rebuild(results)
