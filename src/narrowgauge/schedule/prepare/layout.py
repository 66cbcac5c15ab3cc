"""Turns what the launch shows of strides and overlap into facts that the guard upholds."""

from dataclasses import replace
from itertools import combinations

from ...arith.launch import Launch
from ...arith.poly import Poly
from ...ir.expr import Const, Expr, Op, all_of, maximum, minimum, product, rewriter
from ...ir.stmt import Array, Buffer, Program, row_major
from ...ir.types import BOOL
from ...ir.walk import map_expressions, with_buffers, written_regions
from .staging import stage_outputs

_SHUFFLED = 4  # up to this stride, vectors are loaded whole and shuffled


def settle_layout(program: Program, launch: Launch) -> Program:
    """Gives each argument its strides and its region, and merges those that are one array."""
    arrays = [
        replace(array, buffer=replace(array.buffer, strides=_strides(array, launch)))
        for array in program.arrays
    ]
    stored = written_regions(program.body.stmts)
    written = {at for at, array in enumerate(arrays) if array.buffer.region in stored}
    twin, regions = list(range(len(arrays))), [array.buffer.region for array in arrays]
    for (i, a), (j, b) in combinations(enumerate(arrays), 2):
        apart = f"{a.buffer.name} and {b.buffer.name} do not overlap"
        if written & {i, j} and not launch.require(_apart(a, b), apart):
            regions = [regions[i] if region is regions[j] else region for region in regions]
            if twin[j] == j and _is_same(a, b, launch):
                twin[j] = twin[i]
    tangled = {twin[at] for at in sorted(written) if not _is_one_to_one(arrays[at], launch)}
    for at, array in enumerate(arrays):
        buffer = replace(array.buffer, region=regions[at], tangled=at in tangled)
        arrays[at] = replace(array, buffer=buffer)
    region_of: dict[Expr, object] = {array.address: array.buffer.region for array in arrays}

    def overlap(e: Expr) -> Expr:
        if isinstance(e, Op) and e.name == "overlap":
            if e.args[0] is e.args[1]:
                return Const(any(a.address is e.args[0] and a.buffer.tangled for a in arrays), BOOL)
            return Const(region_of[e.args[0]] is region_of[e.args[1]], BOOL)
        return e

    buffers = {old.buffer: arrays[twin[at]].buffer for at, old in enumerate(program.arrays)}
    body = stage_outputs(program.body, buffers) if program.functional else program.body
    body = map_expressions(with_buffers(body, buffers), rewriter(overlap, {}))
    return replace(program, arrays=tuple(arrays), body=body)


def _shape(buffer: Buffer) -> tuple[Expr, ...]:
    assert buffer.shape is not None
    return buffer.shape


def _strides(array: Array, launch: Launch) -> tuple[Expr, ...]:
    """The smallest strides become constants. The others keep their sign."""
    if array.contiguous:
        return row_major(_shape(array.buffer))

    closest = min((abs(v) for v in map(launch.value, array.buffer.strides) if v), default=0)

    def settled(extent: Expr, stride: Expr) -> Expr:
        value = launch.value(stride)
        if abs(value) <= 1 or abs(value) == closest <= _SHUFFLED:
            return Const(value) if launch.require(stride.eq(value) | (extent <= 1)) else stride
        if launch.target.variants:  # a launch with a smaller stride can have one of its own
            launch.require((stride > 1 if value > 0 else stride < -1) | (extent <= 1))
        launch.wish([[Poly.of(stride if value > 0 else -stride)]], any_cap=True)
        return stride

    return tuple(map(settled, _shape(array.buffer), array.buffer.strides))


def span(array: Array) -> tuple[Expr, Expr]:
    """The first byte of an array, and the one after its last."""
    buffer = array.buffer
    if array.contiguous:
        return array.address, array.address + product(_shape(buffer)) * buffer.unit
    low: Expr = array.address
    high = low + buffer.dtype.size
    for extent, stride in zip(_shape(buffer), buffer.strides, strict=True):
        reach = maximum(extent - 1, 0) * stride * buffer.unit
        low, high = low + minimum(reach, 0), high + maximum(reach, 0)
    return low, high


def _apart(a: Array, b: Array) -> Expr:
    (a_low, a_high), (b_low, b_high) = span(a), span(b)
    return (a_high <= b_low) | (b_high <= a_low)


def _is_same(a: Array, b: Array, launch: Launch) -> bool:
    """Whether each subscript names the same element in both, as in `add(x, y, out=x)`."""
    kinds = {(x.buffer.dtype, x.buffer.unit, len(x.buffer.strides)) for x in (a, b)}
    ours, theirs = ((x.address, *_shape(x.buffer), *x.buffer.strides) for x in (a, b))
    same = f"{a.buffer.name} and {b.buffer.name} are the same array"
    return len(kinds) == 1 and launch.require(all_of(map(Expr.eq, ours, theirs)), same)


def _is_one_to_one(array: Array, launch: Launch) -> bool:
    """Whether each axis steps past all that the axes with smaller strides reach."""
    if array.contiguous:
        return True
    buffer = array.buffer
    axes = zip(_shape(buffer), (maximum(s, -s) for s in buffer.strides), strict=True)
    reach: Expr = Const(buffer.dtype.size // buffer.unit)
    steps = []
    for extent, size in sorted(axes, key=lambda axis: launch.value(axis[1])):
        steps.append((extent <= 1) | (reach <= size))
        reach += maximum(extent - 1, 0) * size
    return launch.require(all_of(steps), f"{buffer.name} does not overlap itself")
