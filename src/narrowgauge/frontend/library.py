"""The functions of Python, `math` and NumPy that kernels may call, and arrays' attributes."""

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from .. import intrinsics
from ..ir.expr import FALSE, TRUE, ZERO, Const, Expr, call, maximum, minimum, op, product, select
from ..ir.signature import dtype_of, numpy_dtype
from ..ir.types import BOOL, FLOAT64, INT, INT64, WEAK, Type
from . import arrays, prelude
from .builder import Builder
from .numbers import convert, integer, number, truth
from .operators import absolute, binary, compare, invert, negate, promoted
from .values import Record, Sequence, Value, View, describe

Handler = Callable[..., Value]  # takes the builder, then the call's arguments
HANDLERS: dict[Any, Handler] = {}


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _inlined(function: Callable[..., Any], b: Builder, *args: Value, **options: Value) -> Value:
    return b.inline(function, *args, **options)


def dtype(b: Builder, value: Value) -> Type:
    try:
        return dtype_of(value)
    except TypeError as error:
        b.reject(str(error) if isinstance(value, type | str) else "a dtype is needed here")


# Conversions


def cast(type: Type, b: Builder, x: Value = ZERO) -> Expr:
    if isinstance(x, str) and type.is_float and x.strip("+-").lower() in ("inf", "infinity", "nan"):
        return Const(float(x), type)
    return convert(b, number(b, x), type)


HANDLERS |= {int: partial(cast, INT), float: partial(cast, WEAK), bool: truth}
HANDLERS[operator.index] = integer


def _integer_dtype(b: Builder, value: Value) -> Type:
    if not (type := dtype(b, value)).is_int:
        b.reject(f"an integer dtype is needed here, not {type}")
    return type


@handles(intrinsics.wrap)
def _wrap(b: Builder, x: Value, dtype: Value) -> Expr:
    return op("wrap", convert(b, number(b, x), INT), tag=_integer_dtype(b, dtype))


@handles(intrinsics.saturate)
def _saturate(b: Builder, x: Value, dtype: Value) -> Expr:
    type = _integer_dtype(b, dtype)
    low, high = type.limits
    if not number(b, x).type.is_float:
        return minimum(maximum(integer(b, x), low), high)
    x = convert(b, x, x.type if x.type.bits > 16 else FLOAT64)
    # Both thresholds are zero or powers of two, so any float holds them.
    inside = select(x.eq(x), op("cast", x, type=INT, tag=type), 0)
    return select(x >= high + 1, high, select(x <= low, low, inside))


# Floats

_SAME_NAME = "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs".split()
_INVERSES = "sin cos tan sinh cosh tanh".split()
_TWO_ARGUMENTS = {"atan2", "pow", "copysign", "fmod", "hypot", "nextafter", "remainder"}


def _c_function(name: str, least: Type, b: Builder, *args: Value) -> Expr:
    """`least` is the type for integer arguments: Python's float in `math`, float64 in NumPy."""
    if len(args) != 1 + (name in _TWO_ARGUMENTS):
        b.reject(f"`{name}` takes {'two numbers' if name in _TWO_ARGUMENTS else 'one number'}")
    numbers = promoted(b, *args)
    if numbers[0].type in (INT, WEAK) and not b.in_prelude:
        numbers = [convert(b, x, least) for x in numbers]
    return call(name, *promoted(b, *numbers, least=WEAK))


for _name in (*_SAME_NAME, "copysign", "fmod", "hypot", "nextafter"):
    HANDLERS[getattr(math, _name)] = partial(_c_function, _name, WEAK)
    HANDLERS[getattr(np, _name)] = partial(_c_function, _name, FLOAT64)
for _name in (*_INVERSES, "tan2"):
    HANDLERS[getattr(math, "a" + _name)] = partial(_c_function, "a" + _name, WEAK)
    HANDLERS[getattr(np, "arc" + _name)] = partial(_c_function, "a" + _name, FLOAT64)
for _name in ("erf", "erfc", "lgamma", "pow", "remainder"):
    HANDLERS[getattr(math, _name)] = partial(_c_function, _name, WEAK)
HANDLERS[math.gamma] = partial(_c_function, "tgamma", WEAK)
HANDLERS[np.log] = partial(_c_function, "log", FLOAT64)
HANDLERS[np.rint] = partial(_c_function, "roundeven", FLOAT64)


@handles(math.log)
def _log(b: Builder, x: Value, base: Value = None) -> Value:
    result = _c_function("log", WEAK, b, x)
    return result if base is None else binary(b, "/", result, _log(b, base))


@handles(math.hypot)
def _hypot(b: Builder, first: Value, *rest: Value) -> Expr:
    return reduce(partial(_c_function, "hypot", WEAK, b), rest, _c_function("fabs", WEAK, b, first))


@handles(math.ldexp, np.ldexp)
def _ldexp(b: Builder, x: Value, places: Value) -> Expr:
    (x,), places = promoted(b, x, least=WEAK), minimum(maximum(integer(b, places), -3000), 3000)
    # In three steps, as 2^places may not be a float even where the result is.
    result, third = convert(b, x, WEAK), places // 3
    for part in (third, third, places - 2 * third):
        result *= op("bits", (part + 1023) * 2**52, type=WEAK)
    return convert(b, result, x.type)


@handles(math.modf)
def _modf(b: Builder, x: Value) -> Value:
    (x,) = promoted(b, x, least=WEAK)
    whole = call("trunc", x)
    return call("copysign", select(whole.eq(x), 0.0, x - whole), x), whole


def _rounding(name: str, to_integer: bool, b: Builder, x: Value) -> Expr:
    if not number(b, x).type.is_float:
        return convert(b, x, INT)
    return convert(b, call(name, x), INT) if to_integer else _c_function(name, FLOAT64, b, x)


for _name in ("floor", "ceil", "trunc"):
    HANDLERS[getattr(math, _name)] = partial(_rounding, _name, True)
    HANDLERS[getattr(np, _name)] = partial(_rounding, _name, False)


def _round(to_integer: bool, b: Builder, x: Value, ndigits: Value = None) -> Expr:
    if ndigits is None:
        return _rounding("roundeven", to_integer, b, x)
    if not isinstance(digits := integer(b, ndigits), Const) or abs(digits.value) > 18:
        b.reject("`round` needs a constant number of digits, from -18 to 18")
    (x,), scale = promoted(b, x), 10 ** abs(digits.value)
    if x.type.is_float:
        if digits.value < 0:
            return call("roundeven", x / scale) * scale
        return select(call("fabs", x * scale) < math.inf, call("roundeven", x * scale) / scale, x)
    if digits.value >= 0:
        return x
    tens, rest = b.exact(x) // scale, x % scale
    return b.may_overflow((tens + select(2 * rest + tens % 2 > scale, 1, 0)) * scale)


HANDLERS |= {round: partial(_round, True), np.round: partial(_round, False)}
HANDLERS[np.around] = HANDLERS[np.round]


def _test(on_integers: Expr, test: Callable[[Expr], Expr], b: Builder, x: Value) -> Expr:
    return test(x) if number(b, x).type.is_float else on_integers


for _module in (math, np):
    HANDLERS[_module.isnan] = partial(_test, FALSE, lambda x: ~x.eq(x))
    HANDLERS[_module.isinf] = partial(_test, FALSE, lambda x: call("fabs", x).eq(math.inf))
    HANDLERS[_module.isfinite] = partial(_test, TRUE, lambda x: call("fabs", x) < math.inf)
    HANDLERS[_module.degrees] = lambda b, x: binary(b, "*", x, Const(180 / math.pi, WEAK))
    HANDLERS[_module.radians] = lambda b, x: binary(b, "*", x, Const(math.pi / 180, WEAK))
    HANDLERS[_module.gcd] = lambda b, x, y: b.inline(prelude.gcd, integer(b, x), integer(b, y))
    HANDLERS[_module.lcm] = lambda b, x, y: b.inline(prelude.lcm, integer(b, x), integer(b, y))
HANDLERS |= {np.rad2deg: HANDLERS[np.degrees], np.deg2rad: HANDLERS[np.radians]}
HANDLERS[np.signbit] = lambda b, x: op("bits", convert(b, number(b, x), WEAK), type=INT) < 0
for _function in (math.isqrt, math.factorial, math.comb, math.isclose, np.sign, np.logaddexp):
    HANDLERS[_function] = partial(_inlined, getattr(prelude, _function.__name__))

# Operators under other names


def _operator(apply: Handler, symbol: str, b: Builder, x: Value, y: Value) -> Value:
    return apply(b, symbol, x, y)


_ARITHMETIC = {
    np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.floor_divide: "//",
    np.mod: "%", np.power: "**", np.bitwise_and: "&", np.bitwise_or: "|", np.bitwise_xor: "^",
    np.left_shift: "<<", np.right_shift: ">>",
}  # fmt: skip
INFIX: dict[Any, str] = {
    **_ARITHMETIC, np.less: "<", np.less_equal: "<=", np.greater: ">", np.greater_equal: ">=",
    np.equal: "==", np.not_equal: "!=",
}  # fmt: skip
for _ufunc, _symbol in INFIX.items():
    HANDLERS[_ufunc] = partial(_operator, binary if _ufunc in _ARITHMETIC else compare, _symbol)
HANDLERS |= {
    abs: absolute,
    np.abs: absolute,
    np.negative: negate,
    np.invert: invert,
    np.square: lambda b, x: binary(b, "*", x, x),
    np.logical_not: lambda b, x: ~truth(b, x),
    np.logical_and: lambda b, x, y: truth(b, x) & truth(b, y),
    np.logical_or: lambda b, x, y: truth(b, x) | truth(b, y),
    np.logical_xor: lambda b, x, y: truth(b, x) ^ truth(b, y),
    np.where: lambda b, c, x, y: select(truth(b, c), *map(b.exact, promoted(b, x, y))),
    np.bitwise_count: lambda b, x: op("bit_count", absolute(b, integer(b, x))),
    divmod: lambda b, x, y: (binary(b, "//", x, y), binary(b, "%", x, y)),
}


@handles(pow)
def _pow(b: Builder, base: Value, exp: Value, mod: Value = None) -> Value:
    if mod is None:
        return binary(b, "**", base, exp)
    return b.inline(prelude.power_modulo, *(integer(b, x) for x in (base, exp, mod)))


def _extreme(name: str, nan: str, b: Builder, first: Value, second: Value) -> Expr:
    """`nan` says which NaN is the result: the "first" only, as in Python, "any" or "both"."""
    x, y = map(b.exact, promoted(b, first, second))
    if x.type.is_int:
        return op(name, x, y)
    takes_second = y < x if name == "min" else y > x
    if nan != "first":
        takes_second |= ~y.eq(y) if nan == "any" else ~x.eq(x)
    return select(takes_second, y, x)


def _fold(combine: Any, b: Builder, items: Value) -> Value:
    if isinstance(items, tuple) and items:
        return reduce(partial(HANDLERS[combine], b), items)
    items = arrays.sequence(b, items)
    b.check(items.start < items.stop, ValueError, "an empty sequence has no minimum or maximum")
    return b.inline(prelude.fold, combine, items.at(ZERO), items)


def _min_or_max(name: str, b: Builder, first: Value, *rest: Value) -> Value:
    if not rest:
        return _fold(getattr(builtins, name), b, first)
    return reduce(partial(_extreme, name, "first", b), rest, first)


for _name in ("min", "max"):
    HANDLERS[getattr(builtins, _name)] = partial(_min_or_max, _name)
    HANDLERS[getattr(np, _name + "imum")] = partial(_extreme, _name, "any")
    HANDLERS[getattr(np, "f" + _name)] = partial(_extreme, _name, "both")
HANDLERS[np.clip] = lambda b, x, low, high: _extreme(
    "min", "any", b, _extreme("max", "any", b, x, low), high
)

# Sequences

HANDLERS |= {range: arrays.counting, intrinsics.prange: partial(arrays.counting, promised=True)}


@handles(len)
def _len(b: Builder, items: Value) -> Expr:
    if isinstance(items, tuple):
        return Const(len(items))
    if isinstance(items, View) and items.axes:
        return items.shape[0]
    items = arrays.sequence(b, items)
    return b.may_overflow(maximum(items.stop - items.start, 0))


@handles(enumerate)
def _enumerate(b: Builder, iterable: Value, start: Value = ZERO) -> Sequence:
    items, first = arrays.sequence(b, iterable), integer(b, start)

    def item(at: Expr) -> Value:
        return b.may_overflow(at + first), items.at(at)

    return Sequence(ZERO, items.stop - items.start, item, items.promised)


@handles(zip)
def _zip(b: Builder, first: Value, *rest: Value, strict: Value = FALSE) -> Sequence:
    parts = [arrays.sequence(b, items) for items in (first, *rest)]
    lengths = [_len(b, items) for items in (first, *rest)]
    for length in lengths[1:]:
        agree = ~truth(b, strict) | length.eq(lengths[0])
        b.check(agree, ValueError, "zip() was given lengths ", lengths[0], " and ", length)
    return Sequence(ZERO, reduce(minimum, lengths), lambda at: tuple(p.at(at) for p in parts))


@handles(reversed)
def _reversed(b: Builder, iterable: Value) -> Sequence:
    items = arrays.sequence(b, iterable)
    return Sequence(ZERO, items.stop - items.start, lambda at: items.item(items.stop - 1 - at))


@handles(np.ndindex)
def _ndindex(b: Builder, *shape: Value) -> Sequence:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return arrays.subscripts(integer(b, extent) for extent in extents)


def _flat(b: Builder, items: Value) -> Value:
    return arrays.elements(b, items) if isinstance(items, View) else items


@handles(np.dot)
def _dot(b: Builder, x: Value, y: Value) -> Value:
    if not all(isinstance(v, View) and len(v.axes) == 1 for v in (x, y)):
        b.reject("`np.dot` takes two 1-D arrays here; write the loops for more axes")
    return b.inline(prelude.dot, x, y)


for _plain, _numpy, _written in (
    (sum, np.sum, prelude.total),
    (math.prod, np.prod, prelude.product),
    (any, np.any, prelude.any_of),
    (all, np.all, prelude.all_of),
):
    HANDLERS[_plain] = partial(_inlined, _written)
    HANDLERS[_numpy] = partial(lambda plain, b, x: HANDLERS[plain](b, _flat(b, x)), _plain)
HANDLERS[np.min] = lambda b, x: _fold(np.minimum, b, _flat(b, x))
HANDLERS[np.max] = lambda b, x: _fold(np.maximum, b, _flat(b, x))
HANDLERS[np.argmin] = lambda b, x: b.inline(prelude.position, _flat(b, x), HANDLERS[np.min](b, x))
HANDLERS[np.argmax] = lambda b, x: b.inline(prelude.position, _flat(b, x), HANDLERS[np.max](b, x))
HANDLERS[np.mean] = lambda b, x: binary(b, "/", HANDLERS[np.sum](b, x), attribute(b, x, "size"))

# Scratch arrays


def _array(b: Builder, value: Value) -> View:
    if not isinstance(value, View):
        b.reject(f"an array is needed here, not {describe(value)}")
    return value


def _natural_dtype(b: Builder, value: Value) -> Type:
    while isinstance(value, tuple) and value:
        leaves = [item for item in value if isinstance(item, Expr)]
        value = promoted(b, *leaves)[0] if len(leaves) > 1 else value[0]
    type = number(b, value).type
    return {INT: INT64, WEAK: FLOAT64}.get(type, type)


def _new(fill: Value, b: Builder, shape: Value, dtype_: Value = None, **named: Value) -> View:
    chosen = named.pop("dtype", dtype_)
    if named:
        b.reject(
            f"the argument `{next(iter(named))}` is not supported; scratch arrays are row-major"
        )
    view = arrays.allocate(b, shape, FLOAT64 if chosen is None else dtype(b, chosen), fill is ZERO)
    if fill is not None and fill is not ZERO:
        arrays.assign(b, view, fill, b.text)
    return view


def _new_like(
    fill: Value, b: Builder, model: Value, dtype: Value = None, shape: Value = None
) -> View:
    view = _array(b, model)
    chosen = str(view.buffer.dtype) if dtype is None else dtype
    return _new(fill, b, view.shape if shape is None else shape, chosen)


for _name, _fill in (("empty", None), ("zeros", ZERO), ("ones", Const(1))):
    HANDLERS[getattr(np, _name)] = partial(_new, _fill)
    HANDLERS[getattr(np, _name + "_like")] = partial(_new_like, _fill)
HANDLERS[np.full_like] = lambda b, a, fill_value, dtype=None: _new_like(fill_value, b, a, dtype)
HANDLERS[np.copy] = lambda b, a: b.inline(prelude.copy, _array(b, a))


@handles(np.full)
def _full(b: Builder, shape: Value, fill_value: Value, dtype: Value = None) -> View:
    chosen = str(_natural_dtype(b, fill_value)) if dtype is None else dtype
    return _new(fill_value, b, shape, chosen)


@handles(np.array)
def _from_items(b: Builder, items: Value, dtype: Value = None) -> View:
    if isinstance(items, View):
        return _new_like(items, b, items, dtype)
    shape, inner = [], items
    while isinstance(inner, tuple) and inner:
        shape.append(Const(len(inner)))
        inner = inner[0]
    return _full(b, tuple(shape), items, dtype)


_ARRAY_METHODS = "sum prod min max argmin argmax mean any all dot copy".split()


class Method:
    """A handler with its first argument bound."""

    def __init__(self, handler: Handler, owner: Value) -> None:
        self.handler, self.owner = handler, owner


def attribute(b: Builder, value: Value, name: str) -> Value:
    match value, name:
        case View(), "shape":
            return value.shape
        case View(), "ndim":
            return Const(len(value.axes))
        case View(), "size":
            return product(value.shape)
        case View(), "dtype":
            return numpy_dtype(value.buffer.dtype)
        case View(), "itemsize":
            return Const(value.buffer.dtype.size)
        case View(), "T":
            return View(value.buffer, value.origin, value.axes[::-1])
        case View(), "flat":
            return arrays.elements(b, value)
        case View(), _ if name in _ARRAY_METHODS:
            return Method(HANDLERS[getattr(np, name)], value)
        case View(), "fill":
            return Method(lambda b, view, x: arrays.assign(b, view, x, view.buffer.name), value)
        case Expr(), "bit_count" if value.type != BOOL:
            return Method(HANDLERS[np.bitwise_count], value)
        case Expr(), "bit_length" if value.type != BOOL:
            return Method(lambda b, x: b.inline(prelude.bit_length, integer(b, x)), value)
        case Record(), _ if name in value.fields:
            return value[value.fields.index(name)]
    b.reject(f"`.{name}` of {describe(value)} is not supported; see docs/language.md for what is")
