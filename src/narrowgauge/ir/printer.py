"""The IR as text that reads like Python. The text is complete, so it also keys the cache."""

from collections import Counter
from collections.abc import Iterable

from .expr import FALSE, Const, Expr, Op, Var, nodes
from .stmt import (
    Alloc,
    Barrier,
    Block,
    Buffer,
    Check,
    If,
    Let,
    Load,
    Loop,
    Note,
    Program,
    Return,
    Stmt,
    Store,
)
from .walk import expressions

_INFIX = {
    "or": ("|", 2),
    "xor": ("^", 3),
    "and": ("&", 4),
    "shl": ("<<", 5),
    "shr": (">>", 5),
    "add": ("+", 6),
    "sub": ("-", 6),
    "mul": ("*", 7),
    "div": ("/", 7),
    "floordiv": ("//", 7),
    "mod": ("%", 7),
    "lt": ("<", 1),
    "le": ("<=", 1),
    "eq": ("==", 1),
}
_LOGICAL = {"or": ("or", -1), "and": ("and", 0)}
_INLINE_DEPTH = 3  # shared subexpressions deeper than this get a name


def number(value: int | float) -> str:
    """An integer as people write it: 2^31 - 1, not 2147483647."""
    if isinstance(value, int) and abs(value) >= 30000:
        for power in (abs(value).bit_length(), abs(value).bit_length() - 1):
            sign = 1 if value > 0 else -1
            if abs(rest := value - sign * (1 << power)) <= 256:
                tail = f" {'+' if rest > 0 else '-'} {abs(rest)}" if rest else ""
                return f"{'-' * (sign < 0)}2^{power}{tail}"
        return f"{value:,}".replace(",", "_")
    return repr(value)


class Printer:
    def __init__(self, roots: Iterable[Expr] = ()) -> None:
        uses = Counter(arg for e in nodes(*roots) if isinstance(e, Op) for arg in e.args)
        self.shared = {e for e, count in uses.items() if count > 1 and e.depth > _INLINE_DEPTH}
        self.names: dict[Expr | Buffer, str] = {}
        self.taken: Counter[str] = Counter()
        self.lines: list[str] = []
        self.indent = ""

    def name(self, e: Expr | Buffer, hint: str) -> str:
        if e not in self.names:
            self.names[e] = hint + (f"'{self.taken[hint]}" if self.taken[hint] else "")
            self.taken[hint] += 1
        return self.names[e]

    def buffer(self, buffer: Buffer) -> str:
        return self.name(buffer, buffer.name)

    def expr(self, e: Expr, context: int = -2) -> str:
        if isinstance(e, Var):
            return self.name(e, e.name)
        if isinstance(e, Const):
            if e.type.kind in ("float", "bfloat"):
                return f"{e.type}({e.value!r})"
            text = number(e.value)
            return f"({text})" if " " in text and context > 5 else text
        assert isinstance(e, Op)
        if e not in self.shared:
            return self.operation(e, context)
        if e not in self.names:
            text = self.operation(e, -2)
            self.line(f"{self.name(e, '_')} = {text}")
        return self.names[e]

    def operation(self, e: Op, context: int) -> str:
        sized = e.type.is_int and e.type.bits > 0
        if e.name in _INFIX and not sized:
            logical = e.type.kind == "bool" and e.name in _LOGICAL
            symbol, level = (_LOGICAL if logical else _INFIX)[e.name]
            left = self.expr(e.args[0], level + (level == 1))
            text = f"{left} {symbol} {self.expr(e.args[1], level + 1)}"
            return f"({text})" if level < context else text
        name = e.tag if e.name == "math" else e.name
        if sized or e.name in ("cast", "bits"):
            name = str(e.type) if e.name in ("cast", "resize") else f"{name}.{e.type}"
        tag = [] if e.tag is None or e.name == "math" else [str(e.tag)]
        return f"{name}({', '.join([*map(self.expr, e.args), *tag])})"

    def each(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.expr, exprs))

    def declare(self, variables: Iterable[Var]) -> str:
        return ", ".join(
            f"{self.expr(var)}: {var.type}" + (f"x{var.lanes}" if var.lanes > 1 else "")
            for var in variables
        )

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def block(self, block: Block, until: Expr = FALSE) -> None:
        self.indent += "    "
        for stmt in block.stmts:
            self.stmt(stmt)
        if block.results:
            self.line(f"yield {self.each(block.results)}")
        if until is not FALSE:
            self.line(f"until {self.expr(until)}")
        self.indent = self.indent[:-4]

    def element(self, access: Load | Store) -> str:
        pattern = access.pattern
        lanes = f" + lanes({pattern[0]}, {pattern[1]} .. {pattern[-1]})" if pattern else ""
        return f"{self.buffer(access.buffer)}[{self.each(access.index)}{lanes}]"

    def stmt(self, stmt: Stmt) -> None:
        match stmt:
            case Let():
                self.line(f"{self.declare([stmt.var])} = {self.expr(stmt.value)}")
            case Load():
                self.line(f"{self.declare([stmt.var])} = {self.element(stmt)}")
            case Store():
                self.line(f"{self.element(stmt)} {'+' * stmt.adds}= {self.expr(stmt.value)}")
            case Barrier():
                self.line(f"barrier({stmt.threads})")
            case Check():
                fault = f"{stmt.fault.kind.__name__}#{stmt.fault.number}({self.each(stmt.values)})"
                self.line(
                    f"check {'bounds ' * stmt.is_bounds}{self.expr(stmt.condition)} else {fault}"
                )
            case Alloc():
                maker = ("zeros" if stmt.zeroed else "empty") + f"#{stmt.fault.number}"
                what = f"[{self.each(stmt.shape)}], {stmt.buffer.dtype}"
                self.line(
                    f"{self.buffer(stmt.buffer)} = {maker}({what}{', returned' * stmt.returned})"
                )
            case Return():
                self.line(f"return#{stmt.number} {self.each(stmt.values)}")
            case Note():
                self.line(f"# {stmt.name} is {self.expr(stmt.value)}")
            case If():
                results = f" -> {self.declare(stmt.results)}" if stmt.results else ""
                self.line(f"if {self.expr(stmt.condition)}{results}:")
                self.block(stmt.then)
                if stmt.orelse.stmts or stmt.results:
                    self.line("else:")
                    self.block(stmt.orelse)
            case Loop():
                kind = "threads" if stmt.threads else "prange" if stmt.promised else "range"
                kind = stmt.axis or kind
                ends = self.each([stmt.start] if stmt.stop is None else [stmt.start, stmt.stop])
                head = f"for {self.declare([stmt.var])} in {kind if stmt.stop else 'count'}({ends})"
                if stmt.carried:
                    head += f" with {self.declare(stmt.carried)} = {self.each(stmt.inits)}"
                    head += f" -> {self.declare(stmt.results)}"
                self.line(head + ":" + f"  # {', '.join(sorted(stmt.asked))}" * bool(stmt.asked))
                self.block(stmt.body, stmt.until)


def show(e: Expr) -> str:
    return Printer().expr(e)


def show_program(program: Program) -> str:
    printer = Printer(expressions(program.body.stmts))
    printer.line(f"def {program.name}({printer.declare(program.inputs)}):")
    if program.functional:
        printer.line("    # arguments are read as they were at the call")
    for array in program.arrays:
        buffer = array.buffer
        layout = f"[{printer.each(buffer.shape or ())}], strides [{printer.each(buffer.strides)}]"
        printer.line(f"    # {printer.buffer(buffer)}: {buffer.dtype}{layout}")
        if array.contents:
            printer.line(f"    #     holds {dict(array.contents)}")
    printer.block(program.body)
    return "\n".join(printer.lines)
