"""An NVIDIA GPU, through the driver's Python bindings."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ...codegen import abi
from ...codegen.machine import to_assembly
from ...errors import TargetError, needs
from ...target import Target
from . import launches

_API_VERSION, _DLPACK_CUDA = 12000, 2
_POOL_BYTES = 1 << 28  # of scratch memory that is kept between calls


def _ask(name: str, *args: Any) -> Any:
    """Calls the driver, and gives its answer if it has one."""
    try:
        code, *answers = getattr(_driver(), name)(*args)
    except RuntimeError as error:
        raise TargetError(f"NVIDIA's driver cannot be loaded: {error}") from None
    if code:
        raise _error(int(code))
    return answers[0] if answers else None


@cache
def _driver() -> Any:
    return needs("cuda.bindings.driver", "cuda")


def _error(code: int) -> Exception:
    name = _driver().CUresult(code).name
    if name == "CUDA_ERROR_OUT_OF_MEMORY":
        return TargetError("the GPU has too little free memory")
    return TargetError(f"NVIDIA's driver answered {name}")


class Gpu:
    """Works in the device's primary context, which torch and CuPy use too."""

    def __init__(self, ordinal: int) -> None:
        driver = _driver()
        _ask("cuInit", 0)
        self.context = _ask("cuDevicePrimaryCtxRetain", _ask("cuDeviceGet", ordinal))
        pool = driver.CUmemPoolProps()
        pool.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        pool.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        pool.location.id = ordinal
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        with self.current():
            pool = _ask("cuMemPoolCreate", pool)
            _ask("cuMemPoolSetAttribute", pool, threshold, driver.cuuint64_t(_POOL_BYTES))
            board = _ask("cuMemHostAlloc", abi.BOARD_WORDS * 8, driver.CU_MEMHOSTALLOC_DEVICEMAP)
            _ask(
                "cuMemsetD8",
                lock := _ask("cuMemAlloc", abi.LOCK_WORDS * 8),
                0xFF,
                abi.LOCK_WORDS * 8,
            )
            _ask("cuStreamSynchronize", 0)
        functions = (
            _ask("cuGetProcAddress", f.encode(), _API_VERSION, 0) for f in launches.FUNCTIONS
        )
        words = (*functions, self.context, pool, board, lock, ordinal, _DLPACK_CUDA)
        self.record = (ctypes.c_int64 * launches.WORDS)(*map(int, words))

    @contextmanager
    def current(self) -> Iterator[None]:
        _ask("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            _ask("cuCtxPopCurrent")

    def _ask(self, name: str, *args: Any) -> Any:
        with self.current():
            return _ask(name, *args)

    def image(self, code: str, target: Target) -> bytes:
        return to_assembly(code, target).encode() + b"\0"

    def load(self, image: bytes, count: int, owner: object) -> list[int]:
        module = self._ask("cuModuleLoadData", image)
        weakref.finalize(owner, self._unload, module).atexit = False
        return [
            int(self._ask("cuModuleGetFunction", module, b"kernel%d" % n)) for n in range(count)
        ]

    def _unload(self, module: Any) -> None:
        self.wait()
        self._ask("cuModuleUnload", module)

    def allocate(self, size: int, owner: object) -> int:
        address = self._ask("cuMemAlloc", max(size, 1))
        weakref.finalize(owner, self._ask, "cuMemFree", address).atexit = False
        return int(address)

    def clear(self, address: int, size: int, stream: int) -> None:
        self._ask("cuMemsetD8Async", address, 0, size, stream)

    def upload(self, destination: int, source: int, size: int, stream: int) -> None:
        if size:
            self._ask("cuMemcpyAsync", destination, source, size, stream)
            self.wait(stream)

    download = upload  # the driver knows each address's memory
    error = staticmethod(_error)

    def wait(self, stream: int | None = None) -> None:
        self._ask("cuCtxSynchronize") if stream is None else self._ask(
            "cuStreamSynchronize", stream
        )


def ordinal_of(address: int) -> int:
    """The number of the device that has this memory."""
    _ask("cuInit", 0)
    attribute = _driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_ask("cuPointerGetAttribute", attribute, address))
