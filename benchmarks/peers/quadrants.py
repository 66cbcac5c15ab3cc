"""Quadrants on the same source. It takes only contiguous arrays of under 2^31 elements."""

import ast
import functools
import re

import numpy as np
import quadrants as qd

from .rewriting import imported, parsed

qd.init(arch=qd.cpu, offline_cache=False, log_level=qd.ERROR)
_HEADER = """
import quadrants as qd

@qd.func
def _f32(x):
    return qd.cast(x, qd.f32)

@qd.func
def _i32(x):
    return qd.cast(x, qd.i32)

@qd.kernel
"""


def prepare(name, case, arguments):
    arrays = [arg for arg in arguments if isinstance(arg, np.ndarray)]
    if any(array.size >= 1 << 31 or not array.flags.c_contiguous for array in arrays):
        return None
    if name == "erode":  # `min` of two uint8 values aborts the process
        return None
    definition, parallel = parsed(case)
    for parameter, arg in zip(definition.args.args, arguments, strict=True):
        kind = "qd.types.ndarray()" if isinstance(arg, np.ndarray) else type(arg).__name__
        parameter.annotation = ast.parse(kind, mode="eval").body
    for at, node in reversed(list(enumerate(definition.body))):
        if isinstance(node, ast.For) and node not in parallel:
            definition.body.insert(at, ast.parse("qd.loop_config(serialize=True)").body[0])
    text = re.sub(r"np\.(f|i|u)(?:loat|nt|int)(\d+)", r"_\1\2", ast.unparse(definition))
    source = _HEADER + text.replace("math.", "qd.")
    return functools.partial(imported(definition.name, source), *arguments)
