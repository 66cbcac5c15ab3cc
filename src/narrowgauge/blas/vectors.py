"""The vector routines, in pieces that a library can take."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from .library import Library, Vector

_Piece = list[int]  # a count, then each vector's address and increment


def dot(library: Library, x: Vector, y: Vector) -> float:
    if y.stride < 0:
        x, y = x.reversed(), y.reversed()
    adjacent = x.stride == y.stride == library.itemsize
    longest = library.longest_dot if adjacent else library.longest_sum
    return _total([library.dot(*piece) for piece in _pieces(library, (x, y), longest)])


def asum(library: Library, x: Vector) -> float:
    x = _ascending(x)
    longest = library.longest_asum if x.stride == library.itemsize else library.longest_sum
    return _total([library.asum(*piece) for piece in _pieces(library, (x,), longest)])


def nrm2(library: Library, x: Vector) -> float:
    norms = [library.nrm2(*piece) for piece in _pieces(library, (_ascending(x),), x.length)]
    # `hypot` scales, so no square overflows or vanishes. But it lets an infinity hide a NaN.
    return math.nan if any(map(math.isnan, norms)) else math.hypot(*norms)


def iamax(library: Library, x: Vector) -> int:
    """The position of the first NaN, or else of the first largest magnitude.

    A library's own search goes astray at a NaN, so each block is first summed, which shows one. The
    block is then in the cache for `amax`, and only the winning block is searched.
    """
    winner, largest, start = (0, 1), 0.0, 0
    for n, address, increment in _pieces(library, (x,), library.block):
        if math.isnan(library.asum(n, address, increment)):
            return start + _first_nan(library, n, address, increment)
        if (magnitude := library.amax(n, address, increment)) > largest:
            winner, largest = (start, start + n), magnitude
        start += n
    (offset,) = (library.iamax(*piece) for piece in _pieces(library, (x.part(*winner),), x.length))
    return winner[0] + offset


def axpy(library: Library, alpha: float, x: Vector, y: Vector) -> None:
    if y.stride < 0:
        x, y = x.reversed(), y.reversed()
    for n, *operands in _pieces(library, (x, y), y.length, writes_last=True):
        library.axpy(n, alpha, *operands)


def scal(library: Library, alpha: float, x: Vector) -> None:
    for n, address, increment in _pieces(library, (_ascending(x),), x.length, writes_last=True):
        library.scal(n, alpha, address, increment)


def _ascending(x: Vector) -> Vector:
    return x.reversed() if x.stride < 0 else x


def _pieces(
    library: Library, vectors: tuple[Vector, ...], longest: int, writes_last: bool = False
) -> Iterable[_Piece]:
    """Vectors of one length, cut alike into pieces of at most `longest` elements."""
    length = vectors[0].length
    whole = [length]
    for x in vectors:
        if not 0 < length <= longest or length > _reach(library, x):
            return _cut(library, vectors, longest, writes_last) if length else ()
        whole += x.address, x.stride // library.itemsize
    return (whole,)


def _reach(library: Library, x: Vector) -> int:
    """How many elements one call can take where they lie. If none, they need copying."""
    if x.stride <= 0 or x.address % library.itemsize or x.stride % library.itemsize:
        return 0
    return library.limit // x.stride


def _cut(
    library: Library, vectors: tuple[Vector, ...], longest: int, writes_last: bool
) -> Iterator[_Piece]:
    size, length = library.itemsize, vectors[0].length
    step = min(length, longest, *(_reach(library, x) or library.room for x in vectors))
    with ExitStack() as loans:
        buffers = [
            None if _reach(library, x) else loans.enter_context(library.scratch(step))
            for x in vectors
        ]
        for start in range(0, length, step):
            n = min(step, length - start)
            piece = [n]
            for x, buffer in zip(vectors, buffers, strict=True):
                if buffer is None:
                    piece += x.address + start * x.stride, x.stride // size
                else:
                    home, copy = x.part(start, start + n).column(), Vector(buffer, n, size).column()
                    library.copy(home, copy)
                    piece += buffer, 1
            yield piece
            if writes_last and buffers[-1] is not None:
                library.copy(copy, home)


def _total(parts: list[float]) -> float:
    """The sum, rounded once. It overflows only if the exact sum does."""
    try:
        return math.fsum(parts)
    except ValueError:  # infinities of both signs
        return math.nan
    except OverflowError:  # of a running sum. Dividing by a power of two is exact.
        scale = 2 << len(parts).bit_length()
        return _total([part / scale for part in parts]) * scale


def _first_nan(library: Library, n: int, address: int, increment: int) -> int:
    """Bisects: a sum of magnitudes is NaN just when one of them is."""
    low, high = 0, n
    while (half := (high - low) // 2) > 0:
        if math.isnan(library.asum(half, address + low * increment * library.itemsize, increment)):
            high = low + half
        else:
            low += half
    return low
