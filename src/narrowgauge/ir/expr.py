"""Pure expressions.

Expressions are interned, so equal ones are one object and they form a DAG. Every operation is
total: it may yield garbage where the source would have raised, but it never traps. A `Check`
statement ahead of each use is what raises. Scalar operands of a vector operation are broadcast.

    integers   add sub mul min max and or xor    exact, as in Python
               floordiv mod                      round down
               shl shr                           by 0 to 64 places
               wrap(x)                           x modulo 2^bits, in the dtype that is the tag
               from_end(i, n)                    a checked subscript: i, or i + n if negative
               bit_count(x)                      set bits of an x >= 0
               dot4(total, u, s)                 see schedule/cpu/bytes.py
    floats     add sub mul div neg fma           IEEE
               math(x, ...)                      the C function that the tag names
    booleans   lt le eq not and or xor
               likely(c)                         c, and worth a launch guard
               castable(x)                       whether a float's whole part fits the tag's dtype
               overlap(address, address)         whether two arguments may share memory
    any type   select(c, a, b)
               cast(x)                           to this node's type; a float must be `castable`
               bits(x)                           the same bits, as an integer or as a float
    vectors    iota                              0, 1, 2, ...
               shuffle(a, b)                     the lanes that the tag lists, of a then b
    on a GPU   from_thread(x)                    x in thread ((own number & keep) ^ flip) * scale,
                                                 for a tag (group, keep, flip, scale); all in each
                                                 group of adjacent threads ask together

Lowering adds `scale(x, n)`, which is x * 2^n, and `rarely`, a `select` that seldom takes its first
arm. Width assignment adds `resize`, `udiv`, `mulhi`, `reciprocal` and `log2_ceil`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

from .types import BOOL, INT, Type

_serial = itertools.count()
by_serial = operator.attrgetter("serial")
_interned: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


class Expr:
    __slots__ = ("__weakref__", "depth", "free", "lanes", "serial", "type")
    type: Type
    lanes: int
    free: frozenset[Var]
    depth: int
    serial: int  # creation order, which makes normal forms deterministic

    def __add__(self, other: Operand) -> Expr:
        return op("add", self, like(other, self))

    def __radd__(self, other: Operand) -> Expr:
        return like(other, self) + self

    def __sub__(self, other: Operand) -> Expr:
        return op("sub", self, like(other, self))

    def __rsub__(self, other: Operand) -> Expr:
        return like(other, self) - self

    def __mul__(self, other: Operand) -> Expr:
        return op("mul", self, like(other, self))

    def __rmul__(self, other: Operand) -> Expr:
        return like(other, self) * self

    def __truediv__(self, other: Operand) -> Expr:
        return op("div", self, like(other, self))

    def __rtruediv__(self, other: Operand) -> Expr:
        return like(other, self) / self

    def __floordiv__(self, other: Operand) -> Expr:
        return op("floordiv", self, like(other, self))

    def __mod__(self, other: Operand) -> Expr:
        return op("mod", self, like(other, self))

    def __neg__(self) -> Expr:
        return op("neg", self) if self.type.is_float else 0 - self

    def __and__(self, other: Operand) -> Expr:
        return op("and", self, like(other, self))

    def __or__(self, other: Operand) -> Expr:
        return op("or", self, like(other, self))

    def __xor__(self, other: Operand) -> Expr:
        return op("xor", self, like(other, self))

    def __invert__(self) -> Expr:
        return op("not", self) if self.type == BOOL else -1 - self

    def __lt__(self, other: Operand) -> Expr:
        return op("lt", self, like(other, self), type=BOOL)

    def __le__(self, other: Operand) -> Expr:
        return op("le", self, like(other, self), type=BOOL)

    def __gt__(self, other: Operand) -> Expr:
        return like(other, self) < self

    def __ge__(self, other: Operand) -> Expr:
        return like(other, self) <= self

    def eq(self, other: Operand) -> Expr:
        """Equality in the kernel; `==` is identity of nodes."""
        return op("eq", self, like(other, self), type=BOOL)


Operand = Expr | int | float
Index = tuple[Expr, ...]  # one for each axis


class Const(Expr):
    __slots__ = ("value",)
    __match_args__ = ("value",)
    value: Any

    def __new__(cls, value: Any, type: Type = INT) -> Const:
        # Floats are told apart by their text, as 0.0 == -0.0 and nan != nan.
        key = (repr(value) if type.is_float else value, type)
        node = _interned.get(key)
        if node is None:
            node = _interned[key] = object.__new__(cls)
            node.value, node.type, node.lanes = value, type, 1
            node.free, node.depth, node.serial = frozenset(), 0, next(_serial)
        return node


class Var(Expr):
    """A value that one statement, or the launch, binds.

    An integer variable declares a range that holds wherever it is in scope: the constants
    `limits`, and optionally `bounds`, two expressions over launch variables or older names.
    """

    __slots__ = ("bounds", "limits", "name", "role")

    def __init__(
        self,
        name: str,
        type: Type = INT,
        role: str = "data",  # or "launch" (fixed for a call), or "index" (counts a loop)
        limits: tuple[Any, Any] = (-math.inf, math.inf),
        bounds: tuple[Expr | None, Expr | None] = (None, None),
        lanes: int = 1,
    ) -> None:
        self.name, self.type, self.role, self.lanes = name, type, role, lanes
        self.limits, self.bounds = limits, bounds
        self.free, self.depth, self.serial = frozenset([self]), 0, next(_serial)

    def fresh(self, **changes: Any) -> Var:
        """Another variable like this one."""
        fields = ("name", "type", "role", "limits", "bounds", "lanes")
        return Var(**{field: getattr(self, field) for field in fields} | changes)


class Op(Expr):
    __slots__ = ("args", "name", "tag")
    __match_args__ = ("name", "args")
    name: str
    args: tuple[Expr, ...]
    tag: Any

    def __new__(cls, name: str, args: tuple[Expr, ...], type: Type, tag: Any = None) -> Op:
        key = (name, args, type, tag)
        node = _interned.get(key)
        if node is None:
            node = _interned[key] = object.__new__(cls)
            node.name, node.args, node.type, node.tag = key
            node.serial = next(_serial)
            free: frozenset[Var] = frozenset()
            depth, lanes = 0, 1
            for arg in args:
                free, depth, lanes = free | arg.free, max(depth, arg.depth), max(lanes, arg.lanes)
            if name in ("iota", "shuffle"):
                lanes = tag if name == "iota" else len(tag)
            node.free, node.depth, node.lanes = free, depth + 1, lanes
        return node


ZERO, ONE = Const(0), Const(1)
FALSE, TRUE = Const(False, BOOL), Const(True, BOOL)


def wrapped(value: int, dtype: Type) -> int:
    low = dtype.limits[0]
    return (value - low) % (1 << dtype.bits) + low


# What each operation on integers and booleans means.
MEANING: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else a,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << min(max(b, 0), 64),
    "shr": lambda a, b: a >> max(b, 0),
    "from_end": lambda i, n: i + n if i < 0 else i,
    "bit_count": int.bit_count,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "not": operator.not_,
    "likely": bool,
    "select": lambda c, a, b: a if c else b,
}


def like(value: Operand, model: Expr) -> Expr:
    """`value`, as an expression of the type of `model` if it is a Python number."""
    if isinstance(value, Expr):
        return value
    return Const(float(value) if model.type.is_float else value, model.type)


def op(name: str, *args: Expr, type: Type | None = None, tag: Any = None) -> Expr:
    """An operation, folded where that needs no facts. Its type defaults to its last operand's."""
    type = type or args[-1].type
    if name == "select":
        return select(*args)
    if args and not args[0].type.is_float and not type.is_float:
        if name != "shuffle" and all(isinstance(arg, Const) for arg in args):
            values = [arg.value for arg in args if isinstance(arg, Const)]
            if name in MEANING:
                return Const(MEANING[name](*values), type)
            if name in ("wrap", "cast"):
                return Const(wrapped(values[0], tag) if tag else int(values[0]))
        if (simpler := _identity(name, args)) is not None:
            return simpler
    return Op(name, args, type, tag)


_NEUTRAL = {
    "add": (ZERO,),
    "mul": (ONE,),
    "and": (TRUE,),
    "or": (FALSE, ZERO),
    "xor": (FALSE, ZERO),
}
_ABSORBING = {"mul": (ZERO,), "and": (FALSE, ZERO), "or": (TRUE,)}


def _identity(name: str, args: tuple[Expr, ...]) -> Expr | None:
    if name == "not":
        match args[0]:
            case Op("not", (inner,)):
                return inner
            case Op("lt" | "le" as order, (a, b)) if a.type.is_int:
                return b <= a if order == "lt" else b < a
    if len(args) != 2:
        return None
    a, b = args
    for this, other in ((a, b), (b, a)):
        if this in _NEUTRAL.get(name, ()):
            return other
        if this in _ABSORBING.get(name, ()):
            return this
    if a is b:
        same = {"min": a, "max": a, "and": a, "or": a, "sub": ZERO}
        return (same | {"lt": FALSE, "le": TRUE, "eq": TRUE}).get(name)
    if isinstance(b, Const):
        if name in ("shl", "shr") and 0 <= b.value <= 64:
            return a * (1 << b.value) if name == "shl" else a // (1 << b.value)
        if (name, b.value) in (("sub", 0), ("floordiv", 1)):
            return a
        if (name, b.value) == ("mod", 1):
            return ZERO
    return None


def select(condition: Expr, a: Operand, b: Operand) -> Expr:
    model = a if isinstance(a, Expr) else b if isinstance(b, Expr) else ZERO
    a, b = like(a, model), like(b, model)
    if condition is TRUE or a is b:
        return a
    if condition is FALSE:
        return b
    if isinstance(condition, Op) and condition.name == "not":
        return select(condition.args[0], b, a)
    if b is FALSE or b is TRUE:
        return condition & a if b is FALSE else ~condition | a
    if a is TRUE or a is FALSE:
        return condition | b if a is TRUE else ~condition & b
    return Op("select", (condition, a, b), a.type)


def minimum(a: Expr, b: Operand) -> Expr:
    return op("min", a, like(b, a))


def maximum(a: Expr, b: Operand) -> Expr:
    return op("max", a, like(b, a))


def ceildiv(a: Expr, b: Operand) -> Expr:
    return (a + (b - 1)) // b


def between(low: Operand, x: Expr, high: Operand) -> Expr:
    return (x >= low) & (x <= high)


def clipped(end: Expr, extent: Expr, low: Expr, high: Expr) -> Expr:
    """Where Python takes an end of a slice to be."""
    return select(op("likely", end >= 0), minimum(end, high), maximum(end + extent, low))


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(operator.mul, factors, ONE)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(operator.and_, conditions, TRUE)


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Op) and condition.name == "and":
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [condition]


def call(function: str, *args: Expr) -> Expr:
    """A function of C's math library."""
    return Op("math", args, args[0].type, function)


def iota(lanes: int) -> Expr:
    return Op("iota", (), INT, lanes)


def first_lanes(lanes: int, count: Expr) -> Expr:
    """The mask `iota < count`, for a scalar count from 1 to `lanes`."""
    return op("lt", iota(lanes), count, type=BOOL, tag="prefix")


def shuffle(a: Expr, b: Expr, lanes: Iterable[int]) -> Expr:
    return Op("shuffle", (a, b), a.type, tuple(lanes))


def resize(e: Expr, type: Type) -> Expr:
    """Truncates, or extends as the operand's own type says."""
    if e.type == type or not type.is_int:
        return e
    if isinstance(e, Const):
        return Const(wrapped(e.value, type), type)
    if isinstance(e, Op) and e.name == "resize" and type.bits <= e.type.bits:
        return resize(e.args[0], type)
    return Op("resize", (e,), type)


def zero(type: Type) -> Expr:
    return FALSE if type == BOOL else Const(0.0 if type.is_float else 0, type)


def is_launch(e: Expr) -> bool:
    """Whether `e` has one value for a whole call."""
    return e.lanes == 1 and all(var.role == "launch" for var in e.free)


def is_index(e: Expr) -> bool:
    """Whether `e` depends on no data."""
    return all(var.role != "data" for var in e.free)


def nodes(*roots: Expr) -> Iterator[Expr]:
    """Each node under the roots, once."""
    seen, stack = set(), list(roots)
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            if isinstance(node, Op):
                stack += node.args


def rewriter(rule: Callable[[Expr], Expr], memo: dict[Expr, Expr]) -> Callable[[Expr], Expr]:
    """A function that applies `rule` from the leaves up. Nodes in `memo` are replaced whole."""

    def visit(e: Expr) -> Expr:
        if (done := memo.get(e)) is None:
            done = memo[e] = rule(with_args(e, visit))
        return done

    return visit


def with_args(e: Expr, visit: Callable[[Expr], Expr]) -> Expr:
    if not isinstance(e, Op):
        return e
    args = tuple(map(visit, e.args))
    if args == e.args:
        return e
    if e.type.is_int and e.type.bits:  # the identities of exact integers do not hold for it
        return Op(e.name, args, e.type, e.tag)
    return op(e.name, *args, type=e.type, tag=e.tag)


def substituter(mapping: dict[Expr, Expr]) -> Callable[[Expr], Expr]:
    """It sees later additions to `mapping`, and adds what it has rewritten."""
    return rewriter(lambda node: node, mapping)


def substitute(e: Expr, mapping: Mapping[Any, Expr]) -> Expr:
    return substituter(dict(mapping))(e)


def evaluate(e: Expr, value_of: Callable[[Expr], Any]) -> Any:
    """The value of an integer or boolean expression, given those of its variables and lanes."""
    if isinstance(e, Const):
        return e.value
    if isinstance(e, Op) and e.args:
        return MEANING[e.name](*(evaluate(arg, value_of) for arg in e.args))
    return value_of(e)


def is_evaluable(e: Expr) -> bool:
    """Whether `evaluate` knows every operation in `e`."""
    return all(
        not node.type.is_float and (not isinstance(node, Op) or node.name in (*MEANING, "iota"))
        for node in nodes(e)
    )
