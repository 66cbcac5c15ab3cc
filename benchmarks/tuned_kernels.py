"""More kernels that the scheduler was tuned on."""

import math

import numpy as np


def reflect_pad(x, out):
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                row, col = abs(i - 3), abs(j - 3)
                if row >= x.shape[1]:
                    row = 2 * x.shape[1] - 2 - row
                if col >= x.shape[2]:
                    col = 2 * x.shape[2] - 2 - col
                out[c, i, j] = x[c, row, col]


def max_pool(x, out):
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                best = x[c, 2 * i, 2 * j]
                for di in range(2):
                    for dj in range(2):
                        best = max(best, x[c, 2 * i + di, 2 * j + dj])
                out[c, i, j] = best


def conv2d(x, w, out):
    for o in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = np.float32(0)
                for c in range(w.shape[1]):
                    for di in range(w.shape[2]):
                        for dj in range(w.shape[3]):
                            total += x[c, i + di, j + dj] * w[o, c, di, dj]
                out[o, i, j] = total


def bilinear(x, out):
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                v = np.float32(i) * np.float32((x.shape[1] - 1) / (out.shape[1] - 1))
                u = np.float32(j) * np.float32((x.shape[2] - 1) / (out.shape[2] - 1))
                top, left = min(int(v), x.shape[1] - 2), min(int(u), x.shape[2] - 2)
                down, right = v - np.float32(top), u - np.float32(left)
                upper = x[c, top, left] + right * (x[c, top, left + 1] - x[c, top, left])
                lower = x[c, top + 1, left] + right * (
                    x[c, top + 1, left + 1] - x[c, top + 1, left]
                )
                out[c, i, j] = upper + down * (lower - upper)


def layer_norm(x, gain, bias, out):
    for i in range(x.shape[0]):
        mean = np.float32(0)
        for j in range(x.shape[1]):
            mean += x[i, j]
        mean /= np.float32(x.shape[1])
        variance = np.float32(0)
        for j in range(x.shape[1]):
            variance += (x[i, j] - mean) * (x[i, j] - mean)
        scale = np.float32(1) / math.sqrt(variance / np.float32(x.shape[1]) + np.float32(1e-5))
        for j in range(x.shape[1]):
            out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]


def gelu(x, out):
    for i in range(x.shape[0]):
        v = x[i]
        inner = np.float32(0.7978846) * (v + np.float32(0.044715) * v * v * v)
        out[i] = np.float32(0.5) * v * (np.float32(1) + math.tanh(inner))


def histogram(x, out):
    for k in range(out.shape[0]):
        out[k] = 0
    for i in range(x.shape[0]):
        out[x[i]] += 1


def scatter_add(x, ids, out):
    for k in range(out.shape[0]):
        for d in range(out.shape[1]):
            out[k, d] = 0
    for t in range(x.shape[0]):
        for d in range(x.shape[1]):
            out[ids[t], d] += x[t, d]


def csr_matvec(starts, columns, values, x, out):
    for i in range(out.shape[0]):
        total = np.float32(0)
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


def int8_matmul(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0
            for k in range(a.shape[1]):
                total += np.int32(a[i, k]) * np.int32(b[k, j])
            out[i, j] = total


def to_gray(rgb, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            red, green, blue = (
                np.int32(rgb[i, j, 0]),
                np.int32(rgb[i, j, 1]),
                np.int32(rgb[i, j, 2]),
            )
            out[i, j] = (77 * red + 150 * green + 29 * blue + 128) >> 8


def sobel(x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            across, down = 0, 0
            for d in range(3):
                weight = 2 - abs(d - 1)
                across += weight * (np.int32(x[i + d, j + 2]) - np.int32(x[i + d, j]))
                down += weight * (np.int32(x[i + 2, j + d]) - np.int32(x[i, j + d]))
            out[i, j] = min(abs(across) + abs(down), 255)


def scale_channels(x, gain, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for c in range(out.shape[2]):
                out[i, j, c] = np.float32(x[i, j, c]) * gain[c]


def add_views(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[i, j] + b[i, j]


def count_positive(x, out):
    count = 0
    for i in range(x.shape[0]):
        if x[i] > 0:
            count += 1
    out[0] = count
