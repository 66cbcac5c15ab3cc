"""Translates Python statements, and inlines calls.

The IR has no jumps. `break`, `continue` and `return` set flags among the variables, and what
follows a possible jump runs under the condition that none was taken.
"""

import ast
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from types import FunctionType

from ..ir.expr import FALSE, TRUE, ZERO, Const, Expr, Var
from ..ir.stmt import Block, Loop
from . import arrays, join, prelude, sequences
from .assignments import Assignments
from .builder import Builder
from .calls import lift, signature_of
from .expressions import Closure, Expressions, spent
from .homes import Homes
from .join import State
from .liveness import Liveness, Names, always_jumps, names
from .source import Source, Syntax, Tree, Watch
from .values import Choice, Maybe, Value

Step = Callable[[], None]
_SKIPPING, _LEAVING, _RETURNED, _RESULT = "$skipping", "$leaving", "$returned", "$result"
_DONE = "$done"  # whether the test of a `while` has failed
_MAX_CALL_DEPTH = 40
_REMEDIES: dict[type[ast.AST], str] = {
    ast.Try: "test the condition with `if`",
    ast.Global: "return the value, or write it to an array",
    ast.Nonlocal: "return the value, or write it to an array",
    ast.Import: "import at the top of the file",
    ast.ImportFrom: "import at the top of the file",
    ast.Match: "use `if` and `elif`",
}


class Function(Assignments):
    """One call of a function, being inlined."""

    def __init__(
        self,
        b: Builder,
        source: Source,
        tree: Tree,
        parent: Expressions | None = None,
        deliver: Callable[[Value], None] | None = None,  # takes a kernel's own results
    ) -> None:
        super().__init__(b, source, parent)
        self.tree, self.deliver = tree, deliver
        if isinstance(tree, ast.Lambda):
            self.body: list[ast.stmt] = [ast.copy_location(ast.Return(tree.body), tree.body)]
        else:
            self.body = tree.body
        self.locals = names(self.body, ast.Store)
        self.liveness = Liveness(self.body)
        # So many scratch arrays are older than this call, or than a loop that walks through one.
        self.shared = len(b.shapes)

    def run(self, arguments: State) -> Value:
        b = self.b
        if not self.is_prelude:
            b.places.append(Syntax(self.source, self.tree))
        outer, b.in_prelude = b.in_prelude, self.is_prelude
        self.variables = dict.fromkeys((_SKIPPING, _LEAVING, _RETURNED), FALSE)
        args = self.tree.args
        for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs):
            if arg.annotation and isinstance(arguments[arg.arg], Expr):
                self.declare(arg.arg, arg.annotation)
        for name, value in arguments.items():
            self.write(name, value)
        self.block(self.body)
        result = self.variables.get(_RESULT)
        if isinstance(result, Maybe):
            if result.value is not None and not always_jumps(self.body):
                b.check(result.assigned, TypeError, "the function ended without returning a value")
            result = result.value
        b.in_prelude = outer
        if not self.is_prelude:
            b.places.pop()
        return result

    def block(self, body: list[ast.stmt]) -> None:
        for at, stmt in enumerate(body):
            rest = body[at + 1 :]
            needed = self.liveness.needed[body[-1]]
            if isinstance(stmt, ast.If) and rest and always_jumps(stmt.body):
                # The rest belongs to the other branch, where it knows that the test failed.
                both = partial(self.branch, stmt, stmt.orelse + rest, needed)
                return self.statement(stmt, both, needed)
            self.statement(stmt, partial(self.translate, stmt), self.liveness.needed[stmt])
            if rest and (skipping := self.variables[_SKIPPING]) is not FALSE:
                return self.fork(skipping, lambda: None, partial(self.resume, rest), needed)

    def resume(self, body: list[ast.stmt]) -> None:
        self.variables |= dict.fromkeys((_SKIPPING, _LEAVING, _RETURNED), FALSE)
        self.variables.pop(_RESULT, None)
        self.block(body)

    def fork(self, condition: Expr, then: Step, orelse: Step, needed: Names) -> None:
        """Translates both paths, and merges the variables that are `needed` after them."""
        before = self.variables
        if isinstance(condition, Const):
            return then() if condition.value else orelse()

        homes = self.homes()

        def path(run: Step) -> State:
            self.variables = dict(before)
            run()
            return homes.leaving(
                {n: v for n, v in self.variables.items() if n[0] == "$" or n in needed}
            )

        self.variables = join.branch(self.b, condition, partial(path, then), partial(path, orelse))

    def homes(self, is_loop: bool = False) -> Homes:
        return Homes(self.b, self.variables, {*islice(self.b.shapes, self.shared, None)}, is_loop)

    def statement(self, stmt: ast.stmt, translate: Step, needed: Names) -> None:
        """Translates `stmt`, once for each array that a variable in it may hold."""
        with self.at(stmt):
            for name in sorted(self.uses_as_arrays(stmt)):
                if isinstance(choice := self.variables.get(name), Choice):
                    again = partial(self.statement, stmt, translate, needed)
                    return self.dispatch(name, choice, 0, again, needed)
            translate()

    def uses_as_arrays(self, stmt: ast.stmt) -> Iterable[str]:
        if not any(isinstance(value, Choice) for value in self.variables.values()):
            return ()
        reads = self.liveness.reads
        match stmt:
            case ast.For() | ast.While():
                head = reads(stmt.iter) if isinstance(stmt, ast.For) else frozenset()
                return head | reads(stmt) - names([stmt], ast.Store)
            case ast.If(test):
                return reads(test)
            case ast.AugAssign(ast.Name(name)):
                return reads(stmt) | {name}
            case ast.Assign(targets, value):
                shuffle = (ast.Name, ast.Tuple, ast.expr_context)
                if all(
                    isinstance(n, shuffle) for part in (*targets, value) for n in ast.walk(part)
                ):
                    return ()
        return reads(stmt)

    def dispatch(self, name: str, choice: Choice, at: int, translate: Step, needed: Names) -> None:
        def with_view() -> None:
            self.variables[name] = choice.views[at]
            translate()
            if self.variables.get(name) is choice.views[at]:
                self.variables[name] = choice

        if at == len(choice.views) - 1:
            return with_view()
        others = partial(self.dispatch, name, choice, at + 1, translate, needed)
        self.fork(choice.which.eq(at), with_view, others, needed)

    def translate(self, stmt: ast.stmt) -> None:
        b = self.b
        match stmt:
            case ast.Pass():
                pass
            case ast.Expr(value):
                self.expr(value)
            case ast.Assign([ast.Subscript() as part], value) if not _has_calls(part):
                self.unpack(part, self.operand(value))
            case ast.Assign(targets, value):
                result = self.expr(value)
                for target in targets:
                    self.unpack(target, result)
            case ast.AnnAssign(target, annotation, value):
                if isinstance(target, ast.Name):
                    self.declare(target.id, annotation)
                if value:
                    self.unpack(target, self.expr(value))
            case ast.AugAssign(target, operator, value):
                self.update(target, type(operator), value)
            case ast.If():
                self.branch(stmt, stmt.orelse, self.liveness.needed[stmt])
            case ast.For() | ast.While():
                self.loop(stmt)
            case ast.Break():
                self.variables |= {_SKIPPING: TRUE, _LEAVING: TRUE}
            case ast.Continue():
                self.variables[_SKIPPING] = TRUE
            case ast.Return(value):
                result = value and self.expr(value)
                if self.deliver:
                    self.deliver(arrays.returnable(b, result))
                else:
                    self.variables[_RESULT] = result
                self.variables |= dict.fromkeys((_SKIPPING, _LEAVING, _RETURNED), TRUE)
            case ast.Assert(test, message):
                self.fail_unless(self.test(test), AssertionError, message, ast.unparse(test))
            case ast.Raise(error) if error is not None:
                maker, args = (
                    (error.func, error.args) if isinstance(error, ast.Call) else (error, [])
                )
                kind = self.expr(maker)
                if not (isinstance(kind, type) and issubclass(kind, Exception)) or len(args) > 1:
                    b.reject(
                        '`raise` takes an exception with one message: `raise ValueError("...")`'
                    )
                self.fail_unless(FALSE, kind, args[0] if args else None, kind.__name__)
            case ast.FunctionDef(name) if not stmt.decorator_list:
                self.variables[name] = Closure(stmt, self)
            case _:
                remedy = _REMEDIES.get(type(stmt), "use plain loops and assignments")
                b.reject(f"this kind of statement is not supported; {remedy}")

    def branch(self, stmt: ast.If, orelse: list[ast.stmt], needed: Names) -> None:
        then, otherwise = partial(self.block, stmt.body), partial(self.block, orelse)
        self.fork(self.test(stmt.test), then, otherwise, needed)

    def loop(self, stmt: ast.For | ast.While) -> None:
        b, shared = self.b, self.shared
        if isinstance(stmt, ast.For):
            with self.at(stmt.iter):
                items = sequences.sequence(b, self.expr(stmt.iter))
            self.shared = shared if items.is_range else len(b.shapes)
            name = stmt.target.id if isinstance(stmt.target, ast.Name) else "k"
            counter = Var(name, role="index")
            header = Loop(
                counter, items.start, items.stop, Block(), b.site, promised=items.promised
            )
        else:
            header = Loop(Var("step", role="index"), ZERO, None, Block(), b.site)
        inside = [node for part in stmt.body for node in ast.walk(part)]
        returns = any(isinstance(node, ast.Return) for node in inside)
        assigned, needed = names([stmt], ast.Store), self.liveness.around[stmt]
        flags = [_RETURNED, _RESULT] * returns + [_LEAVING] * bool(stmt.orelse)
        before, homes, carried = self.variables, self.homes(True), sorted(assigned & needed) + flags

        def ended(until: Expr) -> tuple[State, Expr]:
            return homes.leaving({n: v for n, v in self.variables.items() if n in carried}), until

        def iteration(state: State) -> tuple[State, Expr]:
            self.variables = before | spent(before) | state
            if isinstance(stmt, ast.For):
                self.unpack(stmt.target, items.item(header.var))
                self.resume(stmt.body)
                return ended(self.variables[_LEAVING])
            self.resume([])
            self.statement(ast.copy_location(ast.If(stmt.test, [], []), stmt), step, needed)
            return ended(self.variables[_LEAVING] | self.variables.pop(_DONE))

        def step() -> None:
            assert isinstance(stmt, ast.While)
            going = self.test(stmt.test)
            self.fork(going, partial(self.block, stmt.body), lambda: None, needed)
            self.variables[_DONE] = ~going

        after = join.loop(b, header, carried, before, iteration)
        self.shared = shared
        self.variables = {n: v for n, v in before.items() if n not in assigned} | after
        left, returned = self.variables[_LEAVING], self.variables[_RETURNED]
        self.variables |= {_SKIPPING: returned, _LEAVING: returned}
        if stmt.orelse:
            self.fork(
                left, lambda: None, partial(self.resume, stmt.orelse), self.liveness.needed[stmt]
            )


def _has_calls(node: ast.expr) -> bool:
    return any(isinstance(inner, ast.Call) for inner in ast.walk(node))


def inline(b: Builder, callee: FunctionType | Closure, /, *args: Value, **keywords: Value) -> Value:
    if isinstance(callee, Closure):
        function = Function(b, callee.parent.source, callee.tree, callee.parent)
        defaults, keyword_defaults = callee.defaults, callee.keyword_defaults
    else:
        source = Source(callee)
        if callee.__module__ != prelude.__name__:  # reloading in place swaps a function's code
            parts = ((name, getattr(callee, name)) for name in ("__code__", "__defaults__"))
            b.watches += (Watch(callee, name, part) for name, part in parts if part)
        function = Function(b, source, source.tree)
        defaults = [lift(b, value) for value in callee.__defaults__ or ()]
        keyword_defaults = {n: lift(b, value) for n, value in (callee.__kwdefaults__ or {}).items()}
    if b.depth >= _MAX_CALL_DEPTH:
        del b.places[3:]
        b.reject("recursion is not supported; use a loop, with an array as its stack")
    try:
        bound = signature_of(function.tree.args, defaults, keyword_defaults).bind(*args, **keywords)
    except TypeError as error:
        b.reject(f"this call does not match its function: {error}")
    bound.apply_defaults()
    b.depth += 1
    result = function.run(bound.arguments)
    b.depth -= 1
    return result
