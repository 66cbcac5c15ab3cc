"""Numba on the same source, with `fastmath`, no bounds checks, and `prange` on the outer loops.

Threads cost Numba microseconds, so at the small size it runs serially, as an expert would have it.
"""

import ast
import functools

import numba

from .rewriting import imported, parsed

_SMALL = 60_000  # bytes of arguments


def prepare(name, case, arguments):
    definition, loops = parsed(case)
    for loop in loops:
        loop.iter.func = ast.Name("prange")
    source = "import math\nimport numpy as np\nfrom numba import prange\n" + ast.unparse(definition)
    parallel = sum(getattr(arg, "nbytes", 0) for arg in arguments) > _SMALL
    jit = numba.njit(parallel=parallel, fastmath=True, error_model="numpy")
    return functools.partial(jit(imported(definition.name, source)), *arguments)
