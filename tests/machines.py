"""Targets for the tests. All but `cuda` run on this processor."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from emulator import Emulator

from narrowgauge.runtime.cuda import DEVICES
from narrowgauge.target import find_target

CPU = find_target("cpu")

# Threads, register tiles and streaming stores at any size.
EAGER = replace(CPU, name="eager", grain=1, hot=0, cache_bytes=0)

# Short vectors and no masks, as on older processors and on ARM.
PLAIN = replace(EAGER, name="plain", vector_bytes=16, registers=16, masks=False)
PLAIN = replace(PLAIN, scales=False, permutes=False, byte_tables=False, byte_dots=False)

# 8 bits are narrow and 16 are wide, so tiny arrays cross every boundary that guards watch.
TINY = replace(EAGER, name="tiny", widths=(8, 16), narrow=8, word=16, typical=2, grain=64)

# The CUDA back end's own output, under emulation: as it is, with every tile and team at any size,
# and with grids so small that most nests take several.
CUDA = find_target("cuda")
EMULATED = replace(CUDA, name="emulated")
EMULATED_EAGER = replace(CUDA, name="emulated-eager", hot=0, gpu=replace(CUDA.gpu, resident=16))
EMULATED_CRAMPED = replace(
    CUDA, name="emulated-cramped", gpu=replace(CUDA.gpu, blocks=2, local_bytes=8)
)
for _target in (EMULATED, EMULATED_EAGER, EMULATED_CRAMPED):
    DEVICES[_target.name] = cache(partial(Emulator, _target))
GPUS = {target: target.name for target in (EMULATED, EMULATED_EAGER, EMULATED_CRAMPED)}

HAS_CUDA = Path("/dev/nvidiactl").exists()
if HAS_CUDA:
    GPUS |= {replace(t, name="cuda"): name.replace("emulated", "cuda") for t, name in GPUS.items()}
