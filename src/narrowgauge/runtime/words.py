"""A tiny language for writing the runtime's native code, in which every value is a 64-bit word."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from inspect import signature

from ..codegen.text import Function, Module


class Word:
    def __init__(self, f: Function, name: str) -> None:
        self.f, self.name = f, name

    def __str__(self) -> str:
        return self.name

    def _apply(self, instruction: str, other: Value) -> Word:
        return Word(self.f, self.f.let(f"{instruction} i64 {self}, {other}"))

    def _compare(self, test: str, other: Value) -> Word:
        return Word(self.f, self.f.let(f"zext i1 {self._apply('icmp ' + test, other)} to i64"))

    def __add__(self, other: Value) -> Word:
        return self._apply("add", other)

    def __sub__(self, other: Value) -> Word:
        return self._apply("sub", other)

    def __mul__(self, other: Value) -> Word:
        return self._apply("mul", other)

    def __floordiv__(self, other: Value) -> Word:
        return self._apply("udiv", other)

    def __rshift__(self, other: Value) -> Word:
        return self._apply("ashr", other)

    def __lshift__(self, other: Value) -> Word:
        return self._apply("shl", other)

    def __and__(self, other: Value) -> Word:
        return self._apply("and", other)

    def __or__(self, other: Value) -> Word:
        return self._apply("or", other)

    def __lt__(self, other: Value) -> Word:
        return self._compare("slt", other)

    def __gt__(self, other: Value) -> Word:
        return self._compare("sgt", other)

    def is_(self, other: Value) -> Word:
        return self._compare("eq", other)

    def is_not(self, other: Value) -> Word:
        return self._compare("ne", other)

    def pointer(self, words: Value = 0) -> str:
        base = self.f.let(f"inttoptr i64 {self} to ptr")
        return self.f.let(f"getelementptr i64, ptr {base}, i64 {words}") if words != 0 else base

    def __getitem__(self, words: Value) -> Word:
        """The word at this address, or so many words on."""
        return Word(self.f, self.f.let(f"load i64, ptr {self.pointer(words)}"))

    def __setitem__(self, words: Value, value: Value) -> None:
        self.f.do(f"store i64 {value}, ptr {self.pointer(words)}")

    def field(self, offset: int, bits: int) -> Word:
        """A narrower unsigned number, so many bytes on."""
        value = self.f.let(f"load i{bits}, ptr {(self + offset).pointer()}")
        return Word(self.f, self.f.let(f"zext i{bits} {value} to i64"))

    def watch(self, words: Value) -> Word:
        """Reads a word that other threads change."""
        return Word(
            self.f, self.f.let(f"load atomic i64, ptr {self.pointer(words)} seq_cst, align 8")
        )

    def atomic(self, operation: str, words: Value, value: Value) -> Word:
        """Updates a word that other threads use, and gives its old value."""
        return Word(
            self.f,
            self.f.let(f"atomicrmw {operation} ptr {self.pointer(words)}, i64 {value} seq_cst"),
        )


Value = Word | int


class Variable:
    def __init__(self, f: Function, value: Value) -> None:
        self.f, self.slot = f, f.slot("i64")
        self.value = value

    @property
    def value(self) -> Word:
        return Word(self.f, self.f.let(f"load i64, ptr {self.slot}"))

    @value.setter
    def value(self, value: Value) -> None:
        self.f.do(f"store i64 {value}, ptr {self.slot}")


class Code:
    """The body of one function."""

    def __init__(self, f: Function) -> None:
        self.f = f

    def word(self, instruction: str) -> Word:
        return Word(self.f, self.f.let(instruction))

    def variable(self, value: Value) -> Variable:
        return Variable(self.f, value)

    def stack(self, words: Value) -> Word:
        return self.word(f"ptrtoint ptr {self.f.let(f'alloca i64, i64 {words}, align 64')} to i64")

    def address(self, symbol: str) -> Word:
        """Of a function defined here, or of data anywhere."""
        module = self.f.module
        if not any(f"@{symbol}(" in function.head for function in module.functions):
            module.declarations.setdefault(symbol, f"@{symbol} = external global i64")
        return self.word(f"ptrtoint ptr @{symbol} to i64")

    def call(self, function: str | Word, *args: Value, returns: str = "i64") -> Word:
        typed = [f"i64 {arg}" for arg in args]
        if isinstance(function, str):
            result = self.f.call(returns, function, *typed)
        else:
            result = self.f.let(f"call {returns} {function.pointer()}({', '.join(typed)})")
        widen = {"i32": "sext", "double": "bitcast"}.get(returns)
        return self.word(f"{widen} {returns} {result} to i64") if widen else Word(self.f, result)

    def choose(self, condition: Word, a: Value, b: Value) -> Word:
        return self.word(f"select i1 {self._truth(condition)}, i64 {a}, i64 {b}")

    def _truth(self, condition: Word) -> str:
        return self.f.let(f"icmp ne i64 {condition}, 0")

    def when(self, condition: Word) -> AbstractContextManager[None]:
        return self.f.when(self._truth(condition))

    def give(self, value: Value, when: Word | None = None) -> None:
        """Returns from the function."""
        if when is None:
            return self.f.leave(f"ret i64 {value}")
        with self.when(when):
            self.give(value)

    @contextmanager
    def repeat(self, condition: Callable[[], Word]) -> Iterator[None]:
        head = self.f.name("while")
        self.f.do(f"br label %{head}")
        self.f.start(head)
        with self.when(condition()):
            yield
            self.f.leave(f"br label %{head}")

    @contextmanager
    def count(self, stop: Value) -> Iterator[Word]:
        counter = self.variable(0)
        with self.repeat(lambda: counter.value < stop):
            yield (at := counter.value)
            counter.value = at + 1


def define(module: Module, name: str, write: Callable[..., Value | None]) -> None:
    """Adds a function. `write` takes a `Code` and a word for each parameter."""
    parameters = [f"%{parameter}" for parameter in list(signature(write).parameters)[1:]]
    f = module.function(f"i64 @{name}({', '.join(f'i64 {p}' for p in parameters)})")
    result = write(Code(f), *(Word(f, parameter) for parameter in parameters))
    f.do(f"ret i64 {result or 0}")
