"""A kernel's results as parameters in C."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

from ..ir.expr import Const, Expr, Op
from ..ir.results import ArrayResult, ComplexResult, Result
from ..ir.stmt import Alloc, Array, Return
from ..ir.types import BOOL, FLOAT32, FLOAT64, INT64, UINT64, Type
from ..ir.walk import find, written_regions
from .parameters import Call
from .spelling import passed_as
from .variants import Variant


class Number(NamedTuple):
    at: int  # among the values of the `Return`
    type: Type


class View(NamedTuple):
    """Its numbers are given by their places among the values of the `Return`."""

    owner: Array | Alloc
    origin: tuple[int, ...]
    axes: tuple[tuple[int, int, int], ...]  # the owner's axis, and then a step and an extent


class Output(NamedTuple):
    """One number or array of the result."""

    name: str
    type: Type  # of an array's elements
    rank: int | None  # if it is an array
    is_const: bool
    parts: tuple[Number | View, ...]  # what each `return` has for it


def results_of(call: Call, variants: Sequence[Variant]) -> list[Output]:
    forms = [dict(_parts(call, form, "result", count())) for form in call.translation.results]
    if any(form.keys() != forms[0].keys() for form in forms):
        raise TypeError("C needs each `return` of a kernel to give a tuple of the same shape")
    exact = next(variant for variant in variants if not variant.program.hopeful)
    returns = find(exact.program.body.stmts, Return)
    names = forms[0] if forms else {}
    return [_output(call, name, tuple(form[name] for form in forms), returns) for name in names]


def returned_allocations(call: Call) -> list[Alloc]:
    return [alloc for alloc in find(call.program.body.stmts, Alloc) if alloc.returned]


def _parts(
    call: Call, form: Result, name: str, places: Iterator[int]
) -> Iterator[tuple[str, Number | View]]:
    if isinstance(form, Type):
        yield name, Number(next(places), form)
    elif isinstance(form, ComplexResult):
        for part in ("real", "imag"):
            yield from _parts(call, form.part, f"{name}.{part}", places)
    elif isinstance(form, ArrayResult):
        owners: Sequence[Array | Alloc] = returned_allocations(call)
        if form.argument is not None:
            before = call.translation.kinds[: form.argument]
            owners = [call.program.arrays[sum(not isinstance(kind, Type) for kind in before)]]
        owner = next(owner for owner in owners if owner.buffer.name == form.name)
        rank = len(owner.shape if isinstance(owner, Alloc) else owner.buffer.strides)
        origin = tuple(islice(places, rank))
        yield (
            name,
            View(owner, origin, tuple((at, next(places), next(places)) for at in form.along)),
        )
    elif form is not None:
        for at, item in enumerate(form):
            yield from _parts(call, item, f"{name}[{at}]", places)


def _output(
    call: Call, name: str, parts: tuple[Number | View, ...], returns: Sequence[Return]
) -> Output:
    views = [part for part in parts if isinstance(part, View)]
    if views:
        kinds = {(view.owner.buffer.dtype, len(view.axes)) for view in views}
        if len(views) < len(parts) or len(kinds) > 1:
            raise TypeError(f"C needs `{name}` to have one dtype and rank in each `return`")
        written = written_regions(call.program.body.stmts)
        given = (view.owner.buffer for view in views if isinstance(view.owner, Array))
        is_const = any(buffer.region not in written for buffer in given)
        return Output(name, *kinds.pop(), is_const, parts)
    numbers = [part for part in parts if isinstance(part, Number)]
    types = {passed_as(number.type) for number in numbers}
    if any(type.is_float for type in types):
        return Output(name, FLOAT32 if types == {FLOAT32} else FLOAT64, None, False, parts)
    values = [stmt.values[numbers[stmt.number].at] for stmt in returns]
    integer = UINT64 if any(map(_needs_unsigned, values)) else INT64
    return Output(name, BOOL if types == {BOOL} else integer, None, False, parts)


def _needs_unsigned(e: Expr) -> bool:
    """Whether a returned integer is never negative, and can pass int64 in an ordinary launch."""
    if isinstance(e, Const):
        return e.value > INT64.limits[1]
    return isinstance(e, Op) and e.name == "resize" and e.args[0].type == UINT64
