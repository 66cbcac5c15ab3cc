"""Loads object files into this process, and owns the runtime's own."""

import ctypes
import itertools
import operator
import os
from typing import Any

import llvmlite.binding as llvm

from ..codegen.machine import machine, to_object
from ..codegen.text import Module
from ..lock import LOCK
from ..target import MAX_THREADS, find_target
from . import cache as disk
from . import entry, interrupts, pool, scratch, settings
from .devices import launches

_RUNTIME = "runtime"
_EXPORTS = entry.CALL, entry.TENSORS, interrupts.STATE, interrupts.TICK, pool.STATE, scratch.RELEASE
_names = (f"variant{number}" for number in itertools.count())
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_chosen_threads: int | None = None


class _Runtime:
    def __init__(self) -> None:
        host = find_target("cpu")
        key = disk.key(_RUNTIME, host)
        if (data := next(disk.objects(key), None)) is None:
            module = Module()
            for part in (interrupts, pool, scratch, launches, entry):
                part.emit(module)
            disk.store(key, data := to_object(str(module), host, effort=0))
        # JITLink keeps an object's sections together. The older linker maps each on its own, and
        # aborts if they land over 2 GiB apart, as they do between large arrays or beside CUDA.
        self.jit = llvm.create_lljit_compiler(machine(host), use_jit_link=True)
        builder = llvm.JITLibraryBuilder().add_object_img(data).add_current_process()
        for name in _EXPORTS:
            builder.export_symbol(name)
        libc = ctypes.CDLL("librt.so.1", ctypes.RTLD_GLOBAL)  # timers were apart before glibc 2.34
        self.library = builder.link(self.jit, _RUNTIME)
        # Workers sleep inside this code until the process ends, so it is never unloaded.
        self.address = self.library.__getitem__
        for owner in (self.library, self.jit):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
        self.pool = (ctypes.c_int64 * pool.WORDS).from_address(self.address(pool.STATE))
        self.tensors = (ctypes.c_int64 * entry.TENSOR_FACTS).from_address(
            self.address(entry.TENSORS)
        )
        self.tensors[entry.STREAM_NAME] = id(_STREAM)
        self.name = ctypes.create_string_buffer(b"kernel")
        method = (ctypes.addressof(self.name), self.address(entry.CALL), _FASTCALL_WITH_KEYWORDS, 0)
        self.method = (ctypes.c_int64 * 4)(*method)
        interrupts.install(libc, self.address)
        self.reset_pool()
        os.register_at_fork(after_in_child=self.reset_pool)

    def reset_pool(self) -> None:
        """Starts with no workers. After a fork, the parent's are gone."""
        ctypes.memset(self.pool, 0, ctypes.sizeof(self.pool))
        self.pool[pool.THREADS] = threads()


_runtimes: list[_Runtime] = []


def runtime() -> _Runtime:
    """The only one, however many threads ask for it first."""
    if not _runtimes:
        with LOCK:
            _runtimes[:] = _runtimes or [_Runtime()]
    return _runtimes[0]


def load(data: bytes, *symbols: str) -> llvm.ResourceTracker:
    """Links a variant. Its code stays for as long as the result does."""
    builder = llvm.JITLibraryBuilder().add_object_img(data).add_jit_library(_RUNTIME)
    for symbol in ("admit", "run", *symbols):
        builder.export_symbol(symbol)
    builder.import_symbol("free", runtime().address(scratch.RELEASE))
    return builder.add_current_process().link(runtime().jit, next(_names))


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def builtin(plan: "ctypes.Array[ctypes.c_int64]", keep: object) -> Any:
    """The function that runs a plan. It keeps the plan alive, and whatever that points to."""
    return _new_function(runtime().method, ctypes.addressof(plan), (plan, keep))


def accept_tensors(torch: Any) -> None:
    """Lets the entry read torch's tensors itself, through DLPack's C interface."""
    kind = torch.Tensor
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if capsule is None or runtime().tensors[entry.TENSOR_TYPE]:
        return
    version, *_, describe, stream = (ctypes.c_int64 * 7).from_address(
        _capsule_pointer(capsule, b"dlpack_exchange_api")
    )
    if version & 0xFFFFFFFF == 1 and describe:
        facts: list[Any] = [describe, stream, id(_REQUIRES_GRAD), id(kind.is_neg)]
        facts.append(id(kind.storage_offset))
        runtime().tensors[entry.DESCRIBE : entry.COUNT_WRITE] = facts
        runtime().tensors[entry.COUNT_WRITE] = id(torch._C._increment_version)
        runtime().tensors[entry.TENSOR_TYPE] = id(kind)


_REQUIRES_GRAD, _STREAM = "requires_grad", "stream"


def threads() -> int:
    """How many threads a kernel may use, the caller's included."""
    if _chosen_threads is not None:
        return _chosen_threads
    cores = min(len(os.sched_getaffinity(0)), MAX_THREADS)
    return _valid(settings.count("NARROWGAUGE_THREADS", "threads", cores))


def set_threads(count: int | None) -> None:
    """Sets how many threads kernels may use. None goes back to the default."""
    global _chosen_threads
    _chosen_threads = None if count is None else _valid(operator.index(count))
    runtime().pool[pool.THREADS] = threads()


def _valid(count: int) -> int:
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    return count
