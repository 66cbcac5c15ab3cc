"""The compiled variants of a kernel for one signature, and the choice among them."""

import ctypes
import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import MISSING
from typing import Any, Protocol

import numpy as np

from ..codegen import abi
from ..errors import TargetError
from ..ir.dtypes import numpy_dtype
from ..ir.results import Result
from ..ir.signature import ArrayKind
from ..ir.stmt import Alloc, Fault, Program
from ..ir.types import BOOL, UINT64, Type
from ..ir.walk import find, written_regions
from . import entry, native, outcome
from .arguments import python_type
from .devices import Where
from .devices.placed import Placed, handed_out, new_array
from .untraced import untraced

MISSED = object()  # what a variant on its own gives for a call that it does not take
_DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}


class Interface(Protocol):
    """What the front end found out about a kernel."""

    @property
    def program(self) -> Program: ...
    @property
    def kinds(self) -> list[ArrayKind | Type]: ...
    @property
    def captured(self) -> list[np.ndarray]: ...
    @property
    def faults(self) -> list[Fault]: ...
    @property
    def results(self) -> list[Result]: ...
    @property
    def watches(self) -> Sequence[tuple[Any, str, Any]]: ...


def written_arguments(interface: Interface) -> list[bool]:
    stored = written_regions(interface.program.body.stmts)
    arrays = iter(interface.program.arrays)
    return [
        isinstance(k, ArrayKind) and next(arrays).buffer.region in stored for k in interface.kinds
    ]


class Variant:
    def __init__(
        self,
        interface: Interface,
        data: bytes,
        start_over: Callable[..., Any],
        where: Where | None,
    ) -> None:
        self.interface, self.start_over, self.where = interface, start_over, where
        self.device = device = where.device if where else None
        self.library = native.load(data, *(abi.IMAGE, abi.IMAGE_COUNTS) * bool(device))
        self.device_words = [0, 0, 0]
        if device:
            size, count = (ctypes.c_int64 * 2).from_address(self.library[abi.IMAGE_COUNTS])
            image = ctypes.string_at(self.library[abi.IMAGE], size)
            self.kernels = (ctypes.c_int64 * count)(*device.load(image, count, self))
            arrays = (at for at, kind in enumerate(interface.kinds) if isinstance(kind, ArrayKind))
            self.device_words = [
                *map(ctypes.addressof, (device.record, self.kernels)),
                next(arrays, -1),
            ]
        self.allocations = {a.fault.number: a for a in find(interface.program.body.stmts, Alloc)}
        self.alone = self.before(lambda *args: MISSED)

    def before(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """A function that runs this variant if it admits the call, and else calls `otherwise`."""
        interface, kept = self.interface, list[object]()

        def at(item: object) -> int:
            kept.append(item)
            return id(item)

        count = len(interface.kinds) - len(interface.captured)
        words = [
            count,
            len(interface.captured),
            len(interface.watches),
            len(interface.program.inputs),
        ]
        words += [self.library["admit"], self.library["run"]]
        words += map(
            at, (otherwise, self.finish, self.allocate, Placed if self.device else np.ndarray)
        )
        words += self.device_words
        for holder, key, value in interface.watches:
            words += [
                at(holder),
                at(key),
                at(value) * (value is not MISSING),
                isinstance(holder, dict),
            ]
        objects = [np.integer] * count + interface.captured
        for kind, item, is_written in zip(
            interface.kinds, objects, written_arguments(interface), strict=True
        ):
            if isinstance(kind, ArrayKind):
                dtype, layout = kind.dtype, entry.LAYOUTS.index(kind.layout)
                words += [entry.ARRAY, at(numpy_dtype(dtype).type), at(item), kind.ndim, layout]
                dlpack = _DLPACK_CODES[dtype.kind] | dtype.bits << 8 | 1 << 16
                words += [dtype.size, dtype.size.bit_length() - 1, is_written, dlpack]
            else:
                code = {BOOL: entry.BOOL, UINT64: entry.UNSIGNED}.get(kind, entry.INT)
                words += [
                    entry.FLOAT if kind.is_float else code,
                    at(python_type(kind)),
                    at(item),
                    *[0] * 6,
                ]
        return native.builtin((ctypes.c_int64 * len(words))(*words), kept)

    @untraced
    def allocate(
        self, made: dict[str, np.ndarray], number: int, extents: bytes, stream: int
    ) -> np.ndarray | None:
        alloc = self.allocations[number]
        shape = struct.unpack(f"{len(alloc.shape)}q", extents)
        dtype = numpy_dtype(alloc.buffer.dtype)
        array: np.ndarray
        try:
            if self.device:
                array = new_array(shape, dtype, alloc.zeroed, self.device, stream)
            else:
                array = (np.zeros if alloc.zeroed else np.empty)(shape, dtype)
        except (MemoryError, TargetError, ValueError):  # the last is NumPy's, past 2^63 bytes
            return None
        made[alloc.buffer.name] = array
        return array

    @untraced
    def finish(self, code: int, data: bytes, made: dict[str, np.ndarray], *args: Any) -> Any:
        """`code` is twice the run's status plus one, or twice the number of its `return`."""
        number = code >> 1
        if not code & 1:
            form = self.interface.results[number - 1] if number else None
            given = (*args, *self.interface.captured)
            result = outcome.result(form, data, itertools.count(), given, made)
            return handed_out(result, args, self.where) if self.where else result
        if self.device and number == abi.DRIVER_ERROR:
            raise self.device.error(outcome.integer(data, 0))
        if number == abi.START_OVER:
            return self.start_over(*args)
        raise outcome.exception(self.interface.faults[number - 1], data)
