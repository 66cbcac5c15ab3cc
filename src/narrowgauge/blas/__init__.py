"""BLAS routines that are right at any size, over libraries whose integers are 32-bit.

`routines` and `operands` turn users' arrays into addresses, extents and strides. `vectors` and
`products` split the work into calls that fit. They know a BLAS only as a `library.Library`, of
which `openblas` and `cublas` each make one.
"""

from .routines import asum, axpy, dot, gemm, gemv, iamax, nrm2, scal

__all__ = ["asum", "axpy", "dot", "gemm", "gemv", "iamax", "nrm2", "scal"]
