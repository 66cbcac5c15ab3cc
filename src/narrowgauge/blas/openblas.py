"""The OpenBLAS of the `scipy-openblas32` wheel, as a `Library`."""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import needs
from .library import LIMIT, Library
from .operands import address_of, viewed

_COLUMN_MAJOR, _PLAIN = 102, 111  # CBLAS's codes; that for a transposed matrix is the next one


@functools.cache
def library(dtype: np.dtype) -> Library:
    """The routines for float32 or float64."""
    single = dtype == np.float32
    shared_object = _load()
    # Results and parameters, a letter each: integer, real, pointer, size, void.
    types: dict[str, Any] = {
        "i": ctypes.c_int,
        "r": ctypes.c_float if single else ctypes.c_double,
        "p": ctypes.c_void_p,
        "z": ctypes.c_size_t,
        "v": None,
    }

    def routine(name: str, result: str, parameters: str) -> Any:
        prototype = ctypes.CFUNCTYPE(types[result], *(types[letter] for letter in parameters))
        return prototype(
            ("scipy_cblas_" + name.replace("?", "s" if single else "d"), shared_object)
        )

    gemv, gemm = routine("?gemv", "v", "iiiirpipirpi"), routine("?gemm", "v", "iiiiiirpipirpi")

    @contextmanager
    def scratch(count: int) -> Iterator[int]:
        memory = np.empty(count, dtype)
        yield address_of(memory)

    return Library(
        limit=LIMIT,
        itemsize=dtype.itemsize,
        block=2**19 // dtype.itemsize,
        # A running float32 sum of n like terms is off by about n / 2^26 of itself.
        longest_sum=2**16 if single else LIMIT,
        longest_dot=2**20 if single else LIMIT,
        longest_asum=2**22 if single else LIMIT,  # it wakes threads, so calls cost more
        dot=routine("?dot", "r", "ipipi"),
        nrm2=routine("?nrm2", "r", "ipi"),
        asum=routine("?asum", "r", "ipi"),
        amax=routine("?amax", "r", "ipi"),
        iamax=routine("i?amax", "z", "ipi"),
        axpy=routine("?axpy", "v", "irpipi"),
        scal=routine("?scal", "v", "irpi"),
        gemv=lambda turned, *rest: gemv(_COLUMN_MAJOR, _PLAIN + turned, *rest),
        gemm=lambda a, b, *rest: gemm(_COLUMN_MAJOR, _PLAIN + a, _PLAIN + b, *rest),
        scratch=scratch,
        copy=lambda source, target: np.copyto(viewed(target, dtype), viewed(source, dtype)),
    )


def _load() -> ctypes.CDLL:
    wheel = needs("scipy_openblas32", "blas")
    return ctypes.CDLL(os.path.join(wheel.get_lib_dir(), wheel.get_library(fullname=True)))
