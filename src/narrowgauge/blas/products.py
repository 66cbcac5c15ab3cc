"""Matrix products, halved until a library can take them. A vector is a matrix of one column."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from . import vectors
from .library import Library, Matrix

# How a library is told of a matrix: whether it is transposed, and its leading dimension.
_Layout = tuple[bool, int]


def multiply(library: Library, alpha: float, a: Matrix, b: Matrix, beta: float, c: Matrix) -> None:
    """`c = alpha * a @ b + beta * c`, where `c` overlaps nothing. A factor of 0 reads nothing."""
    if not c.rows or not c.columns:
        return
    if not alpha or not a.columns:
        alpha, a, b = 0.0, a._replace(columns=0), b._replace(rows=0)
    layouts = _layout(library, a), _layout(library, b), _layout(library, c)
    cut_a, cut_b = _axis_to_cut(library, a, layouts[0]), _axis_to_cut(library, b, layouts[1])
    cut_c = _axis_to_cut(library, c, layouts[2])
    if cut_a == "rows" or cut_c == "rows":
        for a_half, c_half in zip(a.top_and_bottom(), c.top_and_bottom(), strict=True):
            multiply(library, alpha, a_half, b, beta, c_half)
    elif cut_b == "columns" or cut_c == "columns":
        for b_half, c_half in zip(b.left_and_right(), c.left_and_right(), strict=True):
            multiply(library, alpha, a, b_half, beta, c_half)
    elif cut_a or cut_b or _sum_is_long(library, a, b):
        _sum_halves(library, alpha, a, b, beta, c)
    elif layouts[0] and layouts[1] and layouts[2]:
        _call(library, alpha, a, layouts[0], b, layouts[1], beta, c, layouts[2])
    else:
        _multiply_copies(library, alpha, a, b, beta, c)


def _layout(library: Library, matrix: Matrix) -> _Layout | None:
    """None if a library cannot take the matrix where it lies, however small the pieces."""
    address, rows, columns, down, across = matrix
    size = library.itemsize
    if not rows or not columns:
        return False, rows or 1
    if address % size:
        return None
    # An axis of one element has any stride, so take the one that suits.
    if rows == 1:
        down = columns * size if across == size else size
    if columns == 1:
        across = rows * size if down == size else size
    if across == size and down >= columns * size and not down % size:
        return True, down // size
    if down == size and across >= rows * size and not across % size:
        return False, across // size
    return None


def _axis_to_cut(library: Library, matrix: Matrix, layout: _Layout | None) -> str | None:
    if layout is None:
        if matrix.rows * matrix.columns <= library.room:
            return None
        return "rows" if matrix.rows > matrix.columns else "columns"
    transposed, leading = layout
    lines = matrix.rows if transposed else matrix.columns
    if leading * lines * library.itemsize <= library.limit:
        return None
    # Fewer lines span less. A lone line has to get shorter.
    return "rows" if transposed == (lines > 1) else "columns"


def _sum_is_long(library: Library, a: Matrix, b: Matrix) -> bool:
    dots = a.across == b.down == library.itemsize and (a.rows == 1 or b.columns == 1)
    return a.columns > (library.longest_dot if dots else library.longest_sum)


def _sum_halves(
    library: Library, alpha: float, a: Matrix, b: Matrix, beta: float, c: Matrix
) -> None:
    """Halves the inner axis. Long halves are summed apart, which makes the whole sum pairwise."""
    (left, right), (top, bottom) = a.left_and_right(), b.top_and_bottom()
    multiply(library, alpha, left, top, beta, c)
    if not _sum_is_long(library, a, b):
        multiply(library, alpha, right, bottom, 1.0, c)
        return
    with blank(library, c) as rest:
        multiply(library, alpha, right, bottom, 0.0, rest)
        if c.columns > c.rows:
            rest, c = rest.transposed(), c.transposed()
        for j in range(c.columns):
            vectors.axpy(library, 1.0, rest.column(j), c.column(j))


def _multiply_copies(
    library: Library, alpha: float, a: Matrix, b: Matrix, beta: float, c: Matrix
) -> None:
    with ExitStack() as loans:

        def usable(matrix: Matrix, read: bool = True) -> Matrix:
            if _layout(library, matrix):
                return matrix
            copy = loans.enter_context(blank(library, matrix))
            if read:
                library.copy(matrix, copy)
            return copy

        result = usable(c, read=beta != 0)
        multiply(library, alpha, usable(a), usable(b), beta, result)
        if result is not c:
            library.copy(result, c)


@contextmanager
def blank(library: Library, like: Matrix) -> Iterator[Matrix]:
    """A dense matrix in scratch memory, with its axes in the same order so that copies stream."""
    _, rows, columns, down, across = like
    size = library.itemsize
    strides = (size, rows * size) if abs(down) < abs(across) else (columns * size, size)
    with library.scratch(rows * columns) as address:
        yield Matrix(address, rows, columns, *strides)


def _call(
    library: Library,
    alpha: float,
    a: Matrix,
    a_layout: _Layout,
    b: Matrix,
    b_layout: _Layout,
    beta: float,
    c: Matrix,
    c_layout: _Layout,
) -> None:
    (a_turned, lda), (b_turned, ldb), (c_turned, ldc) = a_layout, b_layout, c_layout
    m, n, k = c.rows, c.columns, a.columns
    first, second = a.address, b.address
    # gemm needs a column-major result, and gemv a column. The transposed product has what c lacks.
    by_gemv = k > 0 and (m == 1 or n == 1)  # with no terms, gemv would ignore beta
    if n > 1 if by_gemv else c_turned:
        m, n, first, second, lda, ldb = n, m, second, first, ldb, lda
        a_turned, b_turned, c_turned = not b_turned, not a_turned, not c_turned
    if by_gemv:
        shape = (k, m) if a_turned else (m, k)
        incx, incy = ldb if b_turned else 1, ldc if c_turned else 1
        library.gemv(a_turned, *shape, alpha, first, lda, second, incx, beta, c.address, incy)
    else:
        library.gemm(
            a_turned, b_turned, m, n, k, alpha, first, lda, second, ldb, beta, c.address, ldc
        )
