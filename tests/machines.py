"""Targets for the tests. All but `cuda` run on this processor."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from emulator import Emulator

from narrowgauge.runtime.devices import DRIVERS
from narrowgauge.target import find_target, x86

CPU = find_target("cpu")

# Threads, register tiles and streaming stores at any size.
EAGER = replace(CPU, name="eager", grain=1, hot=0, cache_bytes=0)

# Short vectors and no masks, as on older processors and on ARM.
PLAIN = replace(EAGER, name="plain", vector_bytes=16, registers=16, masks=False)
PLAIN = replace(PLAIN, scales=False, permutes=False, byte_tables=False, byte_dots=False)

# The instructions of older x86 processors, as far as this one has them.
SSE2 = AVX2 = CPU
if "+avx2" in CPU.features:
    SSE2 = replace(x86(CPU.triple, "x86-64", {}), name="sse2")
    _has = dict.fromkeys(("avx2", "f16c", "fma"), True)
    AVX2 = replace(x86(CPU.triple, "x86-64-v3", _has), name="avx2")
OLDER = (SSE2, AVX2, AVX2, replace(AVX2, name="avx2-eager", grain=1, hot=0, cache_bytes=0))

# 8 bits are narrow and 16 are wide, so tiny arrays cross every boundary that guards watch.
TINY = replace(EAGER, name="tiny", widths=(8, 16), narrow=8, word=16, typical=2, grain=64)

CUDA, AMDGPU = find_target("cuda"), find_target("amdgpu")
HAS_CUDA = Path("/dev/nvidiactl").exists()


def varied(target, hot=CUDA.hot, **limits):
    return replace(target, hot=hot, gpu=replace(target.gpu, **limits))


def three_ways(target, title):
    """A GPU as it is, with every tile and team at any size, and with grids of two blocks."""
    eager, cramped = varied(target, hot=0, resident=16), varied(target, blocks=2, local_bytes=8)
    return {target: title, eager: f"{title}-eager", cramped: f"{title}-cramped"}


def emulated(target, wave=0):
    """The same device code, run on this processor. AMD's needs the lanes of a `wave`."""
    driver = f"emulator{target.gpu.blocks}-{wave}"
    DRIVERS[driver] = partial(Emulator, target.gpu.blocks, wave=wave)
    return replace(target, name=driver, gpu=replace(target.gpu, driver=driver))


# Every GPU target that can execute here, with a title for the tests' names.
GPUS = {emulated(target): title for target, title in three_ways(CUDA, "emulated").items()}
EMULATED, EMULATED_EAGER, EMULATED_CRAMPED = GPUS
GPUS[emulated(varied(CUDA, hot=0, resident=16, warp=1))] = "emulated-without-warps"
GPUS[emulated(varied(AMDGPU, hot=0, resident=16), wave=64)] = "emulated-amd-eager"
GPUS[emulated(AMDGPU, wave=32)] = "emulated-amd"
for _name in ("opencl", "vulkan"):
    GPUS |= three_ways(find_target(_name), _name)
if HAS_CUDA:
    GPUS |= three_ways(CUDA, "cuda")

# The machines whose code runs under qemu.
CROSS = {find_target(name): name for name in ("hexagon", "aarch64", "arm")}
