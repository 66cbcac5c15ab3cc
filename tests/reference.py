"""The meaning of a kernel: CPython, on arrays whose integer elements are Python integers."""

import ctypes
import linecache
import math
import mmap
import types

import numpy as np

import narrowgauge as ng
from narrowgauge.interpreter.meaning import Interpreter

ERRORS = (ArithmeticError, IndexError, ValueError, AssertionError, UnboundLocalError)


class Runaway(Exception):
    """An integer has grown so large that the rest of the run is not worth waiting for."""


class Reference(Interpreter):
    """Integers are CPython's own, at any size. It only notes whether one has `overflowed`."""

    def __init__(self, function, word=64):
        super().__init__()
        self.function, self.word = getattr(function, "python_function", function), word
        self.overflowed = False

    def integers(self, name, x, y, text):
        if name in ("LShift", "Pow") and y > 500:
            raise Runaway
        return super().integers(name, x, y, text)

    def fitted(self, value, text):
        if isinstance(value, int):
            self.overflowed |= not -(1 << self.word - 1) <= value < 1 << self.word
            if value.bit_length() > 2000:
                raise Runaway
        return value

    def __call__(self, *args, **named):
        self.overflowed = False
        return self.run(self.function, *args, **named)


def outcome(function, *args):
    try:
        return function(*args), None
    except ERRORS as error:
        return None, error


def assert_same(ours, theirs, rtol=0.0):
    if isinstance(theirs, tuple):
        assert isinstance(ours, tuple)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, rtol)
    elif isinstance(theirs, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if rtol and theirs.dtype.kind not in "iub":
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, rtol)
        else:
            np.testing.assert_array_equal(ours, theirs)
    elif isinstance(theirs, int) or theirs is None:
        assert ours == theirs
    else:
        np.testing.assert_allclose(float(ours), float(theirs), rtol, rtol)


def compare(kernel, reference, make_arguments, rtol=0.0):
    """Runs both on fresh arguments. Gives the error that both raised, if any."""
    ours, theirs = make_arguments(), make_arguments()
    try:
        expected, expected_error = outcome(reference, *theirs)
    except Runaway:
        return None
    result, error = outcome(kernel, *ours)
    if reference.overflowed and isinstance(error, OverflowError) and "needs more" in str(error):
        return error  # an integer did pass the word, though a mask may have hidden it from Python
    assert type(error) is type(expected_error), f"{error!r}, but Python gives {expected_error!r}"
    if error is None:
        assert_same(result, expected, rtol)
        for pair in zip(ours, theirs, strict=True):
            if isinstance(pair[0], np.ndarray):
                assert_same(*pair, rtol)
    return error


def agrees(function, *args, rtol=0.0, **options):
    """Asserts that a kernel does what Python does. Gives the error that both raised, if any."""

    def copies():
        return [arg.copy("K") if isinstance(arg, np.ndarray) else arg for arg in args]

    word = getattr(options.get("target"), "word", 64)
    return compare(ng.kernel(function, **options), Reference(function, word), copies, rtol)


def define(source):
    """The last function that `source` defines, as a notebook would define it."""
    name = f"<kernel {hash(source):x}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {"np": np, "ng": ng, "math": math, "__name__": "generated"}
    exec(compile(source, name, "exec"), scope)
    return [value for value in scope.values() if isinstance(value, types.FunctionType)][-1]


def fenced(array, at_end):
    """A copy that begins, or ends, at a page which may not be touched."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        assert not _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0)
    start = page + (size - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


_libc = ctypes.CDLL(None)
