"""Translates Python expressions."""

import ast
import enum
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..ir.expr import FALSE, Const, Expr
from ..ir.signature import scalar_kind
from ..ir.types import BOOL
from . import arrays, library, operators, prelude
from .builder import Builder
from .join import State, choose
from .numbers import truth
from .source import Definition, Source, Syntax, Watch
from .values import Choice, Maybe, Record, Sequence, Value, View, describe

SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|",
    ast.BitXor: "^", ast.MatMult: "@", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Eq: "==", ast.NotEq: "!=", ast.Is: "is", ast.IsNot: "is not", ast.In: "in",
    ast.NotIn: "not in",
}  # fmt: skip
_FIXED_MODULES = ("builtins", "math", "numpy", "narrowgauge", "operator", "ml_dtypes")
_ON_DTYPES = (np.dtype, np.iinfo, np.finfo)  # called while compiling
_REMEDIES: dict[type[ast.AST], str] = {
    ast.ListComp: "fill an array from `np.empty` in a loop",
    ast.Dict: "use arrays or tuples",
    ast.Set: "use a tuple",
    ast.NamedExpr: "assign the variable on a line of its own",
    ast.JoinedStr: "text is only for the messages of `assert` and `raise`",
    ast.Yield: "write the values to an array",
}


class Closure:
    """A function defined inside a kernel."""

    def __init__(self, tree: Definition, parent: "Expressions") -> None:
        self.tree, self.parent = tree, parent
        self.defaults = [parent.expr(node) for node in tree.args.defaults]
        pairs = zip(tree.args.kwonlyargs, tree.args.kw_defaults, strict=True)
        self.keyword_defaults = {arg.arg: parent.expr(node) for arg, node in pairs if node}


class Expressions:
    """The variables of one call of one function, and the expressions over them."""

    def __init__(self, b: Builder, source: Source, parent: "Expressions | None") -> None:
        self.b, self.source, self.parent = b, source, parent
        self.variables: State = {}
        self.locals: frozenset[str] = frozenset()
        # Errors in the prelude are reported at the user's line that called it.
        self.is_prelude = source.function.__module__ == prelude.__name__

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        if self.is_prelude:
            yield
            return
        outer, self.b.places[-1] = self.b.places[-1], Syntax(self.source, node)
        try:
            yield
        finally:
            self.b.places[-1] = outer

    def expr(self, node: ast.expr) -> Value:
        with self.at(node):
            return self._expr(node)

    def _expr(self, node: ast.expr) -> Value:
        b = self.b
        match node:
            case ast.Constant(value):
                return lift(b, value)
            case ast.Name(name):
                return self.read(name)
            case ast.Tuple(items) | ast.List(items):
                return tuple(self.spread(items))
            case ast.BinOp(left, operator, right):
                return operators.binary(
                    b, SYMBOLS[type(operator)], self.expr(left), self.expr(right)
                )
            case ast.UnaryOp(ast.Not(), operand):
                return ~self.test(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return operators.negate(b, self.expr(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return operators.promoted(b, self.expr(operand))[0]
            case ast.UnaryOp(ast.Invert(), operand):
                return operators.invert(b, self.expr(operand))
            case ast.BoolOp(operator, values):
                return self.short_circuit(isinstance(operator, ast.And), values, self.expr)
            case ast.Compare(left, symbols, rights):
                return self.chain(self.expr(left), list(zip(symbols, rights, strict=True)))
            case ast.IfExp(test, then, orelse):
                return choose(
                    b, self.test(test), partial(self.expr, then), partial(self.expr, orelse)
                )
            case ast.Slice(start, stop, step):
                return slice(*(part and self.expr(part) for part in (start, stop, step)))
            case ast.Subscript(owner, key):
                value = self.expr(owner)
                return arrays.subscript(b, value, self.expr(key), self.name_of(owner, value))
            case ast.Attribute(owner, name):
                return self.attribute(self.expr(owner), name)
            case ast.Call(function, args, keywords):
                if any(keyword.arg is None for keyword in keywords):
                    b.reject("`**` arguments are not supported; name each one")
                callee, values = self.expr(function), self.spread(args)
                return self.call(callee, values, {str(k.arg): self.expr(k.value) for k in keywords})
            case ast.Lambda():
                return Closure(node, self)
            case ast.GeneratorExp(item, [ast.comprehension(target, iterable, [])]):
                return self.generator(item, target, arrays.sequence(b, self.expr(iterable)))
        remedy = _REMEDIES.get(type(node), "use plain loops and assignments")
        b.reject(f"this kind of expression is not supported; {remedy}")

    def name_of(self, node: ast.expr, value: Value) -> str:
        return (
            value.buffer.name if self.is_prelude and isinstance(value, View) else ast.unparse(node)
        )

    def test(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.BoolOp):
            return self.short_circuit(isinstance(node.op, ast.And), node.values, self.test)
        with self.at(node):
            return truth(self.b, self.expr(node))

    def short_circuit(
        self, is_and: bool, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Value]
    ) -> Value:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        condition = truth(self.b, first)
        settled = Const(not is_and, BOOL) if condition is first else first
        rest = partial(self.short_circuit, is_and, nodes[1:], evaluate)
        return choose(self.b, condition if is_and else ~condition, rest, lambda: settled)

    def chain(self, left: Value, links: list[tuple[ast.cmpop, ast.expr]]) -> Expr:
        (symbol, node), *rest = links
        right = self.expr(node)
        holds = operators.compare(self.b, SYMBOLS[type(symbol)], left, right)
        return (
            choose(self.b, holds, partial(self.chain, right, rest), lambda: FALSE)
            if rest
            else holds
        )

    def spread(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.expr(node))
            elif isinstance(items := self.expr(node.value), tuple):
                values += items
            else:
                self.b.reject(f"`*` needs a tuple, not {describe(items)}")
        return values

    def generator(self, item: ast.expr, target: ast.expr, items: Sequence) -> Sequence:
        def produce(at: Expr) -> Value:
            scope = Expressions(self.b, self.source, self)
            scope.unpack(target, items.item(at))
            return scope.expr(item)

        return Sequence(items.start, items.stop, produce)

    def unpack(self, target: ast.expr, value: Value) -> None:
        """`target = value`."""
        b = self.b
        with self.at(target):
            match target:
                case ast.Name(name):
                    self.write(name, value)
                case ast.Subscript():
                    view, name = self.place(target)
                    arrays.assign(b, view, value, name)
                case ast.Tuple(parts) | ast.List(parts):
                    if isinstance(value, View):
                        items = arrays.sequence(b, value)
                        message = ("cannot unpack ", items.stop, f" values into {len(parts)}")
                        b.check(items.stop.eq(len(parts)), ValueError, *message)
                        value = tuple(items.at(Const(at)) for at in range(len(parts)))
                    if not isinstance(value, tuple) or len(value) != len(parts):
                        b.reject(f"cannot unpack {describe(value)} into {len(parts)} names")
                    for part, item in zip(parts, value, strict=True):
                        self.unpack(part, item)
                case _:
                    b.reject("only variables and array elements can be assigned")

    def place(self, target: ast.Subscript) -> tuple[View, str]:
        """The elements that an assignment writes, and the name of their array."""
        owner = self.expr(target.value)
        if not isinstance(owner, View):
            self.b.reject(f"{describe(owner)} cannot be changed; use an array, as from `np.zeros`")
        name = self.name_of(target.value, owner)
        return arrays.narrowed(self.b, owner, self.expr(target.slice), name), name

    def write(self, name: str, value: Value) -> None:
        self.variables[name] = value

    def read(self, name: str) -> Value:
        b = self.b
        if name in self.variables:
            value = self.variables[name]
            if isinstance(value, Maybe):
                b.check(value.assigned, UnboundLocalError, f"`{name}` has not been assigned")
                return value.value
            return value
        if name in self.locals:
            b.reject(f"`{name}` is read before it is assigned; give it a first value")
        if self.parent:
            return self.parent.read(name)
        try:
            return self.watched(self.source.lookup(name))
        except KeyError:
            b.reject(f"name `{name}` is not defined; import it, or pass it as an argument")

    def watched(self, watch: Watch) -> Value:
        value = watch.value
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        is_library = callable(value) and str(home).split(".")[0] in _FIXED_MODULES
        if not (self.is_prelude or isinstance(value, ModuleType) or is_library):
            self.b.watches.append(watch)
        return lift(self.b, value)

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Expr | View | tuple | Choice | Sequence):
            return library.attribute(self.b, owner, name)
        if not hasattr(owner, name):
            self.b.reject(
                f"{getattr(owner, '__name__', describe(owner))} has no attribute `{name}`"
            )
        watch = Watch(owner, name, getattr(owner, name))
        is_fixed = isinstance(owner, _ON_DTYPES) or (
            isinstance(owner, ModuleType) and owner.__name__ in _FIXED_MODULES
        )
        if not is_fixed and not watch.is_current:
            self.b.reject(f"`.{name}` is computed anew on each use; pass its value as an argument")
        return lift(self.b, watch.value) if is_fixed else self.watched(watch)

    def call(self, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        b = self.b
        if isinstance(callee, library.Method):
            handler, args = callee.handler, [callee.owner, *args]
        elif callable(callee) and callee in library.HANDLERS:
            handler = library.HANDLERS[callee]
        elif isinstance(callee, type) and issubclass(callee, np.generic):
            handler = partial(library.cast, library.dtype(b, callee))
        elif any(callee is function for function in _ON_DTYPES) and len(args) == 1:
            library.dtype(b, args[0])
            return callee(args[0])
        else:
            callee = getattr(callee, "python_function", callee)  # a kernel is its source
            home = getattr(callee, "__module__", None) or ""
            is_ours = home.split(".")[0] not in _FIXED_MODULES or home == prelude.__name__
            if isinstance(callee, Closure) or (isinstance(callee, FunctionType) and is_ours):
                return b.inline(callee, *args, **keywords)
            name = getattr(callee, "__name__", describe(callee))
            b.reject(
                f"`{name}` cannot be called in a kernel; write it as a helper with plain loops"
            )
        try:
            return handler(b, *args, **keywords)
        except TypeError:
            try:
                inspect.signature(handler).bind(b, *args, **keywords)
            except TypeError as error:
                b.reject(f"this call is not supported: {error}")
            raise


def lift(b: Builder, value: Any) -> Value:
    """A Python object, as the kernel sees it."""
    if isinstance(value, enum.IntEnum | np.integer) or type(value) is int:
        return b.may_overflow(Const(int(value)))
    if isinstance(value, np.ndarray):
        return b.capture(value)
    if isinstance(value, tuple):
        return Record.of([lift(b, item) for item in value], getattr(value, "_fields", ()))
    if isinstance(value, complex | np.complexfloating):
        b.reject("complex numbers are not supported; keep the two parts apart")
    if isinstance(value, list | dict | set):
        b.reject(
            f"a {type(value).__name__} can change behind a kernel's back; use a tuple or an array"
        )
    kind = scalar_kind(value)
    if kind is None:
        return value
    return Const(bool(value), BOOL) if kind == BOOL else Const(float(value), kind)
