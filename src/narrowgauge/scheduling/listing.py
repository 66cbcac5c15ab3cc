"""A schedule as loops that read like the source: with no checks, types or renamed variables."""

from ..ir.expr import FALSE, Const, Expr, Op, Var, nodes
from ..ir.printer import Printer
from ..ir.stmt import Alloc, Block, Buffer, If, Let, Load, Loop, Program, Return, Stmt, Store
from ..ir.walk import accesses, bound_in, expressions, written_regions
from ..schedule.labels import fused_from, stem


class _Listing(Printer):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.arrays = {access.buffer.name for access in accesses(program.body.stmts)}

    def name(self, e: Expr | Buffer, hint: str) -> str:
        if isinstance(e, Buffer) or (isinstance(e, Var) and e.role == "index"):
            return hint  # copies of a loop or of a tile are the same to the user
        return super().name(e, stem(hint) + "_" * (stem(hint) in self.arrays))

    def expr(self, e: Expr, context: int = -2) -> str:
        if e in self.names:
            return self.names[e]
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
            if isinstance(stmt, Load) and _is_lasting(stmt, block._replace(stmts=block.stmts[at:])):
                self.names[stmt.var] = self.element(stmt)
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
                self.unfuse(stmt)
                self.body(stmt.body, stmt.carried, stmt.until)

    def unfuse(self, loop: Loop) -> None:
        """Names the counters of fused loops, in the innermost loop that they need."""
        unsplit = loop.label[: loop.label.rfind(")") + 1]
        names = [label.partition(".")[2] for label in fused_from(unsplit)]
        everything = list(nodes(*expressions(loop.body.stmts), *loop.body.results))
        divisions = [e for e in everything if _divided(e) and loop.var in e.free]
        inner = bound_in(loop.body.stmts)
        found = {
            e: names[0 if e.name == "floordiv" else -_divided(e)]
            for e in divisions
            if isinstance(e, Op) and not e.free & inner and _divided(e) + 1 <= len(names)
            if e.name == "mod" or _divided(e) + 1 == len(names)
        }
        if len({*found.values()}) == len(found):
            for e, name in sorted(found.items(), key=lambda item: names.index(item[1])):
                self.line(f"    {name} = {self.expr(e)}")
            self.names |= found.items()

    def head(self, loop: Loop) -> str:
        if loop.stop is None:
            return "while True:"
        ends = self.each([loop.start, loop.stop]).removeprefix("0, ")
        counts = {"parallel": 1, "vectorize": loop.lanes, "unroll": loop.jam}
        marks = [wish + f" {n}" * (n > 1) for wish, n in counts.items() if wish in loop.asked]
        comment = ", ".join([loop.axis] * bool(loop.axis) + marks)
        return f"for {self.expr(loop.var)} in range({ends}):" + f"  # {comment}" * bool(comment)


def _is_lasting(load: Load, rest: Block) -> bool:
    """Whether an element still has the loaded value wherever that is used."""
    for at, stmt in enumerate(rest.stmts):
        if load.buffer.region in written_regions([stmt]):
            later = rest.stmts[at + isinstance(stmt, Store) :]
            return not any(load.var in e.free for e in (*expressions(later), *rest.results))
    return True


def _divided(e: Expr) -> int:
    """How many divisions lead to `e`, which is `x // a // b % c` for one of four fused loops."""
    match e:
        case Op("floordiv" | "mod", (x, _)):
            return 1 + _divided(x)
    return 0


def listing(program: Program, parameters: list[str]) -> str:
    printer = _Listing(program)
    printer.line(f"def {program.name}({', '.join(parameters)}):")
    printer.body(program.body)
    return "\n".join(printer.lines)
