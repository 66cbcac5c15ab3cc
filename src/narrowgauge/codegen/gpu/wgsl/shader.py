"""A kernel's statements in WGSL."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ....ir.expr import Const, Expr, Op, Var, nodes
from ....ir.stmt import Alloc, Block, Buffer, Load, Loop, Stmt, Store
from ....ir.types import BOOL, FLOAT32, UINT64, Type
from ....ir.walk import blocks, operands
from ...limbs.wide import Wide
from .. import manifest
from ..host import DeviceKernel
from ..source import WORD
from ..structured import Structured, meets
from . import bindings, forms, operations
from .library import FMOD_PASSES
from .words import HAS_ADDED, type_of


def passes(stmts: Sequence[Stmt], trips: float = math.inf) -> float:
    """The most times that a thread comes to the end of a loop, with no loop longer than `trips`.

    A driver may go once through a loop that no lane enters, such as that of a roll call.
    """

    def in_library(*exprs: Expr) -> int:
        calls = (e for e in nodes(*exprs) if isinstance(e, Op) and e.tag == "fmod")
        return sum(FMOD_PASSES[e.type.bits] for e in calls)

    def in_block(block: Block) -> float:
        return passes(block.stmts, trips) + in_library(*block.results)

    total = 0.0
    for stmt in stmts:
        inside = sum(map(in_block, blocks(stmt)))
        if isinstance(stmt, Loop) and not stmt.threads:
            inside = (inside + in_library(stmt.until) + 2) * max(min(_trips(stmt), trips), 1)
        total += inside + in_library(*operands(stmt)) + 2 * meets(stmt)
    return total


def _trips(loop: Loop) -> float:
    match loop.start, loop.stop:
        case Const(start), Const(stop) | Op("min", (_, Const(stop))):
            return stop - start
    return math.inf


class Shader(Structured):
    limb_bits = 32

    def __init__(self, kernel: DeviceKernel, hopeful: bool, strict: bool) -> None:
        super().__init__(kernel, hopeful)
        self.strict, self.globals = strict, list[str]()
        self.numbers = {buffer: number for number, buffer in enumerate(self.places)}
        self.verbs = defaultdict[Buffer, set[str]](set)
        self.own: dict[Buffer, tuple[int, bool]] = {}  # its words, and whether a block shares it
        self.starts = {buffer: Var("start", UINT64) for buffer in self.places}
        self.state = 0  # words for each thread

    def form(self, number: int, name: str) -> forms.Form:
        for buffer, place in self.places.items():
            words = [self.let(WORD, self.record(at)) for at in (place, place + 1)]
            self.bind([self.starts[buffer]], words)
        self.perform()
        main = "\n".join(f"  {line}" for line in self.main())
        text = "\n".join((*self.globals, *self._own_arrays(), f"fn work() {{\n{self.body}\n}}"))
        text += f"""
var<private> zero: u32;
var<private> nought: u32;
var<private> block: u32;
var<private> thread: u32;
@compute @workgroup_size({self.kernel.threads})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {{
  zero = launch.zero;
  nought = launch.nought;
  block = launch.first_block + group.x;
  thread = index;
{main}
}}
"""
        verbs = [sorted(self.verbs[buffer]) for buffer in self.places]
        return forms.Form(number, name, verbs, passes(self.kernel.stmts), self.state, text)

    def main(self) -> Iterator[str]:
        yield "work();"

    # Values

    def declaration(self, name: str, type: Type, value: str | None) -> str:
        return f"var {name}: {operations.spelled(type)}{f' = {value}' if value else ''};"

    def constant(self, e: Const) -> str:
        return operations.constant(e)

    def operation(self, e: Op, *args: str) -> str:
        if all(isinstance(arg, Const) for arg in e.args):  # WGSL's own folding refuses to wrap
            args = self.let(e.args[0].type, args[0]), *args[1:]
        return operations.operation(e, args, self.strict)

    def words(self, value: str, type: Type) -> list[str]:
        return operations.words(value, type)

    def from_words(self, words: Sequence[str], type: Type) -> str:
        return operations.from_words(words, type)

    # Memory

    def address(self, access: Load | Store) -> Wide:
        """In bytes. The high word is left out by the driver where memory has a single page."""
        is_own = access.buffer in self.own
        total = Wide.number(0, bits := 32 if is_own else 64, WORD)
        for part in access.index:
            total += self.limbs.wide(part, bits)
        total <<= access.buffer.unit.bit_length() - 1
        return total.sized(64) if is_own else total + self.limbs.wide(self.starts[access.buffer])

    def call(self, verb: str, buffer: Buffer, low: str, high: str, *args: str) -> str:
        self.verbs[buffer].add(verb)
        return f"{verb}_{self.numbers[buffer]}({', '.join((low, high, *args))})"

    def place(self, access: Load | Store) -> tuple[list[str], str, str]:
        """The low word of the address of each word, the high word, and the element's first bit."""
        low, high = (self.get(limb.e) for limb in self.address(access).limbs)
        lows = [low, f"{low} + 4u"] if type_of(access).bits == 64 else [low]
        return lows, high, f"(({low} & 3u) * 8u)"

    def load(self, load: Load) -> Sequence[str]:
        (lows, high, first), type = self.place(load), load.var.type
        words = [self.call("load", load.buffer, low, high) for low in lows]
        if type.bits < WORD.bits:
            words = [f"({words[0]} >> {first})"]
        if type == BOOL:
            return [f"({words[0]} & 0xffu) != 0u"]
        return words if self.limbs.is_wide(load.var) else [self.from_words(words, type)]

    def store(self, store: Store) -> None:
        (lows, high, first), type = self.place(store), store.value.type
        if store.adds:
            return self._add(store, lows, high, first)
        for low, word in zip(lows, self.words_of(store.value), strict=True):
            if type.bits < WORD.bits:
                args = f"{self.let(WORD, word)} << {first}", _mask(type, first)
                self.line(self.call("patch", store.buffer, low, high, *args) + ";")
            else:
                self.line(self.call("store", store.buffer, low, high, word) + ";")

    def _add(self, store: Store, lows: list[str], high: str, first: str) -> None:
        buffer, type = store.buffer, store.value.type
        if type.is_int and type.bits >= WORD.bits:  # carries may arrive in any order too
            carry = "0u"
            for low, word in zip(lows, self.words_of(store.value), strict=True):
                term = self.let(WORD, f"{word} + {carry}")
                old = self.let(WORD, self.call("add", buffer, low, high, term))
                carry = f"u32({old} > ~{term})"
            return
        term = self.get(store.value)
        olds = [self.let(WORD, self.call("load", buffer, low, high)) for low in lows]
        if type.is_int:
            mask, term = _mask(type, first), self.let(type, term)
            args = olds[0], f"({olds[0]} & ~{mask}) | (({olds[0]} + ({term} << {first})) & {mask})"
        else:
            old = self.let(type, self.from_words(olds, type))
            bits = f"bitcast<u{type.bits}>"
            args = f"{bits}({old})", f"{bits}(total{type.bits}({old}, {term}))"
        verb = "swap" if type.is_int or type == FLOAT32 else "swap64"
        self.known[HAS_ADDED] = self.let(BOOL, self.call(verb, buffer, lows[0], high, *args))

    def allocate(self, alloc: Alloc, is_shared: bool) -> None:
        assert alloc.constant_bytes is not None
        number = self.numbers.setdefault(alloc.buffer, len(self.numbers))
        self.own[alloc.buffer] = (count := max(-(-alloc.constant_bytes // 8) * 2, 2)), is_shared
        if alloc.zeroed and not is_shared:
            self.line(f"own{number} = array<u32, {count}>();")

    def _own_arrays(self) -> Iterator[str]:
        for buffer, (count, is_shared) in self.own.items():
            number, verbs = self.numbers[buffer], sorted(self.verbs[buffer])
            cell = bindings.cell_for(verbs) if is_shared else bindings.WORDS
            count //= 2 if cell == bindings.LONG_ATOMS else 1
            yield _variable(f"own{number}", f"array<{cell}, {count}>", is_shared)
            yield from bindings.functions(number, verbs, cell, [(f"own{number}", "")])

    def array(self, name: str, count: int, is_shared: bool) -> None:
        self.globals.append(_variable(name, f"array<u32, {count}>", is_shared))

    # The launch

    def number(self, axis: str) -> str:
        return "block" if axis == "blockIdx.x" else "thread"

    def barrier(self, orders_arrays: bool) -> None:
        self.line("storageBarrier(); " * orders_arrays + "workgroupBarrier();")

    def record(self, at: int) -> str:
        return f"launch.record[{at}]"

    def post(self, at: str, word: str) -> None:
        self.line(f"atomicStore(&report[{at}], {word});")

    def count_failure(self) -> str:
        return f"atomicAdd(&report[{manifest.FAILURES}], 1u)"


def _variable(name: str, type: str, is_shared: bool) -> str:
    return f"var<{'workgroup' if is_shared else 'private'}> {name}: {type};"


def _mask(type: Type, first: str) -> str:
    return f"({(1 << type.bits) - 1:#x}u << {first})"
