"""narrowgauge with every index 64 bits wide, which shows what narrowing buys."""

import functools

from . import ours

prepare = functools.partial(ours.prepare, min_bits=64)
