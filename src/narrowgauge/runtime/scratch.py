"""The native code that gives kernels their memory: scratch arrays, and those that they return."""

from ..codegen import abi
from ..codegen.text import Module
from .interrupts import BLOCKS, undisturbed
from .words import Code, Value, Word, define

RELEASE = "ng_release"  # what a variant's calls of `free` are linked to
ARRAY_DATA = 2  # the word of a NumPy array that has its address
_MADV_HUGEPAGE, _HUGE_PAGE = 14, 1 << 21


def emit(module: Module) -> None:
    define(module, RELEASE, _release)
    define(module, abi.SCRATCH, _scratch)
    define(module, abi.NEW_ARRAY, _new_array)


def _scratch(c: Code, kept: Word, size: Word, zeroed: Word) -> Word:
    """Memory on a cache line's boundary. `kept` has the last block and its size, for reuse.

    A block's first word puts it in its frame's list, so that an interrupt loses no memory.
    """
    is_new = (size > kept[1]) | kept[0].is_(0)
    with c.when(is_new):
        c.call(RELEASE, kept[0])
        kept[1] = size
        with undisturbed(c) as frame:
            with c.when(zeroed):
                kept[0] = c.call("calloc", size + 64, 1)
            with c.when(zeroed.is_(0)):
                kept[0] = c.call("malloc", size + 64)
            with c.when(frame.is_not(0) & kept[0].is_not(0)):
                kept[0][0], frame[BLOCKS] = frame[BLOCKS], kept[0]
        c.give(0, when=kept[0].is_(0))
        with c.when(size > 2 * _HUGE_PAGE):
            c.call("madvise", (kept[0] + 4095) & -4096, size - 4096, _MADV_HUGEPAGE)
    address = (kept[0] + 64) & -64
    with c.when(zeroed & is_new.is_(0)):
        c.call("memset", address, 0, size)
    return address


def _release(c: Code, block: Word) -> None:
    with c.when(block), undisturbed(c) as frame:
        with c.when(frame):
            link = c.variable(frame + BLOCKS * 8)
            with c.repeat(lambda: link.value[0].is_not(block)):
                link.value = link.value[0]
            link.value[0] = block[0]
        c.call("free", block)


def _new_array(c: Code, outcome: Word, number: Word, extents: Word, ndim: Word) -> Value:
    """The allocator gives None if there is no room. What it raises is left for the entry."""
    passed, address = c.stack(4), c.variable(0)
    with undisturbed(c):
        lock = c.call("PyGILState_Ensure", returns="i32")
        with c.when(outcome[abi.ARRAYS].is_(0)):
            outcome[abi.ARRAYS] = c.call("PyDict_New")
        passed[0], passed[1] = outcome[abi.ARRAYS], c.call("PyLong_FromLongLong", number)
        passed[2] = c.call("PyBytes_FromStringAndSize", extents, ndim * 8)
        passed[3] = c.call("PyLong_FromVoidPtr", outcome[abi.STREAM])
        with c.when(c.call("PyErr_Occurred").is_(0)):
            array = c.call("PyObject_Vectorcall", outcome[abi.ALLOCATOR], passed, 4, 0)
            with c.when(array.is_not(0) & array.is_not(c.address("_Py_NoneStruct"))):
                address.value = array[ARRAY_DATA]
            c.call("Py_DecRef", array)
        for at in (1, 2, 3):
            c.call("Py_DecRef", passed[at])
        c.call("PyGILState_Release", lock)
    return address.value
