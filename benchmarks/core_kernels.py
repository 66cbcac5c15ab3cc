"""The twelve kernels behind the headline figures, as a user writes them."""

import math

import numpy as np


def add(a, b, out):
    for i in range(out.shape[0]):
        out[i] = a[i] + b[i]


def transpose(x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = x[j, i]


def to_nhwc(x, out):
    for n in range(out.shape[0]):
        for h in range(out.shape[1]):
            for w in range(out.shape[2]):
                for c in range(out.shape[3]):
                    out[n, h, w, c] = x[n, c, h, w]


def avg_pool(x, out):
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = 0
                count = 0
                for di in range(3):
                    for dj in range(3):
                        row = i + di - 1
                        col = j + dj - 1
                        if 0 <= row < x.shape[1] and 0 <= col < x.shape[2]:
                            total += x[c, row, col]
                            count += 1
                out[c, i, j] = total // count


def flat_upsample(x, height, width, out):
    for t in range(out.shape[0]):
        w = t % width
        h = t // width % height
        c = t // (width * height)
        out[t] = x[c, h // 2, w // 2]


def periodic_stencil(u, out):
    for i in range(u.shape[0]):
        for j in range(u.shape[1]):
            for k in range(u.shape[2]):
                out[i, j, k] = (
                    u[(i + 1) % u.shape[0], j, k]
                    + u[(i - 1) % u.shape[0], j, k]
                    + u[i, (j + 1) % u.shape[1], k]
                    + u[i, (j - 1) % u.shape[1], k]
                    + u[i, j, (k + 1) % u.shape[2]]
                    + u[i, j, (k - 1) % u.shape[2]]
                    - np.float32(6) * u[i, j, k]
                )


def clamped_blur(x, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total = np.float32(0)
            for di in range(-2, 3):
                for dj in range(-2, 3):
                    row = min(max(i + di, 0), x.shape[0] - 1)
                    col = min(max(j + dj, 0), x.shape[1] - 1)
                    total += x[row, col]
            out[i, j] = total * np.float32(0.04)


def embedding(table, ids, out):
    for t in range(out.shape[0]):
        for d in range(out.shape[1]):
            out[t, d] = table[ids[t], d]


def softmax(x, out):
    for i in range(x.shape[0]):
        top = x[i, 0]
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        total = np.float32(0)
        for j in range(x.shape[1]):
            e = math.exp(x[i, j] - top)
            out[i, j] = e
            total += e
        for j in range(x.shape[1]):
            out[i, j] = out[i, j] / total


def row_argmax(x, out):
    for i in range(x.shape[0]):
        best = x[i, 0]
        at = 0
        for j in range(x.shape[1]):
            if x[i, j] > best:
                best = x[i, j]
                at = j
        out[i] = at


def column_sum(x, out):
    for j in range(x.shape[1]):
        total = np.float32(0)
        for i in range(x.shape[0]):
            total += x[i, j]
        out[j] = total


def matmul(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = np.float32(0)
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total
