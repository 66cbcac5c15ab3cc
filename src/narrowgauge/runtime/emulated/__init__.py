"""Runs another machine's code under qemu, in a new process for each call.

The host still reads the arguments and tests the guard, so variants are chosen, chained and cached
as the CPU's are. The host's `run` only reports where the executable is, and `finish` runs that.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ...arith.launch import Launch
from ...codegen import abi
from ...codegen.gpu import with_image
from ...codegen.guard import emit_admit
from ...codegen.linking import linked, linker
from ...codegen.machine import to_object
from ...codegen.text import Module, Value, word
from ...ir.expr import FALSE
from ...ir.signature import ArrayKind
from ...ir.stmt import Program
from ...target import Target, find_target
from .. import outcome
from ..arguments import as_array
from ..variants import Interface, Variant
from .call import Call
from .guest import emulator, started
from .launcher import launcher


def found(target: Target) -> dict[str, Any]:
    """What `narrowgauge devices` says of it."""
    return {
        "name": f"emulated by {emulator(target)}",
        "linker": linker(),
        "vector bits": 8 * target.vector_bytes,
        "address bits": target.address_bits,
    }


def build(code: str, source: Program, launch: Launch) -> bytes:
    """An object for the host, with the guard, and with the executable as its image."""
    target, module = launch.target, Module()
    executable = linked([to_object(code, target), launcher(target)], "--static")
    emit_admit(module, source.inputs, launch.guard, launch.refused, FALSE)
    f = module.function("run", "ptr %inputs, ptr %outcome")
    image = f.cast("ptrtoint", Value(f"@{abi.IMAGE}", "ptr"), "i128")
    size = f.cast("zext", word(len(executable)), "i128")
    f.pack([image, size], f.advance(Value("%outcome", "ptr"), abi.VALUES))
    f.do("ret i64 1")
    return to_object(with_image(str(module), executable, 0), find_target("cpu"), effort=0)


class Emulated(Variant):
    def __init__(
        self, interface: Interface, data: bytes, start_over: Callable[..., Any], target: Target
    ) -> None:
        super().__init__(interface, data, start_over, None)
        self.target = target

    def finish(self, code: int, data: bytes, made: dict[str, np.ndarray], *args: Any) -> Any:
        executable = ctypes.string_at(outcome.integer(data, 0), outcome.integer(data, 1))
        given = zip(self.interface.kinds, (*args, *self.interface.captured), strict=True)
        values = [as_array(x) if isinstance(kind, ArrayKind) else x for kind, x in given]
        with started(self.target, executable) as guest:
            status, words, made = Call(self, guest).run(values)
        code = 2 * status + 1 if status else 2 * int(words[abi.RETURNED])
        return super().finish(code, words[abi.VALUES :].tobytes(), made, *args)
