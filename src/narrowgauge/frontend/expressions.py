"""Translates Python expressions."""

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import ModuleType

import numpy as np

from ..ir.expr import FALSE, TRUE, Const, Expr
from ..ir.types import BOOL
from . import arrays, calls, library, prelude, sequences
from .builder import Builder
from .calls import FIXED_MODULES, ON_DTYPES, lift
from .formulas import element_dtype
from .homes import Homes
from .join import State, branch, choose
from .numbers import truth
from .records import check_plain, member
from .source import Source, Syntax, Tree, Watch
from .values import (
    Choice,
    Complex,
    Formula,
    Maybe,
    Record,
    Sequence,
    Value,
    View,
    describe,
    is_array,
    is_iterator,
)
from .views import narrowed

_MAX_LIST = 64  # items in a list comprehension
_OF_LISTS = (sum, min, max, np.array)  # these take one of any length
_SPENT = object()
_REMEDIES: dict[type[ast.AST], str] = {
    ast.ListComp: "a list has a small constant length, so fill an array from `np.empty` in a loop",
    ast.Dict: "use arrays or tuples",
    ast.Set: "use a tuple",
    ast.NamedExpr: "assign the variable on a line of its own",
    ast.JoinedStr: "text is only for the messages of `assert` and `raise`",
    ast.Yield: "write the values to an array",
}


def _runs_out(value: Value) -> bool:
    if isinstance(value, Maybe):
        return _runs_out(value.value)
    return any(map(_runs_out, value)) if isinstance(value, tuple) else is_iterator(value)


def spent(variables: State) -> State:
    """What the iterators among these become once read. Our sequences would start again."""
    return {name: _SPENT for name, value in variables.items() if _runs_out(value)}


class Closure:
    """A function defined inside a kernel."""

    def __init__(self, tree: Tree, parent: "Expressions") -> None:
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
        self.b.count_steps()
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
            value = self._expr(node)
            if isinstance(value, library.Method):
                return library.Method(value.function, arrays.kept(self.b, value.owner))
            return arrays.kept(self.b, value)

    def operand(self, node: ast.expr) -> Value:
        """For a value that is used up at once, and so may be a formula."""
        with self.at(node):
            return self._expr(node)

    def operands(self, nodes: list[ast.expr], first: Iterable[Value] = ()) -> list[Value]:
        """Likewise. A formula is stored before a later operand can write to what it reads."""
        b, values = self.b, list(first)
        for node in nodes:
            with b.writing() if Formula in map(type, values) else nullcontext() as draft:
                more = self.starred(node) if isinstance(node, ast.Starred) else [self.operand(node)]
            if draft:
                if draft.changes_arrays():
                    values = [arrays.kept(b, value) for value in values]
                b.draft.stmts += draft.stmts
                b.draft.checked |= draft.checked
            values += more
        return values

    def starred(self, node: ast.Starred) -> tuple[Value, ...]:
        if not isinstance(items := self.expr(node.value), tuple):
            self.b.reject(f"`*` needs a tuple, not {describe(items)}")
        check_plain(self.b, items, "__iter__")
        return items

    def either(self, test: Expr, then: Callable[[], Value], orelse: Callable[[], Value]) -> Value:
        if isinstance(test, Const):
            return then() if test.value else orelse()
        homes = Homes(self.b, {})
        paths = (partial(lambda run: homes.leaving({"$": run()}), run) for run in (then, orelse))
        return branch(self.b, test, *paths)["$"]

    def _expr(self, node: ast.expr) -> Value:
        b = self.b
        match node:
            case ast.Constant(value):
                return lift(b, value)
            case ast.Name(name):
                return self.read(name)
            case ast.Tuple(items) | ast.List(items):
                kept = (arrays.kept(b, item) for item in self.operands(items))
                return Record.of(kept, (), {list if isinstance(node, ast.List) else tuple})
            case ast.BinOp(left, operator, right):
                return calls.operate(b, type(operator), *self.operands([left, right]))
            case ast.UnaryOp(ast.Not(), operand):
                return ~self.test(operand)
            case ast.UnaryOp(sign, operand):
                return calls.operate(b, type(sign), self.operand(operand))
            case ast.BoolOp(operator, values):
                return self.short_circuit(isinstance(operator, ast.And), values, self.expr)
            case ast.Compare(left, symbols, rights):
                return self.chain(self.operand(left), list(zip(symbols, rights, strict=True)))
            case ast.IfExp(test, then, orelse):
                return self.either(
                    self.test(test), *(partial(self.expr, x) for x in (then, orelse))
                )
            case ast.Slice(start, stop, step):
                return slice(*(part and self.expr(part) for part in (start, stop, step)))
            case ast.Subscript(owner, key):
                value = self.expr(owner)
                at = arrays.as_key(b, self.expr(key))
                return arrays.subscript(b, value, at, self.name_of(owner, value))
            case ast.Attribute(owner, name):
                return self.attribute(self.operand(owner), name)
            case ast.Call(function, args, keywords):
                if any(keyword.arg is None for keyword in keywords):
                    b.reject("`**` arguments are not supported; name each one")
                return self.call(self.operand(function), args, keywords)
            case ast.Lambda():
                return Closure(node, self)
            case ast.GeneratorExp(item, [ast.comprehension(target, iterable, [])]):
                return self.generator(item, target, iterable)
            case ast.ListComp() if isinstance(items := self.listed(node), tuple):
                return items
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

    def chain(self, left: Value, links: list[tuple[ast.cmpop, ast.expr]]) -> Value:
        (symbol, node), *rest = links
        left, right = self.operands([node], [left])
        holds = calls.operate(self.b, type(symbol), left, right)
        if not rest:
            return holds
        return choose(self.b, truth(self.b, holds), partial(self.chain, right, rest), lambda: FALSE)

    def generator(self, item: ast.expr, target: ast.expr, iterable: ast.expr) -> Sequence:
        items = sequences.sequence(self.b, self.expr(iterable))
        scope = Expressions(self.b, self.source, self)

        def produce(at: Expr) -> Value:
            scope.unpack(target, items.item(at))
            return scope.expr(item)

        return Sequence(items.start, items.stop, produce)

    def listed(self, node: ast.ListComp) -> Value:
        """A tuple if the list is short and of constant length, and otherwise a generator."""
        first, *others = node.generators
        if others or first.ifs:
            return None
        made = self.generator(node.elt, first.target, first.iter)
        if isinstance(count := made.stop - made.start, Const) and count.value <= _MAX_LIST:
            return Record.of((made.at(Const(at)) for at in range(count.value)), (), {list})
        return made

    def unpack(self, target: ast.expr, value: Value) -> None:
        """`target = value`."""
        b = self.b
        with self.at(target):
            match target:
                case ast.Name(name):
                    self.write(name, value)
                case ast.Subscript():
                    view, name, mask = self.place(target)
                    if mask is not TRUE and (is_array(value) or isinstance(value, tuple)):
                        b.reject("only a number can be assigned under a mask; use `np.where`")
                    arrays.assign(b, view, value, name, mask)
                case ast.Tuple(parts) | ast.List(parts):
                    check_plain(b, value, "__iter__")
                    if isinstance(value, View):
                        items = sequences.sequence(b, value)
                        message = ("cannot unpack ", items.stop, f" values into {len(parts)}")
                        b.check(items.stop.eq(len(parts)), ValueError, *message)
                        value = tuple(items.at(Const(at)) for at in range(len(parts)))
                    if not isinstance(value, tuple) or len(value) != len(parts):
                        b.reject(f"cannot unpack {describe(value)} into {len(parts)} names")
                    for part, item in zip(parts, value, strict=True):
                        self.unpack(part, item)
                case _:
                    b.reject("only variables and array elements can be assigned")

    def place(self, target: ast.Subscript) -> tuple[View, str, Value]:
        """The elements that an assignment writes, the name of their array, and a mask of them."""
        b = self.b
        owner = self.expr(target.value)
        if not isinstance(owner, View):
            b.reject(f"{describe(owner)} cannot be changed; use an array, as from `np.zeros`")
        name, key = self.name_of(target.value, owner), arrays.as_key(b, self.operand(target.slice))
        if not arrays.has_arrays(key):
            return narrowed(b, owner, key, name), name, TRUE
        if not is_array(key) or element_dtype(b, key) != BOOL or len(key.shape) != len(owner.shape):
            b.reject("an array can pick what is assigned only as a mask of each axis; use a loop")
        for ours, theirs in zip(owner.shape, key.shape, strict=True):
            message = ("a mask has ", theirs, f" elements for an axis of `{name}` with size ", ours)
            b.check(ours.eq(theirs), IndexError, *message)
        return owner, name, key

    def write(self, name: str, value: Value) -> None:
        self.variables[name] = value

    def read(self, name: str, is_inner: bool = False) -> Value:
        b = self.b
        if name in self.variables:
            value = self.variables[name]
            if value is _SPENT or (is_inner and _runs_out(value)):
                b.reject(f"the iterator `{name}` may be used up here; write it where it is used")
            self.variables |= spent({name: value})
            if isinstance(value, Maybe):
                b.check(value.assigned, UnboundLocalError, f"`{name}` has not been assigned")
                return value.value
            return value
        if name in self.locals:
            b.reject(f"`{name}` is read before it is assigned; give it a first value")
        if self.parent:
            return self.parent.read(name, is_inner=True)
        try:
            return self.watched(*self.source.lookup(name))
        except KeyError:
            b.reject(f"name `{name}` is not defined; import it, or pass it as an argument")

    def watched(self, value: Value, watches: list[Watch]) -> Value:
        if not self.is_prelude:
            self.b.watches += watches
        return lift(self.b, value)

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Record) and (own := member(self.b, owner, name)):
            return (
                self.b.inline(own.fget, owner)
                if isinstance(own, property)
                else library.Method(own, owner)
            )
        if isinstance(owner, Expr | Complex | View | Formula | tuple | Choice | Sequence):
            return library.attribute(self.b, owner, name)
        if not hasattr(owner, name):
            self.b.reject(
                f"{getattr(owner, '__name__', describe(owner))} has no attribute `{name}`"
            )
        watch = Watch(owner, name, getattr(owner, name))
        is_fixed = isinstance(owner, ON_DTYPES) or (
            isinstance(owner, ModuleType) and owner.__name__.split(".")[0] in FIXED_MODULES
        )
        if not is_fixed and not watch.is_current:
            self.b.reject(f"`.{name}` is computed anew on each use; pass its value as an argument")
        return lift(self.b, watch.value) if is_fixed else self.watched(watch.value, [watch])

    def call(self, callee: Value, args: list[ast.expr], keywords: list[ast.keyword]) -> Value:
        b, bound = self.b, []
        if isinstance(callee, library.Method):
            callee, bound = callee.function, [callee.owner]
        if args and isinstance(args[0], ast.ListComp) and any(callee is f for f in _OF_LISTS):
            with self.at(args[0]):
                bound, args = [self.listed(args[0]) or self.expr(args[0])], args[1:]
        before = len(b.draft.stmts)
        values = self.operands([*args, *(keyword.value for keyword in keywords)], bound)
        if any(map(is_iterator, bound)) and b.draft.changes_arrays(before):
            b.reject("this list is read after the other arguments write; compute those first")
        named = {str(keyword.arg): arrays.kept(b, values.pop()) for keyword in keywords[::-1]}
        if isinstance(callee, Closure):
            return b.inline(callee, *(arrays.kept(b, value) for value in values), **named)
        return calls.call(b, callee, values, named)
