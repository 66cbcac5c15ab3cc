"""Random kernels whose extents, strides and values crowd around 2^15, 2^16, 2^31, 2^32 and 2^63.

    python tests/random_giants.py FIRST_SEED COUNT

An array lies in a sparse file, between protected pages, so only what is touched takes memory.
Loops take a few iterations at an end of their range, or spread over it, so that CPython can follow.
"""

import ast
import ctypes
import math
import mmap
import os
import random
import weakref

import numpy as np
import random_kernels
import random_schedules
from machines import CPU, EAGER, PLAIN
from random_kernels import RANKS
from reference import Reference, Runaway, compare, define

import narrowgauge as ng

TARGETS = (CPU, EAGER, EAGER, PLAIN)
EDGES = (2**15, 2**16, 2**31, 2**31, 2**32, 2**32, 2**63)
FAR, NEAR = 2**40, 2**20  # the bytes that an array may span, where it is used in place or copied
_CORNER = 20  # elements at each end of an axis that hold data
_PAGE, _libc = mmap.PAGESIZE, ctypes.CDLL(None)


class Writer(random_kernels.Writer):
    """Its kernels also take `r`, a bound on each loop's iterations, and `s`, a place to start."""

    def modest(self, counter):
        return f"{counter} % 64"

    def scratch(self):
        self.countdown()

    def kernel(self):
        tree = ast.parse(super().kernel().replace("p, q):", "p, q, r, s):", 1))
        self.is_windowed = self.chance(0.75)
        ends = [self.pick("tail", "tail", "tail", "spread", "from s", "head") for _ in range(2)]
        for node in ast.walk(tree) if self.is_windowed else ():
            if isinstance(node, ast.For) and not ast.unparse(node.iter.args[-1]).isdigit():
                bounds = [f"({ast.unparse(arg)})" for arg in node.iter.args]
                node.iter = ast.parse(_window(self.pick(*ends), *bounds), mode="eval").body
            elif isinstance(node, ast.For) and len(node.iter.args) == 3:
                start, stop, step = map(ast.unparse, node.iter.args)
                node.iter = ast.parse(_window("tail", start, stop, step), mode="eval").body
        return ast.unparse(tree) + "\n"


def _window(end, *bounds):
    start, stop, step = (("0",) * (len(bounds) == 1) + bounds + ("1",))[:3]
    if step == "(-1)":
        return f"range({start}, max({start} - r, {stop}), -1)"
    return {
        "tail": f"range(max({start}, {stop} - r), {stop}, {step})",
        "head": f"range({start}, min({stop}, r), {step})",
        "from s": f"range(s, min(s + r, {stop}), {step})",
        "spread": f"range({start}, {stop}, abs({stop}) // r + 1)",
    }[end].replace(", 1)", ")")


class Sparse:
    """An array's memory."""

    def __init__(self, shape, strides, dtype, at_end):
        reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
        below, span = -sum(min(x, 0) for x in reaches), sum(map(abs, reaches)) + dtype.itemsize
        size = -(-span // _PAGE) * _PAGE
        self.file = os.memfd_create("array")
        weakref.finalize(self, os.close, self.file)
        os.ftruncate(self.file, size + 2 * _PAGE)
        memory = np.frombuffer(mmap.mmap(self.file, 0), np.uint8)
        for fence in (0, _PAGE + size):
            assert not _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + fence), _PAGE, 0)
        start = _PAGE + (size - span) * at_end + below
        self.array = np.ndarray(shape, dtype, memory, start, strides)

    def pages(self):
        """Those that hold anything but zeros, by their place."""
        found, end = {}, 0
        while True:
            try:
                start = os.lseek(self.file, end, os.SEEK_DATA)
            except OSError:  # there are no more
                return found
            end = os.lseek(self.file, start, os.SEEK_HOLE)
            for at in range(start, end, _PAGE):
                if (page := os.pread(self.file, _PAGE, at)).count(0) < _PAGE:
                    found[at] = page


def _near(rng, edge):
    return edge + rng.choice([-9, -2, -1, -1, 0, 0, 1, 1, 2, 8])


def _extents(rng, is_windowed):
    """Rows and columns: few, or with one of them or their product at an edge."""
    few, edge = rng.choice([1, 2, 2, 3, 5, 8, 16, 17]), rng.choice(EDGES[:-1])
    edge //= rng.choice([1, 1, 1, 2, 4, 8])  # so that bytes reach it
    side = math.isqrt(edge) + rng.choice([-1, 0, 1, 1])
    choices = [(few, rng.choice([few, 7, 18]))]
    if is_windowed:
        long = _near(rng, rng.choice([edge, edge // few]))
        choices += [(side, side), (side, side), (side, edge // side + 1), (few, long), (long, few)]
    return rng.choice(choices)


def _strides(rng, shape, size, layout, is_written, reach):
    """In bytes. Where the extents leave room, the outermost carries the span to an edge."""
    order = shape[::-1] if layout == "transposed" else shape
    steps = [size * (2 if layout == "spaced" else 1)]
    steps = [steps[0] * order[1], *steps] if len(shape) == 2 else steps
    edge = rng.choice(EDGES) * rng.choice([1, size])
    if order[0] == 1 and rng.random() < 0.5:  # such an axis has any stride
        steps[0] = min(_near(rng, edge), 2**63 - 1)
    elif edge < reach and (len(shape) == 2 or layout == "spaced") and rng.random() < 0.7:
        apart = edge // size // max(order[0] - rng.choice([0, 1, 1]), 1) + rng.choice([-1, 0, 1])
        steps[0] = max(steps[0], apart * size)
    if not is_written and rng.random() < 0.03:
        steps[0] = 0
    for axis in range(len(shape)):  # what is too large for memory repeats itself
        if sum((n - 1) * step for n, step in zip(order, steps, strict=True)) > reach:
            steps[axis] = 0
    steps = steps[::-1] if layout == "transposed" else steps
    return [-step for step in steps] if layout == "reversed" else steps


def _data(rng, name, dtype, shape, side):
    values = np.random.default_rng(rng.getrandbits(32))
    data = values.integers(0 if dtype.kind == "u" else -4, 9, shape).astype(dtype)
    if dtype.kind == "f":
        return data
    edges = [side - 1, side - 2, -side, side // 2]
    if name != "ids" or rng.random() < 0.1:
        edges += [sign * _near(rng, edge) for edge in EDGES for sign in (1, -1)] + [side]
    info = np.iinfo(dtype)
    edges = np.array([edge for edge in edges if info.min <= edge <= info.max] or [1], dtype)
    share = rng.choice([0, 0.5, 1] if name == "ids" else [0, 0, 0, 0, 0.01, 0.3])
    return np.where(values.random(shape) < share, values.choice(edges, shape), data)


class Launch:
    def __init__(self, seed, dtypes, layouts, is_windowed, reach):
        rng, values = random_kernels.for_shapes(seed), random.Random(seed)
        rows, columns = _extents(rng, is_windowed)
        side, self.memories = max(rows, columns), {}
        for name, rank in RANKS.items():
            dtype, is_written = np.dtype(dtypes[name]), name in ("out", "fo", "acc")
            shape = (side,) * rank
            if rank == 2 and (is_written or side**2 * dtype.itemsize >= 2**63):
                shape = rows, columns
            if name == "b" and is_windowed and rng.random() < 0.3:
                shape = (min(_near(rng, rng.choice(EDGES)), (2**63 - 1) // dtype.itemsize),)
            strides = _strides(rng, shape, dtype.itemsize, layouts[name], is_written, reach)
            self.memories[name] = memory = Sparse(shape, strides, dtype, rng.random() < 0.5)
            ends = [sorted({*range(n)[:_CORNER], *range(n)[-_CORNER:]}) for n in shape]
            memory.array[np.ix_(*ends)] = _data(values, name, dtype, [*map(len, ends)], side)
        edge = rng.choice([1, 1, -1]) * _near(rng, rng.choice(EDGES))
        p = values.choice([0, 1, 2, 3, -1, max(min(edge, 2**63 - 1), -(2**63))])
        q = rng.choice([1, 2, 3, 7, 16, 0, -2, *[_near(rng, rng.choice(EDGES[:-1]))] * is_windowed])
        r = rng.choice([1, 3, 5, 9, 17, 19])
        s = rng.choice([0, -r, max(min(rows, columns) - r, 0), min(abs(edge), side) - r // 2])
        self.arguments = [memory.array for memory in self.memories.values()] + [p, q, r, s]

    def run(self, function):
        """A call's result, and then all of the memory, as numbers so that -0.0 equals 0.0."""
        result, contents = function(*self.arguments), []
        for memory in self.memories.values():
            pages = {
                at: np.frombuffer(page, memory.array.dtype) for at, page in memory.pages().items()
            }
            pages = {at: page for at, page in pages.items() if page.any()}
            contents += [np.array([*pages]), np.array([*pages.values()])]
        return (result, *contents)

    def __repr__(self):
        arrays, scalars = self.arguments[: len(RANKS)], self.arguments[len(RANKS) :]
        return f"{[(array.shape, array.strides) for array in arrays]} {scalars}"


class _Followed(Reference):
    def __call__(self, launch):
        result = launch.run(super().__call__)
        if not (abs(result[-1]) < 2**24).all():  # the order of a sum into `fo` has begun to matter
            raise Runaway
        return result


def check(seed, launches=5, targets=TARGETS, reach=FAR):
    """Compares one kernel with Python. Gives the error of each launch, or None."""
    rng = random.Random(seed)
    target = rng.choice(targets)
    writer = Writer(rng, 64)
    source = writer.kernel()
    dtypes, layouts, options = random_kernels.drawn(rng, target, writer.is_idiom)
    function, made, errors = define(source), [], []
    # A cache may copy whole rows, however few of their elements a window takes.
    steps = [
        step for step in random_schedules.STEPS if not (writer.is_windowed and "cache" in step)
    ]
    making = random_schedules.scheduling(seed, made, steps) if rng.random() < 0.25 else ng.kernel
    kernel, reference = making(function, target=target, **options), _Followed(function)
    kernel = made[0].kernel if made else kernel
    for number in range(launches):
        settings = seed * 100 + number, dtypes, layouts, writer.is_windowed, reach
        try:
            make = lambda settings=settings: [Launch(*settings)]  # noqa: E731
            errors.append(compare(lambda launch: launch.run(kernel), reference, make, rtol=1e-6))
        except ng.TargetError as error:
            if "address" not in str(error):  # 32 bits hold only so much
                raise
        except Exception as error:
            steps = made[0].kernel._options.steps if made else ""
            error.add_note(f"seed {seed}.{number} on {target.name} {options} {steps}\n{dtypes}")
            error.add_note(f"{Launch(*settings)}\n{source}")
            raise
    return errors


if __name__ == "__main__":
    random_kernels.main(check)
