"""Statements in LLVM."""

import math
from collections.abc import Sequence

from ..ir.expr import FALSE, Const, Expr, Op, Var, is_index, nodes, resize
from ..ir.stmt import Alloc, Block, Buffer, Check, If, Let, Load, Loop, Program, Return, Stmt, Store
from ..ir.types import BOOL, FLOAT32, FLOAT64, INT64, integer
from ..ir.walk import accesses, blocks, bound_in, find, operands, used_in, walk
from . import abi
from .memory import Access, lanes_of
from .text import Module
from .values import Values, constant, llvm_type, scalar_type

_STACK_BYTES = 1 << 13  # scratch arrays up to this size live on the stack


class Unit:
    """What the functions of one variant share."""

    def __init__(self, module: Module, program: Program, strict: bool, attributes: str) -> None:
        self.module, self.program, self.strict, self.attributes = (
            module,
            program,
            strict,
            attributes,
        )
        regions = list({access.buffer.region: 0 for access in accesses(program.body.stmts)})
        domain = module.node("distinct !{!self}")
        scopes = [module.node(f"distinct !{{!self, {domain}}}") for _ in regions]
        self.rolled = module.node('!{!"llvm.loop.unroll.disable"}')
        self.aliasing = {}  # tells LLVM that regions never overlap
        for region, scope in zip(regions, scopes, strict=True):
            others = module.node(f"!{{{', '.join(s for s in scopes if s != scope)}}}")
            self.aliasing[region] = (
                f", !alias.scope {module.node(f'!{{{scope}}}')}, !noalias {others}"
            )


def emit_run(unit: Unit) -> None:
    body = Body(unit, "i64 @run(ptr noalias %inputs, ptr noalias %outcome)")
    f = body.f
    for at, var in enumerate(unit.program.inputs):
        stored = "i64" if var.type == BOOL else scalar_type(var.type)
        value = f.let(f"load {stored}, ptr {body.word('%inputs', at)}")
        body.known[var] = f.let(f"icmp ne i64 {value}, 0") if var.type == BOOL else value
    for array in reversed(unit.program.arrays):
        body.known[array.buffer] = f.let(f"inttoptr {body.typed(array.address)} to ptr")
    body.finish(unit.program.body)


class Body(Values):
    """One function: the kernel itself, or the body of a loop that threads share."""

    def __init__(self, unit: Unit, head: str) -> None:
        super().__init__(unit.module.function(head, unit.attributes), unit.strict)
        self.unit = unit
        self.mask: str | None = None  # the lanes that are on, unless all are
        self.exits: list[tuple[str, str]] = []  # each status, and the block that it comes from
        self.blocks: list[str] = []  # of heap memory
        self.doubts: list[tuple[str, int]] = []  # lanes that have failed hopeful checks, unheeded

    def finish(self, block: Block) -> None:
        f = self.f
        self.block(block, ())
        self.exit("0")
        f.do("unreachable")
        f.start("exit")
        status = f.phi("i64", self.exits)
        if any(store.streaming for store in find(block.stmts, Store)):
            f.do("fence seq_cst")  # streaming stores are not ordered with the others
        for kept in self.blocks:
            f.call("void", "free", f"ptr {f.let(f'load ptr, ptr {kept}')}")
        f.do(f"ret i64 {status}")

    def exit(self, status: object) -> None:
        self.exits.append((str(status), self.f.label))
        self.f.leave("br label %exit")

    def word(self, base: str, at: int) -> str:
        return self.f.let(f"getelementptr i64, ptr {base}, i64 {at}")

    def block(self, block: Block, variables: Sequence[Var], is_inline: bool = False) -> list[str]:
        for stmt in block.stmts:
            self.stmt(stmt)
        if not is_inline:
            self.settle()
        return [self.get(e, var.lanes) for e, var in zip(block.results, variables, strict=True)]

    def stmt(self, stmt: Stmt) -> None:
        if self.doubts and not _is_harmless(stmt):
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
                (self.masked_if if stmt.condition.lanes > 1 else self.branch)(stmt)
            case Loop():
                (self.in_parallel if stmt.threads else self.loop)(stmt)
            case Alloc():
                self.allocate(stmt)
            case Return():
                self.f.do(f"store i64 {stmt.number + 1}, ptr {self.word('%outcome', abi.RETURNED)}")
                self.report(stmt.values)

    def access(self, stmt: Load | Store) -> Access:
        notes = self.unit.aliasing[stmt.buffer.region]
        return Access(self, stmt, self.known[stmt.buffer], self.mask, notes)

    def active(self, condition: str, lanes: int) -> str:
        """`condition` in the lanes that are on. The others may hold anything."""
        if self.mask is None or lanes == 1:
            return condition
        type = f"<{lanes} x i1>"
        return self.f.let(f"select {type} {self.mask}, {type} {condition}, {type} zeroinitializer")

    # Checks and results

    def check(self, check: Check) -> None:
        f, lanes = self.f, max(e.lanes for e in operands(check))
        failing = self.active(self.get(Op("not", (check.condition,), BOOL), lanes), lanes)
        if self.unit.program.hopeful:
            self.doubts.append((failing, lanes))
            return None if _is_about_data(check) else self.settle()
        with f.when(self.any(failing, lanes), rare=True), self.scope():
            lane = "0"
            if lanes > 1:
                bits = f"i{lanes} {f.let(f'bitcast <{lanes} x i1> {failing} to i{lanes}')}"
                lane = f.call(f"i{lanes}", f"llvm.cttz.i{lanes}", bits, "i1 true")
            self.report(check.values, f"i{max(lanes, 2)} {lane}")
            self.exit(check.fault.number + 1)

    def settle(self) -> None:
        """Acts on the hopeful checks so far, all in one test."""
        if self.doubts:
            failing, lanes = self.doubts.pop()
            for other, _ in self.doubts:
                failing = self.f.let(f"or {llvm_type(BOOL, lanes)} {failing}, {other}")
            self.doubts = []
            with self.f.when(self.any(failing, lanes), rare=True):
                self.exit(abi.START_OVER)

    def report(self, values: Sequence[Expr], lane: str = "") -> None:
        for at, e in enumerate(values):
            type, value = e.type, self.get(e)
            if e.lanes > 1:
                value = self.f.let(f"extractelement {self.typed(e)}, {lane}")
            if type.is_float and type.bits == 16:
                type, value = FLOAT32, self.convert(value, type, FLOAT32, 1)
            reported = FLOAT64 if type.is_float else integer(128)
            value = self.convert(value, type, reported, 1)
            where = self.word("%outcome", abi.VALUES + 2 * at)
            self.f.do(f"store {scalar_type(reported)} {value}, ptr {where}, align 8")

    # Control

    def branch(self, stmt: If) -> None:
        f, labels = self.f, [self.f.name(prefix) for prefix in ("then", "else", "merge")]
        f.branch(self.get(stmt.condition), *labels[:2])
        sources = []
        for label, block in zip(labels, (stmt.then, stmt.orelse), strict=False):
            f.start(label)
            with self.scope():
                sources.append([(value, f.label) for value in self.block(block, stmt.results)])
            f.do(f"br label %{labels[2]}")
        f.start(labels[2])
        for var, *pairs in zip(stmt.results, *sources, strict=True):
            self.known[var] = f.phi(llvm_type(var.type, var.lanes), pairs)

    def masked_if(self, stmt: If) -> None:
        f, outer, lanes = self.f, self.mask, stmt.condition.lanes
        sides = []
        for block, test in (
            (stmt.then, stmt.condition),
            (stmt.orelse, Op("not", (stmt.condition,), BOOL)),
        ):
            if _needs_a_lane(block):
                self.settle()
            self.mask = mask = self.active(self.get(test), lanes)
            if _needs_a_lane(block) and not (
                outer is None and getattr(test, "tag", None) == "prefix"
            ):
                before_any = self.any(mask, lanes)
                before = f.label
                with f.when(before_any), self.scope():
                    values, inside = self.block(block, stmt.results), f.label
                types = (llvm_type(var.type, lanes) for var in stmt.results)
                sides.append(
                    [
                        f.phi(t, [("poison", before), (v, inside)])
                        for t, v in zip(types, values, strict=True)
                    ]
                )
            else:
                with self.scope():
                    sides.append(self.block(block, stmt.results, is_inline=True))
            self.mask = outer
        for var, a, b in zip(stmt.results, *sides, strict=True):
            type = llvm_type(var.type, lanes)
            self.known[var] = f.let(f"select {self.typed(stmt.condition)}, {type} {a}, {type} {b}")

    def loop(self, loop: Loop) -> None:
        f, outer = self.f, self.mask
        head, after = f.name("loop"), f.name("done")
        counter, lanes = scalar_type(loop.var.type), loop.until.lanes
        inits = [self.get(e, var.lanes) for e, var in zip(loop.inits, loop.carried, strict=True)]
        types = [llvm_type(var.type, var.lanes) for var in loop.carried]
        start, stop = self.get(loop.start), loop.stop and self.get(loop.stop)
        below = f"icmp {'s' if loop.var.type.signed else 'u'}lt {counter}"
        enters = f.let(f"{below} {start}, {stop}") if stop else "true"
        before = f.label
        f.branch(enters, head, after)
        f.start(head)
        place = len(f.lines)  # for the phis, once their last values are known
        with self.scope():
            names = [f.name() for _ in range(len(inits) + 2)]
            self.known |= dict(zip((loop.var, *loop.carried), names, strict=False))
            if lanes > 1:
                self.mask = names[-1]
            updates = self.block(loop.body, loop.carried)
            promise = f"n{'s' if loop.var.type.signed else 'u'}w " if stop else ""
            following = f.let(f"add {promise}{counter} {names[0]}, 1")
            again = f.let(f"{below} {following}, {stop}") if stop else "true"
            phis = [(counter, start, following)]
            going = "true"
            if loop.until is not FALSE:
                going = self.active(self.get(Op("not", (loop.until,), BOOL)), lanes)
                again = f.let(f"and i1 {again}, {self.any(going, lanes)}")
            if lanes > 1:  # lanes that have finished keep their values
                rows = zip(types, updates, names[1:], strict=False)
                updates = [
                    f.let(f"select <{lanes} x i1> {self.mask}, {t} {new}, {t} {old}")
                    for t, new, old in rows
                ]
            phis += zip(types, inits, updates, strict=True)
            if lanes > 1:
                phis.append((f"<{lanes} x i1>", outer or constant("i1", "true", lanes), going))
        self.mask, last = outer, f.label
        f.branch(again, head, after)
        if not _is_worth_unrolling(loop):
            f.lines[-1] += (
                f", !llvm.loop {f.module.node(f'distinct !{{!self, {self.unit.rolled}}}')}"
            )
        f.lines[place:place] = [
            f"  {name} = phi {type} [{first}, %{before}], [{later}, %{last}]"
            for name, (type, first, later) in zip(names, phis, strict=False)
        ]
        f.start(after)
        for var, type, first, later in zip(loop.results, types, inits, updates, strict=True):
            self.known[var] = f.phi(type, [(first, before), (later, last)])

    def in_parallel(self, loop: Loop) -> None:
        """Moves the body into a function of a chunk's number, and hands that to the thread pool."""
        f, stmts = self.f, loop.body.stmts
        shared: list[Var | Buffer] = [
            *sorted(used_in(stmts) - bound_in([loop]), key=lambda v: v.serial)
        ]
        shared += {access.buffer: 0 for access in accesses(stmts) if access.buffer in self.known}
        types = [llvm_type(item.type, 1) if isinstance(item, Var) else "ptr" for item in shared]
        name, record = f"@chunk{len(f.module.functions)}", f"{{{', '.join(types)}}}"
        chunk = Body(
            self.unit, f"internal i64 {name}(ptr noalias %shared, i64 %chunk, ptr noalias %outcome)"
        )
        place = f.slot(record)
        for at, (item, type) in enumerate(zip(shared, types, strict=True)):
            f.do(f"store {type} {self.known[item]}, ptr {f.let(_field(record, place, at))}")
            chunk.known[item] = chunk.f.let(
                f"load {type}, ptr {chunk.f.let(_field(record, '%shared', at))}"
            )
        chunk.known[loop.var] = chunk.convert("%chunk", INT64, loop.var.type, 1)
        chunk.finish(loop.body)
        count = self.typed(resize(loop.end, INT64))
        status = f.call(
            "i64", abi.IN_PARALLEL, f"ptr {name}", f"ptr {place}", count, "ptr %outcome"
        )
        with f.when(f.let(f"icmp ne i64 {status}, 0"), rare=True):
            self.exit(status)

    def allocate(self, alloc: Alloc) -> None:
        f, buffer = self.f, alloc.buffer
        constants = [e.value for e in alloc.shape if isinstance(e, Const)]
        size = math.prod(constants) * buffer.dtype.size
        if len(constants) == len(alloc.shape) and size <= _STACK_BYTES and not alloc.returned:
            # Always zeroed: LLVM may read something different each time from memory never written.
            self.known[buffer] = place = f.slot(f"[{size} x i8]")
            f.call("void", "llvm.memset.p0.i64", f"ptr {place}", "i8 0", f"i64 {size}", "i1 false")
            return
        if alloc.returned:
            extents = f.slot(f"[{len(alloc.shape)} x i64]")
            for at, extent in enumerate(alloc.shape):
                f.do(f"store {self.typed(extent)}, ptr {self.word(extents, at)}")
            number, count = f"i64 {alloc.fault.number}", f"i64 {len(alloc.shape)}"
            address = f.call("ptr", abi.NEW_ARRAY, "ptr %outcome", number, f"ptr {extents}", count)
        else:
            self.blocks.append(kept := f.slot("[2 x i64]", "zeroinitializer"))
            total = str(buffer.dtype.size)
            for extent in alloc.shape:
                total = f.let(f"mul {self.typed(extent)}, {total}")
            address = f.call(
                "ptr", abi.SCRATCH, f"ptr {kept}", f"i64 {total}", f"i64 {int(alloc.zeroed)}"
            )
        with f.when(f.let(f"icmp eq ptr {address}, null"), rare=True):
            self.exit(abi.START_OVER if alloc.fault.number < 0 else alloc.fault.number + 1)
        self.known[buffer] = address


def _field(record: str, base: str, at: int) -> str:
    return f"getelementptr {record}, ptr {base}, i32 0, i32 {at}"


def _is_worth_unrolling(loop: Loop) -> bool:
    """Whether a loop is scalar and so small that counting is much of its work."""
    stmts = loop.body.stmts
    is_scalar = all(lanes_of(access) == 1 for access in accesses(stmts))
    return loop.counted and len(stmts) <= 6 and is_scalar and not find(stmts, Loop)


def _is_about_data(check: Check) -> bool:
    """Whether a vector check says nothing of any position, so that no subscript rests on it."""
    leaves = [e for e in nodes(check.condition) if not e.depth or (e.depth == 1 and not e.free)]
    return check.condition.lanes > 1 and all(
        isinstance(e, Const) or (isinstance(e, Var) and e.role == "data") for e in leaves
    )


def _is_harmless(stmt: Stmt) -> bool:
    """Whether a statement may run although a check about data has failed."""
    if isinstance(stmt, If):
        inside = stmt.then.stmts + stmt.orelse.stmts
        is_inline = stmt.condition.lanes > 1 and not any(map(_needs_a_lane, blocks(stmt)))
        return is_inline and is_index(stmt.condition) and all(map(_is_harmless, inside))
    if isinstance(stmt, Check):
        return _is_about_data(stmt)
    return isinstance(stmt, Let) or (isinstance(stmt, Load) and all(map(is_index, stmt.index)))


def _needs_a_lane(block: Block) -> bool:
    """Whether a masked block must be skipped when all lanes are off, or is dear enough to be."""
    stmts = list(walk(block.stmts))
    return len(stmts) > 6 or any(
        isinstance(stmt, Loop)
        or (isinstance(stmt, Check) and stmt.condition.lanes == 1)
        or (isinstance(stmt, Load | Store) and stmt.unmasked)
        or (isinstance(stmt, Load | Store) and lanes_of(stmt) == 1)
        for stmt in stmts
    )
