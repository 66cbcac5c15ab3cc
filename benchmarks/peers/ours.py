"""narrowgauge, with its default options."""

import functools
import os
import tempfile

import narrowgauge as ng

_CACHES = tempfile.TemporaryDirectory()


def prepare(name, case, arguments, min_bits=None):
    # A cache of its own, so that each case's first call compiles.
    os.environ["NARROWGAUGE_CACHE"] = tempfile.mkdtemp(dir=_CACHES.name)
    return functools.partial(ng.kernel(case.function, min_bits=min_bits), *arguments)
