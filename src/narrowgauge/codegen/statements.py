"""Statements in LLVM."""

from collections.abc import Sequence
from functools import partial, reduce

from ..ir import expr
from ..ir.expr import Expr, Op, Var, by_serial
from ..ir.stmt import Alloc, Block, Buffer, Check, If, Let, Load, Loop, Program, Return, Stmt, Store
from ..ir.types import BOOL, FLOAT32, FLOAT64, INT64, integer
from ..ir.walk import accesses, bound_in, find, operands, used_in, written_regions
from ..target import Target
from . import abi
from .conversions import convert, model
from .expressions import Expressions
from .masking import is_about_data, is_harmless, needs_a_lane
from .memory import Access, lanes_of
from .text import FALSE, POINTER, TRUE, VOID, Function, Module, Value, word, words_of

OUTCOME = Value("%outcome", "ptr")


def emit_run(
    module: Module, program: Program, strict: bool, attributes: str, target: Target
) -> None:
    if target.simd and target.is_hvx:
        from .simd.lanes import in_limbs  # most programs never need it

        program = in_limbs(program, target.simd.widest)
    unit = Unit(module, program, strict, attributes, target)
    Body(unit, unit.function("run", "ptr noalias %inputs")).run(program)


class Unit:
    """What the functions of one variant share."""

    def __init__(
        self,
        module: Module,
        program: Program,
        strict: bool,
        attributes: str,
        target: Target | None = None,
    ) -> None:
        self.module, self.strict, self.attributes = module, strict, attributes
        self.hopeful, self.target = program.hopeful, target
        self.written = written_regions(program.body.stmts)
        domain = module.node("distinct !{!self}")
        regions = dict.fromkeys(access.buffer.region for access in accesses(program.body.stmts))
        scopes = {region: module.node(f"distinct !{{!self, {domain}}}") for region in regions}
        self.aliasing = {}  # tells LLVM that regions never overlap
        for region, scope in scopes.items():
            others = ", ".join(other for other in scopes.values() if other != scope)
            ours, theirs = (module.node(f"!{{{names}}}") for names in (scope, others))
            self.aliasing[region] = f", !alias.scope {ours}, !noalias {theirs}"

    def function(self, name: str, parameters: str, returns: str = "i64") -> Function:
        parameters += f", ptr noalias {OUTCOME.name}"
        return self.module.function(name, parameters, self.attributes, returns)


class Body(Expressions):
    """One function: the kernel itself, or the body of a loop that threads share."""

    stack_bytes = 1 << 13  # scratch arrays up to this size live on the stack

    def __init__(self, unit: Unit, f: Function) -> None:
        super().__init__(f, unit.strict, unit.target)
        self.unit, self.outcome = unit, OUTCOME
        self.mask: Value | None = None  # the lanes that are on, unless all are
        self.exits: list[tuple[Value, str]] = []  # each status, and the block that it comes from
        self.heap: list[Value] = []  # where the addresses of scratch memory are kept
        self.doubts: list[Value] = []  # lanes that have failed hopeful checks, not yet heeded

    def run(self, program: Program) -> None:
        f = self.f
        for at, var in enumerate(program.inputs):
            place = f.advance(Value("%inputs", "ptr"), at)
            value = f.load(model(INT64 if var.type == BOOL else var.type), place)
            self.known[var] = f.compare("icmp ne", value, 0) if var.type == BOOL else value
        for array in program.arrays:
            self.known[array.buffer] = f.cast("inttoptr", self.get(array.address), "ptr")
        self.finish(program.body)

    def finish(self, block: Block) -> None:
        f = self.f
        self.block(block, ())
        self.exits.append((word(0), f.label))
        f.jump("exit")
        f.start("exit")
        status = f.phi(self.exits)
        if any(store.streaming for store in find(block.stmts, Store)):
            f.do("fence seq_cst")  # streaming stores are not ordered with the others
        for kept in self.heap:
            self.free(f.load(POINTER, kept))
        f.do(f"ret {status}")

    def heed(self, status: Value) -> None:
        """Ends with the status of a call, unless that is 0."""
        with self.f.when(self.f.compare("icmp ne", status, 0), rare=True):
            self.exit(status)

    def exit(self, status: Value) -> None:
        self.exits.append((status, self.f.label))
        self.f.leave("br label %exit")

    def block(self, block: Block, variables: Sequence[Var], is_inline: bool = False) -> list[Value]:
        self.sequence(block.stmts)
        if not is_inline:
            self.settle()
        return self.given(block.results, variables)

    def inner(self, block: Block, variables: Sequence[Var], is_inline: bool = False) -> list[Value]:
        with self.scope():
            return self.block(block, variables, is_inline)

    def given(self, values: Sequence[Expr], variables: Sequence[Var]) -> list[Value]:
        return [self.get(e, var.lanes) for e, var in zip(values, variables, strict=True)]

    def sequence(self, stmts: Sequence[Stmt]) -> None:
        for stmt in stmts:
            self.stmt(stmt)

    def stmt(self, stmt: Stmt) -> None:
        if self.doubts and not is_harmless(stmt):
            self.settle()
        match stmt:
            case Let():
                self.known[stmt.var] = self.get(stmt.value, stmt.var.lanes)
            case Load():
                self.known[stmt.var] = self.access(stmt).load()
            case Store():
                self.access(stmt).store()
            case Check():
                self.check(stmt)
            case If():
                values = self.masked_if(stmt) if stmt.condition.lanes > 1 else self.branch(stmt)
                self.known |= zip(stmt.results, values, strict=True)
            case Loop() if stmt.threads:
                self.in_parallel(stmt)
            case Loop():
                values = self.loop(stmt)
                self.known |= zip(stmt.results, values, strict=True)
            case Alloc():
                self.known[stmt.buffer] = self.allocate(stmt)
            case Return():
                self.f.store(word(stmt.number + 1), self.f.advance(self.outcome, abi.RETURNED), 8)
                self.report(stmt.values, word(0))

    def access(self, stmt: Load | Store) -> Access:
        unit, region = self.unit, stmt.buffer.region
        return Access(self, stmt, self.mask, unit.aliasing[region], region in unit.written)

    def where(self, condition: Expr, holds: bool, lanes: int = 1) -> Value:
        """The lanes that are on and in which `condition` is as given. Others may hold anything."""
        value = self.get(condition if holds else Op("not", (condition,), BOOL), lanes)
        if self.mask is None or value.lanes == 1:
            return value
        return self.f.select(self.mask, value, value.like("false"))

    # Checks and results

    def check(self, check: Check) -> None:
        f = self.f
        failing = self.where(check.condition, False, max(e.lanes for e in operands(check)))
        if self.unit.hopeful:
            self.doubts.append(failing)
            return None if is_about_data(check) else self.settle()
        with f.when(f.any(failing), rare=True), self.scope():
            first = (
                f.intrinsic("cttz", f.as_number(failing), TRUE) if failing.lanes > 1 else word(0)
            )
            self.report(check.values, first)
            self.exit(word(check.fault.number + 1))

    def settle(self) -> None:
        """Heeds the hopeful checks so far, all in one test."""
        if self.doubts:
            failing, self.doubts = reduce(partial(self.f.binary, "or"), self.doubts), []
            with self.f.when(self.f.any(failing), rare=True):
                self.exit(word(abi.START_OVER))

    def report(self, values: Sequence[Expr], lane: Value) -> None:
        f = self.f
        for at, e in enumerate(values):
            type, value = e.type, self.in_lane(e, lane)
            if type.is_float and type.bits == 16:
                type, value = FLOAT32, convert(f, value, type, FLOAT32)
            value = convert(f, value, type, FLOAT64 if type.is_float else integer(128))
            f.store(value, f.advance(self.outcome, abi.VALUES + 2 * at), 8)

    # Control

    def branch(self, stmt: If) -> list[Value]:
        then, orelse = (
            partial(self.inner, block, stmt.results) for block in (stmt.then, stmt.orelse)
        )
        if isinstance(stmt.condition, Op) and stmt.condition.name == "likely":
            return self.f.either(self.where(stmt.condition, False), orelse, then, rare=True)
        return self.f.either(self.get(stmt.condition), then, orelse)

    def masked_if(self, stmt: If) -> list[Value]:
        f, outer, sides = self.f, self.mask, []
        has_a_lane = (
            outer is None and isinstance(stmt.condition, Op) and stmt.condition.tag == "prefix"
        )
        for block, holds in ((stmt.then, True), (stmt.orelse, False)):
            self.mask = self.where(stmt.condition, holds)
            if needs_a_lane(block) and not (holds and has_a_lane):
                self.settle()
                unused = [model(var.type, var.lanes).like("poison") for var in stmt.results]
                sides.append(
                    f.either(
                        f.any(self.mask), partial(self.inner, block, stmt.results), unused.copy
                    )
                )
            else:
                sides.append(self.inner(block, stmt.results, is_inline=True))
            self.mask = outer
        return [f.select(self.get(stmt.condition), *pair) for pair in zip(*sides, strict=True)]

    def loop(self, loop: Loop) -> list[Value]:
        f, outer, lanes = self.f, self.mask, loop.until.lanes
        head, after, sign = f.name("loop"), f.name("done"), "s" if loop.var.type.signed else "u"
        inits, start = self.given(loop.inits, loop.carried), self.get(loop.start)
        stop = None if loop.stop is None else self.get(loop.stop)

        def is_before_the_end(counter: Value) -> Value:
            return f.compare(f"icmp {sign}lt", counter, stop) if stop else TRUE

        f.branch(is_before_the_end(start), head, after)
        before = f.label
        f.start(head)
        counter, *carried = (f.open_phi(value, before) for value in (start, *inits))
        # Where lanes finish at different times, those that have are masked off.
        running = (
            f.open_phi(outer or model(BOOL, lanes).like("true"), before) if lanes > 1 else None
        )
        self.mask = running.value if running else outer
        with self.scope():
            self.known[loop.var] = counter.value
            self.known |= zip(loop.carried, (phi.value for phi in carried), strict=True)
            updates = self.block(loop.body, loop.carried)
            going = TRUE if loop.until is expr.FALSE else self.where(loop.until, False)
        if running:
            updates = [
                f.select(running.value, new, old.value)
                for new, old in zip(updates, carried, strict=True)
            ]
            f.close_phi(running, going)
        following = f.binary(f"add n{sign}w" if stop else "add", counter.value, 1)
        for phi, value in zip((counter, *carried), (following, *updates), strict=True):
            f.close_phi(phi, value)
        self.mask, last = outer, f.label
        f.branch(f.binary("and", is_before_the_end(following), f.any(going)), head, after)
        if how := self.unrolling(loop):
            f.unroll(how)
        f.start(after)
        return [f.phi([(a, before), (b, last)]) for a, b in zip(inits, updates, strict=True)]

    def in_parallel(self, loop: Loop) -> None:
        """Moves the body into a function of a chunk's number, and hands that to the thread pool."""
        f, stmts = self.f, loop.body.stmts
        shared: list[Var | Buffer] = []
        shared += sorted(used_in(stmts) - bound_in([loop]), key=by_serial)
        shared += dict.fromkeys(a.buffer for a in accesses(stmts) if a.buffer in self.known)
        name = f"chunk{len(f.module.functions)}"
        parameters = "ptr noalias %shared, i64 %chunk"
        chunk = Body(self.unit, self.unit.function(name, parameters, "internal i64"))
        values = [self.known[item] for item in shared]
        f.pack(values, record := f.slot(f"[{words_of(values)} x i64]"))
        chunk.known |= zip(shared, chunk.f.unpack(values, Value("%shared", "ptr")), strict=True)
        chunk.known[loop.var] = convert(chunk.f, Value("%chunk", "i64"), INT64, loop.var.type)
        chunk.finish(loop.body)
        args = Value("@" + name, "ptr"), record, self.as_type(loop.end, INT64), OUTCOME
        self.heed(f.call(abi.IN_PARALLEL, word(0), *args))

    def allocate(self, alloc: Alloc) -> Value:
        f, number, item = self.f, alloc.fault.number, alloc.buffer.dtype.size
        size, extents = alloc.constant_bytes, [self.get(e) for e in alloc.shape]
        if alloc.returned:
            shape = f.slot(f"[{len(extents)} x i64]")
            for at, extent in enumerate(extents):
                f.store(extent, f.advance(shape, at))
            address = f.call(
                abi.NEW_ARRAY, POINTER, OUTCOME, word(number), shape, word(len(extents))
            )
        elif size is not None and size <= self.stack_bytes:
            # Always zeroed: LLVM may read something different each time from memory never written.
            address = f.slot(f"[{size} x i8]")
            f.call("llvm.memset.p0.i64", VOID, address, Value("0", "i8"), word(size), FALSE)
            return address
        else:
            self.heap.append(kept := f.slot("[2 x i64]", "zeroinitializer"))
            total = reduce(partial(f.binary, "mul"), extents, word(item))
            address = self.scratch(kept, total, word(int(alloc.zeroed)))
        with f.when(f.compare("icmp eq", address, POINTER.like("null")), rare=True):
            self.exit(word(abi.START_OVER if number < 0 else number + 1))
        return address

    def scratch(self, kept: Value, size: Value, zeroed: Value) -> Value:
        return self.f.call(abi.SCRATCH, POINTER, kept, size, zeroed)

    def free(self, address: Value) -> None:
        self.f.call("free", VOID, address)

    def unrolling(self, loop: Loop) -> str:
        """LLVM may decide only for a scalar loop so small that counting is much of its work."""
        stmts = loop.body.stmts
        is_scalar = all(lanes_of(access) == 1 for access in accesses(stmts))
        is_tight = loop.counted and len(stmts) <= 6 and is_scalar and not find(stmts, Loop)
        return "" if is_tight else "disable"
