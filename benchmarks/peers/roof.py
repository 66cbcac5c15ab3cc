"""Not a peer but a yardstick: the time that the machine needs for a case's bare bytes or products.

That is a plain copy which moves as many bytes, so from the same level of cache; or, where
arithmetic is the limit, as many multiply-adds on registers alone.
"""

import functools

import numpy as np

import narrowgauge as ng

_PRODUCTS = {
    "matmul": lambda a, b, out: out.size * len(b),
    "int8_matmul": lambda a, b, out: out.size * len(b) // 4,  # four bytes to a lane
    "conv2d": lambda x, w, out: out.size * w[0].size,
    "attention_scores": lambda q, k, out: out.size * q.shape[2],
}
_LANES = 1024


@ng.kernel
def copy(x, out):
    for i in range(len(out)):
        out[i] = x[i]


@ng.kernel
def spin(x, steps):
    for i in range(len(x)):
        a, b, c = x[i], x[i] + 1, x[i] + 2
        for _ in range(steps):
            a, b, c = a * 0.5 + 1, b * 0.5 + 1, c * 0.5 + 1
        x[i] = a + b + c


def prepare(name, case, arguments):
    if name in _PRODUCTS:
        steps = _PRODUCTS[name](*arguments) // (3 * _LANES)
        return functools.partial(spin, np.zeros(_LANES, np.float32), steps)
    moved = sum(arg.nbytes for arg in arguments if isinstance(arg, np.ndarray))
    if name == "embedding":  # most of the table is not read
        moved = 2 * arguments[-1].nbytes
    return functools.partial(copy, np.ones(moved // 2, np.uint8), np.ones(moved // 2, np.uint8))
