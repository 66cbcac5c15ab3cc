"""A GPU kernel's statements as structured source, for targets whose barriers are a whole block's.

A thread that fails a check may not leave while others could wait for it. It stops `going`, and so
skips to the next *roll call*. One comes before anything that threads do together, and ends the
block if any has failed. In an exact program, the thread with the lowest ranks then adds its fault
to the report's log, in which the host finds the lowest of all. No thread ever spins on another.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from ...ir.expr import FALSE, TRUE, Const, Expr, Op, Var, nodes, resize
from ...ir.stmt import (
    Alloc,
    Barrier,
    Block,
    Buffer,
    Check,
    If,
    Let,
    Load,
    Loop,
    Return,
    Stmt,
    Store,
)
from ...ir.types import BOOL, FLOAT32, UINT64, Type
from ...ir.walk import blocks, walk
from . import manifest
from .host import DeviceKernel
from .manifest import RANK_WORDS, VALUE_WORDS, Manifest
from .source import WORD, Source

_NO_RANK = "0xffffffffu"  # as a rank's top word


def _length(type: Type) -> int:
    return -(-type.bits // 32)


def meets(stmt: Stmt) -> bool:
    return isinstance(stmt, Barrier) or (
        isinstance(stmt, Let)
        and any(isinstance(e, Op) and e.name == "from_thread" for e in nodes(stmt.value))
    )


def around(stmts: Sequence[Stmt], test: Callable[[Stmt], bool]) -> set[Stmt]:
    """The statements that pass a test, and those that hold such."""
    found: set[Stmt] = set()
    for stmt in reversed(list(walk(stmts))):
        if test(stmt) or any(not found.isdisjoint(block.stmts) for block in blocks(stmt)):
            found.add(stmt)
    return found


class Structured(Source):
    def __init__(self, kernel: DeviceKernel, hopeful: bool) -> None:
        super().__init__(item for item in kernel.passed if not isinstance(item, Buffer))
        self.kernel, self.hopeful, self.manifest = kernel, hopeful, Manifest.of(kernel, hopeful)
        # The `WORD` of the record at which each buffer's address begins
        places = manifest.places(kernel).items()
        self.places = {item: 2 * at for item, at in places if isinstance(item, Buffer)}
        self.together = around(kernel.stmts, meets)
        self._elects = bool(self.manifest.entry) and kernel.threads > 1
        is_awaited = bool(self.together) or self._elects
        self._skipping = around(kernel.stmts, lambda s: is_awaited and isinstance(s, Check))
        self._is_in_doubt = False  # whether a thread may have failed since the last roll call
        self._is_in_a_block = False  # outside its loop over threads
        self._exchanged = 0  # words of shared memory for each thread

    def perform(self) -> None:
        kernel = self.kernel
        for item, place in manifest.places(kernel).items():
            for at, part in enumerate(() if isinstance(item, Buffer) else self.parts(item)):
                first, length = 2 * place + at * _length(part.type), _length(part.type)
                words = [self.record(first + k) for k in range(length)]
                self.known[part] = self.let(part.type, self.from_words(words, part.type))
        if self._skipping:
            self.line(self.declaration("going", BOOL, "true"))
        if self._elects:
            self.array("fault", self.manifest.entry, is_shared=False)
        if self._skipping and self.together:
            self.array("stopped", 1, is_shared=True)
            with self.braces(f"if ({self.thread} == 0u)"):
                self.line("stopped[0] = 0u;")
            self.barrier(orders_arrays=False)
        self.sequence(kernel.stmts, self.hand_over)
        if self._elects and self._is_in_doubt:
            self.show_rank()
            self.barrier(orders_arrays=False)
            self.elect()
        if self._exchanged:
            self.array("exchange", self._exchanged * kernel.threads, is_shared=True)

    @property
    def thread(self) -> str:
        return self.number("threadIdx.x")

    # Statements

    def sequence(self, stmts: Sequence[Stmt], finish: Callable[[], None] | None = None) -> None:
        """What follows a check runs only `if (going)`. Those blocks lie side by side."""
        with ExitStack() as guard:
            is_due = False
            for stmt in stmts:
                if stmt in self.together and self._is_in_doubt:
                    guard.close()
                    self.roll_call(orders_arrays=isinstance(stmt, Barrier))
                    is_due = False
                    if isinstance(stmt, Barrier):
                        continue
                if is_due:
                    guard.close()
                    guard.enter_context(self.braces("if (going)", outlives=True))
                self.stmt(stmt)
                is_due = stmt in self._skipping and self._is_in_doubt
            if finish:
                if is_due:
                    guard.close()
                    guard.enter_context(self.braces("if (going)"))
                finish()

    def stmt(self, stmt: Stmt) -> None:
        match stmt:
            case Let():
                self.bind([stmt.var], [*map(self.get, self.parts(stmt.value))])
            case Load():
                loaded = zip(self.parts(stmt.var), self.load(stmt), strict=True)
                self.bind([stmt.var], [self.let(part.type, value) for part, value in loaded])
            case Store():
                self.store(stmt)
            case Check():
                self.check(stmt)
            case If():
                self.branch(stmt)
            case Loop() if stmt.threads:
                self.in_parallel(stmt)
            case Loop():
                self.loop(stmt)
            case Alloc():
                self.allocate(stmt, self._is_in_a_block)
            case Barrier():
                self.barrier(orders_arrays=True)
            case Return():
                self.post(f"{manifest.RETURNED}u", f"{stmt.number + 1}u")
                self.post_all(f"{manifest.HEAD}u", self.reported(stmt.values))

    def assign(self, names: Sequence[str], values: Sequence[Expr]) -> None:
        """All at once, though one's new value may be another's old."""
        news = [*map(self.get, parts := self.parts(*values))]
        for at, e in enumerate(parts):
            if news[at] in names[:at]:
                news[at] = self.let(e.type, news[at])
        for name, new in zip(names, news, strict=True):
            if name != new:
                self.line(f"{name} = {new};")

    def branch(self, stmt: If) -> None:
        names = [self.let(part.type) for part in self.parts(*stmt.results)]
        before = self._is_in_doubt

        def side(head: str, block: Block) -> bool:
            self._is_in_doubt = before
            if block.stmts or names or head != "else":
                with self.braces(head):
                    finish = partial(self.assign, names, block.results)
                    self.sequence(block.stmts, finish if names else None)
            return self._is_in_doubt

        then = side(f"if ({self.get(stmt.condition)})", stmt.then)
        self._is_in_doubt = side("else", stmt.orelse) or then
        self.bind(stmt.results, names)

    def loop(self, loop: Loop) -> None:
        state, inits, updates = [*loop.carried], [*loop.inits], [*loop.body.results]
        starts: Expr = TRUE
        goes_on: Expr = TRUE if loop.until is FALSE else Op("not", (loop.until,), BOOL)
        if loop.stop is not None:  # a `while` never reads its counter
            following = Op("add", (loop.var, Const(1, loop.var.type)), loop.var.type, "exact")
            state, inits, updates = [*state, loop.var], [*inits, loop.start], [*updates, following]
            starts = Op("lt", (loop.start, loop.stop), BOOL)
            goes_on &= Op("lt", (following, loop.stop), BOOL)
        names = [self.let(e.type, self.get(e)) for e in self.parts(*inits, starts)]
        advance = partial(self.assign, names, [*updates, goes_on])
        with self.repeat(names[-1]):
            self.bind(state, names[:-1])
            if loop in self.together:
                self.sequence(loop.body.stmts)
                if self._is_in_doubt:
                    self.roll_call(orders_arrays=False)
                advance()
            else:
                self.sequence(loop.body.stmts, advance)
                if loop in self._skipping:
                    self.line("if (!going) { break; }")
        self.bind(loop.results, names[: len(self.parts(*loop.results))])

    def in_parallel(self, loop: Loop) -> None:
        self.known[number := Var("number", WORD)] = self.let(WORD, self.number(loop.axis))
        self.stmt(Let(loop.var, resize(number, loop.var.type)))
        self._is_in_a_block = loop.axis == "blockIdx.x"
        self.sequence(loop.body.stmts)

    # Threads together

    def exchange(self, word: int, thread: str) -> str:
        """A thread's place in shared memory."""
        self._exchanged = max(self._exchanged, word + 1)
        return f"exchange[{word * self.kernel.threads}u + {thread}]"

    def compute(self, e: Op) -> str:
        if e.name != "from_thread":
            return super().compute(e)
        _, keep, flip, scale = e.tag
        source = f"(({self.thread} & {keep % (1 << 32)}u) ^ {flip}u) * {scale}u"
        return self.from_words(self.fetch(self.words_of(e.args[0]), source), e.type)

    def fetch(self, words: Sequence[str], source: str) -> list[str]:
        """The same words, as another thread has them."""
        theirs = self.trade(words, source, 0)
        self.barrier(orders_arrays=False)
        return theirs

    def trade(self, words: Sequence[str], source: str, first: int) -> list[str]:
        """Through the exchange from word `first` on, which others may then still be reading."""
        for at, word in enumerate(words, first):
            self.line(f"{self.exchange(at, self.thread)} = {word};")
        self.barrier(orders_arrays=False)
        return [self.let(WORD, self.exchange(first + at, source)) for at in range(len(words))]

    def roll_call(self, orders_arrays: bool) -> None:
        self.line("if (!going) { stopped[0] = 1u; }")
        if self._elects:
            self.show_rank()
        self.barrier(orders_arrays)
        with self.braces("if (stopped[0] != 0u)"):
            if self._elects:
                self.elect()
            self.line("return;")
        self.barrier(orders_arrays=False)  # or one that fails next could be seen too soon
        self._is_in_doubt = False

    def show_rank(self) -> None:
        self.line(f"{self.exchange(RANK_WORDS - 1, self.thread)} = {_NO_RANK};")
        with self.braces("if (!going)"):
            for at in range(RANK_WORDS):
                self.line(f"{self.exchange(at, self.thread)} = fault[{at}];")

    def elect(self) -> None:
        """The first thread of those with the lowest ranks logs its fault."""
        with self.braces("if (!going)"):
            other, is_beaten = self.let(WORD, "0u"), self.let(BOOL, "false")
            with self.repeat(f"{other} < {self.kernel.threads}u && !{is_beaten}"):
                test = f"{other} < {self.thread}"
                for at in range(RANK_WORDS):
                    theirs, ours = self.exchange(at, other), f"fault[{at}]"
                    test = f"({theirs} < {ours}) || (({theirs} == {ours}) && ({test}))"
                self.line(f"{is_beaten} = {test};")
                self.line(f"{other} += 1u;")
            with self.braces(f"if (!{is_beaten})"):
                self.log([f"fault[{at}]" for at in range(self.manifest.entry)])

    # The report

    def check(self, check: Check) -> None:
        with self.braces(f"if (!{self.get(check.condition)})"):
            if self.hopeful:
                self.post(f"{manifest.FAILURES}u", "1u")
            else:
                values, ranks = manifest.values_and_ranks(check, self.kernel)
                entry = [word for e in ranks for word in self.words_of(resize(e, UINT64))]
                entry = entry or ["0u"] * RANK_WORDS
                entry += [f"{check.fault.number + 1}u", *self.reported(values)]
                entry += ["0u"] * (self.manifest.entry - len(entry))
                if self._elects:
                    for at, word in enumerate(entry):
                        self.line(f"fault[{at}] = {word};")
                else:
                    self.log(entry)
            self.line("going = false;" if self._skipping else "return;")
        self._is_in_doubt = bool(self._skipping)

    def log(self, entry: Sequence[str]) -> None:
        first = f"{self.manifest.log_at}u + {self.count_failure()} * {len(entry)}u"
        self.post_all(self.let(WORD, first), entry)

    def hand_over(self) -> None:
        words = [self.words_of(var) for var in self.kernel.handed]
        padded = [word for each in words for word in each + ["0u"] * (len(each) % 2)]
        self.post_all(f"{self.manifest.handed_at}u", padded)

    def post_all(self, first: str, words: Sequence[str]) -> None:
        for at, word in enumerate(words):
            self.post(f"{first} + {at}u", word)

    def reported(self, values: Sequence[Expr]) -> list[str]:
        """Integers have 128 bits by now."""
        out = []
        for e in values:
            if e.type.is_float and e.type.bits == 16:
                e = Op("cast", (e,), FLOAT32)
            words = self.words_of(e)
            words = [f"{words[0]} & 1u"] if e.type == BOOL else words
            out += [*words, *["0u"] * (VALUE_WORDS - 1 - len(words)), f"{int(e.type == FLOAT32)}u"]
        return out
