"""Constant intervals: the quick, coarse half of the range analysis."""

import math
from typing import Any

from ..ir.expr import Op
from ..ir.types import word_limits

Interval = tuple[Any, Any]  # inclusive integer ends, or infinities
ANYTHING: Interval = (-math.inf, math.inf)
_HUGE = 1 << 400  # ends past this become infinite, which keeps long products cheap


def meet(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def hull(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def inside(a: Interval, b: Interval) -> bool:
    return bool(b[0] <= a[0] and a[1] <= b[1])


def magnitude(a: Interval) -> Any:
    return max(abs(a[0]), abs(a[1]))


def multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return _tame(min(corners), max(corners))


def _tame(low: Any, high: Any) -> Interval:
    return (
        -math.inf if low < -_HUGE else min(low, _HUGE),
        math.inf if high > _HUGE else max(high, -_HUGE),
    )


def _floordiv(a: Interval, b: Interval) -> Interval:
    if b[0] < 0 or math.inf in (magnitude(a), b[1]):
        return (0 if a[0] >= 0 and b[0] >= 0 else -magnitude(a)), magnitude(a)
    # Division by zero yields garbage that nothing reads, so it may count as division by one.
    corners = [x // max(y, 1) for x in a for y in b]
    return min(corners), max(corners)


def _mod(a: Interval, b: Interval) -> Interval:
    low, high = min(b[0] + 1, 0), max(b[1] - 1, 0)
    return (low, min(high, a[1])) if a[0] >= 0 and b[0] >= 0 else (low, high)


def _bitwise(name: str, a: Interval, b: Interval) -> Interval:
    if name == "and" and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    low, high = hull(a, b)
    if math.inf in (-low, high):
        return ANYTHING
    # In two's complement the result needs no more bits than its widest operand.
    top = 1 << max(high, ~low, 0).bit_length()
    return (0 if low >= 0 else -top), top - 1


def transfer(e: Op, args: list[Interval]) -> Interval:
    """The interval of an integer operation, from those of its integer operands."""
    match e.name, args:
        case "add", [a, b]:
            return _tame(a[0] + b[0], a[1] + b[1])
        case "sub", [a, b]:
            return _tame(a[0] - b[1], a[1] - b[0])
        case "mul", [a, b]:
            low, high = multiply(a, b)
            return (max(low, 0) if e.args[0] is e.args[1] else low), high
        case "floordiv", [a, b]:
            return _floordiv(a, b)
        case "mod", [a, b]:
            return _mod(a, b)
        case "min", [a, b]:
            return min(a[0], b[0]), min(a[1], b[1])
        case "max", [a, b]:
            is_abs = e.args[1] in (-e.args[0], ~e.args[0])
            return max(a[0], b[0], 0 if is_abs else a[0]), max(a[1], b[1])
        case "and" | "or" | "xor", [a, b]:
            return _bitwise(e.name, a, b)
        case "shl" | "shr", [a, b]:
            least, most = (1 << min(max(places, 0), 64) for places in b)
            return (multiply if e.name == "shl" else _floordiv)(a, (least, most))
        case "select", [a, b]:
            return hull(a, b)
        case "wrap", [a]:
            return a if inside(a, e.tag.limits) else e.tag.limits
        case "from_end", [_, extent]:
            return 0, max(extent[1] - 1, 0)
        case "dot4", _:
            return -(1 << 31), (1 << 31) - 1
        case "bit_count", _:
            return 0, 64
        case "cast", _:  # from a boolean, or from a float that was checked to fit the tag
            if not e.args[0].type.is_float:
                return 0, 1
            return e.tag.limits if e.tag else word_limits(64)
        case "bits", _:
            half = 1 << e.args[0].type.bits - 1
            return -half, half - 1
        case "iota", _:
            return 0, e.tag - 1
        case "shuffle", [a, b]:
            return hull(a, b)
    return ANYTHING
