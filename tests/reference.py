"""The meaning of a kernel: CPython, on arrays whose integer elements are Python integers."""

import ast
import ctypes
import inspect
import linecache
import math
import mmap
import textwrap
import types

import numpy as np

import narrowgauge as ng

ERRORS = (ArithmeticError, IndexError, ValueError, AssertionError, UnboundLocalError)


def exact(value):
    if isinstance(value, np.ndarray):
        return Exact(value)
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return tuple(map(exact, value))
    return value.item() if isinstance(value, np.integer | np.bool_) else value


def plain(value):
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.array if isinstance(value, Exact) else value


def cast(dtype, value=0):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if not low <= int(value) <= high:
        raise OverflowError(value)
    return int(value)


class Exact:
    def __init__(self, array):
        self.array = array

    def __getattr__(self, name):
        found = getattr(self.array, name)
        return (lambda *args: exact(found(*args))) if callable(found) else exact(found)

    def __len__(self):
        return len(self.array)

    def __iter__(self):
        return map(exact, self.array)

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __getitem__(self, key):
        for part in key if isinstance(key, tuple) else (key,):
            if isinstance(part, int) and not -(2**63) <= part < 2**63:
                raise IndexError(part)
        return exact(self.array[key])

    def __setitem__(self, key, value):
        self[key]
        if self.array.dtype.kind in "iu" and not isinstance(value, Exact | tuple):
            value = cast(self.array.dtype, value)
        self.array[key] = plain(value)


class Caster:
    def __init__(self, dtype):
        self.dtype = np.dtype(dtype)

    def __call__(self, value=0):
        return cast(self.dtype, value)


def _unless_integers(numpy, python):
    return lambda a, b: (python if isinstance(a, int) and isinstance(b, int) else numpy)(a, b)


_ON_INTEGERS = {
    "maximum": _unless_integers(np.maximum, max),
    "fmin": _unless_integers(np.fmin, min),
}


class Numpy:
    """NumPy, giving Python's integers where it would give its own."""

    def __getattr__(self, name):
        found = getattr(np, name)
        if isinstance(found, type):
            return Caster(found) if issubclass(found, np.integer) else found
        if callable(found):
            return _ON_INTEGERS.get(
                name, lambda *args, **named: exact(found(*map(plain, args), **named))
            )
        return found


class Runaway(Exception):
    """An integer has grown so large that the rest of the run is not worth waiting for."""


class _Watched(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.LShift | ast.Pow):
            node.right = ast.Call(ast.Name("_modest", ast.Load()), [node.right], [])
        return ast.Call(ast.Name("_watch", ast.Load()), [node], [])

    def visit_Constant(self, node):
        is_large = isinstance(node.value, int) and node.value >> 16
        return ast.Call(ast.Name("_watch", ast.Load()), [node], []) if is_large else node

    def visit_UnaryOp(self, node):
        return ast.Call(ast.Name("_watch", ast.Load()), [self.generic_visit(node)], [])

    def visit_AugAssign(self, node):
        read = ast.parse(ast.unparse(node.target), mode="eval").body
        return self.visit(ast.Assign([node.target], ast.BinOp(read, node.op, node.value)))


class Reference:
    def __init__(self, function, word=64):
        function = getattr(function, "python_function", function)
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        tree.body[0].decorator_list = []
        scope = function.__globals__ | inspect.getclosurevars(function).nonlocals
        scope |= {name: exact(value) for name, value in scope.items()}
        scope |= {"np": Numpy(), "_watch": self.watch, "_modest": self.modest, "sum": self.sum}
        exec(compile(ast.fix_missing_locations(_Watched().visit(tree)), "<ref>", "exec"), scope)
        self.function, self.word = scope[function.__name__], word
        self.overflowed = False

    def watch(self, value):
        if isinstance(value, int):
            self.overflowed |= not -(1 << self.word - 1) <= value < 1 << self.word
            if value.bit_length() > 2000:
                raise Runaway
        return value

    def sum(self, items, start=0):
        for item in items:
            start = self.watch(start + item)
        return start

    def modest(self, value):
        if value > 500:
            raise Runaway
        return value

    def __call__(self, *args, **named):
        self.overflowed = False
        with np.errstate(all="ignore"):
            return plain(self.function(*map(exact, args), **named))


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
