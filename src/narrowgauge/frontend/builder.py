"""Collects statements and checks as the source is read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from ..ir.expr import TRUE, Const, Expr, Op, Var, between
from ..ir.results import MAX_VALUES
from ..ir.stmt import Alloc, Buffer, Check, Fault, Site, Stmt, Store
from ..ir.types import Type, word_limits
from ..ir.walk import find
from .limits import ARRAY_STEPS, MAX_NESTING, MAX_STEPS, TOO_DEEP, TOO_LARGE
from .source import Place, Watch, rejection
from .values import Value


class Draft:
    """A block that is still being written."""

    def __init__(self, checked: set[Expr]) -> None:
        self.stmts: list[Stmt] = []
        self.checked = checked  # integers already checked to fit a word

    def changes_arrays(self, since: int = 0) -> bool:
        """Whether the statements from this one on write to an array that is older than they."""
        made = {alloc.buffer for alloc in find(self.stmts[since:], Alloc)}
        return any(store.buffer not in made for store in find(self.stmts[since:], Store))


class Builder:
    inline: Callable[..., Value]  # translates a call of a Python function
    capture: Callable[[Any], Value]  # makes a hidden argument of a global array

    def __init__(self, word: int, notes: bool) -> None:
        self.word = word
        self.notes = notes
        self.draft = Draft(set())
        self.places: list[Place] = []  # the user's calls, outermost first
        self._steps = self._nesting = 0
        self.depth = 0  # of inlined calls
        self.in_prelude = False
        self.faults: list[Fault] = []
        self.watches: list[Watch] = []
        self.addresses: dict[Buffer, Var] = {}  # of the arguments
        self.contiguous: set[Buffer] = set()  # those of them that are row-major
        self.shapes: dict[Buffer, tuple[Expr, ...]] = {}  # of the scratch arrays, oldest first
        self._unchecked: dict[Expr, Place] = {}

    @property
    def site(self) -> Site:
        return self.places[-1].site

    @property
    def text(self) -> str:
        """The source of what is being translated."""
        return self.places[-1].text

    def reject(self, message: str) -> NoReturn:
        raise rejection(message, self.places)

    def count_steps(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > MAX_STEPS:
            self.reject(TOO_LARGE)

    def emit(self, stmt: Stmt) -> None:
        self.count_steps(ARRAY_STEPS if isinstance(stmt, Alloc) else 1)
        self.draft.stmts.append(stmt)

    @contextmanager
    def writing(self, draft: Draft | None = None) -> Iterator[Draft]:
        """Sends statements to an inner block."""
        if self._nesting == MAX_NESTING:
            self.reject(TOO_DEEP)
        self._nesting += 1
        outer, self.draft = self.draft, draft or Draft(set(self.draft.checked))
        try:
            yield self.draft
        finally:
            self.draft = outer
            self._nesting -= 1

    def variable(self, name: str, type: Type, role: str = "data") -> Var:
        return Var(name, type, role, word_limits(self.word))

    def fault(self, kind: type[Exception], *message: Any, site: Site | None = None) -> Fault:
        pieces = [""]
        for part in message:
            pieces += [""] if isinstance(part, Expr) else [pieces.pop() + str(part)]
        self.faults.append(Fault(len(self.faults), kind, tuple(pieces), site or self.site))
        return self.faults[-1]

    def check(
        self,
        condition: Expr,
        kind: type[Exception],
        *message: Any,
        is_bounds: bool = False,
        about: tuple[str, int] | None = None,
    ) -> None:
        """Raises `kind` unless `condition`. Integers in the message are filled in at run time."""
        if condition is not TRUE:
            values = tuple(part for part in message if isinstance(part, Expr))
            if len(values) > MAX_VALUES:
                self.reject(f"a message has room for {MAX_VALUES} numbers")
            fault = self.fault(kind, *message)
            if about:
                self.faults[-1] = fault = fault._replace(about=about)
            self.emit(Check(condition, fault, values, is_bounds))

    # Sums, products and bit operations are checked only when all of their bits are first needed.
    # Those that reach a mask or `wrap` never are.

    def may_overflow(self, e: Expr) -> Expr:
        low, high = word_limits(self.word)
        if isinstance(e, Op) or (isinstance(e, Const) and not low <= e.value <= high):
            self._unchecked[e] = self.places[-1]
        return e

    def is_unchecked(self, e: Expr) -> bool:
        return e in self._unchecked and e not in self.draft.checked

    def exact(self, e: Expr) -> Expr:
        """`e`, checked to fit a word along with all that it was computed from."""
        if self.is_unchecked(e):
            self.draft.checked.add(e)
            if isinstance(e, Op) and e.name in ("add", "sub", "mul", "shl", "and", "or", "xor"):
                for arg in e.args:
                    self.exact(arg)
            place = self._unchecked[e]
            low, high = word_limits(self.word)
            message = f"`{place.text}` needs more than {self.word} bits"
            fault = self.fault(OverflowError, message, site=place.site)
            self.emit(Check(between(low, e, high), fault))
        return e
