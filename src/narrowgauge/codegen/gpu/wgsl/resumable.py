"""A kernel whose threads can pause, and go on from there in a later dispatch.

A thread pauses at a numbered *point*: at the top of a long loop when its fuel is spent, or ahead of
an access whose page is not bound. It then stops `going`, and so skips to the end, where its
variables are saved. In the next dispatch it skips in the same way from the start, until it meets
the point that is `sought`. Saved conditions take it into the same branches and loops.

Where threads wait for each other, a roll call is a point too. If any has paused, the rest do there.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ....ir.expr import Expr
from ....ir.stmt import Barrier, Check, If, Load, Loop, Stmt, Store
from ....ir.types import BOOL, Type
from ....ir.walk import find
from ..host import DeviceKernel
from ..source import WORD
from ..structured import around, meets
from . import forms
from .shader import Shader, passes

_SHORT = 100  # passes of a loop that needs no point


def _is_long(stmt: Stmt) -> bool:
    return isinstance(stmt, Loop) and not stmt.threads and passes([stmt]) > _SHORT


def has_long_loops(kernel: DeviceKernel) -> bool:
    return any(map(_is_long, find(kernel.stmts, Loop)))


def _with_a_last_barrier(kernel: DeviceKernel, hopeful: bool) -> DeviceKernel:
    """So that a block whose threads have anything in common ends, or pauses, as a whole."""
    stmts = kernel.stmts
    elects = not hopeful and bool(find(stmts, Check))
    if kernel.threads > 1 and (elects or around(stmts, meets)):
        stmts = [*stmts, Barrier(kernel.threads)]
    return kernel._replace(stmts=stmts)


class Resumable(Shader):
    def __init__(self, kernel: DeviceKernel, hopeful: bool, strict: bool, windowed: bool) -> None:
        super().__init__(kernel := _with_a_last_barrier(kernel, hopeful), hopeful, strict)
        self._windowed = windowed
        self._pausing = around(kernel.stmts, lambda s: _is_long(s) or self._may_miss(s))
        self._may_fail = bool(find(kernel.stmts, Check))
        self._skipping = around(kernel.stmts, lambda s: isinstance(s, Check))
        self._skipping |= {*kernel.stmts}  # or `going` might not be declared
        self._is_guarded = True  # whether only threads that are going come to the current line
        self._points = 0
        self._made: dict[str, tuple[Type, int]] = {}  # each variable, and after which point
        self._saved: dict[str, Type] = {}
        self._fuel = 0.0  # that a pass of the loop being entered takes

    def _may_miss(self, stmt: Stmt) -> bool:
        return self._windowed and isinstance(stmt, Load | Store) and stmt.buffer in self.places

    # Variables. One is saved if a point lies between where it is made and where it is read.

    def let(self, type: Type, value: str | None = None) -> str:
        name = self.name()
        self._made[name] = type, self._points
        self.globals.append(self.declaration(name, type, None).replace("var", "var<private>", 1))
        if value is not None:
            with self._guard():
                self.line(f"{name} = {value};")
        return name

    def get(self, e: Expr) -> str:
        name = super().get(e)
        if name in self._made and self._made[name][1] != self._points:
            self._save(name)
        return name

    def _save(self, name: str) -> None:
        if name in self._made:
            self._saved[name] = self._made[name][0]

    def assign(self, names: Sequence[str], values: Sequence[Expr]) -> None:
        with self._guard():
            super().assign(names, values)

    # Control

    @contextmanager
    def _guard(self) -> Iterator[None]:
        if self._is_guarded:
            yield
            return
        with self.braces("if (going)", outlives=True):
            self._is_guarded = True
            yield
            self._is_guarded = False

    def _point(self, going: str = "true") -> str:
        """Gives the lines that pause here."""
        self._points += 1
        self.line(f"if (sought == {self._points}u) {{ sought = 0u; going = {going}; }}")
        self._is_in_doubt = True
        return f"paused = {self._points}u; going = false;"

    def sequence(self, stmts: Sequence[Stmt], finish: Callable[[], None] | None = None) -> None:
        if stmts is self.kernel.stmts:
            self._made.clear()  # what comes from the record is read anew each time
            self.line("going = sought == 0u;")
            self._is_guarded = False
        if self._is_guarded:
            return super().sequence(stmts, finish)
        with ExitStack() as guard:
            for stmt in stmts:
                if stmt in self.together and self._is_in_doubt:
                    guard.close()
                    self.roll_call(orders_arrays=isinstance(stmt, Barrier))
                    if isinstance(stmt, Barrier):
                        continue
                if stmt in self._pausing:
                    guard.close()
                if self._may_miss(stmt):
                    self._wait_for_page(stmt)
                if self._may_miss(stmt) or stmt not in self._pausing:
                    guard.enter_context(self._guard())
                self.stmt(stmt)
                if stmt in self._skipping and not self._may_miss(stmt):
                    guard.close()
            if finish:
                with self._guard():
                    finish()

    def _wait_for_page(self, access: Stmt) -> None:
        assert isinstance(access, Load | Store)
        pause = self._point()
        with self._guard():
            (low, *_), high, _ = self.place(access)
            self.line(f"if (!has_{self.numbers[access.buffer]}({low}, {high})) {{ {pause} }}")

    def branch(self, stmt: If) -> None:
        if not self._is_guarded:
            self._save(self.get(stmt.condition))
        super().branch(stmt)

    def loop(self, loop: Loop) -> None:
        short = [inner for inner in find(loop.body.stmts, Loop) if not _is_long(inner)]
        self._fuel = passes([loop], trips=1) + _SHORT * len(short)
        super().loop(loop)

    @contextmanager
    def repeat(self, condition: str) -> Iterator[None]:
        with super().repeat(condition):
            if not self._is_guarded:
                self._save(condition)
                pause = self._point()
                self.line(f"if (going & (fuel <= 0)) {{ {pause} }}")
                self.line(f"fuel -= {self._fuel:.0f} * i32(going);")
            yield
            if not self._is_guarded:
                self.line("if (!going) { break; }")

    def roll_call(self, orders_arrays: bool) -> None:
        if self._is_guarded:  # nobody can have paused since the last
            return super().roll_call(orders_arrays)
        pause = self._point("!has_failed")
        with self.braces("if (sought == 0u)"):
            self._is_guarded = True
            self.line("if (paused != 0u) { pausing = 1u; }")
            self.barrier(orders_arrays)
            with self.braces("if (pausing != 0u)"):
                self.line(f"if (paused == 0u) {{ has_failed = !going; {pause} }}")
                self.line("return;")
            if self._may_fail:
                super().roll_call(orders_arrays=False)
            else:
                self.barrier(orders_arrays=False)
        self._is_guarded = self._is_in_doubt = False

    # Saving and restoring

    def main(self) -> Iterator[str]:
        self.globals += [
            *(f"var<private> {name}: u32;" for name in ("sought", "paused")),
            "var<private> has_failed: bool;",
            "var<private> fuel: i32;",
            "var<workgroup> pausing: u32;",
        ]
        saved = self._saved | {"has_failed": BOOL}
        saved |= {f"fault[{at}]": WORD for at in range(self.manifest.entry * self._elects)}
        saves, restores, rows = list[str](), list[str](), itertools.count()
        for name, type in saved.items():
            words = self.words(name, type)
            kept = [f"kept[{next(rows)}]" for _ in words]
            saves += (f"{place} = {word};" for place, word in zip(kept, words, strict=True))
            restores.append(f"{name} = {self.from_words(kept, type)};")
        self.state = 1 + (count := next(rows))
        # A driver may run both sides of a branch under masks, and so memory is touched in loops.
        copies = [_copy(1, f"{count}u", "kept[k]", "kept[k] = $")]
        for buffer, (length, is_shared) in self.own.items():
            spread = self.kernel.threads if is_shared else 1
            at = f"(k * {spread}u + thread % {spread}u) * 4u"
            share = f"(({length + spread - 1}u - thread % {spread}u) / {spread}u)"
            read = self.call("load", buffer, at, "0u")
            copies.append(_copy(self.state, share, read, self.call("store", buffer, at, "0u", "$")))
            self.state += -(-length // spread)
        yield f"let mine = launch.states_at + group.x * {self.kernel.threads}u + thread;"
        yield f"var kept: array<u32, {len(saves)}>;"
        yield "fuel = i32(launch.fuel);"
        yield "note_pages();"
        yield "if (launch.round != 0u) { sought = state[mine]; }"
        yield from _when("sought != 0u", [restore for _, restore in copies], restores)
        if self.together:
            yield "if (thread == 0u) { pausing = 0u; }"
            yield "workgroupBarrier();"
        yield "if (launch.round == 0u || sought != 0u) { work(); }"
        yield "state[mine] = paused;"
        flag = f"state[{forms.HAS_PAUSED}] = 1u;"
        yield from _when("paused != 0u", [flag], saves, [save for save, _ in copies])
        # A driver that counts all of a thread's passes will have cut this loop too.
        yield "var turns = 0u;"
        yield "while (turns < (zero ^ 3u)) { turns += nought ^ 1u; }"
        yield f"if ((turns ^ nought) != 3u) {{ state[{forms.WAS_CUT}] = 1u; }}"


def _copy(first_row: int, count: str, read: str, write: str) -> tuple[str, str]:
    """Loops that save and restore some words, each the `k`th. `write` takes one as `$`."""
    head = f"for (var k = 0u; k < ({count} ^ zero); k++)"
    word = f"state[mine + ({first_row}u + k) * launch.threads]"
    return f"{head} {{ {word} = {read}; }}", f"{head} {{ {write.replace('$', word)}; }}"


def _when(condition: str, *lines: Sequence[str]) -> Iterator[str]:
    yield f"if ({condition}) {{"
    yield from (f"  {line}" for line in itertools.chain(*lines))
    yield "}"
