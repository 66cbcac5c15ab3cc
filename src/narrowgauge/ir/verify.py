"""The IR's invariants. The tests check them after every pass."""

from collections.abc import Iterable

from ..errors import InternalError
from .expr import Expr, Op, Var, nodes
from .printer import show, show_program
from .stmt import Block, If, Let, Loop, Program
from .walk import operands, outputs

_UNIFORM = {"add", "sub", "mul", "div", "min", "max", "and", "or", "xor", "lt", "le", "eq"}


def verify(program: Program, stage: str) -> None:
    """Variables are bound before use, types agree, and integers have widths, all or none."""
    sized = program.threads.type.bits > 0

    def require(holds: bool, what: str, e: Expr) -> None:
        if not holds:
            raise InternalError(f"after {stage}: {what}: {show(e)}\n{show_program(program)}")

    def check(exprs: Iterable[Expr], scope: set[Var]) -> None:
        for e in nodes(*exprs):
            require(not isinstance(e, Var) or e in scope, "unbound", e)
            require(not e.type.is_int or bool(e.type.bits) == sized, "wrong stage for a width", e)
            if isinstance(e, Op) and e.name in _UNIFORM:
                require(e.args[0].type == e.args[1].type, "mixed types", e)

    def agree(variables: Iterable[Var], values: Iterable[Expr]) -> None:
        for var, value in zip(variables, values, strict=True):
            require(var.type == value.type and value.lanes in (1, var.lanes), "wrong type", var)

    def visit(block: Block, scope: set[Var], *last: Expr) -> None:
        for stmt in block.stmts:
            check(operands(stmt), scope)
            if isinstance(stmt, Let):
                agree([stmt.var], [stmt.value])
            elif isinstance(stmt, If):
                for branch in (stmt.then, stmt.orelse):
                    visit(branch, set(scope))
                    agree(stmt.results, branch.results)
            elif isinstance(stmt, Loop):
                visit(stmt.body, scope | {stmt.var, *stmt.carried}, stmt.until)
                for values in (stmt.inits, stmt.body.results):
                    agree(stmt.carried, values)
            for var in outputs(stmt):
                require(var not in scope, "bound twice", var)
                scope.add(var)
        check((*block.results, *last), scope)

    visit(program.body, set(program.inputs))
