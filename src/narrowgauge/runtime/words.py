"""A tiny language for writing the runtime's native code, in which every value is a 64-bit word."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partialmethod
from inspect import signature

from ..codegen import text
from ..codegen.text import Function, Module


def _raw(value: Value) -> text.Value:
    return value.raw if isinstance(value, Word) else text.word(value)


class Word:
    def __init__(self, f: Function, raw: text.Value) -> None:
        self.f, self.raw = f, raw

    def _apply(self, instruction: str, other: Value) -> Word:
        return Word(self.f, self.f.binary(instruction, self.raw, _raw(other)))

    def _compare(self, test: str, other: Value) -> Word:
        f = self.f
        return Word(f, f.cast("zext", f.compare("icmp " + test, self.raw, _raw(other)), "i64"))

    __add__ = partialmethod(_apply, "add")
    __sub__ = partialmethod(_apply, "sub")
    __mul__ = partialmethod(_apply, "mul")
    __floordiv__ = partialmethod(_apply, "udiv")
    __rshift__ = partialmethod(_apply, "ashr")
    __and__ = partialmethod(_apply, "and")
    __or__ = partialmethod(_apply, "or")
    __lt__ = partialmethod(_compare, "slt")
    __gt__ = partialmethod(_compare, "sgt")
    is_ = partialmethod(_compare, "eq")
    is_not = partialmethod(_compare, "ne")

    def pointer(self, words: Value = 0) -> text.Value:
        return self.f.advance(self.f.cast("inttoptr", self.raw, "ptr"), _raw(words))

    def __getitem__(self, words: Value) -> Word:
        """The word at this address, or so many words on."""
        return Word(self.f, self.f.load(self.raw, self.pointer(words)))

    def __setitem__(self, words: Value, value: Value) -> None:
        self.f.store(_raw(value), self.pointer(words))

    def field(self, offset: int, bits: int) -> Word:
        """A narrower unsigned number, so many bytes on."""
        value = self.f.load(text.Value("", f"i{bits}"), (self + offset).pointer())
        return Word(self.f, self.f.cast("zext", value, "i64"))

    def watch(self, words: Value) -> Word:
        """Reads a word that other threads change."""
        instruction = f"load atomic i64, {self.pointer(words)} seq_cst, align 8"
        return Word(self.f, self.f.let(instruction, self.raw))

    def atomic(self, operation: str, words: Value, value: Value) -> Word:
        """Updates a word that other threads use, and gives its old value."""
        instruction = f"atomicrmw {operation} {self.pointer(words)}, {_raw(value)} seq_cst"
        return Word(self.f, self.f.let(instruction, self.raw))


Value = Word | int


class Variable:
    def __init__(self, f: Function, value: Value) -> None:
        self.f, self.slot = f, f.slot("i64")
        self.value = value

    @property
    def value(self) -> Word:
        return Word(self.f, self.f.load(text.word(0), self.slot))

    @value.setter
    def value(self, value: Value) -> None:
        self.f.store(_raw(value), self.slot)


class Code:
    """The body of one function."""

    def __init__(self, f: Function) -> None:
        self.f = f

    def _number(self, pointer: text.Value) -> Word:
        return Word(self.f, self.f.cast("ptrtoint", pointer, "i64"))

    def variable(self, value: Value) -> Variable:
        return Variable(self.f, value)

    def stack(self, words: Value) -> Word:
        return self._number(self.f.let(f"alloca i64, {_raw(words)}", text.POINTER))

    def address(self, symbol: str) -> Word:
        """Of a function defined here, or of data anywhere."""
        self.f.module.declarations.setdefault(symbol, f"@{symbol} = external global i64")
        return self._number(text.Value("@" + symbol, "ptr"))

    def call(self, function: str | Word, *args: Value, returns: str = "i64") -> Word:
        f, model, raw = self.f, text.Value("", returns), [_raw(arg) for arg in args]
        if isinstance(function, str):
            result = f.call(function, model, *raw)
        else:
            callee = function.pointer().name
            result = f.let(f"call {returns} {callee}({', '.join(map(str, raw))})", model)
        return Word(f, f.cast("sext" if returns == "i32" else "bitcast", result, "i64"))

    def choose(self, condition: Word, a: Value, b: Value) -> Word:
        return Word(self.f, self.f.select(self._truth(condition), _raw(a), _raw(b)))

    def _truth(self, condition: Word) -> text.Value:
        return self.f.compare("icmp ne", condition.raw, 0)

    def when(self, condition: Word) -> AbstractContextManager[None]:
        return self.f.when(self._truth(condition))

    def give(self, value: Value, when: Word | None = None) -> None:
        """Returns from the function."""
        if when is None:
            return self.f.leave(f"ret {_raw(value)}")
        with self.when(when):
            self.give(value)

    @contextmanager
    def repeat(self, condition: Callable[[], Word]) -> Iterator[None]:
        head = self.f.name("while")
        self.f.jump(head)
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
    parameters = [text.Value(f"%{name}", "i64") for name in list(signature(write).parameters)[1:]]
    f = module.function(name, ", ".join(map(str, parameters)))
    result = write(Code(f), *(Word(f, parameter) for parameter in parameters))
    f.do(f"ret {_raw(result or 0)}")
