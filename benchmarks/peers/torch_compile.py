"""torch.compile on the same operators, compiled for each shape and writing into the output."""

import functools

import torch

from . import torch as eager

_LIBRARY_CALLS = {"csr_matvec", "csr_matmul", "histogram"}  # which it cannot trace


def prepare(name, case, arguments):
    args = eager.tensors(arguments)
    if args is None or name in _LIBRARY_CALLS:
        return None

    def run(*args):
        result, out = getattr(eager, name)(*args), args[-1]
        return out if result is out else out.copy_(result.reshape(out.shape))

    torch.compiler.reset()
    return functools.partial(torch.compile(run, dynamic=False), *args)
