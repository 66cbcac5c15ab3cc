"""The benchmark's kernels, and their arguments at each size. The last argument is the output."""

from collections.abc import Callable
from typing import NamedTuple

import core_kernels as core
import numpy as np
import tuned_kernels as tuned
import unseen_kernels as unseen

SIZES = ("small", "cache", "memory")


class Case(NamedTuple):
    group: str
    function: Callable
    make: Callable  # from a `Data` and the numbers of a size
    sizes: dict[str, tuple]
    serial: tuple[int, ...]  # outermost loops that a peer must not run in parallel

    def arguments(self, size):
        return self.make(Data(), *self.sizes[size])


class Data:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def floats(self, *shape):
        return self.rng.random(shape, dtype=np.float32)

    def ints(self, top, *shape, dtype=np.int32, low=0):
        return self.rng.integers(low, top, shape, dtype=dtype)

    def bytes(self, *shape):
        return self.ints(256, *shape, dtype=np.uint8)

    def many_bytes(self, count):
        """Quick to make, for arrays of several gigabytes."""
        return np.resize(self.ints(60, (1 << 20) + 7, dtype=np.int8, low=-60), count)

    def sparse(self, rows, per_row):
        """A banded matrix in CSR form, with uneven rows."""
        lengths = self.ints(2 * per_row, rows, low=1)
        starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        near = np.repeat(np.arange(rows, dtype=np.int32), lengths) + self.ints(2000, starts[-1])
        return starts, near % rows, self.floats(starts[-1])


def out(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


CASES: dict[str, Case] = {}


def case(function, make, *sizes, name=None, serial=(), **named):
    group = function.__module__.removesuffix("_kernels")
    sizes = dict(zip(SIZES, sizes, strict=False)) | named
    CASES[name or function.__name__] = Case(group, function, make, sizes, serial)


def like(d, *shape):
    return d.floats(*shape), out(*shape)


# fmt: off
case(core.add, lambda d, n: (d.floats(n), *like(d, n)),
     (1003,), (100_003,), (30_000_001,), headline=(1 << 24,))
case(core.transpose, lambda d, m, n: (d.floats(m, n), out(n, m)),
     (37, 53), (301, 403), (5003, 4001), headline=(3000, 2000))
case(core.to_nhwc, lambda d, n, c, h, w: (d.floats(n, c, h, w), out(n, h, w, c)),
     (1, 12, 13, 15), (2, 40, 37, 41), (16, 72, 131, 133), headline=(8, 64, 112, 112))
case(core.avg_pool, lambda d, *s: (d.ints(255, *s), out(*s, dtype=np.int32)),
     (3, 27, 29), (35, 57, 59), (96, 451, 453), headline=(256, 112, 112))
case(core.flat_upsample, lambda d, c, h, w: (d.floats(c, h, w), 2 * h, 2 * w, out(4 * c * h * w)),
     (3, 13, 15), (19, 45, 47), (80, 253, 255), headline=(64, 112, 112))
case(core.periodic_stencil, like,
     (11, 13, 19), (45, 47, 61), (267, 269, 271), headline=(150, 150, 150))
case(core.clamped_blur, like, (37, 53), (301, 403), (4001, 5003), headline=(1500, 2000))
case(core.embedding, lambda d, v, n, t: (d.floats(v, n), d.ints(v, t), out(t, n)),
     (101, 37, 53), (1001, 101, 1003), (100_003, 301, 60_001), headline=(50000, 256, 16384))
case(core.softmax, like, (37, 53), (301, 403), (4001, 5003), headline=(2048, 1500))
case(core.row_argmax, lambda d, m, n: (d.floats(m, n), out(m, dtype=np.int64)),
     (37, 53), (301, 803), (8001, 5003), headline=(2048, 1500))
case(core.column_sum, lambda d, m, n: (d.floats(m, n), out(n)),
     (37, 53), (601, 403), (8001, 5003), headline=(3000, 2000))
case(core.matmul, lambda d, m, k, n: (d.floats(m, k), d.floats(k, n), out(m, n)),
     (29, 31, 37), (201, 203, 205), (1101, 1003, 1205), headline=(512, 512, 512))

case(tuned.reflect_pad, lambda d, c, h, w: (d.floats(c, h, w), out(c, h + 6, w + 6)),
     (3, 27, 29), (35, 57, 59), (96, 451, 453))
case(tuned.max_pool, lambda d, c, h, w: (d.floats(c, 2 * h, 2 * w), out(c, h, w)),
     (3, 13, 15), (19, 45, 47), (130, 253, 255))
case(tuned.conv2d,
     lambda d, c, o, h, w: (d.floats(c, h + 2, w + 2), d.floats(o, c, 3, 3), out(o, h, w)),
     (3, 5, 13, 15), (24, 30, 53, 55), (48, 60, 221, 223))
case(tuned.bilinear, lambda d, c, h, w: (d.floats(c, h, w), out(c, h * 17 // 10, w * 17 // 10)),
     (3, 17, 19), (3, 131, 173), (3, 1301, 1903))
case(tuned.layer_norm, lambda d, m, n: (d.floats(m, n), d.floats(n), d.floats(n), out(m, n)),
     (37, 53), (171, 771), (20_001, 1003))
case(tuned.gelu, lambda d, n: (d.floats(n) * 8 - 4, out(n)), (1003,), (100_003,), (20_000_001,))
case(tuned.histogram, lambda d, n: (d.bytes(n), out(256, dtype=np.int64)),
     (2003,), (700_001,), (60_000_001,), serial=(1,))
case(tuned.scatter_add, lambda d, t, n, v: (d.floats(t, n), d.ints(v, t), out(v, n)),
     (53, 37, 11), (2003, 101, 301), (200_003, 131, 5001), serial=(1,))
case(tuned.csr_matvec, lambda d, n, k: (*d.sparse(n, k), *like(d, n)),
     (101, 9), (5003, 21), (700_001, 27))
case(tuned.int8_matmul, lambda d, m, k, n: (
        d.ints(128, m, k, dtype=np.int8, low=-128), d.ints(128, k, n, dtype=np.int8, low=-128),
        out(m, n, dtype=np.int32)),
     (29, 31, 37), (201, 203, 205), (1101, 1003, 1205))
case(tuned.to_gray, lambda d, h, w: (d.bytes(h, w, 3), out(h, w, dtype=np.uint8)),
     (37, 53), (451, 603), (6001, 7003))
case(tuned.sobel, lambda d, h, w: (d.bytes(h + 2, w + 2), out(h, w, dtype=np.uint8)),
     (37, 53), (601, 803), (7001, 9003))
case(tuned.scale_channels, lambda d, h, w: (d.bytes(h, w, 3), d.floats(3), out(h, w, 3)),
     (37, 53), (251, 303), (3001, 3503))
case(tuned.add_views,
     lambda d, m, n: (d.floats(m, 2 * n)[:, ::2], d.floats(m, n)[::-1, ::-1], out(m, n)),
     (37, 53), (201, 303), (3001, 4003))
case(tuned.count_positive, lambda d, n: (d.many_bytes(n), out(1, dtype=np.int64)),
     (2003,), (900_001,), (150_000_001,), huge=(3 << 30,))
case(core.add, lambda d, n: (d.many_bytes(n), d.many_bytes(n), out(n, dtype=np.int8)),
     name="add_int8", large=(1 << 30,), huge=((1 << 31) + 8,))

case(unseen.rms_norm, lambda d, m, n: (d.floats(m, n), d.floats(n), out(m, n)),
     (37, 53), (131, 1003), (5003, 4001))
case(unseen.cross_entropy, lambda d, m, n: (d.floats(m, n), d.ints(n, m, dtype=np.int64), out(m)),
     (37, 53), (251, 1003), (1201, 32_003))
case(unseen.depthwise, lambda d, c, h, w: (d.floats(c, h, w), d.floats(c, 3, 3), out(c, h, w)),
     (3, 27, 29), (35, 57, 59), (384, 221, 223))
case(unseen.space_to_depth, lambda d, c, h, w: (d.floats(c, 2 * h, 2 * w), out(4 * c, h, w)),
     (3, 13, 15), (13, 45, 47), (48, 317, 319))
case(unseen.zero_pad, lambda d, c, h, w: (d.floats(c, h, w), out(c, h + 4, w + 4)),
     (3, 27, 29), (35, 57, 59), (384, 221, 223))
case(unseen.attention_scores,
     lambda d, h, n, k: (d.floats(h, n, k), d.floats(h, n, k), out(h, n, n)),
     (2, 23, 20), (5, 131, 72), (24, 901, 80))
case(unseen.erode, lambda d, h, w: (d.bytes(h, w), out(h, w, dtype=np.uint8)),
     (37, 53), (601, 803), (7001, 9003))
case(unseen.blend,
     lambda d, h, w: (*(d.bytes(h, w) for _ in range(3)), out(h, w, dtype=np.uint8)),
     (37, 53), (451, 603), (6001, 7003))
case(unseen.halve, lambda d, h, w: (d.bytes(2 * h, 2 * w), out(h, w, dtype=np.uint8)),
     (37, 53), (401, 503), (5001, 6003))
case(unseen.take_along_rows,
     lambda d, m, n, k: (d.floats(m, n), d.ints(n, m, k, dtype=np.int64), out(m, k)),
     (37, 53, 21), (201, 403, 301), (8001, 2003, 1001))
case(unseen.wave_step, lambda d, h, w: (d.floats(h + 4, w + 4), d.floats(h, w), *like(d, h, w)),
     (37, 53), (201, 303), (3001, 3503))
case(unseen.requantize,
     lambda d, m, n: (d.ints(30_000, m, n, low=-30_000), d.ints(400, n), out(m, n, dtype=np.int8)),
     (37, 53), (301, 771), (30_001, 1003))
case(unseen.column_variance, lambda d, m, n: (d.floats(m, n), out(n)),
     (37, 53), (601, 403), (40_001, 1003))
case(unseen.csr_matmul, lambda d, n, k, w: (*d.sparse(n, k), *like(d, n, w)),
     (53, 5, 19), (1003, 11, 101), (100_003, 13, 131))
# fmt: on
