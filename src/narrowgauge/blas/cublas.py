"""NVIDIA's cuBLAS, through its 32-bit interface, as a `Library`."""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import TargetError, needs
from ..kernel import kernel
from ..runtime.devices import Where
from ..runtime.devices.placed import Placed, new_array
from .library import LIMIT, Library, Matrix
from .operands import address_of, viewed

_lock = threading.Lock()  # a device has one handle, which holds the stream


@kernel
def _copy(source: Any, target: Any) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@functools.cache
def _shared_object() -> ctypes.CDLL:
    finder = needs("cuda.pathfinder", "cuda")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
    except finder.DynamicLibNotFoundError:
        raise TargetError("cuBLAS is not installed; run: pip install nvidia-cublas") from None


def _call(name: str, *args: Any) -> None:
    if status := getattr(_shared_object(), f"cublas{name}_v2")(*args):
        raise TargetError(f"cuBLAS answered {name} with status {status}")


@functools.cache
def _handle(where: Where) -> ctypes.c_void_p:
    _call("Create", ctypes.byref(handle := ctypes.c_void_p()))
    return handle


@functools.lru_cache(maxsize=64)
def library(dtype: np.dtype, where: Where, stream: int) -> Library:
    """The routines for float32 or float64, in the order of one stream."""
    device: Any = where.device
    single = dtype == np.float32
    real = ctypes.c_float if single else ctypes.c_double
    # Parameters, a letter each: integer, real (passed by its address), pointer.
    convert: dict[str, Callable[[Any], Any]] = {
        "i": ctypes.c_int,
        "r": lambda value: ctypes.byref(real(value)),
        "p": ctypes.c_void_p,
    }

    def routine(name: str, parameters: str, result: Any = None) -> Callable[..., Any]:
        name = name.replace("?", "s" if single else "d").capitalize()

        def call(*args: Any) -> Any:
            given = [convert[letter](arg) for letter, arg in zip(parameters, args, strict=True)]
            answers = [result()] if result else []
            with _lock, device.current():
                _call("SetStream", _handle(where), ctypes.c_void_p(stream))
                _call(name, _handle(where), *given, *map(ctypes.byref, answers))
            return answers[0].value if result else None

        return call

    position = routine("i?amax", "ipi", ctypes.c_int)  # from one
    asum = routine("?asum", "ipi", real)

    def amax(n: int, x: int, increment: int) -> float:
        return asum(1, x + (position(n, x, increment) - 1) * increment * dtype.itemsize, 1)

    @contextmanager
    def scratch(count: int) -> Iterator[int]:
        memory = new_array((count,), dtype, False, device, stream)
        yield address_of(memory)

    def placed(matrix: Matrix) -> Placed:
        array = viewed(matrix, dtype).view(Placed)
        array.where, array.stream = where, stream
        return array

    return Library(
        limit=LIMIT,
        itemsize=dtype.itemsize,
        block=2**28 // dtype.itemsize,
        # A matrix product sums in one chain. The vector routines have thousands.
        longest_sum=2**16 if single else LIMIT,
        longest_dot=2**27 if single else LIMIT,
        longest_asum=2**27 if single else LIMIT,
        dot=routine("?dot", "ipipi", real),
        nrm2=routine("?nrm2", "ipi", real),
        asum=asum,
        amax=amax,
        iamax=lambda *args: position(*args) - 1,
        axpy=routine("?axpy", "irpipi"),
        scal=routine("?scal", "irpi"),
        gemv=routine("?gemv", "iiirpipirpi"),
        gemm=routine("?gemm", "iiiiirpipirpi"),
        scratch=scratch,
        copy=lambda source, target: _copy(placed(source), placed(target)),
    )
