"""Statements and programs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from .expr import FALSE, ONE, Const, Expr, Var
from .types import Type


class Site(NamedTuple):
    """A line of the user's source."""

    file: str
    line: int
    function: str
    text: str


class Fault(NamedTuple):
    """An error that a kernel can raise. The run-time values go between the pieces of `message`."""

    number: int  # its place in the kernel's table of faults
    kind: type[Exception]
    message: tuple[str, ...]
    site: Site
    about: tuple[str, int] = ("", -1)  # the array and the axis, for callers in C

    @staticmethod
    def bet(claim: str, site: Site) -> Fault:
        """For a check that only a hopeful program has. It is never raised."""
        return Fault(-1, ArithmeticError, (claim,), site)


@dataclass(frozen=True, eq=False, repr=False)
class Buffer:
    """The memory of an argument or of a scratch array."""

    name: str
    dtype: Type
    unit: int  # bytes per step of a stride: the item size, or 1 for a misaligned array
    shape: tuple[Expr, ...] | None = None  # if the launch alone decides it
    strides: tuple[Expr, ...] = ()  # of an argument, in units; scratch arrays are row-major
    region: object = field(default_factory=object)  # buffers may overlap only within a region
    tangled: bool = False  # whether two subscripts may name the same bytes

    def element(self) -> Var:
        """A new variable for any value that may be loaded from here."""
        var = Var(self.name + "_", self.dtype.value)
        return var.fresh(limits=self.dtype.limits) if self.dtype.is_int else var


class Block(NamedTuple):
    """Statements, and the values that they hand to the statement around them."""

    stmts: tuple[Stmt, ...] = ()
    results: tuple[Expr, ...] = ()


EMPTY = Block()
SIDE_BY_SIDE = frozenset(["parallel", "vectorize"])  # what may be `asked` of independent loops


@dataclass(frozen=True, eq=False, repr=False)
class Let:
    """Names a value. An `opaque` one is known to analyses by its declared range alone."""

    var: Var
    value: Expr
    opaque: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Load:
    """Reads an element that earlier checks have shown to exist.

    `index` has a subscript for each axis. After flattening it has offsets instead, which are
    added to the pointer one by one, and `pattern` may give each lane a further constant offset.
    """

    var: Var
    buffer: Buffer
    index: tuple[Expr, ...]
    site: Site
    pattern: tuple[int, ...] | None = None
    unmasked: bool = False  # every lane may be read, as long as the mask leaves any on
    ahead: Expr | None = None  # also prefetch what lies this offset further on
    GATHER_REACH = 2  # elements that a gather prefetches for each lane
    # A gather that can be a permutation: of a "window", for 16 words that are likely to lie
    # close together, or of a "table" of 256 bytes.
    permutes: str = ""
    aligned: int = 0  # bytes that are known to divide its address, if more than its item's


@dataclass(frozen=True, eq=False, repr=False)
class Store:
    """Writes a value that fits the buffer's dtype. Addressed like `Load`."""

    buffer: Buffer
    index: tuple[Expr, ...]
    value: Expr
    site: Site
    pattern: tuple[int, ...] | None = None
    unmasked: bool = False
    ahead: Expr | None = None
    merged: int = 1  # how many stores' vectors `value` holds, one after another
    streaming: bool = False  # a whole, aligned vector that need not pass through the caches
    adds: bool = False  # `value` is added to the element, in one step that no thread can split
    aligned: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Ends the kernel with `fault` unless `condition` holds.

    In a `hopeful` program, it instead hands the launch over to the exact variant.
    """

    condition: Expr
    fault: Fault
    values: tuple[Expr, ...] = ()  # for the fault's message
    is_bounds: bool = False  # of a subscript; the values are then it and its axis's extent


@dataclass(frozen=True, eq=False, repr=False)
class If:
    """Binds `results` to those of the branch taken. A vector condition masks both branches."""

    condition: Expr
    then: Block
    orelse: Block = EMPTY
    results: tuple[Var, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Loop:
    """Runs `body` for `var` in `range(start, stop)`, or with no end if `stop` is None.

    `carried` start as `inits` and take the body's results after each iteration; `results` are
    their last values. The loop also ends after an iteration in which `until` is true.
    """

    var: Var
    start: Expr
    stop: Expr | None
    body: Block
    site: Site
    carried: tuple[Var, ...] = ()
    inits: tuple[Expr, ...] = ()
    results: tuple[Var, ...] = ()
    until: Expr = FALSE
    promised: bool = False  # the user's word that iterations are independent
    obstacle: str | None = "it was not examined"  # why iterations must keep their order, if so
    threads: bool = False  # iterations run on several threads
    axis: str = ""  # on a GPU, which: those along "blockIdx.x", "threadIdx.y" or the like
    lanes: int = 1  # the plan: how many iterations to run at once in vectors,
    jam: int = 1  # or side by side in registers
    masked: bool = False  # every vector goes under a mask, so there is no separate tail
    remarks: tuple[tuple[Site, str], ...] = ()  # what the scheduler did, for `explain`
    label: str = ""  # what a schedule's steps call it; copies of a loop share one
    asked: frozenset[str] = frozenset()  # what those steps want of it: see schedule/labels.py

    @property
    def counted(self) -> bool:
        return self.stop is not None and self.until is FALSE

    @property
    def end(self) -> Expr:
        assert self.stop is not None
        return self.stop

    @property
    def trips(self) -> Expr:
        """How often a counted loop runs; negative also means never."""
        return self.end - self.start


@dataclass(frozen=True, eq=False, repr=False)
class Alloc:
    """Makes a row-major array that lives to the end of the block.

    One that the kernel may return is a NumPy array, made by a call back into Python.
    """

    buffer: Buffer
    shape: tuple[Expr, ...]
    zeroed: bool
    fault: Fault
    returned: bool = False

    @property
    def constant_bytes(self) -> int | None:
        """Its size, if that is the same in every launch and it is not returned."""
        extents = [e.value for e in self.shape if isinstance(e, Const)]
        is_fixed = len(extents) == len(self.shape) and not self.returned
        return math.prod(extents) * self.buffer.dtype.size if is_fixed else None

    def fits(self, limit: int) -> bool:
        """Whether it never has more than so many bytes."""
        return (size := self.constant_bytes) is not None and size <= limit

    @staticmethod
    def own(buffer: Buffer, site: Site, zeroed: bool = False) -> Alloc:
        """For the scheduler's own use. If it fails, the exact variant has a try."""
        assert buffer.shape is not None
        return Alloc(buffer, buffer.shape, zeroed, Fault(-1, MemoryError, (), site))


@dataclass(frozen=True, eq=False, repr=False)
class Return:
    """Records which `return` was reached, and its values. It does not jump."""

    number: int
    values: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Note:
    """Keeps a source integer in sight of `explain`. Never compiled."""

    name: str
    value: Expr
    site: Site


@dataclass(frozen=True, eq=False, repr=False)
class Barrier:
    """On a GPU: waits for the others of each `threads` adjacent threads, and sees their stores.

    If one of them has failed a check, none goes on.
    """

    threads: int


Stmt = Let | Load | Store | Check | If | Loop | Alloc | Return | Note | Barrier


@dataclass(frozen=True, eq=False, repr=False)
class Array:
    """An array argument."""

    buffer: Buffer
    address: Var
    contiguous: bool
    contents: tuple[tuple[tuple[int, ...], int], ...] = ()  # subscripts and values, where known


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    name: str
    inputs: tuple[Var, ...]  # a scalar each, or an array's address, extents and strides
    arrays: tuple[Array, ...]
    body: Block
    # Each array is stored to once, element by element, and loads are not to see the stores to
    # other arrays, even where arguments overlap. Tensor expressions mean this.
    functional: bool = field(default=False, kw_only=True)
    hopeful: bool = False  # see `Check`
    inlined: tuple[str, ...] = ()  # the scratch arrays that the automatic scheduler inlined
    declined: str = ""  # why the user's schedule does not serve this variant, if it does not

    @property
    def threads(self) -> Var:
        """The last input: how many threads there are."""
        return self.inputs[-1]


def row_major(shape: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """The strides of a contiguous array."""
    strides: list[Expr] = [ONE]
    for extent in reversed(shape[1:]):
        strides.insert(0, extent * strides[0])
    return tuple(strides[: len(shape)])
