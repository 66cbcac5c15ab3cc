"""Calls an exported kernel from Python, knowing only what its header says.

Run as a script, it compares exported random kernels with CPython: give a first seed and a count.
"""

import builtins
import ctypes
import itertools
import random
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import random_kernels

import narrowgauge as ng

_libc = ctypes.CDLL(None)
_folder = tempfile.TemporaryDirectory(prefix="narrowgauge-exports-")
_numbers = itertools.count()
_STRINGS = "exception", "file", "function", "source", "array", "variant"


class Report(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_int64),
        ("line", ctypes.c_int32),
        ("axis", ctypes.c_int32),
        *((name, ctypes.c_char_p) for name in _STRINGS),
        ("message", ctypes.c_char * 512),
    )


def c_type(name):
    return getattr(ctypes, "c_" + name.removesuffix("_t"))


def free(array):
    """A spec for every array of this one's dtype and rank, with free strides if it needs them."""
    if not isinstance(array, np.ndarray):
        return array
    sizes = [None] * array.ndim
    return ng.spec(sizes, array.dtype, None if array.flags.c_contiguous else sizes)


class InC:
    """Takes the kernel's arguments, and raises what it would. Named dims are keywords."""

    def __init__(self, kernel, *specs, **options):
        made = kernel.export(Path(_folder.name, f"k{next(_numbers)}"), *specs, **options)
        library = made.object.with_suffix(".so")
        subprocess.run(["ld.lld", "-shared", made.object, "-o", library], check=True)
        self.function, self.header = ctypes.CDLL(library)[made.function], made.header.read_text()
        self.names = list(kernel._signature.parameters)
        prototype = self.header.partition(f"int {made.function}(")[2].partition(");")[0] + ","
        self.parameters = re.findall(r"^ +(?:const )?(.+?) (\*?)(\w+)_,", prototype, re.M)[:-1]
        self.variants = re.findall(r"^ \* (\S.*):$", self.header.partition("A call runs")[2], re.M)

    def __call__(self, *args, **dims):
        known = dims | dict(_flattened(zip(self.names, args, strict=True)))
        passed, results = [], []
        for type, star, name in self.parameters:
            if name not in known:
                results.append(self._structure(type) if "struct" in type else c_type(type)())
                passed.append(ctypes.byref(results[-1]))
            else:
                passed.append((ctypes.c_void_p if star else c_type(type))(known[name]))
        self.report = Report()
        self.code = self.function(*passed, ctypes.byref(self.report))
        self.variant = self.report.variant.decode()
        if kind := self.report.exception.decode():
            raise getattr(builtins, kind, ng.TargetError)(self.report.message.decode())
        values = tuple(map(_value, results))
        if self.code or not values:
            return None
        return values[0] if self.parameters[-1][2] == "result" else values

    def _structure(self, tag):
        body = self.header.partition(tag + " {")[2].partition("}")[0]
        rank = int(found[1]) if (found := re.search(r"shape\[(\d+)", body)) else 0

        class Array(ctypes.Structure):
            dtype = np.dtype(c_type(re.search(r"(\w+) \*data", body)[1]))
            _fields_ = (
                *((name, ctypes.c_void_p) for name in ("data", "memory")),
                *((name, ctypes.c_int64 * rank) for name in ("shape", "strides")),
            )

        return Array()


def _flattened(arguments):
    for name, value in arguments:
        if isinstance(value, tuple):
            yield from _flattened((f"{name}_{at}", item) for at, item in enumerate(value))
        elif isinstance(value, np.ndarray):
            yield name, value.ctypes.data
            for axis, (extent, stride) in enumerate(zip(value.shape, value.strides, strict=True)):
                yield f"{name}_shape_{axis}", extent
                yield f"{name}_stride_{axis}", stride // value.itemsize
        else:
            yield name, value


def _value(result):
    if not isinstance(result, ctypes.Structure):
        return result.value
    size = result.dtype.itemsize
    first = np.frombuffer((ctypes.c_char * size).from_address(result.data), result.dtype)
    strides = [size * stride for stride in result.strides]
    array = np.lib.stride_tricks.as_strided(first, tuple(result.shape), strides).copy()
    _libc.free(ctypes.c_void_p(result.memory))
    return array


def somehow(rng, value):
    """A spec that admits the value, with each of its numbers fixed, bounded or free."""

    def size(n, least):
        bounded = ng.dim(min=max(n - rng.choice([0, 9]), least), max=n + rng.choice([0, 1, 999]))
        return rng.choice([n, None, bounded, ng.dim(typical=n)])

    if not isinstance(value, np.ndarray):
        return size(value, value) or 0 if type(value) is int and abs(value) < 2**62 else value
    strides = [size(stride // value.itemsize, -(2**62)) for stride in value.strides]
    is_plain = value.flags.c_contiguous and rng.random() < 0.8
    return ng.spec([size(n, 0) for n in value.shape], value.dtype, None if is_plain else strides)


def as_needed(kernel, seed):
    """Stands in for a kernel, and exports it when it meets arguments that need other specs."""
    rng, made = random.Random(seed), {}
    processor = rng.choice(["x86-64", "native"])

    def call(*args):
        specs = [somehow(rng, arg) if seed % 2 else free(arg) for arg in args]
        key = tuple(type(spec) if isinstance(spec, int) else spec for spec in specs)
        if key not in made:
            made[key] = InC(kernel, *specs, processor=processor)
        return made[key](*args)

    return call


def check(seed):
    def making(function, **options):
        call = as_needed(ng.kernel(function, **options), seed)
        return lambda *args: call(*args) or ()  # C cannot tell an empty tuple from None

    cpu = ng.target.find_target("cpu")
    try:
        return random_kernels.check(seed, 2 if seed % 2 else 5, [cpu], making=making)
    except TypeError as error:
        assert "a tuple of the same shape" in str(error)  # it returns a number or a tuple
        return []


if __name__ == "__main__":
    random_kernels.main(check)
