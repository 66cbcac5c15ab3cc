"""Finds what an operator or a call does, and brings Python's objects into a kernel."""

import ast
import inspect
from collections.abc import Hashable
from functools import partial
from inspect import Parameter, Signature
from types import FunctionType
from typing import Any

import numpy as np

from ..ir.expr import Const
from ..ir.signature import complex_parts, scalar_kind
from ..ir.types import BOOL
from ..tuples import own_class, stored
from . import complexes, library, operators, prelude
from .arrays import from_items, kept
from .builder import Builder
from .formulas import mapped
from .records import check_plain, is_list, member
from .values import Complex, Record, Value, describe, is_array

FIXED_MODULES = ("builtins", "math", "cmath", "numpy", "narrowgauge", "operator", "ml_dtypes")
ON_DTYPES = (np.dtype, np.iinfo, np.finfo)  # called while compiling
# Each operator's symbol, and the name of its special method.
_BINARY: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("+", "add"), ast.Sub: ("-", "sub"), ast.Mult: ("*", "mul"), ast.Mod: ("%", "mod"),
    ast.Div: ("/", "truediv"), ast.FloorDiv: ("//", "floordiv"), ast.Pow: ("**", "pow"),
    ast.LShift: ("<<", "lshift"), ast.RShift: (">>", "rshift"), ast.BitAnd: ("&", "and"),
    ast.BitOr: ("|", "or"), ast.BitXor: ("^", "xor"), ast.MatMult: ("@", "matmul"),
}  # fmt: skip
_COMPARISONS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Lt: ("<", "lt"), ast.LtE: ("<=", "le"), ast.Gt: (">", "gt"), ast.GtE: (">=", "ge"),
    ast.Eq: ("==", "eq"), ast.NotEq: ("!=", "ne"),
}  # fmt: skip
_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_OF_OBJECTS = {ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"}
_UNARY: dict[type[ast.AST], tuple[Any, str]] = {
    ast.USub: (complexes.negate, "neg"),
    ast.UAdd: (complexes.positive, "pos"),
    ast.Invert: (operators.invert, "invert"),
}
_REMEDIES = {
    "print": "return the values, or write them to an array",
    "random": "pass in an array of random numbers, or hash a counter",
    "list": "use a tuple, or an array from `np.empty` and a count",
}


def operate(b: Builder, operator: Any, *operands: Value, in_place: bool = False) -> Value:
    """An operator of Python's syntax, on numbers, arrays or named tuples that define it."""
    if operator in _OF_OBJECTS:
        return operators.compare(b, _OF_OBJECTS[operator], *operands)
    symbol, name = _UNARY.get(operator) or (_BINARY | _COMPARISONS)[operator]
    if in_place and is_list(b, operands[0]):
        b.reject(f"a list cannot be changed; make another, as in `a = a {symbol} b`")
    tries = [(name, operands), (_MIRRORS.get(name, "r" + name), operands[::-1])]
    for special, (first, *rest) in [("i" + name, operands)] * in_place + tries:
        if isinstance(first, Record) and (method := member(b, first, f"__{special}__")):
            return call(b, method, [first, *rest], {})
    if operator is ast.MatMult:
        return library.called(b, np.matmul, list(operands), {})
    if operator in _UNARY:
        apply = partial(_UNARY[operator][0], b)
    else:
        apply = partial(complexes.binary if operator in _BINARY else complexes.compare, b, symbol)
    if not any(map(is_array, operands)):
        return apply(*operands)
    return mapped(b, apply, *(from_items(b, x) if isinstance(x, tuple) else x for x in operands))


def call(b: Builder, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    """`args` may be formulas."""
    if callable(callee) and isinstance(callee, Hashable) and callee in library.HANDLERS:
        try:
            inspect.signature(library.HANDLERS[callee]).bind(b, *args, **keywords)
        except TypeError as error:
            b.reject(f"this call is not supported: {error}")
        for arg in args:
            check_plain(b, arg, "__len__" if callee is len else "__iter__")
        return library.called(b, callee, args, keywords)
    if isinstance(callee, type) and issubclass(callee, np.generic) and len(args) < 2:
        return library.called(b, np.astype, [*(args or [Const(0)]), callee], keywords)
    if any(callee is function for function in ON_DTYPES) and len(args) == 1:
        library.dtype(b, args[0])
        return callee(args[0])
    args = [kept(b, arg) for arg in args]
    if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        return _record(b, callee, args, keywords)
    callee = getattr(callee, "python_function", callee)  # a kernel is its source
    home = getattr(callee, "__module__", None) or ""
    is_ours = home.split(".")[0] not in (*FIXED_MODULES, "random") or home == prelude.__name__
    if isinstance(callee, FunctionType) and is_ours:
        return b.inline(callee, *args, **keywords)
    name = getattr(callee, "__name__", describe(callee))
    is_random = "random" in f"{home} {type(getattr(callee, '__self__', None)).__module__}"
    remedy = _REMEDIES.get("random" if is_random else name, "write it as a helper with plain loops")
    b.reject(f"`{name}` cannot be called in a kernel; {remedy}")


def _record(b: Builder, kind: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
    if "_fields" not in vars(next(base for base in kind.__mro__ if "__new__" in vars(base))):
        b.reject(f"`{kind.__name__}` has a `__new__` of its own; call a helper instead")
    try:
        given = inspect.signature(kind).bind(*args, **keywords).arguments
    except TypeError as error:
        b.reject(f"this call does not match its class: {error}")
    defaults = kind._field_defaults
    items = [given[name] if name in given else lift(b, defaults[name]) for name in kind._fields]
    return Record.of(items, kind._fields, {own_class(kind)})


def signature_of(args: ast.arguments, defaults: list[Value], named: dict[str, Value]) -> Signature:
    positional = [arg.arg for arg in (*args.posonlyargs, *args.args)]
    values = named | dict(zip(positional[len(positional) - len(defaults) :], defaults, strict=True))
    groups = [
        (args.posonlyargs, Parameter.POSITIONAL_ONLY),
        (args.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([args.vararg] if args.vararg else [], Parameter.VAR_POSITIONAL),
        (args.kwonlyargs, Parameter.KEYWORD_ONLY),
    ]
    return Signature(
        [
            Parameter(arg.arg, kind, default=values.get(arg.arg, Parameter.empty))
            for group, kind in groups
            for arg in group
        ]
    )


def lift(b: Builder, value: Any) -> Value:
    """A Python object, as the kernel sees it."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return b.may_overflow(Const(int(value)))
    if isinstance(value, np.ndarray):
        return b.capture(value)
    if isinstance(value, tuple):
        items = [lift(b, item) for item in stored(value)]
        return Record.of(items, getattr(value, "_fields", ()), {own_class(type(value))})
    if parts := complex_parts(value):
        return Complex(*(lift(b, part) for part in parts))
    if isinstance(value, list | dict | set):
        b.reject(
            f"a {type(value).__name__} can change behind a kernel's back; use a tuple or an array"
        )
    kind = scalar_kind(value)
    if kind is None:
        return value
    return Const(bool(value), BOOL) if kind == BOOL else Const(float(value), kind)
