"""narrowgauge, with its default options."""

import functools

import narrowgauge as ng

_kernel = functools.cache(ng.kernel)


def prepare(name, case, arguments, min_bits=None):
    return functools.partial(_kernel(case.function, min_bits=min_bits), *arguments)
