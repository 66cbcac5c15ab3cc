"""What the splitting knows of operands, and of the BLAS that it calls.

It never reads through an address, so the memory may as well be a device's.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

LIMIT = 2**31 - 1


class Vector(NamedTuple):
    """Element `i` lies at `address + i * stride`. Both count bytes, and may be anything."""

    address: int
    length: int
    stride: int

    def part(self, start: int, stop: int) -> "Vector":
        return Vector(self.address + start * self.stride, stop - start, self.stride)

    def reversed(self) -> "Vector":
        return Vector(self.address + (self.length - 1) * self.stride, self.length, -self.stride)

    def column(self) -> "Matrix":
        return Matrix(self.address, self.length, 1, self.stride, 0)


class Matrix(NamedTuple):
    """Element `i, j` lies at `address + i * down + j * across`, in bytes."""

    address: int
    rows: int
    columns: int
    down: int
    across: int

    def transposed(self) -> "Matrix":
        return Matrix(self.address, self.columns, self.rows, self.across, self.down)

    def column(self, j: int) -> Vector:
        return Vector(self.address + j * self.across, self.rows, self.down)

    def top_and_bottom(self) -> tuple["Matrix", "Matrix"]:
        address, rows, columns, down, across = self
        half = rows // 2
        return (
            Matrix(address, half, columns, down, across),
            Matrix(address + half * down, rows - half, columns, down, across),
        )

    def left_and_right(self) -> tuple["Matrix", "Matrix"]:
        left, right = self.transposed().top_and_bottom()
        return left.transposed(), right.transposed()


@dataclass(frozen=True, slots=True)
class Library:
    """A column-major BLAS for one element type.

    Its routines get aligned addresses, and positive counts and increments, except that `gemm` may
    get `k == 0`. No operand spans more than `limit` *bytes*, taken as `n * inc` or `ld * columns`
    elements. So the library's own offsets fit whatever their unit, and there is room for it to add
    two counts or to round one up.
    """

    limit: int  # the largest integer
    itemsize: int
    block: int  # how many elements to copy or scan at a time, so that they stay in the cache
    # The most terms that one call may add up and stay accurate. A dot product or an `asum` of
    # adjacent elements is spread over vector lanes, and so may be longer.
    longest_sum: int
    longest_dot: int
    longest_asum: int

    dot: Callable[..., float]  # n, x, incx, y, incy
    nrm2: Callable[..., float]  # n, x, incx
    asum: Callable[..., float]  # n, x, incx
    amax: Callable[..., float]  # n, x, incx; the largest magnitude, if there is no NaN
    iamax: Callable[..., int]  # n, x, incx; where that first is, from zero
    axpy: Callable[..., None]  # n, alpha, x, incx, y, incy
    scal: Callable[..., None]  # n, alpha, x, incx
    gemv: Callable[..., None]  # transposed, m, n, alpha, a, lda, x, incx, beta, y, incy
    gemm: Callable[..., None]  # two of transposed, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc

    scratch: Callable[[int], AbstractContextManager[int]]  # lends memory for so many elements
    copy: Callable[[Matrix, Matrix], None]  # from, to; any layouts, with no limit

    @property
    def room(self) -> int:
        """The most elements in a copy of an operand."""
        return min(self.block, self.limit // self.itemsize)
