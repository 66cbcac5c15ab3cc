"""Structured source in which no path goes around a barrier.

A compiler for a CPU turns the stretches between barriers into loops over threads. Where a barrier
may be skipped, PoCL's can send all threads the way that the first one went. So here a branch or a
loop with barriers in it only sets a flag. Its barriers are always passed, and each stretch between
them lies under a *guard* that tests the flag.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from ...ir.stmt import Barrier, If, Loop, Stmt
from ...ir.types import BOOL
from .host import DeviceKernel
from .manifest import RANK_WORDS
from .structured import Structured


class Level(Structured):
    def __init__(self, kernel: DeviceKernel, hopeful: bool) -> None:
        super().__init__(kernel, hopeful)
        self._guard: ExitStack | None = None  # while one is open
        self._first = 0  # its first line
        self._flags = ["alive"] + ["going"] * bool(self._skipping)  # what it tests
        self._is_level_loop = False  # the one that is about to begin
        self._half: int | None = None  # of the exchange, which was used last

    @abstractmethod
    def wait(self, orders_arrays: bool) -> None:
        """The dialect's barrier."""

    def _open(self) -> None:
        self._guard = ExitStack()
        self._guard.enter_context(self.braces(f"if ({' && '.join(self._flags)})", outlives=True))
        self._first = len(self.lines)

    def _close(self) -> None:
        assert self._guard
        inside = self.lines[self._first :]
        self._guard.close()
        self._guard = None
        is_straight = not any(line.endswith("{") for line in inside)
        if not inside or (is_straight and self._flags == ["alive"]):  # then it guards nothing
            self.lines[self._first - 1 :] = [line.removeprefix("  ") for line in inside]

    @contextmanager
    def _unguarded(self) -> Iterator[None]:
        self._close()
        yield
        self._open()

    @contextmanager
    def _under(self, flag: str) -> Iterator[None]:
        """Guards by one more flag. It begins and ends outside any guard."""
        known, self.known = self.known, dict(self.known)
        self._flags.append(flag)
        self._open()
        yield
        self._close()
        self._flags.pop()
        self.known = known

    def _flag(self, value: str) -> str:
        """A variable that is false wherever the guard is."""
        with self._unguarded():
            name = self.let(BOOL, "false")
        self.line(f"{name} = {value};")
        return name

    def sequence(self, stmts: Sequence[Stmt], finish: Callable[[], None] | None = None) -> None:
        if not self._guard and (self.together or self._elects):
            # As this seems to differ among threads, PoCL adds no barriers of its own in a guard.
            self.line(self.declaration("alive", BOOL, f"{self.thread} < {self.kernel.threads}u"))
            self._open()
            self.sequence(stmts, finish)
            self._close()
            if self._elects and self._half is not None:  # ranks need the whole exchange
                self.wait(orders_arrays=False)
            self._is_in_doubt = True  # roll calls have left the election for the end
        elif self.together.isdisjoint(stmts):
            super().sequence(stmts, finish)
        else:
            for stmt in stmts:
                is_due = stmt in self.together and self._is_in_doubt
                if is_due:
                    self.roll_call(orders_arrays=isinstance(stmt, Barrier))
                if not (is_due and isinstance(stmt, Barrier)):
                    self.stmt(stmt)
                if stmt in self._skipping:
                    self._close()
                    self._open()
            if finish:
                finish()

    def barrier(self, orders_arrays: bool) -> None:
        if not self._guard:
            return self.wait(orders_arrays)
        with self._unguarded():
            self.wait(orders_arrays)

    def fetch(self, words: Sequence[str], source: str) -> list[str]:
        """Uses the exchange's halves by turns. The next trade's barrier then frees this one's."""
        self._half = int(self._half == 0)
        return self.trade(words, source, self._half * RANK_WORDS // 2)

    def roll_call(self, orders_arrays: bool) -> None:
        with self._unguarded():
            self.line("if (!going) { stopped[0] = 1u; }")
            self.wait(orders_arrays)
            self.line("if (stopped[0] != 0u) { alive = false; }")
            self.wait(orders_arrays=False)  # or one that fails next could be seen too soon
        self._is_in_doubt = False

    def branch(self, stmt: If) -> None:
        if stmt not in self.together:
            return super().branch(stmt)
        names = [self.let(part.type) for part in self.parts(*stmt.results)]
        condition = self.get(stmt.condition)
        for test, block in ((condition, stmt.then), (f"!{condition}", stmt.orelse)):
            if block.stmts or names:
                flag = self._flag(test)
                with self._unguarded(), self._under(flag):
                    self.sequence(block.stmts, partial(self.assign, names, block.results))
        self.bind(stmt.results, names)

    def loop(self, loop: Loop) -> None:
        self._is_level_loop = loop in self.together
        super().loop(loop)

    @contextmanager
    def repeat(self, condition: str) -> Iterator[None]:
        """A loop with barriers makes at least one pass, and is left right after a barrier."""
        if not self._is_level_loop:
            with super().repeat(condition):
                yield
            return
        self._is_level_loop, is_on = False, self._flag(condition)
        with self._unguarded(), self.braces("while (true)"):
            with self._under(is_on):
                yield
                goes_on = self._flag(condition)
            self.line(f"{is_on} = {goes_on};")
            self.wait(orders_arrays=False)
            self.line(f"if (!{is_on}) {{ break; }}")
