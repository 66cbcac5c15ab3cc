"""A schedule as loops that read like the source: with no checks, types or renamed variables."""

from ..ir.expr import FALSE, Const, Expr, Var
from ..ir.printer import Printer
from ..ir.stmt import Alloc, Block, If, Let, Load, Loop, Program, Return, Stmt, Store
from ..ir.walk import expressions, written_regions


class _Listing(Printer):
    def name(self, e: object, hint: str) -> str:
        if isinstance(e, Var) and e.role == "index":  # copies of a loop are the same loop
            return hint
        return super().name(e, hint)  # type: ignore[arg-type]

    def expr(self, e: Expr, context: int = -2) -> str:
        return (
            repr(e.value) if isinstance(e, Const) and e.type.is_float else super().expr(e, context)
        )

    def assign(self, variables: tuple[Var, ...], values: tuple[Expr, ...]) -> None:
        pairs = [(self.expr(var), self.expr(e)) for var, e in zip(variables, values, strict=True)]
        if changed := [pair for pair in pairs if pair[0] != pair[1]]:
            self.line(" = ".join(map(", ".join, zip(*changed, strict=True))))

    def same(self, variables: tuple[Var, ...], others: tuple[Expr, ...]) -> None:
        """Lets variables go by the names of those whose values they take on."""
        for var, other in zip(variables, others, strict=True):
            if isinstance(other, Var) and other.name == var.name and "[" not in self.expr(other):
                self.names[var] = self.expr(other)

    def body(self, block: Block, variables: tuple[Var, ...] = (), until: Expr = FALSE) -> None:
        count, self.indent = len(self.lines), self.indent + "    "
        for at, stmt in enumerate(block.stmts):
            rest = block.stmts[at + 1 :]
            if isinstance(stmt, Load) and not any(
                stmt.var in e.free
                for place in range(len(rest))
                if stmt.buffer.region in written_regions(rest[place : place + 1])
                for e in (
                    *expressions(rest[place + isinstance(rest[place], Store) :]),
                    *block.results,
                )
            ):
                self.names[stmt.var] = self.element(stmt)  # it is the same wherever it is used
            else:
                self.stmt(stmt)
        self.assign(variables, block.results)
        if until is not FALSE:
            self.line(f"if {self.expr(until)}: break")
        if len(self.lines) == count:
            self.line("pass")
        self.indent = self.indent[:-4]

    def stmt(self, stmt: Stmt) -> None:
        match stmt:
            case Let():
                self.names[stmt.var] = self.expr(stmt.value, 8)
            case Load():
                self.line(f"{self.expr(stmt.var)} = {self.element(stmt)}")
            case Store():
                super().stmt(stmt)
            case Alloc():
                maker, buffer = "zeros" if stmt.zeroed else "empty", stmt.buffer
                self.line(
                    f"{self.buffer(buffer)} = {maker}([{self.each(stmt.shape)}], {buffer.dtype})"
                )
            case Return():
                self.line(f"return {self.each(stmt.values)}")
            case If():
                self.same(stmt.results, stmt.orelse.results)
                self.line(f"if {self.expr(stmt.condition)}:")
                self.body(stmt.then, stmt.results)
                if stmt.orelse.stmts or self.each(stmt.results) != self.each(stmt.orelse.results):
                    self.line("else:")
                    self.body(stmt.orelse, stmt.results)
            case Loop():
                self.same(stmt.carried, stmt.inits)
                self.names |= zip(stmt.results, map(self.expr, stmt.carried), strict=True)
                self.assign(stmt.carried, stmt.inits)
                self.line(self.head(stmt))
                self.body(stmt.body, stmt.carried, stmt.until)

    def head(self, loop: Loop) -> str:
        if loop.stop is None:
            return "while True:"
        ends = self.each([loop.start, loop.stop]).removeprefix("0, ")
        counts = {"parallel": 1, "vectorize": loop.lanes, "unroll": loop.jam}
        marks = [wish + f" {n}" * (n > 1) for wish, n in counts.items() if wish in loop.asked]
        comment = ", ".join([loop.axis] * bool(loop.axis) + marks)
        return f"for {self.expr(loop.var)} in range({ends}):" + f"  # {comment}" * bool(comment)


def listing(program: Program, parameters: list[str]) -> str:
    printer = _Listing()
    printer.line(f"def {program.name}({', '.join(parameters)}):")
    printer.body(program.body)
    return "\n".join(printer.lines)
