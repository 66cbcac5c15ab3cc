"""Numba on the same source, with `fastmath`, no bounds checks, and `prange` on the outer loops.

Threads cost Numba microseconds, so at the small size it runs serially, as an expert would have it.
"""

import ast
import functools

import numba

from .rewriting import imported, parsed

_SMALL = 60_000  # bytes of arguments
_compiled = {}


def prepare(name, case, arguments):
    parallel = sum(getattr(arg, "nbytes", 0) for arg in arguments) > _SMALL
    if (name, parallel) not in _compiled:
        definition, loops = parsed(case)
        for loop in loops:
            loop.iter.func = ast.Name("prange")
        source = "import math\nimport numpy as np\nfrom numba import prange\n" + ast.unparse(
            definition
        )
        compile_ = numba.njit(parallel=parallel, fastmath=True, error_model="numpy")
        _compiled[name, parallel] = compile_(imported(definition.name, source))
    return functools.partial(_compiled[name, parallel], *arguments)
