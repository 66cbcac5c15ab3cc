"""Native code for an exported kernel's results, and for the memory of the arrays among them."""

from collections.abc import Sequence

from ..codegen import abi, text
from ..codegen.guard import Guards
from ..codegen.text import POINTER, VOID
from ..ir.stmt import Alloc, row_major
from ..ir.types import FLOAT32, UINT64
from ..runtime.words import Code, Value, Variable, Word
from ..target import Target
from .faults import Faults
from .parameters import Call
from .results import Number, Output, View, returned_allocations
from .writing import put

# The words of an array that may be returned. `abi.SCRATCH` keeps its block in the first two.
_BLOCK, _DATA, _EXTENTS = 0, 2, 3


class Delivery:
    def __init__(self, c: Code, call: Call, target: Target, inputs: Word, outcome: Word) -> None:
        self.call, self.inputs = call, inputs
        self.c, self.outcome, self.address_bits = c, outcome, target.address_bits
        self.rows, words = dict[Alloc, int](), 0  # where each array's words are in the table
        for alloc in returned_allocations(call):
            self.rows[alloc], words = words, words + _EXTENTS + len(alloc.shape)
        self.table = outcome[abi.ARRAYS] = c.stack(words)
        for at in range(words):
            self.table[at] = 0
        if self.rows:
            self._define_new_array()

    def _define_new_array(self) -> None:
        parameters = "ptr %outcome, i64 %number, ptr %extents, i64 %ndim"
        f = self.c.f.module.function(abi.NEW_ARRAY, parameters, returns="ptr")
        outcome, extents = (
            Word(f, f.cast("ptrtoint", POINTER._replace(name=name), "i64"))
            for name in ("%outcome", "%extents")
        )
        for alloc, at in self.rows.items():
            with f.when(f.compare("icmp eq", text.Value("%number", "i64"), alloc.fault.number)):
                row, size = outcome[abi.ARRAYS] + 8 * at, text.word(alloc.buffer.dtype.size)
                for axis in range(len(alloc.shape)):
                    row[_EXTENTS + axis] = extents[axis]
                    size = f.binary("mul", size, extents[axis].raw)
                zeroed = text.word(int(alloc.zeroed))
                data = f.call(abi.SCRATCH, POINTER, row.pointer(_BLOCK), size, zeroed)
                f.store(data, row.pointer(_DATA))
                f.leave(f"ret {data}")
        f.do("unreachable")

    def hand_out(
        self,
        outputs: Sequence[Output],
        places: Sequence[Word],
        status: Variable,
        faults: Faults,
    ) -> None:
        """Writes each result whose place is not null. If one does not fit, none is written."""
        c = self.c
        for number in range(len(outputs[0].parts) if outputs else 0):

            def is_reached(number: int = number) -> Word:
                return status.value.is_(0) & self.outcome[abi.RETURNED].is_(number + 1)

            for output in outputs:
                if isinstance(part := output.parts[number], Number) and output.type.is_int:
                    with c.when(is_reached()):
                        self._check(output, part.at, status, faults)
            for output, place in zip(outputs, places, strict=True):
                part = output.parts[number]
                with c.when(is_reached() & place.is_not(0)):
                    if isinstance(part, Number):
                        self._number(output, part, place)
                    else:
                        self._view(part, place)

    def free_the_rest(self) -> None:
        for at in self.rows.values():
            self.c.f.call("free", VOID, self.table[at + _BLOCK].pointer())

    def _value(self, at: int) -> tuple[Word, Word]:
        """The low word and the high."""
        return self.outcome[abi.VALUES + 2 * at], self.outcome[abi.VALUES + 2 * at + 1]

    def _check(self, output: Output, at: int, status: Variable, faults: Faults) -> None:
        low, high = self._value(at)
        fault = faults.new(
            OverflowError, "", f" does not fit {output.type}, the type of the result"
        )
        with self.c.when(high.is_not(0 if output.type == UINT64 else low >> 63)):
            self.outcome[abi.VALUES], self.outcome[abi.VALUES + 1] = low, high
            status.value = fault.number + 1

    def _number(self, output: Output, part: Number, place: Word) -> None:
        f, (low, high) = self.c.f, self._value(part.at)
        if not output.type.is_float:
            return put(place, output.type.bits, low)
        if part.type.is_float:
            value = f.cast("bitcast", low.raw, "double")
        else:
            signed, unsigned = (f.cast(how, low.raw, "double") for how in ("sitofp", "uitofp"))
            value = f.select(f.compare("icmp slt", high.raw, 0), signed, unsigned)
        is_single = output.type == FLOAT32
        f.store(f.cast("fptrunc", value, "float") if is_single else value, place.pointer())

    def _view(self, view: View, place: Word) -> None:
        """Fills in `data` and `memory`, and then the arrays `shape` and `strides`."""
        buffer, rank = view.owner.buffer, len(view.origin)
        memory: Value = 0
        strides: Sequence[Value]
        if isinstance(view.owner, Alloc):
            row = self.table + 8 * self.rows[view.owner]
            data, memory, row[_BLOCK] = row[_DATA], row[_BLOCK], 0  # it is the caller's now
            strides = [1]
            for axis in range(rank - 1, 0, -1):
                strides = [row[_EXTENTS + axis] * strides[0], *strides]
        else:
            guards = Guards(self.c.f, self.call.program.inputs, self.inputs.pointer())
            in_elements = (e // (buffer.dtype.size // buffer.unit) for e in buffer.strides)
            known = row_major(buffer.shape or ()) if view.owner.contiguous else in_elements
            data, *strides = (
                Word(self.c.f, guards.value(e)[0]) for e in (view.owner.address, *known)
            )
        for at, stride in zip(view.origin, strides, strict=False):
            data += self._value(at)[0] * stride * buffer.dtype.size
        pointer = self.address_bits // 8
        put(place, self.address_bits, data)
        put(place + pointer, self.address_bits, memory)
        shape = place + 2 * pointer
        for axis, (along, step, extent) in enumerate(view.axes):
            shape[axis] = self._value(extent)[0]
            shape[len(view.axes) + axis] = self._value(step)[0] * strides[along]
