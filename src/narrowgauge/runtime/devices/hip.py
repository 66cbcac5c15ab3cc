"""An AMD GPU, through HIP's Python bindings."""

import ctypes
from dataclasses import replace
from typing import Any

from ...codegen import abi
from ...codegen.gpu.amdgcn import to_code_object
from ...errors import TargetError, needs
from ...target import Target, find_target
from .. import cache
from .bindings import POOL_BYTES, BoundGpu, Driver
from .launches import DLPACK_ROCM, Functions

# LLVM ends the process when it is asked for an architecture that it does not know.
ARCHITECTURES = (
    *("gfx900", "gfx902", "gfx904", "gfx906", "gfx908", "gfx909", "gfx90a", "gfx90c"),
    *("gfx942", "gfx950"),
    *(f"gfx{n}" for n in (*range(1010, 1014), *range(1030, 1037))),
    *(f"gfx{n}" for n in (*range(1100, 1104), *range(1150, 1154), 1200, 1201)),
)


class _Hip(Driver):
    def error(self, code: int) -> Exception:
        self.bindings.hipGetLastError()  # clears it, or torch would take it for its own
        return super().error(code)


_hip = _Hip(
    title="HIP",
    module="rocm.bindings.hip",
    extra="amdgpu",
    remedy="install ROCm 6 or later, as with: apt install rocm-hip-runtime, or set ROCM_PATH",
    codes="hipError_t",
    native=Functions(
        launch="hipModuleLaunchKernel",
        wait="hipStreamSynchronize",
        allocate="hipMallocFromPoolAsync",
        free="hipFreeAsync",
        fill="hipMemsetD8Async",
        # HIP's stack of contexts will not do: a pop leaves the pushed device current.
        get_current="hipGetDevice",
        set_current="hipSetDevice",
    ),
    load="hipModuleLoadData",
    find_kernel="hipModuleGetFunction",
    unload="hipModuleUnload",
    allocate="hipMalloc",
    free="hipFree",
    copy="hipMemcpyAsync",
    wait_for_all="hipDeviceSynchronize",
)


class Gpu(BoundGpu):
    def __init__(self, ordinal: int) -> None:
        super().__init__(_hip, ordinal)
        api, self.architecture = _hip.bindings, _facts(ordinal)["architecture"]
        if self.architecture not in ARCHITECTURES:
            raise TargetError(
                f"there is no code for {self.architecture}; there is for {', '.join(ARCHITECTURES)}"
            )
        self.direction = (api.hipMemcpyKind.hipMemcpyDefault,)
        wanted = api.hipMemPoolProps()
        wanted.allocType = api.hipMemAllocationType.hipMemAllocationTypePinned
        wanted.location.type = api.hipMemLocationType.hipMemLocationTypeDevice
        wanted.location.id = ordinal
        pool, kept = self.ask("hipMemPoolCreate", wanted), ctypes.c_uint64(POOL_BYTES)
        threshold = api.hipMemPoolAttr.hipMemPoolAttrReleaseThreshold
        self.ask("hipMemPoolSetAttribute", pool, threshold, ctypes.addressof(kept))
        uncached = api.hipHostMallocMapped | api.hipHostMallocCoherent
        board = self.ask("hipHostMalloc", abi.BOARD_WORDS * 8, uncached)
        path = needs("rocm.bindings.util.paths", "amdgpu").get_library_path("amdhip64")
        library = ctypes.CDLL(path.decode())  # the one that the bindings have opened
        functions = (ctypes.cast(library[name], ctypes.c_void_p).value for name in _hip.native)
        self.make_record(functions, pool, board, ordinal, DLPACK_ROCM)

    def image(self, code: str, target: Target) -> bytes:
        """Left as LLVM IR, since a cached variant may meet a device of any architecture."""
        return code.encode()

    def load(self, image: bytes, count: int, owner: object) -> list[int]:
        key = cache.key(image, self.architecture)
        if (linked := next(cache.objects(key), None)) is None:
            target = replace(find_target("amdgpu"), cpu=self.architecture)
            cache.store(key, linked := to_code_object(image.decode(), target))
        return super().load(linked, count, owner)


def ordinal_of(address: int) -> int:
    """The number of the device that has this memory."""
    if (ordinal := _hip("hipPointerGetAttributes", address).device) < 0:
        raise TargetError(
            "HIP does not know an array's memory. If its library brings a HIP of its own, "
            "set ROCM_PATH to the folder that has that one's lib/libamdhip64.so"
        )
    return ordinal


def found() -> list[dict[str, Any]]:
    """Facts about each device, by ordinal."""
    return [_facts(ordinal) for ordinal in range(_hip("hipGetDeviceCount"))]


def _facts(ordinal: int) -> dict[str, Any]:
    its = _hip("hipGetDeviceProperties", ordinal)
    return {
        "name": its.name,
        "memory bytes": its.totalGlobalMem,
        # Features follow a colon. Code that names none runs with each on or off.
        "architecture": its.gcnArchName.split(":")[0],
        "compute units": its.multiProcessorCount,
        "threads in a wave": its.warpSize,
        "threads in a block": its.maxThreadsPerBlock,
        "threads in a grid": (1 << 32) - 1,
        "shared bytes in a block": its.sharedMemPerBlock,
    }
