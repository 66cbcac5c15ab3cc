"""LLVM IR, written as text. llvmlite's own builder lacks much of what vectors need."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Value(NamedTuple):
    """An operand. It prints with its type."""

    name: str
    scalar: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    @property
    def suffix(self) -> str:
        """The type, as an intrinsic's name spells it."""
        short = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.scalar, self.scalar)
        return short if self.lanes == 1 else f"v{self.lanes}{short}"

    def like(self, literal: object) -> "Value":
        """A constant of the same type."""
        is_whole = self.lanes == 1 or literal in ("poison", "zeroinitializer")
        name = str(literal) if is_whole else f"splat ({self.scalar} {literal})"
        return Value(name, self.scalar, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def word(number: int) -> Value:
    return Value(str(number), "i64")


def i32(number: int) -> Value:
    return Value(str(number), "i32")


def byte_string(data: bytes) -> str:
    """A constant's type and value."""
    escaped = "\\" * bool(data) + data.hex("\\")
    return f'[{len(data)} x i8] c"{escaped}"'


def elements(scalar: str, literals: Iterable[object]) -> Value:
    items = [f"{scalar} {literal}" for literal in literals]
    return Value(f"<{', '.join(items)}>", scalar, len(items))


def words_of(values: Iterable[Value]) -> int:
    """How many words some scalars take in a record, where each begins a word."""
    return sum(-(-int(v.scalar[1:]) // 64) if v.scalar[0] == "i" else 1 for v in values)


VOID = Value("", "void")
POINTER = Value("", "ptr")
TRUE, FALSE = Value("true", "i1"), Value("false", "i1")


class Module:
    """`scope` is the target's name for the threads that atomic operations are seen by."""

    def __init__(self, scope: str = "", stack_space: int = 0) -> None:
        self.atomically, self.stack_space = f'syncscope("{scope}") monotonic', stack_space
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self.metadata: list[str] = []
        self.rarely = self.node('!{!"branch_weights", i32 1, i32 4000}')
        self.nothing = self.node("!{}")

    def function(
        self, name: str, parameters: str, attributes: str = "", returns: str = "i64"
    ) -> "Function":
        """A new function. `returns` is all that goes before its name."""
        head = f"define {returns} @{name}({parameters}) nounwind {attributes}"
        self.functions[name] = Function(self, head)
        return self.functions[name]

    def node(self, text: str) -> str:
        """A metadata node. In `text`, `!self` stands for the node."""
        name = f"!{len(self.metadata)}"
        self.metadata.append(f"{name} = {text.replace('!self', name)}")
        return name

    def __str__(self) -> str:
        outside = (text for name, text in self.declarations.items() if name not in self.functions)
        return "\n".join((*map(str, self.functions.values()), *outside, *self.metadata, ""))


class Phi(NamedTuple):
    """A value at the head of a loop, whose later source is not known yet."""

    value: Value
    line: int


class Function:
    def __init__(self, module: Module, head: str) -> None:
        self.module, self.head = module, head
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.label = "entry"  # of the block being written
        self._numbers = itertools.count()

    def __str__(self) -> str:
        return "\n".join((self.head + " {", "entry:", *self.slots, *self.lines, "}"))

    def name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def let(self, instruction: str, model: Value) -> Value:
        """The result of an instruction, which has the type of `model`."""
        result = Value(self.name(), model.scalar, model.lanes)
        self.do(f"{result.name} = {instruction}")
        return result

    def annotate(self, metadata: str) -> None:
        self.lines[-1] += metadata

    # Arithmetic

    def unary(self, instruction: str, a: Value) -> Value:
        return self.let(f"{instruction} {a}", a)

    def binary(self, instruction: str, a: Value, b: Value | int) -> Value:
        return self.let(f"{instruction} {a}, {(a.like(b) if isinstance(b, int) else b).name}", a)

    def compare(self, instruction: str, a: Value, b: Value | int) -> Value:
        return self.binary(instruction, a, b)._replace(scalar="i1")

    def cast(self, instruction: str, a: Value, scalar: str, lanes: int = 0) -> Value:
        model = Value("", scalar, lanes or a.lanes)
        return self.let(f"{instruction} {a} to {model.type}", model)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.let(f"select {condition}, {a}, {b}", a)

    def call(self, name: str, model: Value, *args: Value, pure: bool = False) -> Value:
        promises = " memory(none) nounwind willreturn speculatable" * pure
        types = ", ".join(arg.type for arg in args)
        self.module.declarations[name] = f"declare {model.type} @{name}({types}){promises}"
        instruction = f"call {model.type} @{name}({', '.join(map(str, args))})"
        if model is not VOID:
            return self.let(instruction, model)
        self.do(instruction)
        return VOID

    def intrinsic(self, name: str, first: Value, *rest: Value) -> Value:
        return self.call(f"llvm.{name}.{first.suffix}", first, first, *rest)

    # Vectors

    def shuffle(self, a: Value, picks: Iterable[object], b: Value | None = None) -> Value:
        lanes = elements("i32", picks)
        model = Value("", a.scalar, lanes.lanes)
        return self.let(f"shufflevector {a}, {b or a.like('poison')}, {lanes}", model)

    def extract(self, vector: Value, lane: Value) -> Value:
        return self.let(f"extractelement {vector}, {lane}", Value("", vector.scalar))

    def broadcast(self, a: Value, lanes: int) -> Value:
        if a.lanes == lanes:
            return a
        empty = Value("poison", a.scalar, lanes)
        return self.shuffle(self.let(f"insertelement {empty}, {a}, i32 0", empty), [0] * lanes)

    def as_number(self, mask: Value) -> Value:
        return self.cast("bitcast", mask, f"i{mask.lanes}", 1)

    def any(self, mask: Value) -> Value:
        return mask if mask.lanes == 1 else self.compare("icmp ne", self.as_number(mask), 0)

    # Memory

    def slot(self, type: str, initial: str | None = None) -> Value:
        place, making = (
            Value(self.name(), "ptr"),
            f"alloca {type}, align {64 if '[' in type else 8}",
        )
        if space := self.module.stack_space:
            self.slots.append(f"  {place.name}.own = {making}, addrspace({space})")
            making = f"addrspacecast ptr addrspace({space}) {place.name}.own to ptr"
        self.slots.append(f"  {place.name} = {making}")
        if initial is not None:
            self.slots.append(f"  store {type} {initial}, {place}")
        return place

    def advance(self, pointer: Value, steps: Value | int, unit: str = "i64") -> Value:
        steps = word(steps) if isinstance(steps, int) else steps
        model = Value("", "ptr", max(pointer.lanes, steps.lanes))
        return self.let(f"getelementptr {unit}, {pointer}, {steps}", model)

    def load(self, model: Value, pointer: Value, how: str = "", align: int = 1) -> Value:
        return self.let(f"load {how}{model.type}, {pointer}, align {align}", model)

    def store(self, value: Value, pointer: Value, align: int = 1, how: str = "") -> None:
        self.do(f"store {how}{value}, {pointer}, align {align}")

    def pack(self, values: Sequence[Value], record: Value) -> None:
        for at, value in enumerate(values):
            self.store(value, self.advance(record, words_of(values[:at])), 8)

    def unpack(self, models: Sequence[Value], record: Value) -> list[Value]:
        places = (self.advance(record, words_of(models[:at])) for at in range(len(models)))
        return [self.load(*pair, align=8) for pair in zip(models, places, strict=True)]

    # Control

    def start(self, label: str) -> None:
        self.lines.append(label + ":")
        self.label = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, yes: str, no: str, rare: bool = False) -> None:
        self.do(
            f"br {condition}, label %{yes}, label %{no}" + f", !prof {self.module.rarely}" * rare
        )

    def unroll(self, how: str) -> None:
        """Tells LLVM how to unroll the loop that the last branch closes."""
        hint = self.module.node(f'!{{!"llvm.loop.unroll.{how}"}}')
        self.annotate(f", !llvm.loop {self.module.node(f'distinct !{{!self, {hint}}}')}")

    def leave(self, instruction: str) -> None:
        """Ends a block early. What follows is unreachable."""
        self.do(instruction)
        self.start(self.name("dead"))

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        inside, after = self.name("then"), self.name("after")
        self.branch(condition, inside, after, rare)
        self.start(inside)
        yield
        self.jump(after)
        self.start(after)

    def phi(self, sources: Sequence[tuple[Value, str]]) -> Value:
        pairs = ", ".join(f"[{value.name}, %{label}]" for value, label in sources)
        return self.let(f"phi {sources[0][0].type} {pairs}", sources[0][0])

    def open_phi(self, first: Value, label: str) -> Phi:
        return Phi(self.phi([(first, label)]), len(self.lines) - 1)

    def close_phi(self, phi: Phi, later: Value) -> None:
        """Gives a loop's phi its value for when the current block jumps back."""
        self.lines[phi.line] += f", [{later.name}, %{self.label}]"

    def either(self, condition: Value, yes: "Arm", no: "Arm", rare: bool = False) -> list[Value]:
        """Runs one of two arms, and merges the values that they give."""
        *labels, merge = (self.name(prefix) for prefix in ("then", "else", "merge"))
        self.branch(condition, labels[0], labels[1], rare)
        sources = []
        for label, arm in zip(labels, (yes, no), strict=True):
            self.start(label)
            sources.append([(value, self.label) for value in arm()])
            self.jump(merge)
        self.start(merge)
        return [self.phi(pair) for pair in zip(*sources, strict=True)]


Arm = Callable[[], list[Value]]
