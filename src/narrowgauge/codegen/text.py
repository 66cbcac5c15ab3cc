"""LLVM IR, written as text."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class Module:
    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}
        self.metadata: list[str] = []

    def function(self, head: str, attributes: str = "") -> "Function":
        self.functions.append(Function(self, head, attributes))
        return self.functions[-1]

    def node(self, text: str) -> str:
        """A metadata node. In `text`, `!self` stands for the node."""
        name = f"!{len(self.metadata)}"
        self.metadata.append(f"{name} = {text.replace('!self', name)}")
        return name

    def __str__(self) -> str:
        parts = (*map(str, self.functions), *self.declarations.values(), *self.metadata)
        return "\n".join(parts) + "\n"


class Function:
    def __init__(self, module: Module, head: str, attributes: str) -> None:
        self.module = module
        self.head = f"define {head} nounwind {attributes}"
        self.entry: list[str] = []  # stack slots
        self.lines: list[str] = []
        self.label = "entry"  # of the block being written
        self._numbers = itertools.count()

    def name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def let(self, instruction: str) -> str:
        self.do(f"{(name := self.name())} = {instruction}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(label + ":")
        self.label = label

    def slot(self, type: str, initial: str | None = None) -> str:
        self.entry.append(
            f"  {(name := self.name())} = alloca {type}, align {64 if '[' in type else 8}"
        )
        if initial is not None:
            self.entry.append(f"  store {type} {initial}, ptr {name}")
        return name

    def call(self, result: str, name: str, *args: str, pure: bool = False) -> str:
        """Calls an outside function. Each argument is a type and a value."""
        types = ", ".join(_type_of(arg) for arg in args)
        promises = " memory(none) nounwind willreturn speculatable" if pure else ""
        if not any(f"@{name}(" in function.head for function in self.module.functions):
            self.module.declarations[name] = f"declare {result} @{name}({types}){promises}"
        instruction = f"call {result} @{name}({', '.join(args)})"
        if result != "void":
            return self.let(instruction)
        self.do(instruction)
        return ""

    def phi(self, type: str, sources: Sequence[tuple[str, str]]) -> str:
        return self.let(f"phi {type} " + ", ".join(f"[{v}, %{label}]" for v, label in sources))

    def branch(self, condition: str, yes: str, no: str, rare: bool = False) -> None:
        if rare and "rare" not in self.module.declarations:
            self.module.declarations["rare"] = '!999999 = !{!"branch_weights", i32 1, i32 4000}'
        self.do(f"br i1 {condition}, label %{yes}, label %{no}" + ", !prof !999999" * rare)

    @contextmanager
    def when(self, condition: str, rare: bool = False) -> Iterator[None]:
        inside, after = self.name("then"), self.name("after")
        self.branch(condition, inside, after, rare)
        self.start(inside)
        yield
        self.do(f"br label %{after}")
        self.start(after)

    def leave(self, instruction: str) -> None:
        """Ends a block early. What follows is unreachable."""
        self.do(instruction)
        self.start(self.name("dead"))

    def __str__(self) -> str:
        return "\n".join((self.head + " {", "entry:", *self.entry, *self.lines, "}"))


def _type_of(argument: str) -> str:
    return argument[: argument.index(">") + 1] if argument[0] == "<" else argument.split()[0]
