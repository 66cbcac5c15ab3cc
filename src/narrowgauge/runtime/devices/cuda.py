"""An NVIDIA GPU, through the driver's Python bindings."""

from typing import Any

from ...codegen import abi
from ...codegen.machine import to_assembly
from ...target import Target
from .bindings import POOL_BYTES, BoundGpu, Driver
from .launches import DLPACK_CUDA, Functions

_API_VERSION = 12000

_cuda = Driver(
    title="NVIDIA's driver",
    module="cuda.bindings.driver",
    extra="cuda",
    remedy="install it, as with: apt install nvidia-open",
    codes="CUresult",
    native=Functions(
        launch="cuLaunchKernel",
        wait="cuStreamSynchronize",
        allocate="cuMemAllocFromPoolAsync",
        free="cuMemFreeAsync",
        fill="cuMemsetD8Async",
        get_current="cuCtxGetCurrent",
        set_current="cuCtxSetCurrent",
    ),
    load="cuModuleLoadData",
    find_kernel="cuModuleGetFunction",
    unload="cuModuleUnload",
    allocate="cuMemAlloc",
    free="cuMemFree",
    copy="cuMemcpyAsync",
    wait_for_all="cuCtxSynchronize",
)


class Gpu(BoundGpu):
    """Works in the device's primary context, which torch and CuPy use too."""

    def __init__(self, ordinal: int) -> None:
        _cuda("cuInit", 0)
        super().__init__(_cuda, _cuda("cuDevicePrimaryCtxRetain", _cuda("cuDeviceGet", ordinal)))
        api = _cuda.bindings
        wanted = api.CUmemPoolProps()
        wanted.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        wanted.location.id = ordinal
        pool = self.ask("cuMemPoolCreate", wanted)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self.ask("cuMemPoolSetAttribute", pool, threshold, api.cuuint64_t(POOL_BYTES))
        board = self.ask("cuMemHostAlloc", abi.BOARD_WORDS * 8, api.CU_MEMHOSTALLOC_DEVICEMAP)
        functions = (_cuda("cuGetProcAddress", f.encode(), _API_VERSION, 0) for f in _cuda.native)
        self.make_record(functions, pool, board, ordinal, DLPACK_CUDA)

    def image(self, code: str, target: Target) -> bytes:
        return to_assembly(code, target).encode() + b"\0"


def ordinal_of(address: int) -> int:
    """The number of the device that has this memory."""
    _cuda("cuInit", 0)
    attribute = _cuda.bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_cuda("cuPointerGetAttribute", attribute, address))


def found() -> list[dict[str, Any]]:
    """Facts about each device, by ordinal."""
    _cuda("cuInit", 0)
    return [_facts(_cuda("cuDeviceGet", ordinal)) for ordinal in range(_cuda("cuDeviceGetCount"))]


def _facts(device: Any) -> dict[str, Any]:
    def its(name: str) -> int:
        attribute = getattr(_cuda.bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _cuda("cuDeviceGetAttribute", attribute, device)

    return {
        "name": _cuda("cuDeviceGetName", 256, device).split(b"\0")[0].decode(),
        "memory bytes": _cuda("cuDeviceTotalMem", device),
        "architecture": f"sm_{its('COMPUTE_CAPABILITY_MAJOR')}{its('COMPUTE_CAPABILITY_MINOR')}",
        "multiprocessors": its("MULTIPROCESSOR_COUNT"),
        "threads in a warp": its("WARP_SIZE"),
        "threads in a block": its("MAX_THREADS_PER_BLOCK"),
        "blocks in a grid": its("MAX_GRID_DIM_X"),
        "shared bytes in a block": its("MAX_SHARED_MEMORY_PER_BLOCK"),
    }
