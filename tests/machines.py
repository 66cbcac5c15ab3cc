"""Targets that exist only for the tests. All of them run on this processor."""

from dataclasses import replace

from narrowgauge.target import find_target

CPU = find_target("cpu")

# Threads, register tiles and streaming stores at any size.
EAGER = replace(CPU, name="eager", grain=1, hot=0, cache_bytes=0)

# Short vectors and no masks, as on older processors and on ARM.
PLAIN = replace(EAGER, name="plain", vector_bytes=16, registers=16, masks=False)
PLAIN = replace(PLAIN, scales=False, permutes=False, byte_tables=False, byte_dots=False)

# 8 bits are narrow and 16 are wide, so tiny arrays cross every boundary that guards watch.
TINY = replace(EAGER, name="tiny", widths=(8, 16), narrow=8, word=16, typical=2, grain=64)
