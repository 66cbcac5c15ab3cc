"""Source in a language with braces: its lines, its variables, and what a dialect must spell.

Values are text. What is written outside a dialect reads the same in C and in WGSL.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ...ir.expr import Const, Expr, Op
from ...ir.stmt import Alloc, Load, Store
from ...ir.types import Type, integer
from ..limbs import Limbs

WORD = integer(32, signed=False)
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "udiv": "/", "shl": "<<", "shr": ">>"}
SIGNS |= {"and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "eq": "=="}


class Source(ABC):
    """A function's body. An expression is computed where it is first needed, and reused within."""

    limb_bits: int  # of the dialect's widest integer

    def __init__(self, given: Iterable[Expr]) -> None:
        self.limbs = Limbs(self.limb_bits, given)
        self.declarations: list[str] = []  # which go before the lines
        self.lines: list[str] = []
        self.known: dict[object, str] = {}  # what the current block can reach
        self._depth, self._outlives, self._serial = 1, False, itertools.count()

    @property
    def body(self) -> str:
        return "\n".join((*("  " + line for line in self.declarations), *self.lines))

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def name(self, stem: str = "v") -> str:
        """A new name. The user's own never reach the source."""
        return f"{stem}{next(self._serial)}"

    def let(self, type: Type, value: str | None = None) -> str:
        """A new variable."""
        name = self.name()
        if not self._outlives:
            self.line(self.declaration(name, type, value))
            return name
        self.declarations.append(self.declaration(name, type, None))
        if value is not None:
            self.line(f"{name} = {value};")
        return name

    @contextmanager
    def braces(self, head: str, outlives: bool = False) -> Iterator[None]:
        """A block. If it `outlives` them, what it computes is still known after the braces."""
        self.line(head + " {")
        outer = self.known, self._depth, self._outlives
        self.known = self.known if outlives else dict(self.known)
        self._depth, self._outlives = self._depth + 1, outlives
        yield
        self.known, self._depth, self._outlives = outer
        self.line("}")

    @contextmanager
    def repeat(self, condition: str) -> Iterator[None]:
        with self.braces(f"while ({condition})"):
            yield

    def parts(self, *exprs: Expr) -> list[Expr]:
        """Each expression, or its limbs if it is too wide for a variable."""
        limbs = self.limbs
        return [part for e in exprs for part in (limbs.of(e) if limbs.is_wide(e) else (e,))]

    def bind(self, variables: Iterable[Expr], values: Iterable[str]) -> None:
        """There is a value for each of their parts."""
        self.known |= zip(self.parts(*variables), values, strict=True)

    def get(self, e: Expr) -> str:
        """A name or a constant, for an expression that is not wide."""
        if isinstance(e := self.limbs.lowered(e), Const):
            return self.constant(e)
        if e not in self.known:
            assert isinstance(e, Op), "a variable is used outside its scope"
            self.known[e] = self.let(e.type, self.compute(e))
        return self.known[e]

    def compute(self, e: Op) -> str:
        match e:
            case Op("limb", (Op("bits", (x,)),)):
                return self.words_of(x)[e.tag]
            case Op("bits", (x,)) if self.limbs.is_wide(x):
                return self.from_words(self.words_of(x), e.type)
        return self.operation(e, *map(self.get, e.args))

    def words_of(self, e: Expr) -> list[str]:
        return [word for part in self.parts(e) for word in self.words(self.get(part), part.type)]

    # The dialect

    @abstractmethod
    def declaration(self, name: str, type: Type, value: str | None) -> str:
        """The line that declares a variable, which may be assigned to later."""

    @abstractmethod
    def constant(self, e: Const) -> str: ...

    @abstractmethod
    def operation(self, e: Op, *args: str) -> str:
        """Any but `from_thread`, `limb` and `join`. Each argument is a name or a constant."""

    @abstractmethod
    def words(self, value: str, type: Type) -> list[str]:
        """A value's bits as `WORD`s, the lowest first. Bits past its own may be anything."""

    @abstractmethod
    def from_words(self, words: Sequence[str], type: Type) -> str:
        """The reverse. A boolean is the lowest bit."""

    @abstractmethod
    def load(self, load: Load) -> Sequence[str]:
        """A value for each part of its variable."""

    @abstractmethod
    def store(self, store: Store) -> None: ...

    @abstractmethod
    def allocate(self, alloc: Alloc, is_shared: bool) -> None:
        """An array of constant size. One that a block's threads share is never to be zeroed."""

    @abstractmethod
    def array(self, name: str, count: int, is_shared: bool) -> None:
        """Declares `WORD`s that all of the function can reach. They may start as anything."""

    @abstractmethod
    def number(self, axis: str) -> str:
        """The block's or the thread's, as a `WORD`."""

    @abstractmethod
    def barrier(self, orders_arrays: bool) -> None:
        """For the whole block. It always orders shared memory."""

    @abstractmethod
    def record(self, at: int) -> str:
        """A `WORD` of the kernel's record."""

    @abstractmethod
    def post(self, at: str, word: str) -> None:
        """Stores to the report."""

    @abstractmethod
    def count_failure(self) -> str:
        """Adds 1 to the report's `FAILURES` atomically, and gives what that was before."""
