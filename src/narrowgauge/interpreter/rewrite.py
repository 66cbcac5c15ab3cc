"""Rewrites a function so that each operation calls a method of an interpreter.

The new function has the old one's file, lines, variables and globals, so a debugger sees no
difference. The interpreter is among its constants.
"""

import ast
import copy
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType
from typing import Any

from ..frontend.liveness import Liveness, names
from ..frontend.source import Source, Tree

_INTERPRETER = "\0interpreter"  # stands for it until the code is compiled


class _Origin(str):
    """The last constant of rewritten code: the name of the function that it came from."""


def rewritten_from(code: CodeType) -> str | None:
    last = code.co_consts[-1:]
    return str(last[0]) if last and isinstance(last[0], _Origin) else None


def rewrite(function: FunctionType, interpreter: object) -> CodeType:
    source, old = Source(function), function.__code__
    tree = copy.deepcopy(source.tree)
    if isinstance(tree, ast.FunctionDef):
        tree.decorator_list = []
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    tree = _Rewriter().visit(tree)
    # An enclosing function makes the same names free. Its own name is free or global, as before.
    is_global = isinstance(tree, ast.FunctionDef) and tree.name not in old.co_freevars
    inside = f"global {tree.name}" if is_global else "pass"
    module: Any = ast.parse(f"def _({', '.join(old.co_freevars)}): {inside}")
    module.body[0].body.append(ast.Expr(tree) if isinstance(tree, ast.Lambda) else tree)
    code = compile(ast.fix_missing_locations(module), source.file, "exec", dont_inherit=True)
    for _ in range(2):
        code = next(part for part in code.co_consts if isinstance(part, CodeType))

    def linked(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            constants = (*map(linked, constant.co_consts), _Origin(function.__name__))
            return constant.replace(co_consts=constants)
        return interpreter if type(constant) is str and constant == _INTERPRETER else constant

    return linked(code).replace(co_qualname=old.co_qualname)


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    """`function`, with no defaults, running the code that `rewrite` made of it."""
    cells: dict[str, CellType]
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    return FunctionType(code, function.__globals__, function.__name__, None, closure)


def _ask(method: str, at: Any, *args: ast.expr | str) -> ast.expr:
    """`interpreter.method(*args)`, on the line where `at` begins."""
    nodes = [ast.Constant(arg) if isinstance(arg, str) else arg for arg in args]
    owner = ast.Attribute(ast.Constant(_INTERPRETER), method, ast.Load())
    return _placed(ast.Call(owner, nodes, []), at)


def _placed(node: Any, at: Any) -> Any:
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = at.col_offset
    node.end_col_offset = at.end_col_offset if at.end_lineno == at.lineno else at.col_offset
    return node


def _assign(name: str, method: str, at: Any, *args: ast.expr | str) -> ast.stmt:
    """`name = interpreter.method(name, *args)`."""
    value = _ask(method, at, ast.Name(name, ast.Load()), *args)
    return _placed(ast.Assign([ast.Name(name, ast.Store())], value), at)


def _parameters(args: ast.arguments) -> list[ast.arg]:
    return [node for node in ast.walk(args) if isinstance(node, ast.arg)]


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.locals: frozenset[str] = frozenset()  # of this function and of those around it
        self.varying: set[str] = set()  # the locals that are sure to depend on data or on a loop
        self.declared: dict[str, ast.expr] = {}
        self.liveness = Liveness([])

    # Expressions

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return _ask("outer", node, node, ast.unparse(node)) if type(node.value) is int else node

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.expr:
        root: ast.expr = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name):
            self.generic_visit(node)
        elif isinstance(node.ctx, ast.Load) and root.id not in self.locals:
            return _ask("outer", node, node, ast.unparse(node))
        return node

    visit_Attribute = visit_Name

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        text, operands = ast.unparse(node), map(self.visit, (node.left, node.right))
        return _ask("binary", node, type(node.op).__name__, *operands, text)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        text = ast.unparse(node)
        return _ask("unary", node, type(node.op).__name__, self.visit(node.operand), text)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = (_ask("compared", x, self.visit(x)) for x in (node.left, *node.comparators))
        node.left, *node.comparators = sides
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        is_join = self._varies(node.test)
        self.generic_visit(node)
        return _ask("settled", node, node) if is_join else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        name = ast.unparse(node.value)
        node.value = _ask("named", node, self.visit(node.value), name)
        node.slice = self.visit(node.slice)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        text = ast.unparse(node)
        self.generic_visit(node)
        node.func = _ask("callee", node, node.func, text)
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> ast.AST:
        outer, self.locals = self.locals, self.locals | names(node.generators, ast.Store)
        self.generic_visit(node)
        self.locals = outer
        return node

    visit_ListComp = visit_GeneratorExp

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node

    def visit_Lambda(self, node: Tree) -> ast.AST:
        annotated = [(arg.arg, arg.annotation) for arg in _parameters(node.args)]
        for arg in _parameters(node.args):
            arg.annotation = None
        self.visit(node.args)
        inner = _Rewriter()
        own = names([node], ast.Store) - {getattr(node, "name", "")}
        inner.locals = self.locals | own | {name for name, _ in annotated}
        if isinstance(node, ast.Lambda):
            node.body = _ask("kept", node.body, inner.visit(node.body))
            return node
        inner.declared = {name: annotation for name, annotation in annotated if annotation}
        inner.liveness = Liveness(node.body)
        entry = inner._declarations(inner.declared, node)
        node.body, node.returns = entry + inner._block(node.body), None
        return node

    visit_FunctionDef = visit_Lambda

    # Statements

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        target, text, operator = node.target, ast.unparse(node), type(node.op).__name__
        if isinstance(target, ast.Name):
            return _assign(target.id, "augmented", node, operator, self.visit(node.value), text)
        if not isinstance(target, ast.Subscript):
            return node
        self.visit(target)
        place = _ask("place", node, target.value, target.slice)
        update = _ask("update", node, place, operator, self.visit(node.value), text)
        return _placed(ast.Expr(update), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if isinstance(node.target, ast.Name):
            self.declared[node.target.id] = node.annotation
        if node.value is None:
            return _placed(ast.Pass(), node)
        return self.visit_Assign(_placed(ast.Assign([node.target], node.value), node))

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if not all(isinstance(target, ast.Subscript) for target in node.targets):
            node.value = _ask("kept", node, node.value)
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        node.value = node.value and _ask("kept", node, self.visit(node.value))
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        """As an `if`, which `python -O` does not remove."""
        message = self.visit(node.msg) if node.msg else ast.Constant(ast.unparse(node.test))
        error = ast.Call(ast.Name("AssertionError", ast.Load()), [message], [])
        failed = ast.UnaryOp(ast.Not(), self.visit(node.test))
        return _placed(ast.If(failed, [ast.Raise(error)], []), node)

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """What is added takes the line of its neighbour, so that no step stops on it."""
        done: list[ast.stmt] = []
        joined: Iterable[str] = ()
        for stmt in body:
            done += self._settlements(joined, stmt)
            assigned, joined = names([stmt], ast.Store), ()
            if isinstance(stmt, ast.If):
                if self._varies(stmt.test):
                    joined = assigned & self.liveness.needed[stmt]
                stmt.test = self.visit(stmt.test)
                stmt.body, stmt.orelse = self._block(stmt.body), self._block(stmt.orelse)
                done.append(stmt)
            elif isinstance(stmt, ast.For | ast.While):
                joined = assigned & self.liveness.around[stmt]
                self._loop(stmt, joined)
                done.append(stmt)
            elif isinstance(stmt, ast.Assign | ast.AnnAssign | ast.AugAssign):
                if stmt.value is None:
                    assigned = frozenset()
                elif self._varies(stmt.value):
                    self.varying |= assigned
                done.append(self.visit(stmt))
                done += self._declarations(assigned, stmt)
            else:
                done.append(self.visit(stmt))
        return done

    def _loop(self, loop: ast.For | ast.While, carried: frozenset[str]) -> None:
        if isinstance(loop, ast.For):
            self.varying |= (targets := names([loop.target], ast.Store))
            loop.iter, loop.target = self.visit(loop.iter), self.visit(loop.target)
        else:
            loop.test, targets = self.visit(loop.test), frozenset()
        self.varying |= carried
        entry = self._settlements(carried - targets, loop) + self._declarations(targets, loop)
        loop.body, loop.orelse = entry + self._block(loop.body), self._block(loop.orelse)

    def _varies(self, e: ast.expr) -> bool:
        """Whether `e` is sure to be unknown to the compiler. If it is known, paths do not join."""
        reads_array = any(isinstance(node, ast.Subscript) for node in ast.walk(e))
        return reads_array or not self.varying.isdisjoint(names([e], ast.Load))

    def _settlements(self, variables: Iterable[str], at: ast.stmt) -> list[ast.stmt]:
        """Where paths join, an integer needs all its bits. It may also not be assigned yet."""
        unassigned = ast.Name("NameError", ast.Load())
        return [
            _placed(
                ast.Try(
                    [_assign(name, "settled", at)],
                    [ast.ExceptHandler(unassigned, None, [ast.Pass()])],
                    [],
                    [],
                ),
                at,
            )
            for name in sorted(variables)
        ]

    def _declarations(self, variables: Iterable[str], at: ast.AST) -> list[ast.stmt]:
        """An annotation is evaluated on demand, as one that fails is only documentation."""
        nothing = ast.arguments([], [], None, [], [], None, [])
        return [
            _assign(name, "declared", at, ast.Lambda(nothing, self.declared[name]), name)
            for name in sorted(self.declared.keys() & variables)
        ]
