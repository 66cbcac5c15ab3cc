"""The exported function in LLVM, which checks the arguments and picks a variant."""

from collections.abc import Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from ..codegen import abi
from ..codegen.conversions import model
from ..codegen.guard import Guards
from ..codegen.machine import function_attributes
from ..codegen.text import Module, Value, word
from ..ir.stmt import Alloc, Check, Fault
from ..ir.types import BOOL
from ..ir.walk import walk
from ..runtime.words import Code, Variable, Word
from ..target import Target
from .delivery import Delivery
from .faults import Faults
from .parameters import Call, Parameter
from .reports import NO_RESULT, REPORT, emit_report
from .results import Output
from .spelling import passed_as
from .variants import Variant
from .writing import constant


class Function(NamedTuple):
    name: str
    target: Target
    call: Call
    variants: Sequence[Variant]
    outputs: Sequence[Output]


def linked(function: Function, faults: Faults) -> str:
    """One module, in which only the function can be seen from outside."""
    module = Module()
    raised = _Entry(module, function, faults).emit()
    for variant in function.variants:
        stmts = variant.program.body.stmts
        raised += (stmt.fault for stmt in walk(stmts) if isinstance(stmt, Check | Alloc))
    numbers = sorted({fault.number for fault in raised if fault.number >= 0})
    emit_report(module, [faults.all[number] for number in numbers], function.target)
    whole = llvm.parse_assembly(str(module))
    for number, variant in enumerate(function.variants):
        part = llvm.parse_assembly(variant.compiled.code)
        part.get_function("admit").linkage = "internal"  # its wishes are for further variants
        run = part.get_function("run")
        run.name = f"run.{number}"
        run.add_function_attribute("noinline")
        whole.link_in(part)
    for defined in whole.functions:
        if not defined.is_declaration and defined.name != function.name:
            defined.linkage = "internal"
    return str(whole)


class _Entry:
    def __init__(self, module: Module, function: Function, faults: Faults) -> None:
        self.function, self.faults, self.call = function, faults, function.call
        parameters = enumerate(self.call.parameters)
        self.arguments = [Value(f"%in{at}", _llvm_type(p)) for at, p in parameters]
        self.outputs = [Value(f"%out{at}", "ptr") for at in range(len(function.outputs))]
        self.report = Value("%report", "ptr")
        listed = ", ".join(map(str, (*self.arguments, *self.outputs, self.report)))
        self.f = module.function(function.name, listed, function_attributes(function.target), "i32")
        self.c = c = Code(self.f)
        self.inputs, self.outcome = (
            c.stack(len(self.call.program.inputs)),
            c.stack(abi.OUTCOME_WORDS),
        )

    def emit(self) -> list[Fault]:
        """Gives the faults that the entry raises itself."""
        c, f, outcome = self.c, self.f, self.outcome
        known = len(self.faults.all)
        delivery = Delivery(c, self.call, self.function.target, self.inputs, outcome)
        status, chosen = c.variable(0), c.variable(constant(c, b"\0"))
        outcome[abi.RETURNED] = outcome[abi.VALUES] = 0
        self.read_arguments()
        self.refuse(status)
        self.run(status, chosen)
        f.start("ran")
        no_room = self.faults.new(MemoryError, "cannot allocate a kernel's working memory")
        with c.when(status.value.is_(abi.START_OVER)):
            status.value = no_room.number + 1
        places = [*map(self.as_word, self.outputs)]
        delivery.hand_out(self.function.outputs, places, status, self.faults)
        delivery.free_the_rest()
        values = outcome + 8 * abi.VALUES
        code = c.call(REPORT, self.as_word(self.report), status.value, values, chosen.value)
        if self.outputs:
            code = c.choose(code | outcome[abi.RETURNED], code, NO_RESULT)
        f.do(f"ret {f.cast('trunc', code.raw, 'i32')}")
        return [*(check.fault for check in self.faults.refusals), *self.faults.all[known:]]

    def as_word(self, value: Value) -> Word:
        f = self.f
        if value.scalar == "float":  # every float input is a double
            value = f.cast("fpext", value, "double")
        how = {"ptr": "ptrtoint", "i8": "zext"}.get(value.scalar, "bitcast")
        return Word(f, f.cast(how, value, "i64"))

    def guards(self) -> Guards:
        return Guards(self.f, self.call.program.inputs, self.inputs.pointer())

    def read_arguments(self) -> None:
        alignment = self.function.target.vector_bytes
        constants = (constant(self.c, data, alignment) for data in self.call.constants.values())
        words = [*map(self.as_word, self.arguments), *constants]
        for at, value in enumerate(words):
            self.inputs[at] = value
        self.inputs[len(words)] = 1  # thread

    def refuse(self, status: Variable) -> None:
        f, guards = self.f, self.guards()
        for check in self.faults.refusals:
            values = [Word(f, guards.value(e)[0]) for e in check.values]
            with f.when(guards.fails(check.condition), rare=True):
                for at, value in enumerate(values):
                    self.outcome[abi.VALUES + 2 * at] = value
                    self.outcome[abi.VALUES + 2 * at + 1] = value >> 63
                status.value = check.fault.number + 1
                f.leave("br label %ran")

    def run(self, status: Variable, chosen: Variable) -> None:
        """Runs the first variant that admits the call. After a lost bet, none that bets does."""
        c, f = self.c, self.f
        for number, variant in enumerate(self.function.variants):
            is_out = Word(f, f.cast("zext", self.guards().fails(*variant.guard), "i64"))
            with c.when((is_out | status.value if variant.program.hopeful else is_out).is_(0)):
                chosen.value = constant(c, variant.name.encode() + b"\0")
                self.outcome[abi.RETURNED] = 0
                places = self.inputs.pointer(), self.outcome.pointer()
                status.value = Word(f, f.call(f"run.{number}", word(0), *places))
                is_over = status.value.is_not(abi.START_OVER) | int(not variant.program.hopeful)
                with c.when(is_over):
                    f.leave("br label %ran")
        f.do("unreachable")  # the last variant has no guard


def _llvm_type(parameter: Parameter) -> str:
    if parameter.is_array:
        return "ptr"
    return "i8" if parameter.type == BOOL else model(passed_as(parameter.type)).scalar
