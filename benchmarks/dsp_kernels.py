"""Kernels of the kinds that run on a DSP: images, audio and quantised networks, all in integers."""

import numpy as np
import tuned_kernels as tuned
import unseen_kernels as unseen
from cases import out


def pool(x, out):
    """A 3 x 3 average in NCHWc layout, whose divisor counts the taps inside the image."""
    for n in range(out.shape[0]):
        for block in range(out.shape[1]):
            for i in range(out.shape[2]):
                for j in range(out.shape[3]):
                    for c in range(out.shape[4]):
                        total = 0
                        for row in range(i - 1, i + 2):
                            for col in range(j - 1, j + 2):
                                if 0 <= row < x.shape[2] and 0 <= col < x.shape[3]:
                                    total += x[n, block, row, col, c]
                        rows = min(i + 2, x.shape[2]) - max(i - 1, 0)
                        cols = min(j + 2, x.shape[3]) - max(j - 1, 0)
                        out[n, block, i, j, c] = total // max(rows * cols, 1)


def fir(x, taps, out):
    """A filter in Q15."""
    for i in range(out.shape[0]):
        total = 1 << 14
        for k in range(taps.shape[0]):
            total += x[i + k] * taps[k]
        out[i] = min(max(total >> 15, -32768), 32767)


def mix(a, b, out):
    for i in range(out.shape[0]):
        out[i] = min(max(a[i] + b[i], -32768), 32767)


def fade(x, step, out):
    """An index that becomes data."""
    for i in range(out.shape[0]):
        out[i] = x[i] * min(i * step, 32767) >> 15


def energy(x, out):
    total = 0
    for i in range(x.shape[0]):
        total += x[i] * x[i]
    out[0] = total


def spotlight(x, radius, out):
    """Indices that become a mask."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            down, across = i - out.shape[0] // 2, j - out.shape[1] // 2
            if down * down + across * across <= radius * radius:
                out[i, j] = x[i, j]
            else:
                out[i, j] = x[i, j] // 4


def gaussian(x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 8
            for di in range(3):
                for dj in range(3):
                    total += (2 - abs(di - 1)) * (2 - abs(dj - 1)) * x[i + di, j + dj]
            out[i, j] = total >> 4


def gamma(x, table, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = table[x[i, j]]


def differences(a, b, out):
    """The sum of absolute differences of each row, as in motion search."""
    for i in range(a.shape[0]):
        total = 0
        for j in range(a.shape[1]):
            total += abs(a[i, j] - b[i, j])
        out[i] = total


def audio(d, n):
    return d.ints(1 << 15, n, dtype=np.int16, low=-(1 << 15))


def signed_bytes(d, *shape):
    return d.ints(128, *shape, dtype=np.int8, low=-128)


BLOCKED, ROWS, COLUMNS, SAMPLES = (1, 1, 35, 35, 32), 24, 1000, 8000
PICTURE, SOUND = out(ROWS, COLUMNS, dtype=np.uint8), out(SAMPLES, dtype=np.int16)

# fmt: off
# Each kernel, and its arguments from a `Data`. The last is the output.
CASES = {
    "pool_int32": (pool, lambda d: (
        d.ints(10**6, *BLOCKED, low=-(10**6)), out(*BLOCKED, dtype="i4"))),
    "pool_uint8": (pool, lambda d: (d.bytes(*BLOCKED), out(*BLOCKED, dtype="u1"))),
    "gaussian": (gaussian, lambda d: (d.bytes(ROWS + 2, COLUMNS + 2), PICTURE)),
    "sobel": (tuned.sobel, lambda d: (d.bytes(ROWS + 2, COLUMNS + 2), PICTURE)),
    "erode": (unseen.erode, lambda d: (d.bytes(ROWS, COLUMNS), PICTURE)),
    "blend": (unseen.blend, lambda d: (*d.bytes(3, ROWS, COLUMNS), PICTURE)),
    "halve": (unseen.halve, lambda d: (d.bytes(2 * ROWS, 2 * COLUMNS), PICTURE)),
    "to_gray": (tuned.to_gray, lambda d: (d.bytes(ROWS, COLUMNS, 3), PICTURE)),
    "gamma": (gamma, lambda d: (d.bytes(ROWS, COLUMNS), d.bytes(256), PICTURE)),
    "spotlight": (spotlight, lambda d: (d.bytes(ROWS, COLUMNS), 300, PICTURE)),
    "differences": (differences, lambda d: (*d.bytes(2, ROWS, COLUMNS), out(ROWS, dtype="i4"))),
    "fir": (fir, lambda d: (audio(d, SAMPLES + 15), audio(d, 16) // 8, SOUND)),
    "mix": (mix, lambda d: (audio(d, SAMPLES), audio(d, SAMPLES), SOUND)),
    "fade": (fade, lambda d: (audio(d, SAMPLES), 11, SOUND)),
    "energy": (energy, lambda d: (audio(d, SAMPLES), out(1, dtype="i8"))),
    "requantize": (unseen.requantize, lambda d: (
        d.ints(1 << 20, ROWS, COLUMNS, low=-(1 << 20)), d.ints(16, COLUMNS), PICTURE.view("i1"))),
    "int8_matmul": (tuned.int8_matmul, lambda d: (
        signed_bytes(d, 24, 64), signed_bytes(d, 64, 128), out(24, 128, dtype="i4"))),
}
# fmt: on
