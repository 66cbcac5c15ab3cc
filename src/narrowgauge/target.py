"""The table of targets: all that the passes know about a machine."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from .errors import TargetError

MAX_THREADS = 256
_SC_LEVEL3_CACHE_SIZE = 194
_LEAST_CACHE = 1 << 23  # bytes


@dataclass(frozen=True)
class Gpu:
    emitter: str  # a module of codegen/gpu
    driver: str  # a module of runtime/devices
    # Threads that exchange values without memory, and that can wait for each other apart from the
    # rest of their block. With 1, every barrier is a whole block's and all of it comes there.
    warp: int
    blocks: int  # the most in a grid
    threads: int = 256  # in a block, unless a nest needs another number
    resident: int = 1 << 18  # about how many threads fill a large device
    local_bytes: int = 512  # the largest array that each thread may have for itself
    shared_bytes: int = 1 << 15  # for a block's arrays, beside what exchanges of values take
    largest_block: int = 1024
    row: int = 32  # adjacent threads, whose accesses are merged
    by_rows: bool = False  # whether blocks keep to a row, so that a CPU runs them as vectors
    cuts_loops: bool = False  # whether a driver may end a long loop, so that threads have to pause
    has_math: bool = True  # whether it has a math library; if not, lower/libm stands in


@dataclass(frozen=True)
class Simd:
    """A vector unit that cannot gather or load under a mask, and that is slow to test a mask."""

    widest: int  # bits in an integer lane that it can compare
    narrowest: int = 8  # a user's `min_bits` raises it
    # Whether it is Hexagon's, which has whole registers only, but can store under a mask.
    hvx: bool = False


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers
    fma: bool  # whether multiply-add is fused
    halves: bool  # whether float16 converts to and from float32
    float_vectors: bool = True  # whether vectors do float arithmetic, and as IEEE says
    masks: bool = False  # whether masked loads and stores are cheap at every element size
    scales: bool = False  # whether x * 2^n is one instruction
    permutes: bool = False  # whether 16 words can be picked from 32 by run-time indices
    byte_tables: bool = False  # whether 64 bytes can be picked from 128 likewise
    byte_dots: bool = False  # whether it has `dot4`
    cache_bytes: int = 0  # data beyond this will not be in a cache when it is next read
    widths: tuple[int, ...] = (16, 32, 64)  # what `min_bits` may be
    narrow: int = 32  # the index width that the machine likes, and the default `min_bits`
    word: int = 64  # the most that a kernel's integer may need
    address_bits: int = 64
    typical: int = 16  # a guard that caps sizes below this would fail too often to be worth it
    grain: int = 1 << 14  # the least work, in scalar operations, to hand to a thread
    hot: int = 1 << 10  # the fewest iterations for which a launch is worth a variant of its own
    variants: int = 24  # the most for one signature; further launches share one with no guard
    gpu: Gpu | None = None
    simd: Simd | None = None
    freestanding: bool = False  # whether its code must do without threads and libraries
    emulator: str = ""  # the program that runs its code on another machine

    @property
    def has_math(self) -> bool:
        """Whether there is a math library to call. If not, lower/libm stands in."""
        return self.gpu.has_math if self.gpu else not self.freestanding

    @property
    def is_hvx(self) -> bool:
        return bool(self.simd and self.simd.hvx)

    def with_lanes_of(self, bits: int) -> "Target":
        """The same target, with no lane of its `simd` narrower than `bits`."""
        return replace(self, simd=replace(self.simd, narrowest=bits)) if self.simd else self


def _cross(name: str, triple: str, cpu: str, features: str, **facts: Any) -> Target:
    facts = {"fma": True, "halves": True, "freestanding": True, **facts}
    return Target(name, triple, cpu, features, emulator=f"qemu-{name}", **facts)


_HEXAGON = _cross(
    "hexagon",
    "hexagon-unknown-linux-musl",
    "hexagonv66",
    "+hvxv66,+hvx-length128b",
    vector_bytes=128,
    registers=32,
    address_bits=32,
    float_vectors=False,  # HVX has them from v68
    byte_tables=True,
    byte_dots=True,
    simd=Simd(32, hvx=True),
)
_AARCH64 = _cross(
    "aarch64",
    "aarch64-unknown-linux-gnu",
    "generic",
    "+neon",
    vector_bytes=16,
    registers=32,
    simd=Simd(64),
)
_ARM = _cross(
    "arm",
    "armv7a-unknown-linux-gnueabihf",
    "generic",
    "+neon,+vfp4,+hwdiv-arm",  # Cortex-A7, A15 and all later cores
    vector_bytes=16,
    registers=16,
    address_bits=32,
    float_vectors=False,  # 32-bit NEON flushes subnormal numbers to zero
    simd=Simd(32),
)


def x86(triple: str, cpu: str, has: Mapping[str, bool]) -> Target:
    """The row for an x86-64 processor that has these features, by LLVM's names."""
    wide = bool(has.get("avx512bw"))
    return Target(
        name="cpu",
        triple=triple,
        cpu=cpu,
        features=_listed(has),
        vector_bytes=64 if wide else 32 if has.get("avx2") else 16,
        registers=32 if wide else 16,
        masks=wide,
        fma=bool(has.get("fma")),
        halves=bool(has.get("f16c")),
        scales=wide,
        permutes=wide,
        byte_tables=wide and bool(has.get("avx512vbmi")),
        cache_bytes=_LEAST_CACHE,
        byte_dots=wide and bool(has.get("avx512vnni")),
    )


def _listed(has: Mapping[str, bool]) -> str:
    return ",".join("-+"[is_on] + name for name, is_on in sorted(has.items()))


@cache
def _cpu() -> Target:
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    has = llvm.get_host_cpu_features()
    if triple.startswith("aarch64"):
        row = replace(_AARCH64, name="cpu", freestanding=False, emulator="")
        return replace(row, triple=triple, cpu=cpu, features=_listed(has))
    # Other cores and machines share a larger cache than this, so it cannot be counted on.
    cache_bytes = min(max(os.sysconf(_SC_LEVEL3_CACHE_SIZE), _LEAST_CACHE), 1 << 25)
    return replace(x86(triple, cpu, has), cache_bytes=cache_bytes)


def _gpu(name: str, gpu: Gpu, triple: str = "", cpu: str = "", features: str = "") -> Target:
    # Teams and tiles come in many sizes, and beside a launch a longer chain of guards costs little.
    return Target(name, triple, cpu, features, 16, 255, fma=True, halves=True, variants=96, gpu=gpu)


_CUDA = Gpu("nvptx", "cuda", warp=32, blocks=(1 << 31) - 1)
# HIP counts a grid's threads in 32 bits. A wavefront has 32 or 64, so teams take 32 as their warp.
_AMD = Gpu("amdgcn", "hip", warp=32, blocks=(1 << 22) - 1, row=64)
_OPENCL = Gpu(
    "opencl", "opencl", warp=1, blocks=(1 << 22) - 1, largest_block=256, shared_bytes=27 << 10
)
_OPENCL = replace(_OPENCL, by_rows=True)
_WGPU = Gpu("wgsl", "vulkan", warp=1, blocks=65535, largest_block=256, shared_bytes=11 << 10)
_WGPU = replace(_WGPU, has_math=False, cuts_loops=True)

_TABLE: dict[str, Callable[[], Target]] = {
    "cpu": _cpu,
    # The driver compiles PTX for sm_75, and for whatever is newer.
    "cuda": lambda: _gpu("cuda", _CUDA, "nvptx64-nvidia-cuda", "sm_75", "+ptx78"),
    "amdgpu": lambda: _gpu("amdgpu", _AMD, "amdgcn-amd-amdhsa", "gfx942"),
    "opencl": lambda: _gpu("opencl", _OPENCL),
    "vulkan": lambda: _gpu("vulkan", _WGPU),
    "metal": lambda: _gpu("metal", replace(_WGPU, driver="metal")),
    "hexagon": lambda: _HEXAGON,
    "aarch64": lambda: _AARCH64,
    "arm": lambda: _ARM,
}


def targets() -> list[str]:
    """The names that `Kernel.on` takes."""
    return list(_TABLE)


def find_target(target: str | Target | None) -> Target:
    if isinstance(target, Target):
        return target
    name = "cpu" if target is None else target
    if name not in _TABLE:
        raise TargetError(f"there is no target {name!r}; this version has: {', '.join(_TABLE)}")
    return _TABLE[name]()
